"""Events of a batch that did not simply succeed. They have no lease: the batch's row locks held them."""

from pg_relay_server.dispatch.changes import Changes, Result, new_run_id
from pg_relay_server.dispatch.settle import Outcome, Run, settle, timed_out
from pg_relay_server.dispatch.statement import Row, Statement

# $2 is when a lost batch began. An event that is due or was audited since then has been dealt with: the
# batch did commit, or its loss is being reported twice.
_LOCK_EVENTS = Statement(
    """
    WITH event AS MATERIALIZED (
        SELECT q FROM pgrelay.queue AS q
        WHERE q.id = ANY ($1) AND num_nonnulls(q.run_id, q.job_id, q.job_name) = 0
          AND (NOT pgrelay._in_cluster() OR q.node_id = pgrelay._this_node())
          AND q.run_at <= coalesce(pgrelay._from_micros($2), 'infinity')
          AND ($2 IS NULL OR (q.resolution IS NULL AND (
              SELECT max(g.started_at) >= pgrelay._from_micros($2) FROM pgrelay.log AS g
              WHERE g.queue_id = q.id GROUP BY g.queue_id) IS NOT TRUE))
        FOR UPDATE SKIP LOCKED)
    SELECT (q).id, (q).id AS history_id, NULL::text AS job_name, (q).channel, (q).owner,
           pgrelay._cause(q) AS cause, (q).attempt, (q).interruptions,
           pgrelay._to_micros((q).run_at) AS due_us,
           pgrelay._to_micros(coalesce((q).scheduled_for, (q).run_at)) AS scheduled_us,
           pgrelay._to_micros(clock_timestamp()) AS finished_us, 0 AS skipped_slots, c.max_retries,
           (extract(epoch FROM c.retry_delay) * 1000000)::bigint AS retry_delay_us
    FROM event JOIN pgrelay.channel AS c ON c.name = (q).channel
    """,
    "bigint[]",
    "bigint",
)

_ANNOTATE = Statement(
    """
    WITH kept AS (
        UPDATE pgrelay.lease
        SET outcome = jsonb_set(outcome::jsonb, '{result}', jsonb_build_object('notices', $2, 'message', $3)
                                                            || (outcome::jsonb -> 'result'))::text
        WHERE run_id = (SELECT run_id FROM pgrelay.lease WHERE run_id = $1 AND outcome IS NOT NULL
                        FOR UPDATE SKIP LOCKED))
    UPDATE pgrelay.log SET notices = $2, message = coalesce(message, $3) WHERE id = $1
    """,
    "bigint",
    "text[]",
    "text",
)


def settle_events(reports: list[Row]) -> None:
    """In the batch's own transaction."""
    by_id = {report["id"]: report for report in reports}
    changes = Changes()
    for row in _LOCK_EVENTS(list(by_id), None):
        report = by_id[row["id"]]
        timing = {field: report[field] for field in ("run_id", "started_us", "finished_us", "pid")}
        _settle_event(Run(**row | timing), report, changes)
    changes.write()


def settle_lost_batch(report: Row) -> None:
    """For a batch that was rolled back, once its backend has let go of the rows.

    A lone event takes the blame. Otherwise nobody knows which was at fault, so each gets a run of its own.
    """
    if len(report["ids"]) > 1:
        report = report | {"status": "evicted", "started": report["status"] != "error", "sqlstate": None}
    changes = Changes()
    for row in _LOCK_EVENTS(report["ids"], report["started_us"]):
        run = Run(**row, run_id=new_run_id(), started_us=report["started_us"], pid=report["pid"])
        _settle_event(run, report, changes)
    changes.write()


def _settle_event(run: Run, report: Row, changes: Changes) -> None:
    status = report["status"]
    if status == "timeout":
        outcome = timed_out(report["timeout_seconds"])
    elif status == "expired":
        outcome = Outcome(Result("expired", "it expired before it could start"))
    elif status == "error":
        outcome = Outcome(Result("error", *(report.get(field) or None for field in Result._fields[1:5])))
    else:
        interrupted = Result("interrupted", report["message"])
        outcome = Outcome(interrupted, blameless=status != "lost", started=report.get("started", True))
        changes.update(run.id, track="solo")
    settle(run, outcome, changes)


def annotate(run_id: int, notices: list[str], warning: str | None) -> None:
    """Adds notices, which only the Processor sees, to a result that committed with its action."""
    _ANNOTATE(run_id, notices, warning)
