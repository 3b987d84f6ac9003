"""Collects what a claim or a finish decided, and writes it with one statement for each kind of change."""

from typing import NamedTuple

from pg_relay_server.dispatch.statement import Row, Statement, as_json


class Result(NamedTuple):
    """What an audit row says about a run."""

    status: str
    message: str | None = None
    sqlstate: str | None = None
    detail: str | None = None
    hint: str | None = None
    command_tag: str | None = None
    notices: list[str] | None = None

    def fields(self) -> Row:
        return {name: value for name, value in zip(self._fields, self, strict=True) if value is not None}


_AUDIT = Statement(
    """
    INSERT INTO pgrelay.log (id, queue_id, scheduled_for, started_at, finished_at, skipped_slots, attempt,
                             node_id, status, cause, channel, owner, job_name, command_tag, sqlstate,
                             message, detail, hint, notices, backend_pid)
    SELECT run_id, history_id, pgrelay._from_micros(scheduled_us), pgrelay._from_micros(started_us),
           pgrelay._from_micros(finished_us), skipped_slots, attempt, pgrelay._this_node(), status, cause,
           channel, owner, job_name, command_tag, sqlstate, message, detail, hint, notices, pid
    FROM json_to_recordset($1) AS a (
        run_id bigint, history_id bigint, scheduled_us bigint, started_us bigint, finished_us bigint,
        skipped_slots bigint, attempt integer, status text, cause text, channel text, owner text,
        job_name text, command_tag text, sqlstate text, message text, detail text, hint text, notices text[],
        pid integer)
    """,
    "json",
)

# A field that is left out keeps its value. Whatever the change, the row is no longer running.
_UPDATE = Statement(
    """
    UPDATE pgrelay.queue AS q SET
        run_id = NULL,
        run_at = coalesce(pgrelay._from_micros(c.run_at_us), q.run_at),
        scheduled_for = coalesce(pgrelay._from_micros(c.scheduled_us), q.scheduled_for),
        attempt = coalesce(c.attempt, q.attempt),
        interruptions = coalesce(c.interruptions, q.interruptions),
        refire = coalesce(c.refire, q.refire),
        paused = coalesce(c.paused, q.paused),
        track = coalesce(c.track, q.track),
        resolution = coalesce(q.resolution, c.resolution),
        resolved_at = coalesce(q.resolved_at, CASE WHEN c.resolution IS NOT NULL THEN clock_timestamp() END),
        run_count = CASE WHEN c.uncount THEN q.run_count - 1 ELSE q.run_count END,
        first_run_at = CASE WHEN c.uncount AND q.run_count = 1 THEN NULL ELSE q.first_run_at END,
        last_status = coalesce(c.last_status, q.last_status),
        last_run_at = coalesce(pgrelay._from_micros(c.last_run_us), q.last_run_at),
        last_run_id = coalesce(c.last_run_id, q.last_run_id)
    FROM json_to_recordset($2) AS c (
        id bigint, run_at_us bigint, scheduled_us bigint, attempt integer, interruptions smallint,
        refire boolean, paused boolean, track pgrelay.track, resolution text, uncount boolean,
        last_status text, last_run_us bigint, last_run_id bigint)
    WHERE q.id = c.id AND q.id = ANY ($1)
    """,
    "bigint[]",
    "json",
)

_DELETE = Statement("DELETE FROM pgrelay.queue WHERE id = ANY ($1)", "bigint[]")
_DELETE_RUNS_OF = Statement("DELETE FROM pgrelay.queue WHERE job_id = ANY ($1)", "bigint[]")
_END_LEASES = Statement("DELETE FROM pgrelay.lease WHERE run_id = ANY ($1)", "bigint[]")

_ADD_RUNS = Statement(
    """
    SELECT pgrelay._add_run(job_id, pgrelay._from_micros(run_at_us), attempt,
                            pgrelay._from_micros(scheduled_us), paused)
    FROM json_to_recordset($1) AS r (job_id bigint, run_at_us bigint, attempt integer, scheduled_us bigint,
                                     paused boolean)
    """,
    "json",
)

_ALERT = Statement(
    """
    INSERT INTO pgrelay.queue (channel, payload, run_at, track, owner, by_admin, pinned, node_id)
    SELECT c.name, jsonb_strip_nulls(jsonb_build_object(
               'job', j.job_name, 'job_id', j.id, 'run_id', a.run_id, 'attempts', a.attempt,
               'scheduled_for', pgrelay._from_micros(a.scheduled_us), 'sqlstate', a.sqlstate,
               'message', a.message))::text,
           now(), 'event', j.owner, j.by_admin, c.node_restricted, pgrelay._home_for(c.node_restricted, NULL)
    FROM json_to_recordset($1) AS a (
        job_id bigint, run_id bigint, attempt integer, scheduled_us bigint, sqlstate text, message text)
    CROSS JOIN LATERAL (SELECT * FROM pgrelay.queue WHERE id = a.job_id LIMIT 1) AS j
    JOIN pgrelay.channel AS c ON c.name = j.on_failure
    WHERE j.by_admin OR pgrelay._may_send(j.owner, c.senders)
    """,
    "json",
)

_NEW_RUN_ID = Statement("SELECT nextval('pgrelay.log_id_seq') AS id")


def new_run_id() -> int:
    run_id: int = _NEW_RUN_ID()[0]["id"]
    return run_id


class Changes:
    """The caller holds the lock of every row that it names here."""

    def __init__(self) -> None:
        self.audits: list[Row] = []
        self.updates: dict[int, Row] = {}
        self.deleted: list[int] = []
        self.deleted_jobs: list[int] = []
        self.ended_leases: list[int] = []
        self.added_runs: list[Row] = []
        self.alerts: list[Row] = []

    def update(self, row_id: int, **fields: object) -> None:
        self.updates.setdefault(row_id, {"id": row_id}).update(fields)

    def alert(self, job_id: int, run_id: int, attempt: int, scheduled_us: int, result: Result) -> None:
        self.alerts.append(
            {"job_id": job_id, "run_id": run_id, "attempt": attempt, "scheduled_us": scheduled_us}
            | {"sqlstate": result.sqlstate, "message": result.message}
        )

    def write(self) -> None:
        if self.audits:
            _AUDIT(as_json(self.audits))
        if self.ended_leases:
            _END_LEASES(self.ended_leases)
        if self.updates:
            _UPDATE(list(self.updates), as_json(list(self.updates.values())))
        if self.added_runs:
            _ADD_RUNS(as_json(self.added_runs))
        if self.alerts:
            _ALERT(as_json(self.alerts))
        if self.deleted_jobs:
            _DELETE_RUNS_OF(self.deleted_jobs)
        if self.deleted or self.deleted_jobs:
            _DELETE(self.deleted + self.deleted_jobs)
