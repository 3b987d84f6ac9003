"""A task: a function, the worker channel that is named after it, and the handler that joins the two."""

import functools
import inspect
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypedDict, TypeVar, overload

from pg_relay.tasks.handler import Discard, Event, Handler, Output, check_returned
from pg_relay.tasks.hooks import Middleware
from pg_relay.tasks.requests import Options
from pg_relay.tasks.sending import Sender, SendingApp

if TYPE_CHECKING:
    from pg_relay.tasks.signature import Signature

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function")

_event: ContextVar[Event[Any]] = ContextVar("pg_relay event")


def current_event() -> Event[Any]:
    """Inside a task, its Event: the id, the attempt, the period and so on."""
    try:
        return _event.get()
    except LookupError:
        raise RuntimeError(
            "current_event() is for a task that a worker or a test's queue is running"
        ) from None


class ChannelOptions(TypedDict, total=False):
    """Those of pgrelay.register_channel(), which checks them. Times are in seconds."""

    retries: int
    retry_delay: float | timedelta
    timeout: float | timedelta
    priority: int
    max_concurrency: int
    rate_limit: int
    rate_period: float | timedelta
    on_failure: str


class Task(Sender[_Arguments, _Result], Generic[_Arguments, _Result, _Function]):
    """Calling it calls the function, here and now."""

    def __init__(
        self, app: SendingApp, function: Any, name: str, atomic: bool, options: Mapping[str, Any]
    ) -> None:
        if unknown := options.keys() - ChannelOptions.__annotations__.keys():
            known = ", ".join(["name", "atomic", *ChannelOptions.__annotations__])
            raise TypeError(f'a task has no option "{min(unknown)}". Its options are: {known}.')
        super().__init__(self, None, Options())
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type, unused-ignore]
        self.app = app
        self.function = function
        self.name = name
        self.channel_options = options
        is_async = inspect.iscoroutinefunction(function)
        self.handler = Handler(self._run_async if is_async else self._run, is_async, atomic)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    if TYPE_CHECKING:
        __call__: _Function
    else:

        def __call__(self, /, *args, **kwargs):
            return self.function(*args, **kwargs)

    @functools.cached_property
    def signature(self) -> "Signature":
        """It is read at first use, as annotations may name classes that are defined further down."""
        from pg_relay.tasks.signature import Signature

        return Signature(self.name, self.function, self.handler.atomic)

    def _run(self, event: Event[Any]) -> Output | None:
        token = _event.set(event)
        try:
            return self._output_of(self._call(event))
        finally:
            _event.reset(token)

    async def _run_async(self, event: Event[Any]) -> Output | None:
        token = _event.set(event)
        try:
            return self._output_of(await self._call(event))
        finally:
            _event.reset(token)

    def _call(self, event: Event[Any]) -> Any:
        signature = self.signature
        try:
            arguments = signature.load(event.payload)
        except TypeError as mismatch:
            raise Discard(str(mismatch)) from None
        if signature.connection_type is None:
            return self.function(**arguments)
        return self.function(event.connection, **arguments)

    def _output_of(self, returned: object) -> Output:
        """A result that does not fit is not retried: that would only do the work again."""
        check_returned(returned)
        try:
            return Output(self.signature.dump_result(returned))
        except TypeError as mismatch:
            raise Discard(str(mismatch)) from None


class Declarations(Protocol):
    """What an App has been told."""

    name: str
    senders: Sequence[str] | None
    workers: Sequence[str] | None
    owner: str | None
    tasks: dict[str, Task[Any, Any, Any]]
    schedules: dict[str, dict[str, Any]]
    handlers: dict[str, Handler]
    middlewares: list[Middleware]
    choose_channels: Callable[[Collection[str]], list[str]] | None
    lifespan: Callable[[Any], Any] | None


class _Transactional(Protocol):
    def commit(self) -> object: ...
    def rollback(self) -> object: ...


_Connection = TypeVar("_Connection", bound=_Transactional)
_Awaited = Coroutine[Any, Any, _Result]


class Decorator(Protocol):
    """For type checkers: send() takes the function's arguments but its connection, and awaits no result."""

    @overload
    def __call__(  # type: ignore[overload-overlap, unused-ignore]
        self, function: Callable[Concatenate[_Connection, _Arguments], _Awaited[_Result]], /
    ) -> Task[_Arguments, _Result, Callable[Concatenate[_Connection, _Arguments], _Awaited[_Result]]]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap, unused-ignore]
        self, function: Callable[Concatenate[_Connection, _Arguments], _Result], /
    ) -> Task[_Arguments, _Result, Callable[Concatenate[_Connection, _Arguments], _Result]]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap, unused-ignore]
        self, function: Callable[_Arguments, _Awaited[_Result]], /
    ) -> Task[_Arguments, _Result, Callable[_Arguments, _Awaited[_Result]]]: ...
    @overload
    def __call__(
        self, function: Callable[_Arguments, _Result], /
    ) -> Task[_Arguments, _Result, Callable[_Arguments, _Result]]: ...
