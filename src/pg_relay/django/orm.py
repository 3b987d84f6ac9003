"""The ORM's connections: sending on them, keeping them fresh in a worker, and a run's transaction."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import psycopg
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db
from django.db import connection, transaction

from pg_relay.tasks.app import App
from pg_relay.tasks.databases import Database, Psycopg
from pg_relay.tasks.handler import Event
from pg_relay.tasks.orm_lease import BACKEND_PID, DEFERRED_CHECKS
from pg_relay.tasks.requests import IS_OUR_CHANNEL, Request, Send
from pg_relay.tasks.results import FINISH

_Returned = TypeVar("_Returned")

_IS_OURS = f"SELECT EXISTS (SELECT FROM pgrelay.channels WHERE name = %s AND {IS_OUR_CHANNEL})"


class OrmDatabase(Database):
    """The default database, in whatever transaction the calling thread has open."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._known_channels: set[str] = set()

    def ask(self, request: Request) -> Any:
        if isinstance(request, Send) and request.channel not in self._known_channels:
            self._ensure_channel(request.channel)
        try:
            with connection.cursor(), connection.wrap_database_errors:
                connection.validate_no_broken_transaction()
                return Psycopg(connection.connection).ask(request)
        except db.Error:
            self._known_channels.clear()  # One may have been dropped.
            raise

    async def aask(self, request: Request) -> Any:
        return await sync_to_async(self.ask)(request)

    def _ensure_channel(self, name: str) -> None:
        """A task can be sent before any worker has started. Options are the worker's to update."""
        if not _value(_IS_OURS, [name]):
            self._app.register(only=[name])  # This refuses another role's channel of that name.
        if connection.in_atomic_block or connection.get_autocommit():
            transaction.on_commit(lambda: self._known_channels.add(name))


@contextmanager
def fresh_connections() -> Iterator[None]:
    """As around a request. A connection that died while idle, as at a restart, costs no attempt either."""
    db.reset_queries()
    for each in db.connections.all(initialized_only=True):
        if each.connection is not None and not each.is_usable():
            each.close()
    db.close_old_connections()
    try:
        yield
    finally:
        db.close_old_connections()


@asynccontextmanager
async def own_connections() -> AsyncIterator[None]:
    """As around an ASGI request: the ORM gets a thread for this run alone, and so new connections."""
    async with ThreadSensitiveContext():  # type: ignore[no-untyped-call, unused-ignore]
        try:
            yield
        finally:
            await sync_to_async(db.connections.close_all)()


def atomically(event: Event[Any], call: Callable[[], _Returned]) -> _Returned:
    """Calls in transaction.atomic(), which under a worker also audits the run with what the call returns."""
    if (lease := event._lease) is None:
        with transaction.atomic():
            event._connection = connection.connection
            return call()
    with transaction.atomic():
        event._connection = connection.connection
        lease.attach(_value(BACKEND_PID))
        transaction.on_commit(lease.note_committed)  # Ahead of the task's own hooks, which may raise.
        try:
            returned = call()
            if transaction.get_rollback():
                raise RuntimeError("the task rolled its transaction back")
            with connection.cursor() as cursor:
                cursor.execute(DEFERRED_CHECKS)
            # Django's own cursors write parameters into the SQL's text.
            with connection.wrap_database_errors, psycopg.Cursor(event._connection) as cursor:
                cursor.execute(FINISH, lease.finish_arguments(returned), prepare=False)
                lease.check_finished(bool(cursor.rowcount))
        except BaseException:
            if event._connection.closed:
                lease.note_lost()
            event._connection.close()  # Django's own pool would roll it back.
            connection.close()
            raise
    return returned


def _value(sql: str, parameters: list[str] | None = None) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchone()[0]
