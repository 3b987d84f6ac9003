"""An App whose atomic tasks are given a SQLAlchemy session."""

import sys
from functools import partial
from typing import Any

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import sessionmaker

from pg_relay.tasks.app import App
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.orm_lease import BACKEND_PID, DEFERRED_CHECKS, OrmLease
from pg_relay.tasks.results import FINISH

_FINISH = text(FINISH % {"run_id": ":run_id", "output": ":output"})

# The session works in a savepoint of the run's transaction, so a task's own commit() commits nothing early.
_JOINED: dict[str, Any] = {"join_transaction_mode": "create_savepoint"}


class SessionApp(App):
    """What an atomic task does with its session commits with its audit row: exactly once.

    `sessions` is bound to an engine of pg_relay's database. The other arguments are App's.
    """

    def __init__(
        self, sessions: sessionmaker[Any] | async_sessionmaker[Any], name: str | None = None, **options: Any
    ) -> None:
        super().__init__(name or sys._getframe(1).f_globals.get("__name__"), **options)
        self._sessions: Any = sessions

    def _add(self, channel: str, handler: Handler) -> None:
        if handler.atomic:
            if handler.is_async != isinstance(self._sessions, async_sessionmaker):
                kind = "def" if handler.is_async else "async def"
                maker = type(self._sessions).__name__
                raise TypeError(f'task "{channel}" is atomic, so with a {maker} it must be {kind}')
            run = self._run_async if handler.is_async else self._run
            handler = Handler(partial(run, handler), handler.is_async, atomic=False, uses_orm=True)
        super()._add(channel, handler)

    def _engine(self) -> Any:
        engine = self._sessions.kw.get("bind")
        if engine is None or self._sessions.kw.get("binds"):
            raise TypeError("atomic tasks need sessions that are bound to one engine: sessionmaker(engine)")
        return engine

    def _run(self, handler: Handler, event: Event[Any]) -> Any:
        if event._connection is not None:  # From app.testing(session).
            return handler.function(event)
        if (lease := event._lease) is None:  # From app.testing(), with no session.
            return _call(handler, event, self._sessions())
        with self._engine().connect() as connection:
            lease.attach(_begin(connection))
            try:
                session = self._sessions(bind=connection, **_JOINED)
                _commit(connection, lease, _call(handler, event, session))
            except BaseException:
                _abandon(connection, lease)
                raise
        return None

    async def _run_async(self, handler: Handler, event: Event[Any]) -> Any:
        if event._connection is not None:
            return await handler.function(event)
        if (lease := event._lease) is None:
            return await _call_async(handler, event, self._sessions())
        async with self._engine().connect() as connection:
            await lease.aattach(await connection.run_sync(_begin))
            try:
                session = self._sessions(bind=connection, **_JOINED)
                await connection.run_sync(_commit, lease, await _call_async(handler, event, session))
            except BaseException:
                await connection.run_sync(_abandon, lease)
                raise
        return None


def _call(handler: Handler, event: Event[Any], session: Any) -> Any:
    with session as event._connection:
        returned = handler.function(event)
        session.commit()
    return returned


async def _call_async(handler: Handler, event: Event[Any], session: Any) -> Any:
    async with session as event._connection:
        returned = await handler.function(event)
        await session.commit()
    return returned


def _begin(connection: Connection) -> int:
    """Returns the backend's pid. A connection that died in the pool, as at a restart, costs no attempt."""
    try:
        return int(connection.exec_driver_sql(BACKEND_PID).scalar_one())
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
    connection.rollback()
    return int(connection.exec_driver_sql(BACKEND_PID).scalar_one())


def _commit(connection: Connection, lease: OrmLease, returned: object) -> None:
    if not connection.in_transaction():
        raise RuntimeError("an atomic task must not end its connection's transaction")
    connection.exec_driver_sql(DEFERRED_CHECKS)
    finished = connection.execute(_FINISH, lease.finish_arguments(returned))
    lease.check_finished(finished.first() is not None)
    connection.commit()
    lease.note_committed()


def _abandon(connection: Connection, lease: OrmLease) -> None:
    if connection.invalidated:
        lease.note_lost()
    connection.invalidate()
