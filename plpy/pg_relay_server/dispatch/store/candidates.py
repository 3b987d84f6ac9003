"""Reading the locked rows that the policy must decide on."""

import json

from pg_relay_server.dispatch.policy.rows import Candidate, Due
from pg_relay_server.dispatch.protocol import Run
from pg_relay_server.dispatch.store.queue import ROW_COLUMNS, micros, read_row, row_with_id
from pg_relay_server.dispatch.store.statement import Record, Statement
from pg_relay_server.dispatch.wire import read

# The rows $1 of channel $2, at the time $3.
_READ = Statement(
    f"""
    SELECT {ROW_COLUMNS}, j.by_admin, q.merge_hash, q.hold::text,
           (SELECT * FROM pgrelay._settles_in(j)) AS settles_in,
           coalesce(j.expire_at <= pgrelay._from_micros($3), false) AS expired,
           {micros("j.max_lateness")} AS max_lateness_us, j.payload, j.detached IS TRUE AS detached,
           date_part('epoch', coalesce(j.timeout, CASE
               WHEN j.detached IS NOT TRUE OR c.action_type = 'webhook' THEN pgrelay._timeout_of(c)
           END)) AS timeout_seconds,
           j.run_as, j.login IS TRUE AS login, j.database, j.settings::text,
           CASE WHEN j.options ? 'on_rows'
                THEN (SELECT action_type FROM pgrelay.channel WHERE name = j.options ->> 'on_rows')
           END AS on_rows,
           CASE WHEN j.options ? 'server' THEN (
               SELECT ARRAY[dsn, registered_by] FROM pgrelay._server WHERE name = j.options ->> 'server')
           END AS target,
           CASE WHEN j.options ? 'server' THEN (
               SELECT true FROM pgrelay.queue AS job, pgrelay._settles_in(job) WHERE job.id = coalesce(
                   (SELECT workflow_id FROM pgrelay.queue WHERE id = (j.options -> 'run_row')::bigint), j.id))
           END IS TRUE AS settles_there,
           coalesce(CASE WHEN j.run_as IS NOT NULL OR (pgrelay._source(q) <> '' AND NOT j.by_admin)
                THEN pgrelay._launch_refusal(j.owner, j.by_admin, j.run_as, c.name,
                                             CASE WHEN j.resolution IS NOT NULL THEN j.job_name END)
           END, pgrelay._server_refusal(j.options ->> 'server', j.owner, j.by_admin)) AS refusal
    FROM pgrelay.queue AS q JOIN {row_with_id("j", "coalesce(q.job_id, q.id)")}
    JOIN pgrelay.channel AS c ON c.name = $2
    WHERE q.id = ANY ($1)
    """,
    *("bigint[]", "text", "bigint"),
)


def of(rows: list[Due], template: Run, now_us: int) -> list[Candidate]:
    """In the order of `rows`. `template` is the run that a routine row of their channel would become."""
    found = _READ([row.id for row in rows], template.channel, now_us) if rows else []
    records = {record["id"]: record for record in found}
    return [_candidate(records[row.id], row.run_id, template) for row in rows if row.id in records]


def _candidate(record: Record, run_id: int, template: Run) -> Candidate:
    row = read_row(record)
    # Numbers stay text: jsonb holds some that Python would round, or refuse to read or write.
    settings = record["settings"] and json.loads(record["settings"], parse_int=str, parse_float=str)
    run = read(
        Run,
        record,
        run_id=run_id,
        queue_id=row.history_id,
        job_name=row.options["name"] if row.kind == "task" else row.job_name,
        action_type=template.action_type,
        action=template.action,
        settings=settings,
        atomic=row.options.get("atomic", False),
        role_defaults=row.options.get("role_defaults", False),
        subject=row.options.get("subject"),
        attachment=row.options.get("attachment"),
        fail_on_rows=row.options.get("fail_on_rows", False),
    )
    if record["target"]:  # There the role is the DSN's.
        run = run._replace(server=row.options["server"], run_as=None, login=False)
    return read(Candidate, record, row=row, run=run)
