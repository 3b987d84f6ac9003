"""Keeping a child that a handler forks, as multiprocessing does, from acting as part of its worker."""

import concurrent.futures.thread
import os
import signal
import threading
from contextlib import suppress

import psycopg

from pg_relay import connection
from pg_relay.tasks.groups import STOP_SIGNALS


class Forks:
    """Make one before the worker takes over the stop signals: children get back the handlers of that time."""

    def __init__(self) -> None:
        self._handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._forking = threading.local()
        self._is_worker = True

    def watch(self) -> None:
        os.register_at_fork(
            before=self._hold_signals, after_in_parent=self._release_signals, after_in_child=self._in_child
        )

    def _hold_signals(self) -> None:
        """A Pool may signal its child before the child has dropped the worker's handlers."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _release_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _in_child(self) -> None:
        if self._is_worker:  # Otherwise it is the child of a child, which has done this.
            self._is_worker = False
            self._leave_worker()
        self._release_signals()

    def _leave_worker(self) -> None:
        signal.set_wakeup_fd(-1)  # Through it, the worker's loop would hear the child's signals as its own.
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        _let_go_of_connections()
        # Before Python 3.12.8, a child of a pool's thread tries to join that thread, and so exits with 1.
        concurrent.futures.thread._threads_queues.clear()  # type: ignore[attr-defined]


def _let_go_of_connections() -> None:
    """A lease lasts while any process holds its socket. Closing the connection would end the worker's."""
    with open(os.devnull, "r+b") as nothing:
        for each in connection.opened:
            with suppress(psycopg.OperationalError):  # It is closed already.
                os.dup2(nothing.fileno(), each.pgconn.socket, inheritable=False)
