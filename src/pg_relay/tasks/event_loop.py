"""The event loop that a worker shares with its `async def` handlers."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

_Returned = TypeVar("_Returned")


class _Loop(uvloop.Loop):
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
