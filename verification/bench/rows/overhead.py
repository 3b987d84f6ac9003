"""What a worker spends on a run whose handler does nothing, and what claim() and finish() cost."""

import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import psutil
import uvloop

from verification.bench import empty_handlers
from verification.bench.peers import tally
from verification.bench.results import Record, check
from verification.bench.stage import RELAY_SUCCESSES, Database, Stage, python_process
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

# Each peer's set-ups, with the arguments of its worker.
_PEERS = {
    "pgqueuer": {f"pgqueuer (batches of {size})": ("tally", str(size)) for size in (25, 100, 500)},
    "awa": {
        f"awa ({workers} at a time, claimers: {claimers})": (str(workers), str(claimers))
        for workers, claimers in ((200, 1), (1000, 1), (1000, 2))
    },
}


_ASYNC = "`async def`"
# For each kind of handler: its app, its share of the row's events, and the most that it may cost.
_KINDS = {
    _ASYNC: ("asynchronous", 1, 1),
    "task": ("task", 1, 1.3),
    "`def`": ("threaded", 0.25, 1.5),
    "atomic": ("atomic", 0.125, 3),
}
_RATE = Line(
    "empty",
    "{events:,} queued events for an empty `async def` handler",
    "events a second",
    tuple(Ratio("pg_relay", peer, "≥", 2) for peer in _PEERS),
    peers=tuple(_PEERS),
    more_is_better=True,
)
_AGAINST_ASYNC = tuple(
    Ratio(kind, _ASYNC, "≤", most) for kind, (_, _, most) in _KINDS.items() if kind != _ASYNC
)
_CPU = Line(
    "kinds", "CPU of worker and server for an empty handler, with default flags", "µs a run", _AGAINST_ASYNC
)
# A poll's fixed cost is shared by 200 runs of an `async def` by default, and by 8 of the other kinds.
_CPU_AT_8 = Line("kinds at 8", "… each with `--concurrency 8`", "µs a run", _AGAINST_ASYNC)
_CLAIM = Line(
    "claim",
    "`claim(1)`, then `finish()`: CPU of client and server",
    "µs a run",
    (Ratio("pg_relay", "bare SQL", "≤", 3.5),),
)

_FILL = """
    SELECT pgrelay.register_channel('empty', 'worker', NULL);
    SELECT pgrelay.notify_many('empty', array_agg(json_build_object('order_id', i, 'note', 'rush')::text))
    FROM generate_series(1, {}) AS i"""
_BARE_TABLES = """
    CREATE TABLE bare_queue (id bigint PRIMARY KEY, payload text, started_at timestamptz);
    CREATE INDEX ON bare_queue (id) WHERE started_at IS NULL;
    CREATE TABLE bare_log (id bigint PRIMARY KEY, started_at timestamptz, ended_at timestamptz, status text);
    INSERT INTO bare_queue SELECT id, payload FROM pgrelay.queue WHERE channel = 'empty'"""
# For each subject: its claim, its finish, and its count of successes.
_CLAIMS = {
    "pg_relay": (
        "SELECT run_id, payload FROM pgrelay.claim(1, 0, '{empty}')",
        "SELECT pgrelay.finish(%s::bigint)",
        RELAY_SUCCESSES,
    ),
    "bare SQL": (
        """UPDATE bare_queue SET started_at = now() WHERE id = (
               SELECT id FROM bare_queue WHERE started_at IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
           RETURNING id, payload""",
        """WITH done AS (DELETE FROM bare_queue WHERE id = %s RETURNING id, started_at)
           INSERT INTO bare_log SELECT id, started_at, now(), 'ok' FROM done""",
        "SELECT count(*) FROM bare_log",
    ),
}
_WARM_UP_CLAIMS = 20


def _overhead(stage: Stage, record: Record) -> Steps:
    count = record.sizes["events"] = stage.plan.scaled(40_000, least=400)
    for _ in range(stage.plan.repeats):
        for subject, (app, share, _) in _KINDS.items():
            yield 5 + count / 2000
            rate, microseconds = _our_worker(stage, app, round(count * share))
            record.add(_CPU.key, subject, microseconds)
            if subject == _ASYNC:
                record.add(_RATE.key, "pg_relay", rate)
            if share == 1:  # The others have that concurrency by default.
                _, microseconds = _our_worker(stage, app, count // 4, "--concurrency=8")
            record.add(_CPU_AT_8.key, subject, microseconds)
        for name, set_ups in _PEERS.items():
            leader = _RATE.best(record, name)
            for set_up in filter(record.wants, [leader] if leader else set_ups):
                yield 5 + count / 2000
                with record.trial_of(set_up):
                    record.add("empty", set_up, _peer_rate(stage, name, set_ups[set_up], count))


def _our_worker(stage: Stage, app: str, count: int, *flags: str) -> tuple[float, float]:
    """The rate, and the CPU of each run. The channel is paused until the worker is at rest."""
    with stage.database() as db:
        db.execute(_FILL.format(count) + "; SELECT pgrelay.pause_channel('empty')")
        db.execute("VACUUM ANALYZE")
        dsn = stage.server.dsn(db.info.dbname)
        arguments = "pg_relay", "work", f"{empty_handlers.__name__}:{app}", "--dsn", dsn, *flags
        with python_process(*arguments, variables=tally.variables(dsn, count)) as worker:
            db.wait_for_count("workers connected", "SELECT count(*) FROM pgrelay._claimer", 1)
            time.sleep(0.2)

            def cpu_seconds() -> float:
                return _cpu_seconds([worker, *worker.children(), *db.other_backends()])

            before = cpu_seconds()
            db.execute("SELECT pgrelay.resume_channel('empty')")
            return _tallied_rate(db, count, RELAY_SUCCESSES), 1e6 * (cpu_seconds() - before) / count


def _peer_rate(stage: Stage, name: str, arguments: tuple[str, ...], count: int) -> float:
    peer = import_module(f"verification.bench.peers.{name}")
    with stage.database() as db:
        dsn = stage.server.dsn(db.info.dbname)
        uvloop.run(peer.fill(dsn, count))
        db.execute("VACUUM ANALYZE")
        with python_process(peer.__name__, dsn, *arguments, variables=tally.variables(dsn, count)):
            return _tallied_rate(db, count, peer.SUCCESSES)


def _tallied_rate(db: Database, count: int, successes: str) -> float:
    db.wait_for_count("rates reported", "SELECT count(*) FROM sink", 1)
    db.wait_for_count("successes audited", successes, count)
    return db.value("SELECT n FROM sink")


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def _claims(stage: Stage, record: Record) -> Steps:
    count = stage.plan.scaled(3000, least=100)
    for _ in range(stage.plan.repeats):
        yield 3 + count / 300
        with stage.database() as db:
            db.execute(f"{_FILL.format(_WARM_UP_CLAIMS + count)}; {_BARE_TABLES}")
            db.execute("VACUUM ANALYZE")
            db.prepare_threshold = 0
            for subject, (claim, finish, successes) in _CLAIMS.items():

                def run(claim: str = claim, finish: str = finish) -> None:
                    db.execute(finish, [db.value(claim)])

                record.add("claim", subject, _microseconds_each(db, run, count))
                check("successes audited", db.value(successes), _WARM_UP_CLAIMS + count)


def _microseconds_each(db: Database, run: Callable[[], None], count: int) -> float:
    both = [psutil.Process(), psutil.Process(db.info.backend_pid)]
    for _ in range(_WARM_UP_CLAIMS):
        run()
    before = _cpu_seconds(both)
    for _ in range(count):
        run()
    return 1e6 * (_cpu_seconds(both) - before) / count


OVERHEAD = Row("overhead", (_RATE, _CPU, _CPU_AT_8), _overhead)
CLAIM = Row("claim", (_CLAIM,), _claims)
