"""The tasks and handlers of a program, by channel."""

import inspect
import sys
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, overload

from pg_relay.tasks import declaring, hooks
from pg_relay.tasks.databases import database_of
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.task import ChannelOptions, Decorator, Task
from pg_relay.tasks.testing import TestQueue

if TYPE_CHECKING:
    from psycopg import AsyncConnection
    from typing_extensions import Unpack

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[[Event[Any]], Any])
_Atomic = TypeVar(
    "_Atomic",
    bound="Callable[[Event], None] | Callable[[Event[AsyncConnection[Any]]], Coroutine[Any, Any, object]]",
)


class _AtomicDecorator(Protocol):
    """For type checkers: an `async def` must say that its connection is asynchronous."""

    def __call__(self, function: _Atomic, /) -> _Atomic: ...


class App:
    """Declare tasks on one, and run them with `pg_relay work module:app`.

    `name` tells this app's periodic jobs from those of the role's other apps. By default it is the name of
    the module that makes the App. `senders` and `workers` are other roles that may send and run its tasks.
    `lifespan` takes the app and yields once. Each worker process does its work at that yield.
    """

    _test_queue_class = TestQueue

    def __init__(
        self,
        name: str | None = None,
        *,
        lifespan: Callable[["App"], Any] | None = None,
        senders: Sequence[str] | None = None,
        workers: Sequence[str] | None = None,
        owner: str | None = None,
    ) -> None:
        self.name: str = name or sys._getframe(1).f_globals.get("__name__", "")
        self.senders = [senders] if isinstance(senders, str) else senders
        self.workers = [workers] if isinstance(workers, str) else workers
        self.owner = owner
        """The role whose channels these are, for an app that several roles run."""
        self.handlers: dict[str, Handler] = {}
        self.tasks: dict[str, Task[Any, Any, Any]] = {}
        self.schedules: dict[str, dict[str, Any]] = {}
        self.test_queue: TestQueue | None = None
        self.choose_channels: Callable[[Collection[str]], list[str]] | None = None
        """A framework sets it to pick the channels that a worker serves. It may add handlers for new ones."""
        self.lifespan = lifespan
        self.middlewares: list[hooks.Middleware] = []

    def middleware(self, function: _Function) -> _Function:
        """Wraps every run in a function that takes the event and yields once. A failure is raised there."""
        self.middlewares.append(hooks.middleware(function))
        return function

    @overload
    def task(  # type: ignore[overload-overlap, unused-ignore]
        self,
        function: Callable[_Arguments, Coroutine[Any, Any, _Result]],
        /,
        *,
        name: str | None = None,
        atomic: bool = False,
        **options: "Unpack[ChannelOptions]",
    ) -> Task[_Arguments, _Result, Callable[_Arguments, Coroutine[Any, Any, _Result]]]: ...
    @overload
    def task(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *,
        name: str | None = None,
        atomic: bool = False,
        **options: "Unpack[ChannelOptions]",
    ) -> Task[_Arguments, _Result, Callable[_Arguments, _Result]]: ...
    @overload
    def task(
        self, /, *, name: str | None = None, atomic: bool = False, **options: "Unpack[ChannelOptions]"
    ) -> Decorator: ...

    def task(
        self, function: Any = None, /, *, name: str | None = None, atomic: bool = False, **options: Any
    ) -> Any:
        """Makes a function, `def` or `async def`, a task. Its channel is named after it, or `name`.

        With `atomic`, what it does on the connection that is its first parameter commits exactly once.
        """
        if function is None:
            return lambda function: self.task(function, name=name, atomic=atomic, **options)
        if not callable(function):
            raise TypeError('a task\'s name is a keyword, as in @app.task(name="thumbnail")')
        task: Task[Any, Any, Any] = Task(self, function, name or function.__name__, atomic, options)
        self._check_is_free(task.name)
        self.tasks[task.name] = task
        self._add(task.name, task.handler)
        return task

    def periodic(
        self,
        spec: str,
        *,
        timezone: str | None = None,
        catch_up: bool = False,
        jitter: float | timedelta | None = None,
        max_lateness: float | timedelta | None = None,
        name: str | None = None,
        atomic: bool = False,
        **options: "Unpack[ChannelOptions]",
    ) -> Decorator:
        """Makes a function a task, and also a job of the same name that runs it on a schedule."""
        if not isinstance(spec, str):
            raise TypeError('a periodic task needs a spec, as in @app.periodic("0 3 * * *")')
        schedule: dict[str, Any] = {"spec": spec, "timezone": timezone, "catch_up": catch_up}
        schedule |= {"jitter": jitter, "max_lateness": max_lateness}

        def declare(function: Any) -> Any:
            task = self.task(function, name=name, atomic=atomic, **options)
            self.schedules[task.name] = schedule
            return task

        return declare

    @overload
    def handler(self, channel: str, *, atomic: Literal[True]) -> _AtomicDecorator: ...
    @overload
    def handler(self, channel: str, *, atomic: bool = False) -> Callable[[_Function], _Function]: ...

    def handler(self, channel: str, *, atomic: bool = False) -> Any:
        """Makes a function, `def` or `async def`, the handler of a `worker` channel that SQL registered.

        With `atomic`, what it does on `event.connection` commits with the audit row: exactly once.
        """
        if not isinstance(channel, str):
            raise TypeError('a handler needs the name of its channel, as in @app.handler("thumbnail")')

        def register(function: _Function) -> _Function:
            self._check_is_free(channel)
            is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
            self._add(channel, Handler(function, is_async, atomic))
            return function

        return register

    def register(self, connection: object = None, *, only: Collection[str] | None = None) -> None:
        """Declares the tasks and periodic jobs, or `only` some, in the connection's transaction."""
        database = self.test_queue or database_of(connection or self._default_connection())
        declaring.warn_of_others(database.ask(declaring.declaration(self, only)))

    async def aregister(self, connection: object = None, *, only: Collection[str] | None = None) -> None:
        database = self.test_queue or database_of(connection or self._default_connection())
        declaring.warn_of_others(await database.aask(declaring.declaration(self, only)))

    @contextmanager
    def testing(self, connection: object = None) -> Iterator[TestQueue]:
        """Meanwhile what is sent stays in the queue that this yields. Atomic tasks get `connection`."""
        outer, self.test_queue = self.test_queue, self._test_queue_class(self, connection)
        try:
            yield self.test_queue
        finally:
            self.test_queue = outer

    def drain(self, dsn: str) -> int:
        """Runs what is due on this app's channels until nothing is, and returns how many runs that made.

        It is for tests. A handler's exception is audited, as it is by `pg_relay work`, and not raised.
        """
        from pg_relay.tasks.loop import drain

        return drain(self, dsn)

    def _check_is_free(self, channel: str) -> None:
        if channel in self.handlers:
            raise ValueError(f'channel "{channel}" has a handler already')

    def _add(self, channel: str, handler: Handler) -> None:
        """Every handler comes in here, so that a framework's App can wrap it."""
        self.handlers[channel] = handler

    def _default_connection(self) -> object:
        """A framework's App returns the connection of the moment."""
        raise TypeError("there is no connection: name one, as in task.using(connection).send(...)")
