"""What an empty handler does: it counts its calls, and after the last writes their rate to the sink."""

import os
import time
from itertools import count

import psycopg

_calls = count(1)
_first_at = 0.0
_last = int(os.environ.get("TALLY_CALLS", "0"))


def variables(dsn: str, calls: int) -> dict[str, str]:
    """For the worker's process."""
    return {"SINK_DSN": dsn, "TALLY_CALLS": str(calls)}


def note_call() -> None:
    global _first_at
    call = next(_calls)
    if call == 1:
        _first_at = time.perf_counter()
    elif call == _last:
        rate = (call - 1) / (time.perf_counter() - _first_at)
        with psycopg.connect(os.environ["SINK_DSN"]) as connection:
            connection.execute("INSERT INTO sink (n) VALUES (%s)", [round(rate)])
