"""Finding what was written while the server's clock was ahead."""

from pg_relay_server.dispatch.policy.rows import Stranded
from pg_relay_server.dispatch.store.queue import ROW_COLUMNS, read_row, row_with_id
from pg_relay_server.dispatch.store.statement import Statement
from pg_relay_server.dispatch.wire import read

_ROWS_AT_A_TIME = 5000
_AT = "pgrelay._from_micros($1)"
_LIVE_JOB = "q.job_name IS NOT NULL AND q.resolution IS NULL AND q.node_id = pgrelay._this_node()"

_HAS_RUN = f"EXISTS (SELECT FROM pgrelay.lease WHERE launched_at > {_AT} AND node_id = pgrelay._this_node())"
has_run_launched_after = Statement(f"SELECT {_HAS_RUN}", "bigint").value

has_been_later_than = Statement(
    f"""
    SELECT {_HAS_RUN} OR (SELECT max(finished_at) > {_AT} FROM pgrelay.log)
        OR EXISTS (SELECT FROM pgrelay.queue AS q
                   WHERE {_LIVE_JOB} AND greatest(q.created_at, q.last_run_at) > {_AT})
    """,
    "bigint",
).value

# A run that began before the clock jumped ahead, and ended after, has moved its job on too. If that end was
# not logged, it may have been as late as the job's next time.
_JOB_TOUCHED_AT = """greatest(q.created_at, q.last_run_at, CASE WHEN q.last_run_at IS NOT NULL THEN
    coalesce((SELECT finished_at FROM pgrelay.log WHERE id = q.last_run_id), q.run_at) END)"""

# A recurring job, a row that was due at once, or one that waits for a retry or a repeat. A time that the
# sender named is taken to be meant, and so is a job's start.
_LOCK_STRANDED = Statement(
    f"""
    WITH touched AS MATERIALIZED (
        (SELECT q.id, {_JOB_TOUCHED_AT} AS at FROM pgrelay.queue AS q
         WHERE {_LIVE_JOB} AND q.spec IS NOT NULL AND q.run_at > {_AT} AND isfinite(q.run_at)
           AND {_JOB_TOUCHED_AT} > {_AT}
           AND (q.start_at IS NULL OR q.start_at <= greatest(q.created_at, q.last_run_at)))
        UNION ALL
        (SELECT q.id, q.run_at FROM pgrelay.queue AS q
         WHERE pgrelay._is_waiting(q) AND q.node_id = pgrelay._this_node() AND q.run_at > {_AT}
           AND q.spec IS NULL
           AND CASE WHEN q.attempt = 1 AND NOT q.refire THEN q.run_at <= q.created_at + interval '1 minute'
                                                             AND q.created_at > {_AT}
                    WHEN q.job_id IS NOT NULL THEN q.created_at > {_AT}
                    ELSE EXISTS (SELECT FROM pgrelay.log WHERE queue_id = q.id AND finished_at > {_AT}) END
         LIMIT {_ROWS_AT_A_TIME})),
    stranded AS MATERIALIZED (
        SELECT q, j, touched.at FROM touched JOIN {row_with_id("q", "touched.id")}
        JOIN {row_with_id("j", "coalesce(q.job_id, q.id)")}
        WHERE num_nonnulls(q.run_id, q.resolution) = 0 AND q.run_at > {_AT}
        FOR UPDATE OF q, j SKIP LOCKED)
    SELECT {ROW_COLUMNS}, pgrelay._to_micros(at) AS touched_us,
           (q).last_run_at > {_AT} IS TRUE AS ran_early
    FROM stranded JOIN pgrelay.channel AS c ON c.name = (j).channel
    """,
    "bigint",
)


def lock_stranded(after_us: int) -> list[Stranded]:
    return [read(Stranded, record, row=read_row(record)) for record in _LOCK_STRANDED(after_us)]
