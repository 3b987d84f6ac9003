"""The app's lifespan and middleware. Each yields once, with or without a decorator from contextlib."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pg_relay.tasks.handler import Event, Handler

_Returned = TypeVar("_Returned")


class Middleware(NamedTuple):
    manager: Callable[[Event], Any]
    is_async: bool


def middleware(function: Callable[[Event], Any]) -> Middleware:
    inner = inspect.unwrap(function)
    if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
        raise TypeError("a middleware takes the event and must yield once, where the run is to happen")
    return Middleware(_as_manager(function), inspect.isasyncgenfunction(inner))


def _as_manager(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    return contextmanager(function) if inspect.isgeneratorfunction(function) else function


async def open_lifespan(stack: AsyncExitStack, lifespan: Callable[[Any], Any] | None, app: object) -> None:
    if lifespan is None:
        return
    manager = _as_manager(lifespan)(app)
    if isinstance(manager, AbstractAsyncContextManager):
        await stack.enter_async_context(manager)
    elif hasattr(manager, "__enter__"):
        stack.enter_context(manager)
    else:
        raise TypeError("a lifespan takes the app and must yield once, between opening and closing")


def around(middlewares: Sequence[Middleware], handler: Handler) -> Handler:
    """Wraps the handler in the `def` middleware, which then share its thread and its transaction."""

    def entered(stack: ExitStack, event: Event) -> None:
        for each in middlewares:
            if not each.is_async:
                manager = each.manager(event)
                manager.__enter__()
                stack.push(partial(_exit, manager))

    def call(event: Event) -> Any:
        with ExitStack() as stack:
            entered(stack, event)
            return handler.function(event)

    async def call_async(event: Event) -> Any:
        with ExitStack() as stack:
            entered(stack, event)
            return await handler.function(event)

    return handler._replace(function=call_async if handler.is_async else call)


async def outside(
    middlewares: Sequence[Middleware], call: Callable[[Event], Awaitable[_Returned]], event: Event
) -> _Returned:
    """Makes the call inside the `async def` middleware."""
    async with AsyncExitStack() as stack:
        for each in middlewares:
            if each.is_async:
                manager = each.manager(event)
                await manager.__aenter__()
                stack.push_async_exit(partial(_exit_async, manager))
        return await call(event)


def _exit(manager: Any, *failure: Any) -> None:
    """Ignores what __exit__ returns: a middleware that swallows a failure must not make it a success."""
    manager.__exit__(*failure)


async def _exit_async(manager: Any, *failure: Any) -> None:
    await manager.__aexit__(*failure)
