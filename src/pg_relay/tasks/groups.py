"""Forking a process that ends, with all that it has started, when its parent does."""

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SIGNALS = (*STOP_SIGNALS, signal.SIGCHLD)


class Groups:
    """Each child leads a process group, so that one signal also ends a handler's subprocesses.

    Make this before taking over any signal: children get back the handlers of that time.
    """

    def __init__(self) -> None:
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        # Only this process keeps the second end open, so reading the first returns when it has died.
        self._lifeline, self._parents_end = os.pipe()

    def fork(self, main: Callable[[], None]) -> int:
        _flush()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return pid
        status = 1
        try:
            self._leave_parent()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            main()
            status = 0
        except SystemExit as leaving:
            if isinstance(leaving.code, int | None):
                status = leaving.code or 0
            else:
                print(leaving.code, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:  # The rest of this stack is the parent's.
            run_exit_hooks()
            os._exit(status)

    def _leave_parent(self) -> None:
        os.setsid()  # A mere group could not read the terminal, as a debugger must.
        os.close(self._parents_end)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        # The guard is a process, since a thread would need the GIL. It keeps the stop signals blocked.
        if not os.fork():
            try:
                os.read(self._lifeline, 1)
            finally:
                os.killpg(0, signal.SIGKILL)
        os.close(self._lifeline)


def kill(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(leader, signal.SIGKILL)


def kill_own() -> NoReturn:
    _flush()
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def run_exit_hooks() -> None:
    """Sentry and OpenTelemetry send what they have buffered from these."""
    atexit._run_exitfuncs()
    _flush()


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(AttributeError, OSError, ValueError):  # It is missing, broken or closed.
            stream.flush()
