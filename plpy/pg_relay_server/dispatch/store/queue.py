"""What the statements that read pgrelay.queue and its leases have in common."""

import json
from operator import itemgetter

from pg_relay_server.dispatch.policy.rows import Backfill, Period, QueueRow
from pg_relay_server.dispatch.store.statement import Record


def is_free(job_name: str = "NULL", merge_hash: str = "NULL", key_hash: str = "NULL") -> str:
    """No lease is in the way. NOT EXISTS would be a join, which stale statistics can turn into a scan."""
    return (
        f"(SELECT true FROM pgrelay._leases_in_the_way({job_name}, {merge_hash}, {key_hash}) LIMIT 1) IS NULL"
    )


def row_with_id(alias: str, row_id: str) -> str:
    """For a JOIN. With a plain =, statistics of a nearly empty queue make the planner read all of it."""
    return f"pgrelay.queue AS {alias} ON {alias}.id = ANY (ARRAY[{row_id}])"


def is_locked_row(row_id: str) -> str:
    """Joins q, which this transaction has locked, in the one way that no stale plan can make quadratic."""
    return f"q.ctid = (SELECT ctid FROM pgrelay.queue WHERE id = {row_id})"


def micros(interval: str) -> str:
    return f"(extract(epoch FROM {interval}) * 1000000)::bigint"


def message_key(scheduled_for: str) -> str:
    """The webhook-id or Message-ID of row q: the same for every attempt at one piece of work.

    Merging, backfill() and a workflow's tasks set message_prefix. Ids start again in a new install, so the
    key has the time at which the event or job was made.
    """
    created_at = """CASE WHEN q.job_id IS NULL THEN q.created_at
                         ELSE (SELECT created_at FROM pgrelay.queue WHERE id = q.job_id) END"""
    return f"""coalesce(q.message_prefix, coalesce(q.job_id, q.id) || '.' || pgrelay._to_micros({created_at}))
               || '.' || pgrelay._to_micros({scheduled_for})"""


# The fields of a QueueRow, from the row q, its job's row j (or itself again) and the channel c.
ROW_COLUMNS = f"""
    (q).id, (j).id AS history_id, (j).job_name, c.name AS channel, (j).owner, pgrelay._cause(q) AS cause,
    pgrelay._kind(q) AS kind,
    (q).attempt, (q).interruptions, pgrelay._to_micros(pgrelay._due_at(q)) AS run_at_us,
    CASE WHEN (q).scheduled_for IS NOT NULL THEN pgrelay._to_micros((q).scheduled_for) END AS scheduled_us,
    (q).spec, coalesce((j).timezone, current_setting('TimeZone')) AS zone,
    {micros("((j).options ->> 'jitter')::interval")} AS jitter_us, (j).options::text,
    {micros("((j).options ->> 'delay')::interval")} AS delay_us,
    coalesce((j).max_retries, c.max_retries) AS max_retries, {micros("c.retry_delay")} AS retry_delay_us,
    (q).resolution IS NOT NULL AS withdrawn, (q).paused,
    CASE WHEN (j).job_name IS NULL THEN c.options ->> 'on_failure' ELSE (j).on_failure END AS on_failure,
    (j).log_mode IS DISTINCT FROM 'errors' AS logs_ok, (q).merged, (q).refire, (q).message_prefix,
    (j).spec AS job_spec, (q).backfill::text,
    CASE WHEN (j).spec IS NOT NULL AND ((j).period).to_at IS NULL
         THEN pgrelay._to_micros(coalesce(((j).period).from_at, (j).created_at)) END AS registered_us,
    CASE WHEN (j).start_at IS NOT NULL THEN pgrelay._to_micros((j).start_at) END AS start_us,
    CASE WHEN (j).spec IS NOT NULL AND (q).run_id IS NULL AND ((q).job_id IS NOT NULL OR (q).attempt > 1)
         THEN pgrelay._open_time_for(q, j) END AS open_time,
    CASE WHEN (j).job_name IS NOT NULL THEN pgrelay._period_to_micros((j).period) END AS span,
    CASE WHEN (q).job_name IS NULL THEN pgrelay._period_to_micros((q).period) END AS period"""

_fields_of = itemgetter(*QueueRow._fields)


def read_row(record: Record) -> QueueRow:
    record["options"] = json.loads(record["options"]) if record["options"] else {}
    for field in ("period", "span", "open_time"):
        record[field] = read_period(record[field])
    record["backfill"] = record["backfill"] and Backfill(**json.loads(record["backfill"]))
    return QueueRow._make(_fields_of(record))


def read_period(fields: list[int] | None) -> Period | None:
    return Period(fields[0], fields[1], bool(fields[2])) if fields else None
