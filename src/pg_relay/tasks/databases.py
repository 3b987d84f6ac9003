"""Making a request on the caller's own connection, whichever library it comes from."""

import json
import sys
from contextlib import nullcontext
from typing import Any

from pg_relay.tasks.requests import Look, Request


class Database:
    """A request joins the connection's transaction, as any statement of the caller's would.

    Only a `Look` leaves an idle connection idle, so that waiting for a result holds no snapshot.
    """

    def ask(self, request: Request) -> Any:
        raise TypeError("this connection is asynchronous: await asend(), aresult() and the like")

    async def aask(self, request: Request) -> Any:
        raise TypeError("this connection is not asynchronous: call send(), result() and the like")


class _OnConnection(Database):
    def __init__(self, connection: Any) -> None:
        self._connection = connection


class Psycopg(_OnConnection):
    """The cursor is our own, because the connection's factories may change placeholders and rows."""

    def ask(self, request: Request) -> Any:
        import psycopg.rows

        connection = self._connection
        with (
            connection.transaction() if _would_begin(connection, request) else nullcontext(),
            psycopg.Cursor(connection, row_factory=psycopg.rows.scalar_row) as cursor,
        ):
            return json.loads(cursor.execute(*statement_for(request, "%s"), prepare=False).fetchall()[0])


class AsyncPsycopg(_OnConnection):
    async def aask(self, request: Request) -> Any:
        import psycopg.rows

        connection = self._connection
        async with (
            connection.transaction() if _would_begin(connection, request) else nullcontext(),
            psycopg.AsyncCursor(connection, row_factory=psycopg.rows.scalar_row) as cursor,
        ):
            await cursor.execute(*statement_for(request, "%s"), prepare=False)
            return json.loads((await cursor.fetchall())[0])


class Asyncpg(_OnConnection):
    async def aask(self, request: Request) -> Any:
        sql, parameters = statement_for(request, "${}")
        return json.loads(await self._connection.fetchval(sql, *parameters))


class SqlAlchemy(_OnConnection):
    def ask(self, request: Request) -> Any:
        from sqlalchemy import text

        session = self._connection
        sql, parameters = statement_for(request, ":p{}")
        with session.begin() if isinstance(request, Look) and not session.in_transaction() else nullcontext():
            named = {f"p{number}": value for number, value in enumerate(parameters, 1)}
            return json.loads(session.execute(text(sql), named).scalar_one())


class AsyncSqlAlchemy(_OnConnection):
    async def aask(self, request: Request) -> Any:
        return await self._connection.run_sync(lambda session: SqlAlchemy(session).ask(request))


_KINDS: list[tuple[str, str, type[_OnConnection]]] = [
    ("psycopg", "Connection", Psycopg),
    ("psycopg", "AsyncConnection", AsyncPsycopg),
    ("asyncpg", "Connection", Asyncpg),
    ("sqlalchemy.orm", "Session", SqlAlchemy),
    ("sqlalchemy.engine", "Connection", SqlAlchemy),
    ("sqlalchemy.ext.asyncio", "AsyncSession", AsyncSqlAlchemy),
    ("sqlalchemy.ext.asyncio", "AsyncConnection", AsyncSqlAlchemy),
]
_SCOPED_SESSIONS = [("sqlalchemy.orm", "scoped_session"), ("sqlalchemy.ext.asyncio", "async_scoped_session")]


def database_of(connection: Any) -> Database:
    if isinstance(connection, Database):
        return connection
    for module, name, kind in _KINDS:
        if _is_a(connection, module, name):
            return kind(connection)
    if any(_is_a(connection, *scoped) for scoped in _SCOPED_SESSIONS):
        return database_of(connection())
    raise TypeError(
        f"cannot use a {type(connection).__name__}: "
        "give a connection of psycopg or asyncpg, or a SQLAlchemy session or connection"
    )


def _is_a(connection: object, module: str, name: str) -> bool:
    """A library that nobody has imported has made no connection."""
    return isinstance(connection, getattr(sys.modules.get(module), name, ()))


def _would_begin(connection: Any, request: Request) -> bool:
    is_idle = connection.pgconn.transaction_status == 0
    return isinstance(request, Look) and is_idle and not connection.autocommit


def statement_for(request: Request, placeholder: str) -> tuple[str, list[str | None]]:
    """The SQL and its parameters. `placeholder` is the driver's, with {} for a parameter's number."""
    sql, parameters = request.query()
    marks = [f"CAST({placeholder.format(number + 1)} AS text)" for number in range(len(parameters))]
    return sql.format(*marks), list(parameters)
