"""Loads that could take the server's connections, or all of a worker's threads."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from verification.bench.loads import apps
from verification.bench.loads.load import Figure, Load, Ready, Samples
from verification.bench.results import check
from verification.bench.stage import Database, Stage, python_process, wait_until

_FREE = Figure(
    "connections left for the application, of 100, at the fewest", "connections", 10, is_floor=True
)
_IDLE = Figure("idle connections beyond two a process, five seconds after the last run", "connections", 1)
_WAIT = Figure("the wait of an event on a fourth channel", "ms", 100)
# The five seconds of the promise, and the time that a backend takes to exit.
_IDLE_SECONDS = 5.25

_FREE_NOW = """
    SELECT current_setting('max_connections')::integer
           - current_setting('superuser_reserved_connections')::integer - count(*)
    FROM pg_stat_activity WHERE backend_type = 'client backend' AND usename <> current_user"""
_IDLE_NOW = """
    SELECT count(*) FROM pg_stat_activity
    WHERE usename = %s AND state = 'idle' AND pid NOT IN (SELECT backend_pid FROM pgrelay._claimer)"""


def _through_a_burst(db: Database, count: int) -> Samples:
    """Waits until that many rows have reached the sink."""
    free = []

    def is_over() -> bool:
        free.append(db.value(_FREE_NOW))
        return db.value("SELECT count(*) FROM sink") >= count

    check("max_connections", db.value("SHOW max_connections"), "100")
    wait_until("the burst to end", is_over)
    return {_FREE: [min(free)]}


def _left_idle(db: Database, role: str, processes: int) -> Samples:
    time.sleep(_IDLE_SECONDS)
    return {_IDLE: [max(db.value(_IDLE_NOW, role) - 2 * processes, 0)]}


@contextmanager
def _detached_jobs(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    def act(processor: psutil.Process) -> Samples:
        db.execute(
            """SELECT pgrelay.schedule_once('job ' || i, now(), %s, p_detached := true)
               FROM generate_series(1, %s) AS i""",
            ["INSERT INTO sink (n) SELECT 1 FROM pg_sleep(1)", size],
        )
        return _through_a_burst(db, size)

    with stage.processor(db), stage.processor(db):
        yield Ready(act=act, afterwards=lambda: _left_idle(db, "pgrelay", 3))


@contextmanager
def _workers(stage: Stage, db: Database, app: str, channels: list[str], count: int) -> Iterator[str]:
    """That many of `pg_relay work`, once they have all connected. Gives their role."""
    role = f"worker_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {role} LOGIN IN ROLE pgrelay_worker")
    db.execute(
        "SELECT pgrelay.register_channel(name, 'worker', NULL) FROM unnest(%s::text[]) AS name", [channels]
    )
    dsn = stage.server.dsn(db.info.dbname, role)
    arguments = "pg_relay", "work", f"{apps.__name__}:{app}", "--dsn", dsn
    with ExitStack() as stack:
        workers = [
            stack.enter_context(python_process(*arguments, variables={"SINK_DSN": dsn})) for _ in range(count)
        ]
        db.wait_for_count("workers connected", "SELECT count(*) FROM pgrelay._claimer", count)
        yield role
        check("the workers' exit statuses", {each.poll() for each in workers}, {None})


@contextmanager
def _atomic_workers(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    def act(processor: psutil.Process) -> Samples:
        db.execute("SELECT count(pgrelay.notify('atomic')) FROM generate_series(1, %s)", [12 * size])
        return _through_a_burst(db, 12 * size)

    with _workers(stage, db, "atomic", ["atomic"], size) as role:
        yield Ready(act=act, afterwards=lambda: _left_idle(db, role, size))


@contextmanager
def _fourth_channel(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    def act(processor: psutil.Process) -> Samples:
        for channel in apps.SLOW_CHANNELS:
            db.execute("SELECT count(pgrelay.notify(%s)) FROM generate_series(1, %s)", [channel, size])
        time.sleep(0.5)
        check("slow events in progress", db.value("SELECT count(*) >= 3 FROM pgrelay.lease"), True)
        for sent in range(1, 6):
            db.execute("SELECT pgrelay.notify('fourth', %s)", [str(time.time())])
            db.wait_for_count("events of the fourth channel", "SELECT count(*) FROM sink", sent)
        return {_WAIT: db.column("SELECT n / 1000::float8 FROM sink")}

    with _workers(stage, db, "four_channels", [*apps.SLOW_CHANNELS, "fourth"], 1):
        yield Ready(act=act)


LOADS = {
    name: Load(words, size, set_up, figures, times_claims=False)
    for name, words, size, set_up, figures in (
        ("detached", "Three Processors and {:,} detached jobs of 1 s", 100, _detached_jobs, (_FREE, _IDLE)),
        ("atomic", "A burst for {:,} workers with an atomic handler", 11, _atomic_workers, (_FREE, _IDLE)),
        (
            "fourth",
            "One worker, and {:,} events of 10 s on each of three channels",
            10,
            _fourth_channel,
            (_WAIT,),
        ),
    )
}
