"""The handlers of a program, by channel."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pg_relay.tasks import hooks
from pg_relay.tasks.handler import Event, Handler

_Function = TypeVar("_Function", bound=Callable[[Event], Any])


class App:
    """Register handlers on one, and run them with `pg_relay work module:app`."""

    def __init__(self, *, lifespan: Callable[["App"], Any] | None = None) -> None:
        """`lifespan` takes the app and yields once. Each worker process does its work at that yield."""
        self.handlers: dict[str, Handler] = {}
        self.lifespan = lifespan
        self.middlewares: list[hooks.Middleware] = []

    def middleware(self, function: _Function) -> _Function:
        """Wraps every run in a function that takes the event and yields once. A failure is raised there."""
        self.middlewares.append(hooks.middleware(function))
        return function

    def handler(self, channel: str, *, atomic: bool = False) -> Callable[[_Function], _Function]:
        """Makes a function, `def` or `async def`, the handler of a `worker` channel.

        With `atomic`, what it does on `event.connection` commits with the audit row: exactly once.
        """
        if not isinstance(channel, str):
            raise TypeError('a handler needs the name of its channel, as in @app.handler("thumbnail")')

        def register(function: _Function) -> _Function:
            if channel in self.handlers:
                raise ValueError(f'channel "{channel}" has a handler already')
            is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
            self.handlers[channel] = Handler(function, is_async, atomic)
            return function

        return register

    def drain(self, dsn: str) -> int:
        """Runs what is due on this app's channels until nothing is, and returns how many runs that made.

        It is for tests. A handler's exception is audited, as it is by `pg_relay work`, and not raised.
        """
        from pg_relay.tasks.loop import drain

        return drain(self, dsn)
