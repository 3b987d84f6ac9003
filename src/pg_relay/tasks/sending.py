"""Sending a task: by which connection, and with which options."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import starmap
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

from pg_relay.tasks import tracing
from pg_relay.tasks.databases import Database, database_of
from pg_relay.tasks.handle import Described, Handle
from pg_relay.tasks.requests import Options, Send

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Call = tuple[Any, ...] | list[Any] | Mapping[str, Any]
"""The arguments of one call, in order or by name."""


class SendingApp(Protocol):
    """What a sender needs of its App."""

    owner: str | None

    @property
    def test_queue(self) -> Database | None: ...
    def _default_connection(self) -> object: ...


class _Sendable(Described, Protocol):
    app: SendingApp


class Sender(Generic[_Arguments, _Result]):
    """`using` and `options` return a copy, and leave this one as it is."""

    def __init__(self, task: _Sendable, connection: object, options: Options) -> None:
        self._task = task
        self._connection = connection
        self._options = options

    def using(self, connection: object) -> "Sender[_Arguments, _Result]":
        """Sends in the transaction of a psycopg, asyncpg or SQLAlchemy connection, or of a session."""
        return Sender(self._task, connection, self._options)

    def options(
        self,
        *,
        delay: float | timedelta | None = None,
        run_at: datetime | None = None,
        expire_at: datetime | None = None,
        key: str | None = None,
        merge_key: str | None = None,
    ) -> "Sender[_Arguments, _Result]":
        """Tasks with one `key` run one at a time, in order. Those waiting with one `merge_key` run as one."""
        given = Options(None if delay is None else as_duration(delay), run_at, expire_at, key, merge_key)
        merged = Options._make(
            old if new is None else new for old, new in zip(self._options, given, strict=True)
        )
        if merged.delay is not None and merged.run_at is not None:
            raise ValueError("give delay or run_at, not both")
        for name, at in ("run_at", run_at), ("expire_at", expire_at):
            if at is not None and at.utcoffset() is None:
                raise ValueError(f"{name} has no time zone: give it a tzinfo")
        return Sender(self._task, self._connection, merged)

    def send(self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Handle[_Result]:
        request = self._request([(args, kwargs)])
        return self._handles(self._database().ask(request))[0]

    async def asend(self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Handle[_Result]:
        request = self._request([(args, kwargs)])
        return self._handles(await self._database().aask(request))[0]

    def send_many(self, calls: Iterable[Call]) -> list[Handle[_Result]]:
        """Sends all of them in one statement, or none."""
        request = self._request(map(_split, calls))
        return self._handles(self._database().ask(request))

    async def asend_many(self, calls: Iterable[Call]) -> list[Handle[_Result]]:
        request = self._request(map(_split, calls))
        return self._handles(await self._database().aask(request))

    def handle(self, id: int) -> Handle[_Result]:
        """The handle of a task that was sent earlier, perhaps by another process."""
        return Handle(id, self._task, self._database)

    def _request(self, calls: Iterable[tuple[Sequence[Any], Mapping[str, Any]]]) -> Send:
        task = self._task
        if context := tracing.carrier():
            calls = ((args, {**kwargs, tracing.KEY: context}) for args, kwargs in calls)
        return Send(task.name, task.app.owner, list(starmap(task.signature.dump, calls)), self._options)

    def _handles(self, ids: list[int]) -> list[Handle[_Result]]:
        task, database = self._task, self._database
        return [Handle(id, task, database) for id in ids]

    def _database(self) -> Database:
        app = self._task.app
        if app.test_queue is not None:
            return app.test_queue
        return database_of(app._default_connection() if self._connection is None else self._connection)


def as_duration(value: float | timedelta) -> timedelta:
    return value if isinstance(value, timedelta) else timedelta(seconds=value)


def _split(call: Call) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(call, (tuple, list)):
        return call, {}
    if isinstance(call, Mapping):
        return (), call
    raise TypeError(f"send_many() takes a tuple or a dict for each call, and got a {type(call).__name__}")
