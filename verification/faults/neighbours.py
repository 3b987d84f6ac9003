"""Faults that come from beside pg_relay: a lock on one of its tables, and a copy of its database."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg

from verification.faults.rig import Client, ProcessorProcess, Rig, wait_until

TABLES = ("queue", "lease", "log", "channel", "processor", "_commit_mark", "_workflow_result")
LOCK_MODES = ("ACCESS EXCLUSIVE", "SHARE")
_TIMEOUT_SECONDS = 1
_PATIENCE_SECONDS = 10

_PROBE = (
    "SELECT pgrelay.schedule_once('probe', now(), 'SELECT pg_sleep(600)', p_timeout := %s, p_database := %s)"
)
_PROBES_WORKER = """
    SELECT a.pid FROM pgrelay.lease AS l JOIN pg_stat_activity AS a ON a.pid = l.worker_pid
    WHERE l.job_name = 'probe' AND a.wait_event = 'PgSleep'
"""
_EXISTS = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
_LAUNCHED = """SELECT 1 FROM pgrelay.log WHERE id > %s AND status = 'ok' LIMIT 1"""
_PAUSED = "SELECT 1 FROM pgrelay.problems WHERE (kind, severity) = ('paused', 'problem')"
# The copy's work must not reach the witness. Its timeouts have passed, as they soon would.
_SET_APART = """
    CREATE OR REPLACE FUNCTION witness.act(p_order jsonb) RETURNS void LANGUAGE sql AS '';
    UPDATE pgrelay.queue SET database = NULL, payload = replace(payload, 'pg_sleep(600)', '1');
    UPDATE pgrelay.lease SET deadline_at = launched_at
"""


@contextmanager
def locked(rig: Rig, table: str, mode: str, timeout: float = 0) -> Iterator[None]:
    """A timeout of 0 seconds waits for as long as it takes."""
    with psycopg.connect(rig.server.dsn()) as locker:
        locker.execute(f"SET lock_timeout = '{timeout:.3f}s'; LOCK TABLE pgrelay.{table} IN {mode} MODE")
        yield


def lock_briefly(rig: Rig, table: str, mode: str, seconds: float) -> None:
    """Waits no longer for the lock than it would hold it, since a stall may keep the table in use throughout.

    A request that only waits is still a fault: everything that conflicts with it queues behind it.
    """
    with suppress(psycopg.errors.LockNotAvailable), locked(rig, table, mode, timeout=seconds):
        time.sleep(seconds)


def time_out_under_a_lock(rig: Rig, table: str) -> Iterator[str]:
    """Yields what went wrong."""
    with _probe(rig, f"{_TIMEOUT_SECONDS} s") as pid, locked(rig, table, "ACCESS EXCLUSIVE"):
        if not wait_until(lambda: not rig.sql(_EXISTS, pid), _TIMEOUT_SECONDS + 2):
            yield f"a run outlasted its timeout by 2 s while pgrelay.{table} was locked"


def serve_a_copy(rig: Rig, database: str | None) -> Iterator[str]:
    """Restores a dump beside the original and gives it a Processor. Yields what went wrong."""
    server, dump = rig.server, rig.server.socket_dir / "copy.dump"
    with _probe(rig, "1 hour", database) as pid, closing(Client(rig, "copy")) as copy:
        server.run("pg_dump", "--format=custom", "--exclude-table-data=pgrelay.log", "-f", dump, "postgres")
        rig.sql("CREATE DATABASE copy")
        server.run("pg_restore", "--dbname=copy", dump)
        copy(_SET_APART)
        if processors := copy.value("SELECT processors FROM pgrelay.health()"):
            yield f"a copy counted {processors} of the original's Processors as its own"
        leases = copy.value("SELECT array_agg(run_id) FROM pgrelay.lease")
        last_id = copy.value("SELECT last_value FROM pgrelay.log_id_seq")
        processor = ProcessorProcess(server.dsn("copy", "pgrelay"), rig.folder / "copy.log", 2)
        try:
            remaining = "SELECT 1 FROM pgrelay.lease WHERE run_id = ANY (%s)"
            if not wait_until(lambda: not copy(remaining, leases), _PATIENCE_SECONDS):
                yield "a copy's leases stayed in force"
            if copy(_LAUNCHED, last_id) or not copy(_PAUSED):
                yield "a copy did not start out paused, with that as a problem"
            copy("SELECT pgrelay.resume_all()")
            if not wait_until(lambda: copy(_LAUNCHED, last_id), _PATIENCE_SECONDS):
                yield "a copy launched nothing after resume_all()"
        finally:
            processor.kill()
        time.sleep(0.1)
        if not rig.sql(_EXISTS, pid):
            yield "a run of the original was ended while its copy was being served"
    rig.sql("DROP DATABASE copy WITH (FORCE)")


@contextmanager
def _probe(rig: Rig, timeout: str, database: str | None = None) -> Iterator[int]:
    """A run that would last for minutes. Gives its backend."""
    job_id = rig.sql.value(_PROBE, timeout, database)
    workers = wait_until(lambda: rig.sql(_PROBES_WORKER), _PATIENCE_SECONDS)
    if not workers:
        raise RuntimeError(f"a job did not start within {_PATIENCE_SECONDS} s")
    yield workers[0].pid
    rig.sql("SELECT pgrelay.cancel(%s)", job_id)
    with suppress(psycopg.errors.UndefinedObject):  # It may have ended, and a one-off job is then gone.
        rig.sql("SELECT pgrelay.stop_job('probe')")
