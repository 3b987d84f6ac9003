"""Starting a job by hand, and following that very run to its end."""

from dataclasses import dataclass

from pg_relay.client.actions import writing_with_notices
from pg_relay.client.database import Database, Row

# A manual run has a queue row of its own, which its retries use again. All are audited under its first time.
# A workflow's is replaced by the row of its run, which has that time too.
_QUEUED = """
    SELECT id, job_id, channel, run_at AS at FROM pgrelay.queue
    WHERE job_id = %(job_id)s AND created_at = now() ORDER BY id DESC LIMIT 1"""

_STARTED = """
    SELECT id, workflow_id AS job_id, channel, scheduled_for AS at FROM pgrelay.queue
    WHERE workflow_run_id = %(id)s"""

_PROGRESS = """
    SELECT (q.id IS NOT NULL AND q.resolution IS NULL) OR EXISTS (
               SELECT FROM pgrelay.queue WHERE workflow_id = j.id AND scheduled_for = %(at)s::timestamptz
           ) AS is_pending, q.resolution,
           (SELECT json_agg(r ORDER BY r.finished_at, r.run_id) FROM pgrelay.runs AS r
            WHERE r.name = %(name)s AND r.started_at >= %(at)s::timestamptz
              AND r.scheduled_for = %(at)s::timestamptz) AS attempts,
           j.log_mode = 'errors' AS hides_successes
    FROM (SELECT) AS always
    LEFT JOIN pgrelay.queue AS q ON q.id = %(id)s
    LEFT JOIN pgrelay.queue AS j ON j.id = %(job_id)s"""


@dataclass(frozen=True)
class Progress:
    attempts: list[Row]
    """Its audit rows so far."""
    status: str | None
    """None until no further attempt is coming."""


@dataclass(frozen=True)
class ManualRun:
    name: str
    id: int
    job_id: int
    channel: str
    at: str
    notices: list[str]
    """What the server remarked when it was queued."""

    @classmethod
    def start(cls, db: Database, name: str) -> "ManualRun":
        with writing_with_notices(db) as notices:
            job = db.row("SELECT job_id FROM pgrelay.run_job_now(%(name)s)", name=name)
            queued = db.row(_QUEUED, **job)
        return cls(name, notices=notices, **queued)

    @classmethod
    def start_workflow(cls, db: Database, name: str, given: str) -> "ManualRun":
        with writing_with_notices(db) as notices:
            query = "SELECT pgrelay.start_workflow(%(name)s, %(input)s::jsonb) AS id"
            queued = db.row(_STARTED, **db.row(query, name=name, input=given))
        return cls(name, notices=notices, **queued)

    def progress(self, db: Database) -> Progress:
        seen = db.row(_PROGRESS, **vars(self))
        attempts = seen["attempts"] or []
        return Progress(attempts, None if seen["is_pending"] else _final_status(seen, attempts))


def _final_status(seen: Row, attempts: list[Row]) -> str:
    """With p_log := 'errors', only a first attempt can succeed without an audit row."""
    if attempts:
        return str(attempts[-1]["status"])
    return "ok" if seen["hides_successes"] and seen["resolution"] is None else "cancelled"
