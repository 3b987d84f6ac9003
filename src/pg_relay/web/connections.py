"""A few database connections, each used by one thread, so that a slow page does not hold up the server."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, LifoQueue
from typing import TypeVar

from pg_relay.client.database import Database, QueryFailed, open_database

_Result = TypeVar("_Result")

_MOST_CONNECTIONS = 4
_STATEMENT_TIMEOUT = "10s"


class Connections:
    def __init__(self, dsn: str | None) -> None:
        self._dsn = dsn
        self._threads = ThreadPoolExecutor(_MOST_CONNECTIONS, "pg_relay web")
        # The latest first: a backend that has loaded the schedule calculator answers sooner.
        self._idle: LifoQueue[Database] = LifoQueue()

    async def run(self, work: Callable[[Database], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._lend, work)

    def _lend(self, work: Callable[[Database], _Result]) -> _Result:
        db = self._working_connection()
        try:
            db.settings = {"statement_timeout": _STATEMENT_TIMEOUT}
            return work(db)
        finally:
            self._idle.put(db)

    def _working_connection(self) -> Database:
        """An idle one is tried first, so that no action is lost on a server that has since restarted."""
        while True:
            try:
                db = self._idle.get_nowait()
            except Empty:
                return open_database(self._dsn)
            try:
                db.row("SELECT 1")
                return db
            except QueryFailed:
                db.close()
