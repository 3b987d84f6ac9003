"""The work that the Python queues' handlers do, by the quickest route: asyncpg with a prepared INSERT."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg
from psycopg.conninfo import conninfo_to_dict

from verification.bench.peers import tally

Handler = Callable[[int], Awaitable[object]]

# Enough for commits to share a flush.
_CONNECTIONS = 16


def asyncpg_arguments(dsn: str) -> dict[str, Any]:
    parts = conninfo_to_dict(dsn)
    return {"host": parts["host"], "port": parts["port"], "user": parts["user"], "database": parts["dbname"]}


async def open_handler(dsn: str, stamp: str) -> Handler:
    """With `stamp` "handler" the row has the time that the handler started; with "server", of the INSERT.

    With "tally" the handler is empty.
    """

    async def only_count(n: int) -> None:
        tally.note_call()

    if stamp == "tally":
        return only_count

    async def leave_as_it_is(connection: asyncpg.Connection) -> None:
        """asyncpg would otherwise spend a round trip resetting the session after each job."""

    pool = await asyncpg.create_pool(
        min_size=_CONNECTIONS, max_size=_CONNECTIONS, reset=leave_as_it_is, **asyncpg_arguments(dsn)
    )
    if stamp == "server":
        return lambda n: pool.execute("INSERT INTO sink (n) VALUES ($1)", n)
    return lambda n: pool.execute("INSERT INTO sink (n, at) VALUES ($1, to_timestamp($2))", n, time.time())
