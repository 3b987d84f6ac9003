"""procrastinate with an async task, concurrent sub-workers and uvloop. As a program, it is the worker."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop
from procrastinate import App, PsycopgConnector

from verification.bench.peers.sink import Handler, open_handler

_CONNECTIONS = 8

SUCCESSES = "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'"


def _app(dsn: str, connections: int) -> App:
    return App(connector=PsycopgConnector(conninfo=dsn, min_size=connections, max_size=connections))


async def fill(dsn: str, count: int) -> None:
    async with _app(dsn, 1).open_async() as app:
        await app.schema_manager.apply_schema_async()
        if count:
            await app.configure_task("work").batch_defer_async(*({"n": n} for n in range(1, count + 1)))


@asynccontextmanager
async def sender(dsn: str) -> AsyncIterator[Handler]:
    async with _app(dsn, 1).open_async() as app:
        task = app.configure_task("work")
        yield lambda n: task.defer_async(n=n)


async def _work(dsn: str, stamp: str, concurrency: str) -> None:
    handle = await open_handler(dsn, stamp)
    app = _app(dsn, _CONNECTIONS)

    @app.task(name="work")
    async def work(n: int) -> None:
        await handle(n)

    async with app.open_async():
        await app.run_worker_async(concurrency=int(concurrency))


if __name__ == "__main__":
    uvloop.run(_work(*sys.argv[1:]))
