"""Atomic handlers: their connections, and calling one in the transaction that audits its run."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from pg_relay.connection import CannotConnect, connect, connect_async, message_of
from pg_relay.processor.postgres.allowance import SPARE, Allowance, Crowded, Idle, Unreachable
from pg_relay.processor.postgres.connecting import Server, with_settings
from pg_relay.processor.postgres.pool import RESET
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.results import finish_arguments
from pg_relay_server.dispatch.protocol import Result

Connection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

CONTROL_NAME, _NAME = "pg_relay work", "pg_relay handler"
_FINISH = "SELECT true WHERE pgrelay._finish_handler(%(run_id)s::bigint, %(output)s::text)"
# Every worker hears of a burst at once, and each finds the server full only by logging in. So each takes
# its share of what is spare, which leaves room for one such login each. Many workers count as 16, since
# most may have no atomic handler.
_SPARE = f"""
    SELECT {SPARE}, pg_catalog.count(*) FROM pg_catalog.pg_stat_get_activity(NULL)
    WHERE application_name OPERATOR(pg_catalog.=) '{CONTROL_NAME}'"""
_MOST_SHARERS = 16
# It makes a backend notice in mid-query that its worker has died. Other settings stay the role's own.
_CHECK_INTERVAL = "client_connection_check_interval"

CONNECTION_LOST = Result("lost", "its handler's connection was lost")
"""Only the database knows whether that was a timeout, a stop, or a commit that went through."""


class LeaseLost(Exception):
    """The run is over as far as the database is concerned, so its transaction must not commit."""


class HandlersConnection:
    single_use = False

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.used_at = time.monotonic()

    @property
    def closed(self) -> bool:
        return self.connection.closed

    def close(self) -> None:
        self.connection.pgconn.finish()


class Connections:
    """Those of atomic handlers: one kind for `def`, and one for `async def`."""

    def __init__(self) -> None:
        self._allowance = Allowance[HandlersConnection]()
        self._idle = Idle[HandlersConnection]()
        self._server: object = None

    async def take(self, server: Server, is_async: bool) -> HandlersConnection:
        """Raises Unreachable."""
        if server.workers is not self._server:  # After a failover, these lead to the old primary.
            self.close()
            self._server, self._allowance = server.workers, Allowance()
        idle = self._idle.connections
        for held in reversed(idle):
            if isinstance(held.connection, psycopg.AsyncConnection) == is_async:
                idle.remove(held)
                return held
        try:
            return await self._allowance.open(lambda: _log_in(server, is_async))
        except Crowded:
            self._idle.close()  # They are of the other kind, and this makes room for the next try.
            raise

    def put(self, held: HandlersConnection, server: Server) -> None:
        is_clean = held.connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not is_clean or server.workers is not self._server:
            held.close()
        held.used_at = time.monotonic()
        self._idle.put(held)

    def close(self) -> None:
        self._idle.close()


async def _log_in(server: Server, is_async: bool) -> tuple[HandlersConnection, int]:
    settings = {name: value for name, value in server.worker_settings.items() if name == _CHECK_INTERVAL}
    parameters = with_settings(server.parameters, settings)

    def for_a_thread() -> tuple[HandlersConnection, int]:
        connection = connect(parameters, _NAME)
        return HandlersConnection(connection), _share_of(*connection.execute(_SPARE).fetchall()[0])

    try:
        if not is_async:
            return await asyncio.to_thread(for_a_thread)
        connection = await connect_async(parameters, _NAME)
        cursor = await connection.execute(_SPARE)
        return HandlersConnection(connection), _share_of(*(await cursor.fetchall())[0])
    except CannotConnect as failure:
        raise Unreachable(failure.reason) from None
    except psycopg.Error as error:
        raise Unreachable(message_of(error)) from None


def _share_of(spare: int, workers: int) -> int:
    return (spare + 1) // min(max(workers, 1), _MOST_SHARERS) - 1


def call(handler: Handler, event: Event) -> None:
    """If it returns, the run has committed. It adds four round trips: begin, finish, commit and reset."""
    connection: psycopg.Connection[Any] = event.connection
    finished = None
    try:
        connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        with connection.transaction():
            returned = handler.function(event)
            finished = _finished(connection.execute(_FINISH, _arguments(event, returned), prepare=False))
    finally:
        with _tidying(connection):
            connection.execute(RESET)
    _check_not_rolled_back(finished)


async def call_async(handler: Handler, event: Event[Any]) -> None:
    connection: psycopg.AsyncConnection[Any] = event.connection
    finished = None
    try:
        await connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        async with connection.transaction():
            returned = await handler.function(event)
            finished = _finished(
                await connection.execute(_FINISH, _arguments(event, returned), prepare=False)
            )
    finally:
        with _tidying(connection):
            await connection.execute(RESET)
    _check_not_rolled_back(finished)


def _arguments(event: Event[Any], returned: object) -> dict[str, int | str | None]:
    if event.connection.pgconn.transaction_status == TransactionStatus.IDLE:
        raise RuntimeError("an atomic handler must not end its transaction")
    return finish_arguments(event.run_id, returned)


def _finished(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> bool:
    if not cursor.rowcount:
        raise LeaseLost
    return True


def _check_not_rolled_back(finished: bool | None) -> None:
    """psycopg.Rollback leaves a transaction block as quietly as success does."""
    if not finished:
        raise RuntimeError("the handler rolled its transaction back")


@contextmanager
def _tidying(connection: Connection) -> Iterator[None]:
    """A connection that cannot be reset is closed. That is no failure of the run's."""
    connection.row_factory = tuple_row
    try:
        yield
    except (psycopg.Error, asyncio.CancelledError):
        connection.pgconn.finish()
