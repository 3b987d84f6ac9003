"""Workflows: many short runs beside DBOS and Absurd, a long list of items, the gap between steps, waiting."""

import time
from contextlib import ExitStack
from importlib import import_module

from verification.bench.results import Record, check
from verification.bench.rows.batches import ceilings
from verification.bench.rows.idle import percent_of_core
from verification.bench.stage import Database, Stage, python_process
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps

_STEPS_OF_A_RUN = 3
_BATCHED = "pg_relay with p_batch"
_SUCCESSES = "SELECT count(*) FROM pgrelay.log WHERE status = 'ok' AND job_name = 'flow'"

# The module of each peer, its processes, and the threads or workers in each.
_SET_UPS = {
    f"{peer} ({processes} × {each} {unit})": (peer.lower(), processes, each)
    for peer, unit in (("DBOS", "threads"), ("Absurd", "workers"))
    for processes, each in ((1, 8), (2, 2), (2, 8))
}

_RUNS = Line(
    "workflows",
    "{runs:,} workflow runs of three one-row steps",
    "runs a second",
    (Ratio(_BATCHED, "DBOS", "≥", 10), Ratio("pg_relay", "DBOS", "≥", 3), Ratio(_BATCHED, "Absurd", "≥", 5)),
    peers=("DBOS", "Absurd"),
    more_is_better=True,
)
_FEW, _MANY = "{few:,} items", "{many:,} items"
_ITEMS = Line("items", "A step with `p_for_each`", "s", (Ratio(_MANY, _FEW, "≤", 12),))
_BATCHED_ITEMS = Line(
    "batched items",
    "{batched:,} items with `p_batch`",
    "items a second",
    (Ratio("pg_relay", "ceiling", "≥", 0.1),),
    peers=("ceiling",),
    more_is_better=True,
)
_NEXT_STEP = Line(
    "next-step", "From one step's action to the next's", "ms", (Limit("pg_relay", "median", 20),)
)
_WAITING = "{runs:,} runs that wait for a signal or a delay"
_WAITING_LINES = (
    Line("cpu", f"{_WAITING}: share of a core", "%", (Limit("pg_relay", "median", 1),)),
    Line("writes", "… rows written", "rows", (Limit("pg_relay", "max", 1),)),
    Line("signal", "… from a signal to the next step's action", "ms", (Limit("pg_relay", "p99", 50),)),
)


def _runs(stage: Stage, record: Record) -> Steps:
    count = record.sizes["runs"] = stage.plan.scaled(1000, least=50)
    runs = [range(n * _STEPS_OF_A_RUN + 1, (n + 1) * _STEPS_OF_A_RUN + 1) for n in range(count)]
    for _ in range(stage.plan.repeats):
        yield 4 + count / 300
        record.add("workflows", "pg_relay", _relay_rate(stage, runs, batch=False))
        record.add("workflows", _BATCHED, _relay_rate(stage, runs, batch=True))
        for peer in _RUNS.peers:
            leader = _RUNS.best(record, peer)
            set_ups = [leader] if leader else [name for name in _SET_UPS if name.startswith(peer)]
            for set_up in filter(record.wants, set_ups):
                yield 6 + count / 60
                with record.trial_of(set_up):
                    record.add("workflows", set_up, _peer_rate(stage, runs, *_SET_UPS[set_up]))


def _relay_rate(stage: Stage, runs: list[range], batch: bool) -> float:
    with stage.database() as db:
        _register_chain(db, _STEPS_OF_A_RUN, min(len(runs), 10_000), batch)
        db.execute("CHECKPOINT")
        with stage.processor(db):
            db.execute(
                "SELECT pgrelay.start_workflow('flow', to_jsonb(first)) FROM unnest(%s) AS first",
                [[numbers.start for numbers in runs]],
            )
            return _rate(db, len(runs), _SUCCESSES)


def _register_chain(db: Database, steps: int, max_runs: int = 1, batch: bool = False) -> None:
    """Its steps insert consecutive numbers, from the run's input on."""
    insert = "INSERT INTO sink (n) VALUES (pgrelay.input()::bigint + %s)"
    db.execute(
        """SELECT pgrelay.schedule_workflow(
               'flow', 'manual', array_agg(pgrelay.step('step ' || i, format(%s, i)) ORDER BY i), %s,
               p_batch := %s)
           FROM generate_series(0, %s - 1) AS i""",
        [insert, max_runs, batch, steps],
    )


def _peer_rate(stage: Stage, runs: list[range], name: str, processes: int, each: int) -> float:
    peer = import_module(f"verification.bench.peers.{name}")
    with stage.database() as db, ExitStack() as stack:
        dsn = stage.server.dsn(db.info.dbname)
        peer.fill(dsn, runs)
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")
        for _ in range(processes):
            stack.enter_context(python_process(peer.__name__, dsn, str(each)))
        return _rate(db, len(runs), peer.SUCCESSES)


def _rate(db: Database, runs: int, successes: str) -> float:
    return runs / _seconds(db, runs * _STEPS_OF_A_RUN, runs, successes)


def _seconds(db: Database, rows: int, runs: int, successes: str = _SUCCESSES) -> float:
    """From the first action to the last, so that nobody's start-up counts."""
    db.wait_for_work(rows, successes, runs)
    return db.value("SELECT date_part('epoch', max(at) - min(at)) FROM sink")


def _items(stage: Stage, record: Record) -> Steps:
    few = record.sizes["few"] = min(stage.plan.scaled(10_000, least=100), 10_000)
    record.sizes["many"] = 10 * few
    for subject, count in [(_FEW, few)] * stage.plan.repeats + [(_MANY, 10 * few)]:
        yield 4 + count / 1000
        record.add("items", subject, _seconds_for_items(stage, count, batch=False))

    count = record.sizes["batched"] = 3 * few
    for _ in range(stage.plan.repeats):
        yield 4 + count / 5000
        record.add("batched items", "pg_relay", count / _seconds_for_items(stage, count, batch=True))
        yield from ceilings(stage, record, _BATCHED_ITEMS, count)


def _seconds_for_items(stage: Stage, count: int, batch: bool) -> float:
    with stage.database() as db, stage.processor(db):
        db.execute(
            """SELECT pgrelay.schedule_workflow('flow', 'manual', ARRAY[pgrelay.step(
                   'each', 'INSERT INTO sink (n) VALUES (pgrelay.item()::bigint)',
                   p_for_each := %s, p_max_parallel := %s, p_batch := %s)])""",
            [f"SELECT generate_series(1, {count})", 1000 if batch else 100, batch],
        )
        db.execute("SELECT pgrelay.start_workflow('flow')")
        _seconds(db, count, 1)
        return db.value("SELECT date_part('epoch', finished_at - started_at) FROM pgrelay.workflow_runs")


def _next_step(stage: Stage, record: Record) -> Steps:
    count = min(stage.plan.scaled(1000, least=20), 1000)
    for _ in range(stage.plan.repeats):
        yield 4 + count / 200
        with stage.database() as db, stage.processor(db):
            _register_chain(db, count)
            db.execute("SELECT pgrelay.start_workflow('flow', '1')")
            _seconds(db, count, 1)
            gaps = "SELECT 1000 * date_part('epoch', at - lag(at) OVER (ORDER BY n)) FROM sink OFFSET 1"
            record.add("next-step", "pg_relay", *db.column(gaps))


def _waiting(stage: Stage, record: Record) -> Steps:
    count = record.sizes["runs"] = 2 * min(stage.plan.scaled(5000, least=100), 5000)
    window, signals = stage.plan.scaled(10, least=2), 100
    yield 10 + window * stage.plan.repeats
    with stage.database() as db, stage.processor(db) as processor:
        db.execute("""
            SELECT pgrelay.schedule_workflow(name, 'manual', p_max_runs := 10000, p_steps := ARRAY[
                       wait, pgrelay.step('note', 'INSERT INTO sink (n) VALUES (pgrelay.input()::bigint)')])
            FROM (VALUES ('flow', pgrelay.step('ask', p_signal := 'go', p_timeout := '1 day')),
                         ('later', pgrelay.step('nap', p_delay := '1 day'))) AS w (name, wait)""")
        start = "SELECT pgrelay.start_workflow(%s, to_jsonb(i)) FROM generate_series(1, %s) AS i"
        run_ids, _ = (db.column(start, name, count // 2) for name in ("flow", "later"))
        idle = "SELECT count(*) FROM pgrelay.queue WHERE options ? 'is_idle'"
        db.wait_for_count("runs that wait", idle, count)
        db.execute("VACUUM ANALYZE")
        for _ in range(stage.plan.repeats):
            before = _row_versions(db)
            record.add("cpu", "pg_relay", percent_of_core([processor, *db.processor_backends()], window))
            record.add("writes", "pg_relay", len(_row_versions(db) ^ before))

        send = "SELECT clock_timestamp() FROM pgrelay.signal_workflow(%s, 'go')"
        sent = []
        for run_id in run_ids[:signals]:
            sent.append(db.value(send, run_id))
            time.sleep(0.05)
        db.wait_for_work(signals, _SUCCESSES)
        acted = db.column("SELECT at FROM sink ORDER BY n")
        record.add(
            "signal", "pg_relay", *(1000 * (b - a).total_seconds() for a, b in zip(sent, acted, strict=True))
        )
        check("runs that still wait", db.value(idle), count - signals)


def _row_versions(db: Database) -> set[str]:
    """Of the tables that a run writes to. Locking a row changes its version too."""
    tables = "queue", "lease", "log", "_workflow_result", "_workflow_run", "_workflow_answer"
    rows = (f"SELECT concat_ws(' ', tableoid, ctid, xmin, xmax) FROM pgrelay.{table}" for table in tables)
    return set(db.column(" UNION ALL ".join(rows)))


WAITING = Row("waiting", _WAITING_LINES, _waiting)
RUNS = Row("workflows", (_RUNS,), _runs)
ITEMS = Row("items", (_ITEMS, _BATCHED_ITEMS), _items)
NEXT_STEP = Row("next-step", (_NEXT_STEP,), _next_step)
