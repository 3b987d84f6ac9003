"""Jobs that send a Processor far more than it could hold."""

import re
from pathlib import Path
from typing import NamedTuple

import psycopg

from verification.faults.rig import wait_until

LIMIT_MEGABYTES = 150
_DEADLINE_SECONDS = 280


class Flood(NamedTuple):
    description: str
    sql: str
    on_channel: bool = False


def floods(megabytes: int = 1000, notices: int = 1_000_000, notice_bytes: int = 200) -> list[Flood]:
    rows = f"SELECT repeat('x', 1000) FROM generate_series(1, {megabytes * 1000})"
    chatter = (
        f"DO $$ BEGIN FOR i IN 1 .. {notices} LOOP RAISE NOTICE '% %', i, repeat('x', {notice_bytes}); "
        "END LOOP; END $$"
    )
    return [
        Flood(f"{megabytes:,} MB of rows", rows),
        Flood(f"{megabytes:,} MB of `COPY TO STDOUT`", f"COPY ({rows}) TO STDOUT"),
        Flood(f"{notices:,} notices from a job", chatter),
        Flood(f"{notices:,} notices from an event", chatter, on_channel=True),
    ]


def endure(connection: psycopg.Connection, flood: Flood) -> str | None:
    """Has a running Processor execute the flood, and returns its audit row's status."""
    if flood.on_channel:
        connection.execute("SELECT pgrelay.register_channel('flood', 'sql', %s)", [flood.sql])
        queued = connection.execute("SELECT pgrelay.notify('flood')")
    else:
        queued = connection.execute("SELECT pgrelay.schedule_once('flood', now(), %s)", [flood.sql])
    query, queue_id = "SELECT status FROM pgrelay.log WHERE queue_id = %s", queued.fetchone()
    row = wait_until(lambda: connection.execute(query, queue_id).fetchone(), _DEADLINE_SECONDS, interval=0.1)
    return row and row[0]


def peak_megabytes(pid: int) -> float:
    """The most memory that the process has ever had resident, as Linux counted it."""
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
