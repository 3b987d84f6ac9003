"""What a worker process and its supervisor know of each other.

It is shared memory, because a process in which a handler holds the GIL can send no message.
"""

import ctypes
import mmap
from typing import TypeVar

from pg_relay.processor.config import MAX_WORKERS
from pg_relay.processor.observe.counters import STATUSES

_Shared = TypeVar("_Shared", bound=ctypes.Structure)


class Figures(ctypes.Structure):
    """For --http: those of one process, or the sum of all."""

    _fields_ = (
        ("polled_at", ctypes.c_double),  # 0 while there is no connection.
        ("concurrency", ctypes.c_int64),
        ("running", ctypes.c_int64),
        ("runs", ctypes.c_int64 * len(STATUSES)),
    )


class Totals(ctypes.Structure):
    _fields_ = (("figures", Figures), ("processes", ctypes.c_int64), ("replaced", ctypes.c_int64))


class Vitals(ctypes.Structure):
    """Every time here is by time.monotonic(), which all processes share."""

    _fields_ = (
        # The supervisor writes these.
        ("is_first", ctypes.c_bool),  # No process has connected before this one.
        ("stop_signals", ctypes.c_int64),
        # The process writes these.
        ("worker_id", ctypes.c_char * 36),
        ("is_accepted", ctypes.c_bool),  # It has connected, and has not been refused since.
        ("is_retiring", ctypes.c_bool),  # It takes no more work.
        ("beat_at", ctypes.c_double),  # When its event loop last had a turn.
        ("figures", Figures),
        ("deadlines", ctypes.c_double * MAX_WORKERS),  # Of each run in progress that has one; else 0.
    )


def shared(kind: type[_Shared]) -> _Shared:
    """Zeroed, and shared with every process that is forked afterwards."""
    return kind.from_buffer(mmap.mmap(-1, ctypes.sizeof(kind)))
