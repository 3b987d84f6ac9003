"""Calling an atomic handler in the transaction that audits its run."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from pg_relay.processor.postgres.pool import RESET
from pg_relay.tasks.connections import Connection
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.results import finish_arguments
from pg_relay_server.dispatch.protocol import Result

_FINISH = "SELECT true WHERE pgrelay._finish_handler(%(run_id)s::bigint, %(output)s::text)"

CONNECTION_LOST = Result("lost", "its handler's connection was lost")
"""Only the database knows whether that was a timeout, a stop, or a commit that went through."""


class LeaseLost(Exception):
    """The run is over as far as the database is concerned, so its transaction must not commit."""


def call(handler: Handler, event: Event) -> None:
    """If it returns, the run has committed. It adds four round trips: begin, finish, commit and reset."""
    connection: psycopg.Connection[Any] = event.connection
    is_finished = False
    try:
        connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        with connection.transaction():
            returned = handler.function(event)
            _check_lease(connection.execute(_FINISH, _arguments(event, returned), prepare=False))
            is_finished = True
    finally:
        with _tidying(connection):
            connection.execute(RESET)
    _check_not_rolled_back(is_finished)


async def call_async(handler: Handler, event: Event[Any]) -> None:
    connection: psycopg.AsyncConnection[Any] = event.connection
    is_finished = False
    try:
        await connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        async with connection.transaction():
            returned = await handler.function(event)
            _check_lease(await connection.execute(_FINISH, _arguments(event, returned), prepare=False))
            is_finished = True
    finally:
        with _tidying(connection):
            await connection.execute(RESET)
    _check_not_rolled_back(is_finished)


def _arguments(event: Event[Any], returned: object) -> dict[str, int | str | None]:
    if event.connection.pgconn.transaction_status == TransactionStatus.IDLE:
        raise RuntimeError("an atomic handler must not end its transaction")
    return finish_arguments(event.run_id, returned)


def _check_lease(finish: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> None:
    if not finish.rowcount:
        raise LeaseLost


def _check_not_rolled_back(is_finished: bool) -> None:
    """psycopg.Rollback leaves a transaction block as quietly as success does."""
    if not is_finished:
        raise RuntimeError("the handler rolled its transaction back")


@contextmanager
def _tidying(connection: Connection) -> Iterator[None]:
    """A connection that cannot be reset is closed. That is no failure of the run's."""
    connection.row_factory = tuple_row
    try:
        yield
    except (psycopg.Error, asyncio.CancelledError):
        connection.pgconn.finish()
