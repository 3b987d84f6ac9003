"""The rows of runs, and of their jobs."""

import json
from collections.abc import Collection, Iterable, Iterator

from pg_relay_server.dispatch.policy.rows import Launch, Period, QueueRow
from pg_relay_server.dispatch.store.queue import (
    ROW_COLUMNS,
    is_locked_row,
    micros,
    read_period,
    read_row,
    row_with_id,
)
from pg_relay_server.dispatch.store.statement import Record, Statement, as_json
from pg_relay_server.workflow.policy.progress import Progress
from pg_relay_server.workflow.policy.runs import Run, is_last
from pg_relay_server.workflow.store import graphs

_RUNS = f"""
    SELECT id, workflow_run_id, workflow_id, options::text, pgrelay._to_micros(scheduled_for) AS scheduled_us,
           pgrelay._period_to_micros(period) AS period, {micros("timeout")} AS timeout_us,
           {micros("first_run_at")} AS started_us
    FROM pgrelay.queue WHERE node_id = pgrelay._this_node()"""

_LOCK = Statement(f"{_RUNS} AND id = ANY ($1) FOR UPDATE SKIP LOCKED", "bigint[]")

# The oldest runs of job $1 that wait for room: as many as bring those in progress up to $2, and at most $3.
# Those in progress are counted only if any waits.
_LOCK_ADMISSIBLE = Statement(
    f"""
    {_RUNS} AND workflow_id = $1 AND first_run_at IS NULL ORDER BY first_run_at, workflow_run_id
    LIMIT CASE WHEN EXISTS (SELECT FROM pgrelay.queue WHERE workflow_id = $1 AND first_run_at IS NULL) THEN (
        SELECT least(greatest($2 - count(*), 0), $3) FROM pgrelay.queue
        WHERE workflow_id = $1 AND first_run_at IS NOT NULL) ELSE 0 END
    FOR UPDATE SKIP LOCKED
    """,
    *("bigint", "integer", "integer"),
)

_LOCK_FIRST_WAITING = Statement(
    f"""{_RUNS} AND workflow_id = $1 AND first_run_at IS NULL ORDER BY first_run_at, workflow_run_id
        LIMIT 1 FOR UPDATE SKIP LOCKED""",
    "bigint",
)

_HOLDS_A_PLACE = "workflow_id = $1 AND first_run_at IS NOT NULL AND NOT options ? 'gave_way'"
_PLACES_HELD = Statement(f"SELECT count(*) FROM pgrelay.queue WHERE {_HOLDS_A_PLACE}", "bigint")

# Takes the place of the latest idle run of job $1 that is later than the run ($2, $3).
_DISPLACE = Statement(
    f"""
    UPDATE pgrelay.queue SET options = options || jsonb_build_object('gave_way', true) WHERE id = (
        SELECT id FROM pgrelay.queue
        WHERE {_HOLDS_A_PLACE} AND options ? 'is_idle' AND node_id = pgrelay._this_node()
          AND (scheduled_for, workflow_run_id) > (pgrelay._from_micros($2), $3)
        ORDER BY scheduled_for DESC, workflow_run_id DESC LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING id
    """,
    *("bigint", "bigint", "bigint"),
)

_IS_FULL = Statement(
    "SELECT EXISTS (SELECT FROM pgrelay.queue WHERE workflow_id = $1 OFFSET $2 - 1)", "bigint", "integer"
)

_LOCK_ROWS = Statement(
    f"""
    SELECT {ROW_COLUMNS}, q.resolution = 'cancelled' OR c.name <> 'pg_relay.workflow' AS is_unscheduled
    FROM pgrelay.queue AS q JOIN {row_with_id("j", "q.id")}
    JOIN pgrelay.channel AS c ON c.name = q.channel
    WHERE q.id = ANY ($1) AND q.node_id = pgrelay._this_node() FOR UPDATE OF q SKIP LOCKED
    """,
    "bigint[]",
)

_STOPPING = Statement("SELECT id FROM pgrelay.queue WHERE id = ANY ($1) AND options ? 'stop'", "bigint[]")

_NODES = Statement("SELECT id, node_id FROM pgrelay.queue WHERE id = ANY ($1)", "bigint[]")

_ADD = Statement(
    """
    SELECT pgrelay._queue_run(j, $2::jsonb, pgrelay._from_micros($3), pgrelay._period_from_micros($4))
    FROM pgrelay.queue AS j WHERE j.id = $1
    """,
    *("bigint", "text", "bigint", "text[]"),
)

_GAP_AFTER = Statement(
    """
    SELECT pgrelay._to_micros(lower(g.period)) AS from_us, pgrelay._to_micros(upper(g.period)) AS to_us
    FROM pgrelay.queue AS j, tstzrange(pgrelay._from_micros($2), NULL) AS later,
         unnest(tstzmultirange(later) - pgrelay._half_done_time(j, later)) AS part,
         pgrelay._gaps(j, 1, part) AS g
    WHERE j.id = $1 ORDER BY g.period LIMIT 1
    """,
    *("bigint", "bigint"),
)

_RETIRE = Statement("UPDATE pgrelay.queue SET run_at = 'infinity' WHERE id = $1", "bigint")

_SAVE = Statement(
    f"""
    UPDATE pgrelay.queue AS q SET
        options = r.state, run_at = coalesce(pgrelay._from_micros(r.look_us), 'infinity'),
        first_run_at = pgrelay._from_micros(r.started_us), period = pgrelay._period_from_micros(r.period),
        node_id = coalesce(r.node_id, q.node_id)
    FROM json_to_recordset($1) AS r (
        id bigint, state jsonb, look_us bigint, started_us bigint, period text[], node_id smallint)
    WHERE {is_locked_row("r.id")}
    """,
    "json",
)

# A run's first audit row has the run's own id, unless that is another node's to give.
_CLOSE = Statement(
    f"""
    WITH closed AS (
        DELETE FROM pgrelay.queue AS q
        USING json_to_recordset($1) AS r (id bigint, state jsonb, status text, message text)
        WHERE {is_locked_row("r.id")}
        RETURNING q, r.state, r.status, r.message)
    INSERT INTO pgrelay._workflow_run (
        run_id, log_id, round, job_id, name, owner, by_admin, run_as, graph_id, state, input, scheduled_for,
        period, status, message, finished_at)
    SELECT (q).workflow_run_id,
           CASE WHEN state -> 'round' = '1' AND (q).workflow_run_id / 1000000000000000 = pgrelay._this_node()
                THEN (q).workflow_run_id ELSE nextval('pgrelay.log_id_seq') END,
           (state -> 'round')::integer, (q).workflow_id, state ->> 'name', (q).owner, (q).by_admin,
           (q).run_as, (state -> 'graph')::bigint, state, (q).payload::jsonb, (q).scheduled_for, (q).period,
           status, message, pgrelay._from_micros($2)
    FROM closed
    RETURNING run_id, log_id
    """,
    *("json", "bigint"),
)

# A launch that finds its workflow at p_max_runs is parked: its row gets the run id 0, which takes it out of
# its line. An unparked row costs a poll of its own, and most are parked again, so few go at a time.
_UNPARKED_AT_A_TIME = 20
_PARK = Statement("UPDATE pgrelay.queue SET run_id = 0 WHERE id = $1", "bigint")
# "+ 0" keeps the planner from reading the primary key for its order.
_UNPARK = Statement(
    """
    UPDATE pgrelay.queue SET run_id = NULL, run_at = pgrelay._from_micros($2)
    WHERE id = ANY (ARRAY(
        SELECT parked.id FROM unnest($1) AS job (id) CROSS JOIN LATERAL (
            SELECT id FROM pgrelay.queue WHERE job_id = job.id AND run_id = 0
            ORDER BY id + 0 LIMIT $3) AS parked))
    """,
    *("bigint[]", "bigint", "integer"),
)

_RECALL = Statement(
    """
    UPDATE pgrelay.queue SET run_at = pgrelay._from_micros($2) WHERE run_at = 'infinity' AND id = ANY (ARRAY(
        SELECT id FROM pgrelay.queue
        WHERE workflow_id = $1 AND first_run_at IS NULL AND node_id = pgrelay._this_node()
        ORDER BY first_run_at, workflow_run_id LIMIT $3 FOR UPDATE SKIP LOCKED))
    """,
    *("bigint", "bigint", "integer"),
)


def lock(row_ids: Iterable[int]) -> dict[int, Run]:
    return {record["id"]: _run(record) for record in _LOCK(list(row_ids))}


def lock_admissible(job_id: int, max_runs: int, count: int) -> Iterator[Run]:
    return map(_run, _LOCK_ADMISSIBLE(job_id, max_runs, count))


def lock_first_waiting(job_id: int) -> Run | None:
    return next(map(_run, _LOCK_FIRST_WAITING(job_id)), None)


def find_place(run: Run, max_runs: int) -> bool:
    """Whether the run has room under p_max_runs. A resumed run may displace a later one that only waits."""
    held = _PLACES_HELD.value(run.job_id)
    if held == max_runs and run.progress.round > 1:
        return bool(_DISPLACE(run.job_id, run.scheduled_us, run.run_id))
    return bool(held < max_runs)


def _run(record: Record) -> Run:
    state = json.loads(record["options"])
    progress = Progress(graphs.read(state["graph"]), state)
    if not progress.graph.steps:
        progress.stop("error", "its steps were replaced and purged before it could start")
    return Run(
        *(record["id"], record["workflow_run_id"], record["workflow_id"], progress, record["scheduled_us"]),
        *(read_period(record["period"]), record["started_us"], record["timeout_us"]),
    )


def is_full(job_id: int, max_runs: int) -> bool:
    return bool(_IS_FULL.value(job_id, max_runs))


def gaps(job_id: int) -> Iterator[Period]:
    """The job's gaps that are not half done, oldest first. Each is read only when it is asked for."""
    after_us = None
    while found := _GAP_AFTER(job_id, after_us):
        after_us = found[0]["to_us"]
        yield Period(found[0]["from_us"], after_us, is_fixed=True)


def lock_rows(row_ids: Iterable[int]) -> dict[int, QueueRow]:
    """Here `withdrawn` is for a job that was unscheduled or made a plain one, not if its schedule ended."""
    return {
        record["id"]: read_row(record)._replace(withdrawn=bool(record["is_unscheduled"]))
        for record in _LOCK_ROWS(list(row_ids))
    }


def stopping(row_ids: Iterable[int]) -> list[int]:
    return _STOPPING.column(list(row_ids))


def nodes_of(row_ids: Iterable[int]) -> dict[int, int]:
    return {record["id"]: record["node_id"] for record in _NODES(list(row_ids))}


def add(launch: Launch, period: Period | None) -> None:
    row = launch.candidate.row
    state: Record = {"cause": row.cause, "skipped_slots": launch.skipped_slots}
    if row.backfill and row.backfill.again:
        state["again"] = True
    if is_last(launch):
        state["last_of"] = row.spec
        _RETIRE(row.id)
    _ADD(row.history_id, as_json(state), launch.scheduled_us, period and list(map(str, period)))


def save(runs: list[tuple[Run, int | None, int | None]]) -> None:
    """Each with when it is next to be looked at, and the node to do that if it is another."""
    rows = [
        {"id": run.row_id, "state": run.progress.state, "look_us": look_us, "node_id": node_id}
        | {"started_us": run.started_us, "period": run.period}
        for run, look_us, node_id in runs
    ]
    if rows:
        _SAVE(as_json(rows))


def close(runs: list[Run], finished_us: int) -> dict[int, int]:
    """Moves them from the queue to their history. Returns, by run, the id for its audit row."""
    results = [run.progress.result() for run in runs]
    rows = [
        {"id": run.row_id, "state": run.progress.state, "status": result.status, "message": result.message}
        for run, result in zip(runs, results, strict=True)
    ]
    closed = _CLOSE(as_json(rows), finished_us)
    return {record["run_id"]: record["log_id"] for record in closed}


def park(row_id: int) -> None:
    _PARK(row_id)


def unpark(job_ids: Collection[int], due_us: int) -> None:
    """Each job's oldest parked backfills and retries. They go behind its own row, which its audit frees."""
    if job_ids:
        _UNPARK(list(job_ids), due_us, _UNPARKED_AT_A_TIME)


def recall_waiting(job_id: int, due_us: int, count: int) -> None:
    """Makes due the oldest runs that wait for room. The pass that serves any of them recalls the next."""
    _RECALL(job_id, due_us, count)
