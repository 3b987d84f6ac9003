"""Claim and advance: lease due rows, move the jobs among them on, and resolve those that cannot run."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pg_relay_server import calculator
from pg_relay_server.dispatch import candidates
from pg_relay_server.dispatch.candidates import Candidate, Line, Survey
from pg_relay_server.dispatch.changes import Changes, Result, new_run_id
from pg_relay_server.dispatch.finish import finish
from pg_relay_server.dispatch.room import DETACHED, INLINE, Room, channel_holder, role_holder
from pg_relay_server.dispatch.settle import SECOND_US, Outcome
from pg_relay_server.dispatch.statement import Row, Statement, as_json

_ADHOC = "pg_relay.adhoc"
_EVENT_TRACKS = ("event", "solo")
# How soon to come back to a limited channel that another claim had locked.
_TURN_US = 50_000
# Polls are a second apart, so this leaves at least a second in which to open workers.
_FORESIGHT_US = 2 * SECOND_US
# A timeout counts from the claim, so only one that dwarfs the wait in a chain may be in one.
_CHAINED_TIMEOUT_SECONDS = 10

# When this backend last launched from each channel and track. It orders lines, and decides nothing else.
_served_us: dict[tuple[str, str], int] = {}

# A conflict means that a claim we could not see took the job or the key; that row is left as it was.
_LEASE = Statement(
    """
    WITH launch AS MATERIALIZED (
        SELECT * FROM json_to_recordset($2) AS r (
            id bigint, channel text, job_name text, key_hash bigint, run_at_us bigint, scheduled_us bigint,
            cause text, attempt integer, skipped_slots bigint, deadline_us bigint, next_us bigint,
            counts boolean, worker_pid integer, worker_started_us bigint, login_role text)),
    leased AS (
        INSERT INTO pgrelay.lease (
            queue_id, node_id, channel, job_name, key_hash, due_at, scheduled_for, cause, attempt,
            spec_version, skipped_slots, launched_at, deadline_at, processor_id, claimer_pid,
            claimer_started_at, worker_pid, worker_started_at, login_role)
        SELECT r.id, $3, r.channel, r.job_name, r.key_hash, pgrelay._from_micros(r.run_at_us),
               pgrelay._from_micros(r.scheduled_us), r.cause, r.attempt,
               (SELECT spec_version FROM pgrelay.queue WHERE id = r.id), r.skipped_slots,
               pgrelay._from_micros($4), pgrelay._from_micros(r.deadline_us), $5, pg_backend_pid(),
               pgrelay._from_micros($6), r.worker_pid, pgrelay._from_micros(r.worker_started_us), r.login_role
        FROM launch AS r ORDER BY r.key_hash
        ON CONFLICT DO NOTHING
        RETURNING run_id, queue_id)
    UPDATE pgrelay.queue AS q SET
        run_id = leased.run_id,
        run_at = coalesce(pgrelay._from_micros(r.next_us), q.run_at),
        run_count = q.run_count + r.counts::integer,
        first_run_at = coalesce(q.first_run_at, CASE WHEN r.counts THEN pgrelay._from_micros($4) END)
    FROM leased JOIN launch AS r ON r.id = leased.queue_id
    WHERE q.id = r.id AND q.id = ANY ($1)
    RETURNING q.id, q.run_id
    """,
    *("bigint[]", "json", "smallint", "bigint", "uuid", "bigint"),
)

_COMPANION_INSTALLED = Statement("SELECT pgrelay._companion_installed() AS installed")
_COMPANION_MISSING = Result(
    "error",
    'the spec is a pgrelay.schedule value, but the "schedule" part is no longer installed',
    "22023",
    hint="Run pg_relay install --parts schedule, then register the job again.",
)


class Backend(NamedTuple):
    pid: int
    started_us: int


class Claimer(NamedTuple):
    started_us: int
    """When this backend started."""
    processor_id: str | None = None
    floors: Row | None = None
    """By channel, where its batches start looking. None if it runs no batches, only leases."""
    chain: int = 1
    """How many ad-hoc jobs it will take for one worker, to run one after another."""


class Claim:
    """One claim, in the caller's transaction."""

    def __init__(self, claimer: Claimer, room: Room, idle_workers: Sequence[Backend] = ()) -> None:
        self._claimer = claimer
        self._room = room
        self._idle_workers = list(idle_workers)
        self._seen: Survey = candidates.survey(claimer.floors or {})
        self._wake_times = [line.next_us for line in self._seen.lines if line.next_us is not None]

        self.runs: list[Row] = []
        self.batch_channels: list[str] = []
        self.again = False
        """Another claim, made at once, may find more."""
        self.waiting = False
        """Something that needs a lease was due, so a worker that comes free is worth a claim."""

    def make(self) -> None:
        due = []
        for line in self._seen.lines:
            if line.head_us > self._seen.now_us:
                continue
            if line.track == "event" and line.batched and self._claimer.floors is not None:
                self.batch_channels.append(line.channel)
            else:
                due.append(line)
        self.waiting = bool(due)
        due.sort(key=self._priority)
        for position, line in enumerate(due):
            self._serve(line, sharing_with=len(due) - position)

    def seconds_to_next(self) -> float | None:
        return (min(self._wake_times) - self._seen.now_us) / SECOND_US if self._wake_times else None

    def coming_crowd(self) -> int:
        """The most workers that jobs will want at one instant in the next two seconds."""
        return candidates.largest_crowd(self._seen, self._seen.now_us + _FORESIGHT_US)

    def _priority(self, line: Line) -> tuple[int, bool, int, int]:
        """A channel with no events running goes first, and jobs go before events.

        Then lines take turns: by age alone, a backlog would come first until it had drained.
        """
        running = self._room.busy[channel_holder(line.channel)]
        has_events = line.track in (*_EVENT_TRACKS, "keyed") and line.channel != _ADHOC
        return running, has_events, _served_us.get((line.channel, line.track), 0), line.head_us

    def _serve(self, line: Line, sharing_with: int) -> None:
        room = self._room
        lane = DETACHED if line.track == "detached" else INLINE
        if line.track == "keyed":
            available = room.available(INLINE, channel_holder(line.channel)) or room.available(DETACHED)
        else:
            available = room.available(
                lane, channel_holder(line.channel) if line.track in _EVENT_TRACKS else None
            )
        limit = -(-available // sharing_with)
        chain = self._claimer.chain if (line.channel, line.track) == (_ADHOC, INLINE) else 1
        limit *= chain
        if limit > 0 and line.max_concurrency is not None:
            vacancies = candidates.channel_vacancies(self._seen, line)
            if vacancies is None:
                self._wake_times.append(self._seen.now_us + _TURN_US)
            limit = min(limit, vacancies or 0)
        if limit <= 0:
            return

        if line.track == "keyed":
            lanes = [each == DETACHED for each in (INLINE, DETACHED) if room.available(each)]
            locked = candidates.lock_key_heads(self._seen, line, limit, room.crowding_roles(), lanes)
        else:
            locked = candidates.lock_front(self._seen, line, limit, room.crowding_roles())
        if self._launch(locked, chain):
            _served_us[line.channel, line.track] = self._seen.now_us
            self.again |= len(locked) == limit

    def _launch(self, locked: list[Candidate], chain: int) -> bool:
        """Leases or resolves each row. True if any was dealt with."""
        changes = Changes()
        launches: dict[int, tuple[Candidate, Row]] = {}
        jobs_taken: set[int] = set()
        places: list[tuple[int, Backend]] = []  # Behind the runs that got a worker.
        for row in locked:
            if row.history_id in jobs_taken:
                continue
            jobs_taken.add(row.history_id)
            advance = self._advance_or_resolve(row, changes)
            if advance is None:
                continue
            if self._room.take(DETACHED if row.detached else INLINE, _holder(row)):
                worker = self._worker_for(row)
                if worker and _may_chain(row):
                    places += [(place, worker) for place in range(1, chain)]
            elif places and _may_chain(row):
                places.remove(first := min(places))
                worker = first[1]
            else:
                continue
            launches[row.id] = row, self._lease_for(row, worker, *advance)
        changes.write()
        return (bool(launches) and self._lease(launches)) or bool(changes.audits)

    def _advance_or_resolve(self, row: Candidate, changes: Changes) -> tuple[int | None, int] | None:
        """The row's next occurrence and the slots missed before now, or None if it is not to run."""
        now_us = self._seen.now_us
        if row.expired:
            self._audit(row, changes, Result("expired", "it expired before it could start"))
            (changes.deleted_jobs if row.is_job_row else changes.deleted).append(row.id)
            return None

        next_us, missed = None, 0
        if row.spec is not None:
            if calculator.is_companion_value(row.spec) and not _COMPANION_INSTALLED()[0]["installed"]:
                self._break(row, changes, _COMPANION_MISSING)
                return None
            try:
                next_us = calculator.next_run(row.spec, now_us, row.zone)
                if now_us - row.run_at_us >= SECOND_US:
                    _, missed = calculator.skip_past(row.spec, row.run_at_us, now_us, row.zone)
            except calculator.SpecError as error:
                self._break(row, changes, Result("error", error.message, "22023", hint=error.hint))
                return None
        if next_us is not None:
            self._wake_times.append(next_us)

        lateness_us = now_us - row.run_at_us
        first_attempt = row.attempt == 1 and not row.refire
        if first_attempt and row.max_lateness_us is not None and lateness_us > row.max_lateness_us:
            message = f"it was {lateness_us / SECOND_US:.1f} s late, which is more than p_max_lateness"
            # The latest of the occurrences that have passed since then may still be in time.
            if row.spec and (
                timely_us := calculator.last_within(row.spec, now_us - row.max_lateness_us, now_us, row.zone)
            ):
                next_us, missed, self.again = timely_us, max(missed - 1, 0), True
            self._audit(row, changes, Result("skipped", message), missed)
            changes.update(row.id, run_at_us=next_us, resolution=None if next_us is not None else "done")
            return None
        return next_us, missed

    def _break(self, row: Candidate, changes: Changes, result: Result) -> None:
        self._audit(row, changes, result)
        changes.update(row.id, resolution="broken")

    def _audit(self, row: Candidate, changes: Changes, result: Result, missed: int = 0) -> None:
        run_id, now_us = new_run_id(), self._seen.now_us
        changes.audits.append(
            {field: getattr(row, field) for field in ("history_id", "scheduled_us", "attempt", "cause")}
            | {"channel": row.channel, "owner": row.owner, "job_name": row.job_name, "run_id": run_id}
            | {"started_us": now_us, "finished_us": now_us, "skipped_slots": missed}
            | result.fields()
        )
        # Either way a failure stands, and no retry is coming.
        if row.alerts and (result.status == "error" or row.attempt > 1):
            changes.alert(row.history_id, run_id, row.attempt, row.scheduled_us, result)
            self.again = True
        if row.is_job_row:
            changes.update(row.id, last_status=result.status, last_run_us=now_us, last_run_id=run_id)

    def _worker_for(self, row: Candidate) -> Backend | None:
        return self._idle_workers.pop() if row.uses_pool and self._idle_workers else None

    def _lease_for(self, row: Candidate, worker: Backend | None, next_us: int | None, missed: int) -> Row:
        lease = {field: getattr(row, field) for field in _LEASE_FIELDS}
        lease.update(next_us=next_us, skipped_slots=missed, counts=row.is_job_row and row.attempt == 1)
        if row.timeout_seconds is not None:
            lease["deadline_us"] = self._seen.now_us + round(row.timeout_seconds * SECOND_US)
        if row.login:
            lease["login_role"] = row.run_as
        if worker:
            lease["worker_pid"], lease["worker_started_us"] = worker
        return lease

    def _lease(self, launches: dict[int, tuple[Candidate, Row]]) -> bool:
        leased = _LEASE(
            list(launches),
            as_json([lease for _, lease in launches.values()]),
            self._seen.node_id,
            self._seen.now_us,
            self._claimer.processor_id,
            self._claimer.started_us,
        )
        refused = {}
        for granted in leased:
            row, lease = launches[granted["id"]]
            if row.refusal:
                hint = "Restore the role or the membership, or register the job again."
                refused[granted["run_id"]] = Outcome(Result("error", row.refusal, "42501", hint=hint))
                self.again = True
                continue
            self.runs.append(
                {field: getattr(row, field) for field in _RUN_FIELDS}
                | {"run_id": granted["run_id"], "queue_id": row.history_id, "holder": _holder(row)}
                | {"settings": _settings(row), "worker_pid": lease.get("worker_pid")}
            )
        finish(refused)
        return bool(leased)


_LEASE_FIELDS = ("id", "channel", "job_name", "key_hash", "run_at_us", "scheduled_us", "cause", "attempt")
_RUN_FIELDS = (
    *("job_name", "channel", "action_type", "action", "payload", "scheduled_for", "attempt", "detached"),
    *("timeout_seconds", "run_as", "login", "database", "message_key"),
)


def _settings(row: Candidate) -> object:
    """Numbers stay text: jsonb holds some that Python would round, or refuse to read or write."""
    return json.loads(row.settings or "null", parse_int=str, parse_float=str)


def _may_chain(row: Candidate) -> bool:
    """Not after an interruption: if a run keeps crashing the server, no other may share the blame."""
    plain = row.by_admin and row.uses_pool and not row.refire
    return plain and (row.timeout_seconds or 0) >= _CHAINED_TIMEOUT_SECONDS


def _holder(row: Candidate) -> str | None:
    if row.job_name is None:
        return channel_holder(row.channel)
    return None if row.by_admin else role_holder(row.owner)
