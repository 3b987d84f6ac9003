"""Granting leases, and what their claimers do with them before they end."""

import time
from collections.abc import Sequence
from functools import cache

import plpy
from pg_relay_server.dispatch.policy.finish import Outcome
from pg_relay_server.dispatch.policy.rows import SECOND_US, Granted, Launch
from pg_relay_server.dispatch.protocol import Attachment, Report, read, write
from pg_relay_server.dispatch.store.ended import LEASED_ROWS
from pg_relay_server.dispatch.store.queue import GENERATION, is_locked_row, message_key
from pg_relay_server.dispatch.store.statement import Record, Statement, as_json

_THIS_BACKEND = Statement(
    """SELECT pgrelay._to_micros(pgrelay._backend_started_at(pg_backend_pid())) AS started_us,
              pgrelay._origin() AS origin"""
)

_HOLD_GENERATION = Statement("LOCK TABLE pgrelay.lease IN ROW SHARE MODE")

# A conflict means that a claim we could not see took the job or the key; that row is left as it was.
_GRANT = Statement(
    f"""
    WITH launch AS MATERIALIZED (
        SELECT * FROM json_to_recordset($1) AS r (
            run_id bigint, id bigint, channel text, job_name text, key_hash bigint, run_at_us bigint,
            scheduled_us bigint, skipped_slots bigint, deadline_us bigint,
            next_us bigint, counts boolean, worker_pid integer, worker_started_us bigint, login_role text,
            prefetched boolean, merge_hash bigint, period text[], uptime float8)),
    leased AS (
        INSERT INTO pgrelay.lease (
            run_id, queue_id, node_id, channel, job_name, key_hash, due_at, scheduled_for, cause, attempt,
            spec_version, skipped_slots, launched_at, deadline_at, processor_id, claimer_pid,
            claimer_started_at, origin, worker_pid, worker_started_at, login_role, prefetched, merge_hash,
            period, launched_uptime, generation)
        SELECT r.run_id, r.id, pgrelay._this_node(), r.channel, r.job_name, r.key_hash,
               pgrelay._from_micros(r.run_at_us), pgrelay._from_micros(r.scheduled_us),
               q.cause, q.attempt, q.spec_version, r.skipped_slots,
               pgrelay._from_micros($2), pgrelay._from_micros(r.deadline_us), $3, pg_backend_pid(),
               pgrelay._from_micros($4), $5, r.worker_pid, pgrelay._from_micros(r.worker_started_us),
               r.login_role, r.prefetched, r.merge_hash, pgrelay._period_from_micros(r.period), r.uptime,
               {GENERATION}
        FROM launch AS r CROSS JOIN LATERAL (
            SELECT pgrelay._cause(q) AS cause, q.attempt, q.spec_version FROM pgrelay.queue AS q
            WHERE q.id = r.id LIMIT 1) AS q
        ORDER BY r.key_hash
        ON CONFLICT DO NOTHING
        RETURNING run_id)
    UPDATE pgrelay.queue AS q SET
        run_id = r.run_id,
        run_at = coalesce(pgrelay._from_micros(r.next_us), q.run_at),
        run_count = q.run_count + r.counts::integer,
        first_run_at = coalesce(q.first_run_at, CASE WHEN r.counts THEN pgrelay._from_micros($2) END)
    FROM launch AS r
    WHERE {is_locked_row("r.id")} AND r.run_id = ANY (ARRAY(SELECT run_id FROM leased))
    RETURNING q.run_id, to_json(pgrelay._from_micros(r.scheduled_us)) #>> '{{}}' AS scheduled_for,
              {message_key("pgrelay._from_micros(r.scheduled_us)")} AS message_key, q.attempt,
              CASE WHEN q.merge_hash IS NOT NULL THEN q.payload END AS merged_payload
    """,
    *("json", "bigint", "uuid", "bigint", "text"),
)

_SET_LOCK_TIMEOUT = Statement(
    "SELECT current_setting('lock_timeout'), set_config('lock_timeout', $1, true)", "text"
)

_ATTACH = Statement("SELECT pgrelay.attach($1, $2)", "bigint", "integer")
_SET_TRANSACTION = Statement(
    """
    UPDATE pgrelay.lease SET xact_id = $3
    WHERE run_id = (SELECT run_id FROM pgrelay.lease WHERE run_id = $1 FOR UPDATE SKIP LOCKED)
      AND claimer_pid = pg_backend_pid() AND worker_pid = $2 AND ending IS NULL
    RETURNING run_id
    """,
    *("bigint", "integer", "xid8"),
)

_OWN = "SELECT run_id FROM pgrelay.lease WHERE run_id = ANY ($1) AND ($2 IS NULL OR processor_id = $2)"
_EXISTING = Statement(_OWN, "bigint[]", "uuid")

# With no backend left on it, any claim ends the run as soon as its rows are free.
_KEEP = Statement(
    f"""
    UPDATE pgrelay.lease SET
        outcome = coalesce(outcome, CASE WHEN $5 THEN json_build_object(
            'result', $3, 'final', $4, 'finished_us', pgrelay._to_micros(clock_timestamp()), 'pid', worker_pid
        )::text END),
        ending = CASE WHEN $5 OR ending = 'stop' THEN ending ELSE 'unstarted' END,
        orphaned_at = coalesce(orphaned_at, clock_timestamp()),
        claimer_pid = NULL, claimer_started_at = NULL, worker_pid = NULL, worker_started_at = NULL
    WHERE run_id = ANY (ARRAY(SELECT l.run_id FROM {LEASED_ROWS} FOR UPDATE OF l SKIP LOCKED))
    RETURNING run_id
    """,
    *("bigint[]", "uuid", "json", "boolean", "boolean"),
)

# An intent that is already recorded, such as a stop, is the real reason that the worker was lost.
_ABANDON = Statement(
    f"""
    UPDATE pgrelay.lease
    SET claimer_pid = NULL, claimer_started_at = NULL, ending = coalesce(ending, $3),
        ending_detail = CASE WHEN ending IS NULL THEN $4 ELSE ending_detail END, said = $5
    WHERE run_id = ANY (ARRAY({_OWN} FOR UPDATE SKIP LOCKED))
    RETURNING CASE WHEN pgrelay._has_committed(lease) THEN 'ok' ELSE ending END
    """,
    *("bigint[]", "uuid", "text", "text", "text"),
)

_TAKE_BACK = Statement(
    f"""
    UPDATE pgrelay.lease
    SET claimer_pid = pg_backend_pid(), claimer_started_at = pgrelay._from_micros($3), orphaned_at = NULL
    WHERE run_id = ANY (ARRAY(
        {_OWN} AND (claimer_pid, claimer_started_at) <> (pg_backend_pid(), pgrelay._from_micros($3))
        FOR UPDATE SKIP LOCKED))
    """,
    *("bigint[]", "uuid", "bigint"),
)

# Recovery cannot time out a lease that is locked, perhaps by the run itself; hanging up ends that run.
_WORTH_WAITING_FOR = Statement(
    f"""
    {_OWN} AND ending IS NULL AND (worker_pid IS NULL OR pgrelay._alive(worker_pid, worker_started_at))
      AND (deadline_at IS NULL OR pgrelay._overdue_by(lease, $3) < interval '1 second')
    """,
    *("bigint[]", "uuid", "float8"),
)


@cache
def this_backend() -> Record:
    return _THIS_BACKEND()[0]


def uptime_at(now_us: int) -> float:
    """The monotonic clock at a claim's instant, which for an early claim is still to come."""
    return time.monotonic() + max(now_us / SECOND_US - time.time(), 0)


def hold_generation() -> None:
    """Before any lease is granted: see 56_old_snapshots.sql."""
    _HOLD_GENERATION()


def grant(launches: list[Launch], now_us: int, processor_id: str | None) -> dict[int, Granted]:
    """Leases the rows to this backend and advances their jobs. Returns those it leased, by run id.

    A conflict with a lease that is not committed would wait for its transaction, so that row is left out.
    """
    usual = _SET_LOCK_TIMEOUT.value("2ms")
    granted = _grant_without_waiting(launches, now_us, processor_id)
    _SET_LOCK_TIMEOUT(usual)
    return granted


def _grant_without_waiting(
    launches: list[Launch], now_us: int, processor_id: str | None
) -> dict[int, Granted]:
    try:
        return _grant(launches, now_us, processor_id)
    except plpy.SPIError as error:
        if error.sqlstate != "55P03":
            raise
    if len(launches) == 1:
        return {}
    halves = launches[: len(launches) // 2], launches[len(launches) // 2 :]
    first, second = (_grant_without_waiting(half, now_us, processor_id) for half in halves)
    return first | second


def _grant(launches: list[Launch], now_us: int, processor_id: str | None) -> dict[int, Granted]:
    uptime = uptime_at(now_us)
    granted = _GRANT(
        as_json([_lease_for(launch, now_us, uptime) for launch in launches]),
        now_us,
        processor_id,
        this_backend()["started_us"],
        this_backend()["origin"],
    )
    return {record["run_id"]: read(Granted, record) for record in granted}


def _lease_for(launch: Launch, now_us: int, uptime: float) -> Record:
    row, run = launch.candidate.row, launch.candidate.run
    lease: Record = {
        "run_id": run.run_id,
        "id": row.id,
        "channel": row.channel,
        "job_name": row.job_name,
        "key_hash": launch.candidate.key_hash,
        "run_at_us": row.run_at_us,
        "scheduled_us": launch.scheduled_us,
        "skipped_slots": launch.skipped_slots,
        "next_us": launch.next_us,
        "counts": row.is_job_row and row.attempt == 1,
        "prefetched": launch.prefetched,
        "period": launch.period,
        "uptime": uptime,
    }
    if run.timeout_seconds is not None:
        lease["deadline_us"] = now_us + round(run.timeout_seconds * SECOND_US)
    if launch.candidate.merge_hash is not None:
        lease["merge_hash"] = launch.candidate.merge_hash
    if run.login:
        lease["login_role"] = run.run_as
    if launch.worker:
        lease["worker_pid"], lease["worker_started_us"] = launch.worker.pid, launch.worker.started_us
    return lease


def attach(attachment: Attachment) -> bool:
    """A worker that names a transaction may be on the lease already."""
    attached: bool = _ATTACH.value(attachment.run_id, attachment.pid)
    return bool(_SET_TRANSACTION(*attachment)) if attachment.xact_id else attached


def existing(run_ids: list[int], processor_id: str | None) -> list[int]:
    return _EXISTING.column(run_ids, processor_id)


def keep(run_id: int, outcome: Outcome, processor_id: str | None = None) -> bool:
    """Leaves an outcome on its lease, for a run whose rows are locked. False if the lease is locked too.

    An uncommitted pause_job() can hold them for longer than the run's timeout, or its Processor, lasts.
    """
    result = outcome.result
    return bool(_KEEP([run_id], processor_id, as_json(write(result)), result.final, outcome.started))


def abandon(report: Report, processor_id: str) -> str | None:
    """The Processor gives up on a run whose SQL may still be executing.

    Returns why the run really ended, or None if the Processor must say this again.
    """
    result = report.result
    said = as_json({"notices": result.notices, "context": result.context})
    for ending in _ABANDON.column([report.run_id], processor_id, result.status, result.message, said):
        return str(ending)
    return None if existing([report.run_id], processor_id) else report.result.status


def take_back(run_ids: Sequence[int], processor_id: str) -> None:
    """Makes this backend the claimer of the runs that its Processor had before it reconnected."""
    if run_ids:
        _TAKE_BACK(list(run_ids), processor_id, this_backend()["started_us"])


def not_worth_waiting_for(run_ids: Sequence[int], processor_id: str) -> list[int]:
    if not run_ids:
        return []
    return sorted(
        set(run_ids) - set(_WORTH_WAITING_FOR.column(list(run_ids), processor_id, time.monotonic()))
    )
