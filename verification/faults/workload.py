"""The jobs and events that run while faults are injected, and an operator who retries what was given up."""

import itertools
import json
import random
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from verification.faults.rig import OTHER_DATABASE, Client, Rig

KEYS = 8
TICK_SECONDS = 0.1
EVEN_SECONDS, ODD_SECONDS = "*/2 * * * * *", "1-59/2 * * * * *"
_PERIODS = {"* * * * * *": 1, "1 second": 1, EVEN_SECONDS: 2, ODD_SECONDS: 2, "2 seconds": 2}

# On the wire: what a statement contains, and what its answer contains if it committed some work.
LONE = b"SELECT witness.act(", b"SELECT 1"
_SCRIPT = b"; COMMIT", b"COMMIT"
ENCLOSED = b"COMMIT\0", b"COMMIT"
BATCH = b"._run_batch(", b'"ran"'
ACTION = b"._run_action(", b"SELECT 1"


@dataclass(frozen=True)
class Job:
    """The first word of its name says what is done to it, and so which rules apply."""

    name: str
    spec: str
    seconds: float
    options: dict[str, object] = field(default_factory=dict)

    @property
    def on_channel(self) -> bool:
        return "p_channel" in self.options

    @property
    def period(self) -> int:
        return _PERIODS[self.spec]


_CHANNEL, _DETACHED = {"p_channel": "jobs"}, {"p_detached": True}
_LOGIN = {"p_run_as": "tenant", "p_login": True}
_LANES = {"inline": {}, "detached": _DETACHED, "channel": _CHANNEL}
# The ways to run a job's own SQL. The style is part of the job's name, where sql_of() finds it.
STYLES = {
    "script": {},
    "lone": {},
    "lone-detached": _DETACHED,
    "lone-login": _LOGIN,
    "lone-database": {"p_database": OTHER_DATABASE},
    "atomic": {"p_atomic": True},
    "atomic-database": {"p_atomic": True, "p_database": OTHER_DATABASE},
}
JOBS = [
    *(Job(f"steady-{style}-short", "* * * * * *", 0.5, options) for style, options in _LANES.items()),
    *(Job(f"steady-{style}-overrun", EVEN_SECONDS, 2.2, options) for style, options in _LANES.items()),
    *(Job(f"steady-{style}-interval", "1 second", 0.7, options) for style, options in _LANES.items()),
    Job("steady-detached-long", "2 seconds", 25, _DETACHED),
    Job("steady-detached-channel", ODD_SECONDS, 1.5, _CHANNEL | _DETACHED),
    Job("steady-login", ODD_SECONDS, 1.2, _LOGIN),
    *(Job(f"steady-{style}", ODD_SECONDS, 0.8, STYLES[style]) for style in STYLES if style != "script"),
    Job("steady-keyed", EVEN_SECONDS, 0.2, {"p_concurrency_key": "0"}),
    Job("flaky-inline", EVEN_SECONDS, 0.6, {"p_max_retries": 10}),
    Job("flaky-channel", ODD_SECONDS, 0.6, {"p_channel": "flaky"}),
    Job("manual-inline", "2 seconds", 0.3),
    *(
        Job(f"{family}-{style}", EVEN_SECONDS, 1.6, options)
        for family in ("paused", "moved", "withdrawn")
        for style, options in _LANES.items()
    ),
]
_JOBS_BY_NAME = {job.name: job for job in JOBS}
_BATCHED_FAMILIES = ("plain", "failing", "batched_key", "batched_limit", "batched_rate")
_EVENT_FAMILIES = (*_BATCHED_FAMILIES, "keyed", "limited", "batched_late", "batched_job")


def family(name: str) -> str:
    return name.partition("-")[0]


def is_transactional(name: str) -> bool:
    """Whether it is the action of a `sql` channel, which commits with its audit row."""
    return family(name) in _EVENT_FAMILIES or (name in _JOBS_BY_NAME and _JOBS_BY_NAME[name].on_channel)


def is_exactly_once(name: str) -> bool:
    return is_transactional(name) or "-lone" in name or "-atomic" in name


def is_leased(name: str) -> bool:
    """Whether every run of it has a lease. An event or step of a batch has none, and may start again."""
    return family(name) not in _BATCHED_FAMILIES and "-batched" not in name


def order(name: str, seconds: float, *seats: list[str]) -> str:
    flaky = {"flaky": True} if family(name) in ("flaky", "failing") else {}
    return json.dumps({"name": name, "seconds": seconds, "seats": seats} | flaky)


def sql_of(name: str, what: str) -> str:
    statement = f"SELECT witness.act('{what}')"
    if "-atomic" in name:
        return f"SELECT 1; {statement}"
    return statement if "-lone" in name else f"BEGIN; {statement}; COMMIT"


def register(sql: Client, job: Job, spec: str | None = None) -> None:
    key = job.options.get("p_concurrency_key")
    what = order(job.name, job.seconds, [job.name], *([[f"key {key}"]] if key else []))
    options = "".join(f", {name} := %s" for name in job.options)
    payload = what if job.on_channel else sql_of(job.name, what)
    call = f"SELECT pgrelay.schedule_job(%s, %s, %s{options})"
    sql(call, job.name, spec or job.spec, payload, *job.options.values())


# One transaction. Only the queued row knows the run's instant; were there no row, now() would stay owed.
_RUN_BY_HAND = """
    SELECT pgrelay.run_job_now('manual-inline');
    INSERT INTO witness.owed SELECT 'manual-inline', coalesce(max(run_at), now()) FROM pgrelay.queue
    WHERE job_id IS NOT NULL AND created_at = now()
"""
# Two events of a merge key in one transaction. The first, numbered 0, must never run.
_SEND_MERGING = """
    INSERT INTO witness.merge SELECT key, number, false FROM (VALUES (%s, %s)) AS sent (key, number)
    WHERE (SELECT count(pgrelay.notify('merged', json_build_array(key, each)::text, p_merge_key := key))
           FROM unnest(ARRAY[0, number]) AS each) = 2
"""
_GIVEN_UP = """
    SELECT g.id, coalesce(g.job_name, q.payload::jsonb ->> 'name') AS name, g.scheduled_for
    FROM pgrelay.log AS g JOIN pgrelay.queue AS q ON q.id = g.queue_id
    WHERE g.finished_at > now() - interval '1 minute' AND g.status = 'error' AND g.message ~ '^interrupted'
      AND (SELECT max_retries FROM pgrelay.channel WHERE name = g.channel) = 0
      AND coalesce(g.job_name, '') !~ '^(flaky|withdrawn|stalled|probe|flow|ledger)'
      AND NOT EXISTS (SELECT FROM witness.retried AS r WHERE r.run_id = g.id)
"""
_OUTSTANDING = f"""
    SELECT (SELECT count(*) FROM ({_GIVEN_UP}) AS given_up)
         + (SELECT count(*) FROM pgrelay.lease WHERE launched_at < to_timestamp(%s))
         + (SELECT count(*) FROM pgrelay.queue
            WHERE resolved_at IS NULL AND coalesce(job_name, '') !~ '^(flow|ledger)' AND CASE
                WHEN spec IS NULL OR refire OR last_run_at IS NULL THEN true
                ELSE job_name !~ '^monthly' AND last_run_at < to_timestamp(%s) END)
"""


class Workload:
    """Every kind of job and event, at a steady pace."""

    # Enough for one Processor to carry the whole workload while one is frozen and another is dead.
    workers = 48
    steps_clock = False
    jobs: Sequence[Job] = JOBS
    statements: Sequence[tuple[bytes, bytes]] = (LONE, ENCLOSED, _SCRIPT, BATCH, ACTION)

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig = rig
        self._sql = Client(rig)
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._produce, daemon=True)
        self.error: Exception | None = None

    def __enter__(self) -> "Workload":
        self._rig.sql("CREATE ROLE tenant LOGIN")
        self._rig.sql(f"CREATE DATABASE {OTHER_DATABASE}")
        self._rig.in_each_database(Path(__file__).with_name("witness.sql").read_text())
        self._rig.sql(Path(__file__).with_name("channels.sql").read_text())
        self._set_up()
        for job in self.jobs:
            register(self._rig.sql, job)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._thread.join()
        self._sql.close()
        if self.error:
            raise self.error
        if not any(exception):
            self._wind_down()

    def has_drained(self, since: float) -> bool:
        """Whether nothing is owed, and each recurring job has run since that instant."""
        retry_given_up(self._rig.sql)
        return not self._rig.sql.value(_OUTSTANDING, since, since)

    def _set_up(self) -> None:
        """Once the witness is in place.

        Jobs have their role's lock_timeout. It must not apply when pg_relay's own SQL meets a locked table.
        """
        self._rig.sql("ALTER ROLE pgrelay SET lock_timeout = '50 ms'")

    def _wind_down(self) -> None:
        """For a subclass, after the last fault."""

    def _produce(self) -> None:
        try:
            while not self._stopped.wait(TICK_SECONDS):
                # A request and its row in witness.owed commit together, so a lost one is simply not owed.
                with suppress(psycopg.OperationalError):
                    self._tick()
        except Exception as error:
            self.error = error

    def _tick(self) -> None:
        chance, key = self._random.random, str(self._random.randrange(KEYS))
        for _ in range(self._random.choice([1, 1, 2, 5])):
            self._notify("plain", self._name("plain"), self._random.choice([0, 0, 0.01, 0.05]))
        if chance() < 0.5:
            self._notify("keyed", self._name(f"keyed-{key}"), 0.15, [f"key {key}"], key=key)
        if chance() < 0.2:
            self._notify("limited", self._name("limited"), 0.15, ["limited 1", "limited 2"])
        if chance() < 0.1:
            self._notify("flaky", self._name("failing"), 0)
        if chance() < 0.1:
            name = self._name(self._random.choice(["once", "once-lone"]))
            payload = sql_of(name, order(name, 0.8, [name]))
            self._owe(name, "pgrelay.schedule_once(%s, now(), %s)", name, payload)
        if chance() < 0.1:
            # Like a month-end close: if this occurrence is lost, no later one covers for it.
            name, due = (
                self._name(self._random.choice(["monthly", "monthly-lone"])),
                "now() + interval '0.2 s'",
            )
            call = f"pgrelay.schedule_job(%s, '1 month', %s, p_start_at := {due})"
            self._owe(name, call, name, sql_of(name, order(name, 0.8, [name])), due=due)
        if chance() < 0.4:
            self._sql(_SEND_MERGING, self._random.choice("ab"), next(self._numbers))
        if chance() < 0.03:
            self._sql(_RUN_BY_HAND)
        self._retry_at_times()

    def _retry_at_times(self) -> None:
        if self._random.random() < 0.2:
            retry_given_up(self._sql)

    def _name(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"

    def _notify(self, channel: str, name: str, seconds: float, *seats: list[str], key: str | None = None):
        call = "pgrelay.notify(%s, %s, p_concurrency_key := %s) AS id"
        self._owe(name, call, channel, order(name, seconds, *seats), key, due="witness.due(id)")

    def _owe(self, name: str, call: str, *arguments: object, due: str = "now()") -> None:
        self._sql(f"INSERT INTO witness.owed SELECT %s, {due} FROM {call}", name, *arguments)


def retry_given_up(sql: Client) -> None:
    # Without OFFSET 0 the planner may call retry() first, and only then drop the runs already retried.
    sql(f"INSERT INTO witness.retried SELECT g.* FROM ({_GIVEN_UP} OFFSET 0) AS g, pgrelay.retry(g.id)")
