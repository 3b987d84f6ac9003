"""Writing what the policy has decided."""

from pg_relay_server.dispatch import wire
from pg_relay_server.dispatch.policy.changes import Audit, Changes, Notification
from pg_relay_server.dispatch.policy.finish import SPEC_ENDED
from pg_relay_server.dispatch.policy.rows import EndedRun, Period
from pg_relay_server.dispatch.store.ended import new_run_id
from pg_relay_server.dispatch.store.queue import is_locked_row
from pg_relay_server.dispatch.store.statement import Record, Statement, as_json
from pg_relay_server.instants import sendable

_AUDIT = Statement(
    "SELECT pgrelay._audit(ARRAY(SELECT g FROM json_populate_recordset(NULL::pgrelay.log, $1) AS g))", "json"
)
_THIS_NODE = Statement("SELECT pgrelay._this_node()")

_END_LEASES = Statement(
    """
    WITH unmarked AS (DELETE FROM pgrelay._commit_mark WHERE run_id = ANY ($1))
    DELETE FROM pgrelay.lease WHERE run_id = ANY ($1)
    """,
    "bigint[]",
)

# An event that must run alone leaves the line of batches. One with a key stays, and no batch takes a refire.
# Beside four events of 2 s, 1,000 quick ones take 3.5 s with that line, and 4.3 s if the slow ones stay.
_UPDATE = Statement(
    f"""
    UPDATE pgrelay.queue AS q SET
        run_id = NULL,
        run_at = coalesce(pgrelay._from_micros(c.run_at_us), q.run_at),
        scheduled_for = coalesce(pgrelay._from_micros(c.scheduled_us), q.scheduled_for),
        attempt = coalesce(c.attempt, q.attempt),
        interruptions = coalesce(c.interruptions, q.interruptions),
        refire = coalesce(c.refire, CASE WHEN q.track = 'keyed' THEN c.alone END, q.refire),
        paused = coalesce(c.paused, q.paused),
        track = CASE WHEN c.alone AND q.track = 'event' THEN 'solo' ELSE q.track END,
        resolution = coalesce(q.resolution, c.resolution),
        resolved_at = coalesce(q.resolved_at, CASE WHEN c.resolution IS NOT NULL THEN clock_timestamp() END),
        run_count = CASE WHEN c.uncount THEN q.run_count - 1
                         ELSE q.run_count + num_nonnulls(c.launched_us) END,
        first_run_at = CASE WHEN c.uncount AND q.run_count = 1 THEN NULL
                            ELSE coalesce(q.first_run_at, pgrelay._from_micros(c.launched_us)) END,
        last_status = coalesce(c.last_status, q.last_status),
        last_run_at = coalesce(pgrelay._from_micros(c.last_run_us), q.last_run_at),
        last_run_id = coalesce(c.last_run_id, q.last_run_id),
        period = coalesce(pgrelay._period_from_micros(c.period), q.period),
        failing_since = CASE coalesce(c.last_status, 'interrupted')
            WHEN 'error' THEN coalesce(q.failing_since, pgrelay._from_micros(c.last_run_us))
            WHEN 'interrupted' THEN q.failing_since WHEN 'skipped' THEN q.failing_since END
    FROM json_to_recordset($1) AS c (
        id bigint, run_at_us bigint, scheduled_us bigint, attempt integer, interruptions smallint,
        refire boolean, paused boolean, alone boolean, resolution text, uncount boolean,
        last_status text, last_run_us bigint, last_run_id bigint, period text[], launched_us bigint)
    WHERE {is_locked_row("c.id")}
    """,
    "json",
)

_RECORD_PERIOD = Statement(
    """SELECT pgrelay._record_period(
           $1, $2, tstzrange(pgrelay._from_micros($3), pgrelay._from_micros($4)), $5, $6)""",
    *("bigint", "text", "bigint", "bigint", "text", "bigint"),
)

_ADD_RUNS = Statement(
    """
    SELECT pgrelay._add_run(job_id, pgrelay._from_micros(run_at_us), attempt,
                            pgrelay._from_micros(scheduled_us), paused, pgrelay._period_from_micros(period))
    FROM json_to_recordset($1) AS r (job_id bigint, run_at_us bigint, attempt integer, scheduled_us bigint,
                                     paused boolean, period text[])
    """,
    "json",
)

# The owner of a user's job or channel may have lost its right to send since it named this channel.
_NOTIFY = Statement(
    """
    SELECT pgrelay._tell(
        c, j, n.run_id, n.attempt, pgrelay._from_micros(n.scheduled_us), n.status, n.sqlstate, n.message)
    FROM json_to_recordset($1) AS n (
        channel text, job_id bigint, run_id bigint, attempt integer, scheduled_us bigint, status text,
        sqlstate text, message text)
    CROSS JOIN LATERAL (SELECT * FROM pgrelay.queue WHERE id = n.job_id LIMIT 1) AS j
    JOIN pgrelay.channel AS c ON c.name = n.channel
    WHERE CASE WHEN j.job_name IS NOT NULL THEN j.by_admin OR pgrelay._may_send(j.owner, c.senders)
               ELSE NOT EXISTS (
                   SELECT FROM pgrelay.channel AS own WHERE own.name = j.channel AND own.options ? 'owner'
                      AND NOT pgrelay._may_send(own.options ->> 'owner', c.senders)) END
    """,
    "json",
)

_SEND_REPORTS = Statement("SELECT pgrelay._send_reports($1)", "bigint[]")

_HOLD = Statement(
    "SELECT pgrelay._hold_channel($1, pgrelay._from_micros($2), $3)", "text", "bigint", "bigint"
)

_DELETE = Statement("DELETE FROM pgrelay.queue WHERE id = ANY ($1)", "bigint[]")
_LET_JOBS_GO = Statement(
    """WITH runs AS (DELETE FROM pgrelay.queue WHERE job_id = ANY ($1))
       SELECT pgrelay._remember_job(j) FROM pgrelay.queue AS j WHERE j.id = ANY ($1)""",
    "bigint[]",
)


def write(changes: Changes) -> None:
    audits = changes.audits + [_end_of_job(run) for run in changes.last_of_spec]
    if audits:
        node_id = _THIS_NODE.value()
        _AUDIT(as_json([_log_row(audit, node_id) for audit in audits]))
    if changes.ended_leases:
        _END_LEASES(changes.ended_leases)
    for coverage in changes.coverage:  # Before the updates, which move the jobs' spans.
        _RECORD_PERIOD(*coverage)
    if changes.updates:
        updates = [{"id": row_id, **update} for row_id, update in changes.updates.items()]
        _UPDATE(as_json(updates))
    if changes.extra_runs:
        _ADD_RUNS(as_json([run._asdict() for run in changes.extra_runs]))
    if changes.notifications:
        _NOTIFY(as_json([_event(notification) for notification in changes.notifications]))
    if changes.rows_to_send:
        _SEND_REPORTS(changes.rows_to_send)
    for hold in changes.holds:
        _HOLD(*hold)
    if changes.deleted_jobs:
        _LET_JOBS_GO(changes.deleted_jobs)
    if changes.deleted or changes.deleted_jobs:
        _DELETE(changes.deleted + changes.deleted_jobs)


def _end_of_job(last: EndedRun) -> Audit:
    """An audit row of its own, after the last run's. It is no run, so the job's last status stands."""
    at_us = last.finished_us + 1
    ending = EndedRun.without_lease(last.row, new_run_id(), last.scheduled_us, at_us)
    return Audit(ending._replace(cause="schedule", attempt=1), SPEC_ENDED)


def _log_row(audit: Audit, node_id: int) -> Record:
    """By the names of pgrelay.log's columns, which a Result's fields have already."""
    run, row = audit.run, audit.run.row
    return {
        "id": run.run_id,
        "queue_id": row.history_id,
        "scheduled_for": sendable(run.scheduled_us),
        "started_at": sendable(run.started_us),
        "finished_at": sendable(run.finished_us),
        "skipped_slots": run.skipped_slots,
        "attempt": run.attempt,
        "node_id": node_id,
        "cause": run.cause,
        "channel": run.channel,
        "owner": row.owner,
        "job_name": row.job_name,
        "backend_pid": run.pid,
        "merged": row.merged,
        "message_prefix": row.message_prefix,
        "period": run.period and _period_fields(run.period),
        **wire.write(audit.result),
    }


def _period_fields(period: Period) -> Record:
    return {"from_at": sendable(period.from_us), "to_at": sendable(period.to_us), "is_fixed": period.is_fixed}


def _event(notification: Notification) -> Record:
    channel, run, result = notification
    return {
        "channel": channel,
        "job_id": run.row.history_id,
        "run_id": run.run_id,
        "attempt": run.attempt,
        "scheduled_us": run.scheduled_us,
        "status": result.status,
        "sqlstate": result.sqlstate,
        "message": result.message,
    }
