"""pgqueuer as its tuning guide has it: uvloop, asyncpg, a connection for the manager, large batches.

Its tables stay logged, as pg_relay's are. As a program, it is the worker.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
import uvloop
from pgqueuer import Job, Queries, QueueManager

from verification.bench.peers.sink import Handler, asyncpg_arguments, open_handler

SUCCESSES = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"


@asynccontextmanager
async def _queries(dsn: str) -> AsyncIterator[Queries]:
    connection = await asyncpg.connect(**asyncpg_arguments(dsn))
    try:
        yield Queries.from_asyncpg_connection(connection)
    finally:
        await connection.close()


async def fill(dsn: str, count: int) -> None:
    async with _queries(dsn) as queries:
        await queries.install()
        await queries.driver.execute(queries.qbe.build_optimize_autovacuum_query())
        if count:
            await queries.enqueue(["work"] * count, [b"%d" % n for n in range(1, count + 1)], [0] * count)


@asynccontextmanager
async def sender(dsn: str) -> AsyncIterator[Handler]:
    async with _queries(dsn) as queries:
        yield lambda n: queries.enqueue("work", b"%d" % n)


async def _work(dsn: str, stamp: str, batch_size: str) -> None:
    handle = await open_handler(dsn, stamp)
    async with _queries(dsn) as queries:
        manager = QueueManager(queries)

        @manager.entrypoint("work")
        async def work(job: Job) -> None:
            await handle(int(job.payload or b""))

        await manager.run(batch_size=int(batch_size))


if __name__ == "__main__":
    uvloop.run(_work(*sys.argv[1:]))
