"""What a handler is given, and what it can raise."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

if TYPE_CHECKING:
    import psycopg
    import typing_extensions

    _Connection = typing_extensions.TypeVar("_Connection", default=psycopg.Connection[Any])
else:
    _Connection = TypeVar("_Connection")


@dataclass(slots=True)
class Event(Generic[_Connection]):
    """An event, or one run of a job. An atomic `async def` takes an `Event[psycopg.AsyncConnection]`."""

    id: int
    """The event's or the job's id. It is the same on every attempt."""
    payload: str | None = field(default=None, repr=False)
    attempt: int = 1
    scheduled_for: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    """When the first attempt was due."""
    channel: str = ""
    job_name: str | None = None
    run_id: int = 0
    """The id of this attempt's row in pgrelay.log."""
    period: tuple[datetime, datetime] | None = None
    """The time that a run of a recurring job is responsible for: from the first, up to the second."""
    message_key: str = ""
    """The same on a repeat. It differs for new work under one id, such as a retry that has merged."""
    _connection: Any = field(default=None, repr=False, compare=False)
    _lease: Any = field(default=None, repr=False, compare=False)

    def json(self) -> Any:
        """The payload, parsed. None if there is none."""
        return None if self.payload is None else json.loads(self.payload)

    @property
    def connection(self) -> _Connection:
        """A psycopg Connection, or for `async def` an AsyncConnection, inside the run's transaction."""
        if self._connection is None:
            raise AttributeError("only a handler that is registered with atomic=True has event.connection")
        return cast("_Connection", self._connection)


class Retry(Exception):
    """Runs the event again after this long, without using up an attempt."""

    def __init__(self, seconds: float | timedelta) -> None:
        super().__init__(seconds)
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)


class Discard(Exception):
    """Fails the event for good, whatever retries its channel allows."""

    def __init__(self, reason: str = "discarded") -> None:
        super().__init__(reason)
        self.reason = reason


class Output(str):
    """A task's result as JSON. Whatever else a handler returns is not kept."""

    __slots__ = ()


class Handler(NamedTuple):
    function: Callable[[Event[Any]], Any]
    is_async: bool
    atomic: bool
    uses_orm: bool = False
    """It has connections of its own, and `event._lease` is an OrmLease with which it can be atomic."""


def check_returned(value: object) -> None:
    """Calling a generator or coroutine function runs none of its code, which must not pass for success."""
    if value is None:
        return
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the handler returned a coroutine: it, and any decorator on it, must be async def")
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise TypeError("the handler is a generator: it must not yield")
