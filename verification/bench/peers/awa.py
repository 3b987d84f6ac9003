"""awa with an empty handler, filled by COPY, and with the claimers that its manual gives a hot queue.

As a program, it is the worker.
"""

import asyncio
import sys
from dataclasses import dataclass
from urllib.parse import urlencode

import uvloop
from awa import AsyncClient, Job
from psycopg.conninfo import conninfo_to_dict

from verification.bench.peers import tally

SUCCESSES = "SELECT count(*) FROM awa.terminal_jobs WHERE state = 'completed'"


@dataclass
class Work:
    n: int


def _client(dsn: str) -> AsyncClient:
    return AsyncClient(f"postgresql://localhost?{urlencode(conninfo_to_dict(dsn))}", max_connections=20)


async def fill(dsn: str, count: int) -> None:
    async with _client(dsn) as client:
        await client.migrate()
        await client.install_queue_storage()
        await client.enqueue_many_copy([Work(n) for n in range(1, count + 1)], queue="work")


async def _work(dsn: str, workers: str, claimers: str) -> None:
    client = _client(dsn)

    @client.task(Work, queue="work")
    async def work(job: Job) -> None:
        tally.note_call()

    queue = {"name": "work", "max_workers": int(workers), "claimers": int(claimers)}
    await client.start([queue], poll_interval_ms=50)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_work(*sys.argv[1:]))
