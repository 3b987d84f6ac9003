"""What tests need besides fixtures."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row

DEADLINE_SECONDS = 60


def wait_for(condition, timeout=DEADLINE_SECONDS, interval=0.02, message=None):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {message or condition}; it last gave {result!r}")
        time.sleep(interval)
    return result


def heed_sigint():
    """For a child process, which inherits SIGINT as ignored if the tests were started in the background."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def open_connection(dsn, **options):
    return psycopg.connect(dsn, **{"autocommit": True, "row_factory": namedtuple_row} | options)


@contextmanager
def temporary_database(admin_dsn, options=""):
    """Yield the DSN of a new database. `options` is the tail of CREATE DATABASE."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with open_connection(admin_dsn) as admin:
        # The default from PostgreSQL 15 on writes the whole template to the WAL, which takes twice as long.
        strategy = "STRATEGY file_copy" if admin.info.server_version >= 150000 else ""
        admin.execute(f"CREATE DATABASE {name} {options} {strategy}")
    try:
        yield make_conninfo(admin_dsn, dbname=name)
    finally:
        with open_connection(admin_dsn) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


class Processor(subprocess.Popen):
    """A real `pg_relay run` or `pg_relay work`, with its output in a file."""

    def __init__(self, dsn, flags, env, log_path, command="run"):
        self.log_path = log_path
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PG_RELAY_") and not name.lower().endswith("_proxy")
        }
        with log_path.open("wb") as log:
            super().__init__(
                [sys.executable, "-m", "pg_relay", command, "--dsn", dsn, *map(str, flags)],
                env=inherited | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def log_text(self):
        return self.log_path.read_text(errors="replace")

    def wait(self, timeout=DEADLINE_SECONDS):
        return super().wait(timeout)

    def stop(self):
        """Shut down in order, and return the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait()
