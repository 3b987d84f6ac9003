"""Calls of libpq that psycopg does not offer, so that a huge error or notice costs other runs nothing."""

import ctypes
import sys
from typing import Any

from psycopg import OperationalError, pq
from psycopg.pq.misc import find_libpq_full_path

_PQERRORS_SQLSTATE = 3

# A compiled psycopg's module leads to the very libpq that it uses.
_libpq = ctypes.CDLL(
    find_libpq_full_path() if pq.__impl__ == "python" else sys.modules[pq.PGconn.__module__].__file__
)
_libpq.PQsetErrorVerbosity.argtypes = ctypes.c_void_p, ctypes.c_int
_libpq.PQconsumeInput.argtypes = (ctypes.c_void_p,)
_libpq.PQresultErrorField.argtypes = ctypes.c_void_p, ctypes.c_int
_libpq.PQresultErrorField.restype = ctypes.c_void_p
_libpq.PQresultMemorySize.argtypes = (ctypes.c_void_p,)
_libpq.PQresultMemorySize.restype = ctypes.c_size_t
_libpq.strnlen.argtypes = ctypes.c_void_p, ctypes.c_size_t


def keep_only_fields(pgconn: Any) -> None:
    """Otherwise libpq also joins a message's fields into one text, and keeps that twice."""
    _libpq.PQsetErrorVerbosity(pgconn.pgconn_ptr, _PQERRORS_SQLSTATE)


def consume_input(pgconn: Any) -> None:
    """Unlike psycopg's, it lets other threads run meanwhile."""
    if not _libpq.PQconsumeInput(pgconn.pgconn_ptr):
        raise OperationalError(f"consuming input failed: {pgconn.get_error_message()}")


def start_of_field(result: Any, field: pq.DiagnosticField, most_bytes: int) -> bytes | None:
    address = _libpq.PQresultErrorField(result.pgresult_ptr, field)
    return ctypes.string_at(address, _libpq.strnlen(address, most_bytes)) if address else None


def size_of(result: Any) -> int:
    return int(_libpq.PQresultMemorySize(result.pgresult_ptr))
