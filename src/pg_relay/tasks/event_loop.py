"""The event loop that a worker shares with its `async def` handlers."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import uvloop

_Returned = TypeVar("_Returned")

Threads = set[Future[Any]]
threads: ContextVar[Threads] = ContextVar("pg_relay threads")
"""The calls that the current run has given to an executor, and that have not returned."""


class _Loop(uvloop.Loop):
    _executor: Any = None

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._executor = executor

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """Cancelling asyncio.to_thread() or Django's sync_to_async() leaves the thread running."""
        noted = threads.get(None)
        if noted is None:
            return super().run_in_executor(executor, func, *args)
        if executor is None and self._executor is None:
            self.set_default_executor(ThreadPoolExecutor(thread_name_prefix="asyncio"))
        call = (executor or self._executor).submit(func, *args)
        noted.add(call)
        call.add_done_callback(noted.discard)
        return asyncio.wrap_future(call, loop=self)

    def run_until_complete(self, future: Any) -> Any:
        """Goes on after a handler's task or callback has called sys.exit() or loop.stop().

        asyncio gives a task's SystemExit to whoever awaits the task, and also raises it out of the loop.
        """
        main = asyncio.ensure_future(future, loop=self)
        main.add_done_callback(lambda _: self.stop())
        while not main.done():
            try:
                self.run_forever()
            except SystemExit:
                pass
            except KeyboardInterrupt:
                if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # It may be Ctrl-C.
                    raise
        return main.result()


def run(main: Coroutine[None, None, _Returned]) -> _Returned:
    return uvloop.run(main, loop_factory=_Loop)
