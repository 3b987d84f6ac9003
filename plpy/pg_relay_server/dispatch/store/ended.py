"""Locking the rows of runs that have ended."""

from pg_relay_server.dispatch.policy.rows import EndedRun
from pg_relay_server.dispatch.store.queue import ROW_COLUMNS, read_period, read_row, row_with_id
from pg_relay_server.dispatch.store.statement import Record, Statement
from pg_relay_server.dispatch.wire import read

# The leases in $1 that are Processor $2's, with their rows and their jobs' rows.
LEASED_ROWS = f"""
    pgrelay.lease AS l
    JOIN {row_with_id("q", "l.queue_id")}
    JOIN {row_with_id("j", "coalesce(q.job_id, q.id)")}
    WHERE l.run_id = ANY ($1) AND ($2 IS NULL OR l.processor_id = $2)
      AND (NOT pgrelay._in_cluster() OR (q.run_id = l.run_id AND j.node_id = l.node_id))"""

_LOCK_LEASED = Statement(
    f"""
    WITH ended AS MATERIALIZED (SELECT l, q, j FROM {LEASED_ROWS} FOR UPDATE OF j, q, l SKIP LOCKED)
    SELECT {ROW_COLUMNS}, (l).run_id, (l).channel AS run_channel, (l).cause AS run_cause,
           (l).attempt AS run_attempt, pgrelay._to_micros((l).scheduled_for) AS run_scheduled_us,
           pgrelay._to_micros((l).due_at) AS due_us, pgrelay._to_micros((l).launched_at) AS started_us,
           pgrelay._to_micros(coalesce(
               (SELECT finished_at FROM pgrelay._commit_mark WHERE run_id = (l).run_id), clock_timestamp())
           ) AS finished_us, (l).skipped_slots, pgrelay._worker_pid(l) AS pid,
           (q).spec_version IS DISTINCT FROM (l).spec_version AS rescheduled,
           CASE WHEN (l).ending = 'stop' THEN (l).ending_detail END AS stopped,
           pgrelay._period_to_micros((l).period) AS run_period,
           CASE WHEN (q).spec IS NOT NULL AND (q).max_retries IS NULL AND c.max_retries > 0 THEN (
               SELECT count(*) FILTER (WHERE r.attempt > 1 AND r.resolution IS NULL)
               FROM pgrelay.queue AS r WHERE r.job_id = (q).id) ELSE 0 END AS waiting_retries
    FROM ended JOIN pgrelay.channel AS c ON c.name = (j).channel
    """,
    "bigint[]",
    "uuid",
)

# $2 is when a lost batch began. An event that is due or was audited since then has been dealt with: the
# batch did commit, or its loss is being reported twice. One that is newer has only been given the same id.
_LOCK_EVENTS = Statement(
    f"""
    WITH event AS MATERIALIZED (
        SELECT q, q AS j FROM pgrelay.queue AS q
        WHERE q.id = ANY ($1) AND num_nonnulls(q.run_id, q.job_id, q.job_name) = 0
          AND (NOT pgrelay._in_cluster() OR q.node_id = pgrelay._this_node())
          AND greatest(q.run_at, q.created_at) <= coalesce(pgrelay._from_micros($2), 'infinity')
          AND ($2 IS NULL OR (q.resolution IS NULL AND (
              SELECT max(g.started_at) >= pgrelay._from_micros($2) FROM pgrelay.log AS g
              WHERE g.queue_id = q.id GROUP BY g.queue_id) IS NOT TRUE))
        FOR UPDATE SKIP LOCKED)
    SELECT {ROW_COLUMNS}, pgrelay._to_micros(clock_timestamp()) AS now_us
    FROM event JOIN pgrelay.channel AS c ON c.name = (q).channel
    """,
    "bigint[]",
    "bigint",
)

# Takes the fields of a Note.
annotate = Statement(
    """
    WITH kept AS (
        UPDATE pgrelay.lease
        SET outcome = jsonb_set(outcome::jsonb, '{result}', jsonb_build_object('notices', $2, 'message', $3)
                                                            || (outcome::jsonb -> 'result'))::text
        WHERE run_id = (SELECT run_id FROM pgrelay.lease WHERE run_id = $1 AND outcome IS NOT NULL
                        FOR UPDATE SKIP LOCKED))
    UPDATE pgrelay.log SET notices = $2, message = coalesce(message, $3) WHERE id = $1
    """,
    *("bigint", "text[]", "text"),
)

new_run_id = Statement("SELECT nextval('pgrelay.log_id_seq')").value


def lock_leased(run_ids: list[int], processor_id: str | None) -> list[EndedRun]:
    return [_leased(record) for record in _LOCK_LEASED(run_ids, processor_id)]


def _leased(record: Record) -> EndedRun:
    as_launched = {name: record[f"run_{name}"] for name in ("channel", "cause", "attempt", "scheduled_us")}
    period = read_period(record["run_period"])
    return read(EndedRun, record, row=read_row(record), period=period, **as_launched)


def lock_events(ids: list[int], untouched_since_us: int | None = None) -> list[EndedRun]:
    """The events of a batch. They have no lease, so the caller must fill in each one's run id and times."""
    rows = [(read_row(record), record["now_us"]) for record in _LOCK_EVENTS(ids, untouched_since_us)]
    return [EndedRun.without_lease(row, 0, row.scheduled_us or row.run_at_us, now_us) for row, now_us in rows]
