"""Events beside the Python queues and the ceiling: draining a backlog, and waking for one."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib import import_module

import asyncpg
import uvloop

from verification.bench import tasks
from verification.bench.peers.sink import Handler, asyncpg_arguments
from verification.bench.results import Record
from verification.bench.rows.batches import Backlog, ceilings, relay_rate
from verification.bench.stage import RELAY_SUCCESSES, Database, Stage, python_process
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

# What a worker takes at a time: pgqueuer's batch size, procrastinate's concurrency.
_QUEUES = {"pgqueuer": 100, "procrastinate": 30}
_SET_UPS = {
    "pgqueuer": {f"pgqueuer (batches of {size})": size for size in (25, 100, 500)},
    "procrastinate": {f"procrastinate ({size} at a time)": size for size in (30, 100)},
}
# Celery's pool, and its size.
_CELERY = {
    "Celery (solo)": ("solo", 1),
    "Celery (2 processes)": ("prefork", 2),
    "Celery (8 processes)": ("prefork", 8),
    "Celery (24 processes)": ("prefork", 24),
    "Celery (8 threads)": ("threads", 8),
}

_EVENTS = Line(
    "events",
    "{events:,} queued events",
    "events a second",
    (Ratio("pg_relay", "pgqueuer", "≥", 4),),
    peers=(*_QUEUES, "ceiling"),
    more_is_better=True,
)
_HANDLERS = Line(
    "handlers",
    "{handlers:,} queued events for a Python handler",
    "events a second",
    (Ratio("pg_relay", "pgqueuer", "≥", 1.5), Ratio("pg_relay", "Celery", "≥", 2)),
    peers=(*_QUEUES, "Celery"),
    more_is_better=True,
)
_WAKE = Line(
    "wake", "`notify()` to action, idle", "ms", (Ratio("pg_relay", "pgqueuer", "≤", 1),), peers=(*_QUEUES,)
)

_WARM_UP_EVENTS = 5


def _events(stage: Stage, record: Record) -> Steps:
    count = record.sizes["events"] = stage.plan.scaled(20_000, least=200)
    for repeat in range(stage.plan.repeats):
        for subject, processors in ("pg_relay", 1), ("pg_relay, 2 Processors", 2):
            yield 4
            with stage.database() as db:
                record.add("events", subject, relay_rate(stage, db, count, Backlog(), processors))
        yield from ceilings(stage, record, _EVENTS, count)
        yield from _queues(stage, record, _EVENTS, count, repeat)


def _handlers(stage: Stage, record: Record) -> Steps:
    count = record.sizes["handlers"] = stage.plan.scaled(20_000, least=200)
    for repeat in range(stage.plan.repeats):
        yield 3 + count / 3000
        record.add("handlers", "pg_relay", _worker_rate(stage, count))
        yield from _queues(stage, record, _HANDLERS, count, repeat)
        leader = _HANDLERS.best(record, "Celery")
        for set_up in filter(record.wants, [leader] if leader else _CELERY):
            yield 3 + count / 700
            with record.trial_of(set_up):
                record.add("handlers", set_up, _celery_rate(stage, count, *_CELERY[set_up]))


def _queues(stage: Stage, record: Record, line: Line, count: int, repeat: int) -> Steps:
    """A round of the Python queues. The first tries each set-up, and later ones only the fastest."""
    for name, set_ups in _SET_UPS.items():
        leader = line.best(record, name)
        trials = [leader] if leader else list(set_ups)
        if name == "procrastinate":  # No target rests on it, and it is slow.
            trials = [] if repeat else trials[:1]
        for set_up in filter(record.wants, trials):
            yield 3 + count / (3000 if name == "pgqueuer" else 500)
            with record.trial_of(set_up):
                record.add(line.key, set_up, _peer_rate(stage, count, name, set_ups[set_up]))


def _worker_rate(stage: Stage, count: int) -> float:
    with stage.database() as db:
        dsn = stage.server.dsn(db.info.dbname)
        db.execute("SELECT pgrelay.register_channel('task', 'worker', NULL)")
        db.execute("SELECT count(pgrelay.notify('task', i::text)) FROM generate_series(1, %s) AS i", [count])
        db.settle()
        with python_process("pg_relay", "work", tasks.__name__, "--dsn", dsn, variables={"SINK_DSN": dsn}):
            return db.rate_of_work(count, RELAY_SUCCESSES)


def _peer_rate(stage: Stage, count: int, name: str, at_a_time: int) -> float:
    peer = import_module(f"verification.bench.peers.{name}")
    with stage.database() as db:
        dsn = stage.server.dsn(db.info.dbname)
        uvloop.run(peer.fill(dsn, count))
        db.settle()
        with python_process(peer.__name__, dsn, "server", str(at_a_time)):
            return db.rate_of_work(count, peer.SUCCESSES)


def _celery_rate(stage: Stage, count: int, pool: str, size: int) -> float:
    from verification.bench.peers import celery

    with stage.database() as db, celery.broker() as url:
        celery.fill(url, count)
        db.settle()
        with python_process(celery.__name__, url, stage.server.dsn(db.info.dbname), pool, str(size)):
            return db.rate_of_work(count, celery.SUCCESSES)


def _wake(stage: Stage, record: Record) -> Steps:
    count = stage.plan.scaled(70, least=5)
    for _ in range(stage.plan.repeats):
        yield 3 + count * 0.03
        with stage.database() as db, stage.processor(db):
            sender = _relay_sender(stage.server.dsn(db.info.dbname))
            record.add("wake", "pg_relay", *_delays(db, sender, count, RELAY_SUCCESSES))
        for name in filter(record.wants, _QUEUES):
            yield 4 + count * 0.03
            peer = import_module(f"verification.bench.peers.{name}")
            with record.trial_of(name), stage.database() as db:
                dsn = stage.server.dsn(db.info.dbname)
                uvloop.run(peer.fill(dsn, 0))
                with python_process(peer.__name__, dsn, "handler", str(_QUEUES[name])):
                    record.add("wake", name, *_delays(db, peer.sender(dsn), count, peer.SUCCESSES))


@asynccontextmanager
async def _relay_sender(dsn: str) -> AsyncIterator[Handler]:
    connection = await asyncpg.connect(**asyncpg_arguments(dsn))
    try:
        yield lambda n: connection.execute("SELECT pgrelay.notify('work', $1)", str(n))
    finally:
        await connection.close()


def _delays(
    db: Database, sender: AbstractAsyncContextManager[Handler], count: int, successes: str
) -> list[float]:
    """From just before the client's call, so the commit counts. Client and server share a clock."""
    pauses, sent_at = random.Random(1), []

    async def send_all() -> None:
        async with sender as send:
            for n in range(1, _WARM_UP_EVENTS + count + 1):
                sent_at.append(time.time())
                await send(n)
                if n == 1:
                    db.wait_for_count("warm-up events", "SELECT count(*) FROM sink", 1)
                await asyncio.sleep(pauses.uniform(0.02, 0.04))

    uvloop.run(send_all())
    db.wait_for_work(len(sent_at), successes)
    started_at = db.column("SELECT date_part('epoch', at) FROM sink ORDER BY n")
    return [1000 * (started - sent) for sent, started in zip(sent_at, started_at, strict=True)][-count:]


EVENTS = Row("events", (_EVENTS,), _events)
HANDLERS = Row("handlers", (_HANDLERS,), _handlers)
WAKE = Row("wake", (_WAKE,), _wake)
