"""Granting leases, and what their claimers do with them before they end."""

import time
from collections.abc import Sequence
from functools import cache

from pg_relay_server.dispatch.policy.finish import Outcome
from pg_relay_server.dispatch.policy.rows import SECOND_US, Start
from pg_relay_server.dispatch.protocol import Attachment, Report
from pg_relay_server.dispatch.store.ended import LEASED_ROWS
from pg_relay_server.dispatch.store.queue import message_key
from pg_relay_server.dispatch.store.statement import Record, Statement, as_json
from pg_relay_server.dispatch.wire import write

_THIS_BACKEND = Statement(
    """SELECT pgrelay._to_micros(pgrelay._backend_started_at(pg_backend_pid())) AS started_us,
              pgrelay._origin() AS origin"""
)

# The one statement that inserts leases, and advances the jobs among them. A routine row has only its ids in
# $1, and the timeout $4. A conflict means that another claim has just taken the job or the key, and leaves
# that row as it was.
_GRANT = Statement(
    f"""
    WITH launch AS MATERIALIZED (
        SELECT r.*, q.*, coalesce(pgrelay._from_micros(r.scheduled_us), q.first_due_at) AS scheduled_for
        FROM json_to_recordset($1) AS r (
            id bigint, run_id bigint, worker_pid integer, worker_started_us bigint, prefetched boolean,
            job_name text, scheduled_us bigint, skipped_slots bigint, next_us bigint, period text[],
            timeout_seconds float8, login_role text)
        CROSS JOIN LATERAL (
            SELECT q.ctid AS place, q.channel, q.key_hash, q.merge_hash, q.run_at AS due_at, q.attempt,
                   q.spec_version, pgrelay._cause(q) AS cause,
                   q.job_name IS NOT NULL AND q.attempt = 1 AS counts,
                   coalesce(q.scheduled_for, greatest(q.run_at, '1900-01-01 00:00+00')) AS first_due_at
            FROM pgrelay.queue AS q WHERE q.id = r.id LIMIT 1) AS q),
    leased AS (
        INSERT INTO pgrelay.lease (
            run_id, queue_id, node_id, channel, job_name, key_hash, merge_hash, due_at, scheduled_for, cause,
            attempt, spec_version, skipped_slots, period, launched_at, launched_uptime, deadline_at,
            processor_id, claimer_pid, claimer_started_at, origin, worker_pid, worker_started_at, login_role,
            prefetched, generation)
        SELECT run_id, id, pgrelay._this_node(), channel, job_name, key_hash, merge_hash, due_at,
               scheduled_for, cause, attempt, spec_version, coalesce(skipped_slots, 0),
               CASE WHEN period IS NOT NULL THEN pgrelay._period_from_micros(period) END,
               (SELECT pgrelay._from_micros($2)), $3,
               (SELECT pgrelay._from_micros($2))
                   + CASE WHEN scheduled_us IS NULL THEN $4 ELSE timeout_seconds END * interval '1 second',
               $5, pg_backend_pid(), (SELECT pgrelay._from_micros($6)), $7, worker_pid,
               pgrelay._from_micros(worker_started_us), login_role, prefetched IS TRUE,
               (SELECT max(number) FROM pgrelay._lease_generation)
        FROM launch
        ON CONFLICT DO NOTHING
        RETURNING run_id)
    UPDATE pgrelay.queue AS q SET
        run_id = r.run_id,
        run_at = coalesce(pgrelay._from_micros(r.next_us), q.run_at),
        run_count = q.run_count + r.counts::integer,
        first_run_at = coalesce(q.first_run_at, CASE WHEN r.counts THEN pgrelay._from_micros($2) END)
    FROM launch AS r
    WHERE q.ctid = (SELECT r.place) AND r.run_id = ANY (ARRAY(SELECT run_id FROM leased))
    RETURNING q.id, q.run_id, q.attempt, pgrelay._to_micros(r.due_at) AS due_us,
              to_json(r.scheduled_for) #>> '{{}}' AS scheduled_for,
              CASE WHEN r.scheduled_us IS NULL OR q.merge_hash IS NOT NULL THEN q.payload END AS payload,
              {message_key("r.scheduled_for")} AS message_key
    """,
    *("json", "bigint", "float8", "float8", "uuid", "bigint", "text"),
)

_END_ROUTINE = Statement(
    "SELECT pgrelay._end_routine_successes($1, $2, $3, $5, $4)",
    *("bigint[]", "text[]", "text[]", "text[]", "uuid"),
)

_LAUNCHED = Statement(
    """SELECT run_id, pgrelay._to_micros(launched_at) AS launched_us FROM pgrelay.lease
       WHERE run_id = ANY ($1) AND processor_id = $2""",
    *("bigint[]", "uuid"),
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
existing = Statement(_OWN, "bigint[]", "uuid").column

# This takes both backends off the lease, so that any recovery ends the run as soon as its rows are free.
_KEEP = Statement(
    f"""
    UPDATE pgrelay.lease SET
        outcome = coalesce(outcome, CASE WHEN $5 THEN json_build_object(
            'result', $3, 'final', $4, 'finished_us', pgrelay._to_micros(clock_timestamp()),
            'pid', pgrelay._worker_pid(lease)
        )::text END),
        ending = CASE WHEN $5 OR ending = 'stop' THEN ending ELSE 'unstarted' END,
        orphaned_at = coalesce(orphaned_at, clock_timestamp()),
        claimer_pid = NULL, claimer_started_at = NULL, worker_pid = NULL, worker_started_at = NULL,
        remote = NULL
    WHERE run_id = ANY (ARRAY(SELECT l.run_id FROM {LEASED_ROWS} FOR UPDATE OF l SKIP LOCKED))
    RETURNING run_id
    """,
    *("bigint[]", "uuid", "json", "boolean", "boolean"),
)

# An intent that is already recorded, such as a stop, is the real reason that the session was lost.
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

# Recovery cannot time out a lease that is locked, perhaps by the run itself. So an overdue run is left out,
# and its Processor ends it by closing its session.
_WORTH_WAITING_FOR = Statement(
    f"""
    {_OWN} AND ending IS NULL AND (worker_pid IS NULL OR pgrelay._alive(worker_pid, worker_started_at))
      AND remote -> 'fate' IS NULL
      AND (deadline_at IS NULL OR pgrelay._overdue_by(lease, $3) < interval '1 second')
    """,
    *("bigint[]", "uuid", "float8"),
)


@cache
def this_backend() -> Record:
    return _THIS_BACKEND()[0]


def grant(
    starts: list[Start], now_us: int, timeout_seconds: float, processor_id: str | None
) -> dict[int, Record]:
    """Leases locked rows to this backend. Returns, by row, the fields of its Run that only the lease knows.

    `timeout_seconds` is for the routine rows. An event's payload comes from here, as merging may change it.
    """
    # The monotonic clock at the claim's instant, which for an early claim is still to come.
    uptime = time.monotonic() + max(now_us / SECOND_US - time.time(), 0)
    backend = this_backend()
    granted = _GRANT(
        *(as_json([_lease_for(start) for start in starts]), now_us, uptime, timeout_seconds),
        *(processor_id, backend["started_us"], backend["origin"]),
    )
    return {record["id"]: record for record in granted}


def _lease_for(start: Start) -> Record:
    lease: Record = {"id": start.row_id, "run_id": start.run_id}
    if session := start.session:
        if session.kind.server is None:  # One on another server is attached when the run's turn comes.
            lease |= {"worker_pid": session.pid, "worker_started_us": session.started_us}
        lease["prefetched"] = start.prefetched
    if launch := start.launch:
        run = launch.candidate.run
        lease |= {
            "job_name": launch.candidate.row.job_name,
            "scheduled_us": launch.scheduled_us,
            "skipped_slots": launch.skipped_slots,
            "next_us": launch.next_us,
            "period": launch.period,
            "timeout_seconds": run.timeout_seconds,
            "login_role": run.run_as if run.login else None,
        }
    return lease


def end_routine_successes(reports: Sequence[Report], processor_id: str) -> list[Report]:
    """Audits and removes the routine events that have succeeded. Returns the other reports."""
    successes = [
        (run_id, result.command_tag, result.detail, result.output)
        for run_id, result, pid in reports
        if result.status == "ok" and not (pid or result.message or result.notices)
    ]
    ended = set(
        _END_ROUTINE.value(*map(list, zip(*successes, strict=True)), processor_id) if successes else ()
    )
    return [report for report in reports if report.run_id not in ended]


def disowned(launches: Sequence[tuple[int, int]], processor_id: str) -> list[int]:
    """The runs, of these with their launch times, that have no lease here."""
    if not launches:
        return []
    known = _LAUNCHED([run_id for run_id, _ in launches], processor_id)
    launched_us = {record["run_id"]: record["launched_us"] for record in known}
    return [run_id for run_id, at_us in launches if launched_us.get(run_id) != at_us]


def attach(attachment: Attachment) -> bool:
    """A session that names a transaction may be on the lease already."""
    attached: bool = _ATTACH.value(attachment.run_id, attachment.pid)
    return bool(_SET_TRANSACTION(*attachment[:3])) if attachment.xact_id else attached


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
    said = {"notices": result.notices, "context": result.context, "detail": result.detail}
    notices = as_json({name: value for name, value in said.items() if value})  # For recovery's audit row.
    for ending in _ABANDON.column([report.run_id], processor_id, result.status, result.message, notices):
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
