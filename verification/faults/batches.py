"""Backlogs of quick events under keys and limits, which run in batches, among slow work that is leased."""

from verification.faults.workload import ACTION, BATCH, Workload, order

KEYS = 3
RATE_LIMIT, RATE_SECONDS = 150, 0.5
FAULTS = (
    *("terminate_batch", "cut_after_commit", "kill", "terminate_batch", "cut_after_send"),
    *("terminate_worker", "cut_control", "stall"),
)

_CHANNELS = f"""
    SELECT pgrelay.register_channel(name, 'sql', 'SELECT witness.act($1::jsonb)', p_max_concurrency := places,
                                    p_rate_limit := rate, p_rate_period := coalesce(period, '1 s'))
    FROM (VALUES ('batched_key', NULL, NULL, NULL), ('batched_limit', 2, NULL, NULL),
                 ('batched_rate', NULL, {RATE_LIMIT}, interval '{RATE_SECONDS} s')
         ) AS channel (name, places, rate, period)
"""
_WAITING = "SELECT count(*) FROM pgrelay.queue WHERE channel = %s AND resolved_at IS NULL"
_SEND = """
    INSERT INTO witness.owed SELECT name, witness.due(id)
    FROM unnest(%s::text[], pgrelay.notify_many(%s, %s::text[], NULL, %s::text[])) AS sent (name, id)
"""
_BACKLOG, _LOW_WATER = 300, 100
_LIMIT_SEATS = ["limited 1", "limited 2"]
# One event in 50 sleeps, which gives a fault or an overlap time to land in its batch.
_NAP_SECONDS = 0.01


class Batches(Workload):
    workers = 8
    jobs = ()
    statements = (BATCH, BATCH, ACTION)

    def _set_up(self) -> None:
        self._rig.sql(_CHANNELS)

    def _tick(self) -> None:
        self._retry_at_times()
        channel = self._random.choice(["batched_key", "batched_limit", "batched_rate"])
        if self._sql.value(_WAITING, channel) < _LOW_WATER:
            names, payloads, keys = zip(*(self._event(channel) for _ in range(_BACKLOG)), strict=True)
            self._sql(_SEND, list(names), channel, list(payloads), list(keys))
        # It is older than any row of a batch that has its key, so only the guard can hold it back.
        key, name = str(self._random.randrange(KEYS)), self._name("batched_late")
        call = "pgrelay.notify('keyed', %s, now() - interval '1 minute', p_concurrency_key := %s) AS id"
        self._owe(name, call, order(name, 0.02, [f"key {key}"]), key, due="witness.due(id)")
        name = self._name("batched_job")
        call = "pgrelay.schedule_once(%s, now(), %s, p_channel := 'batched_limit')"
        self._owe(name, call, name, order(name, 0.04, _LIMIT_SEATS))

    def _event(self, channel: str) -> tuple[str, str, str | None]:
        """Its name, payload and key."""
        key = str(self._random.randrange(KEYS))
        seats = {"batched_key": [[f"key {key}"]], "batched_limit": [_LIMIT_SEATS]}.get(channel, [])
        name, seconds = self._name(f"{channel}-{key}"), _NAP_SECONDS * (self._random.random() < 0.02)
        return name, order(name, seconds, *seats), key if channel == "batched_key" else None
