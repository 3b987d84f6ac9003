"""The one server that every trial uses, and the databases and processes of a trial."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg

from pg_relay.install import DEFAULT_PARTS, install_script
from pg_relay.sandbox import Server
from verification.bench.results import TrialFailed, check

ROOT = Path(__file__).parents[2]
MEGABYTE = 1_000_000

SETTINGS = {"fsync": "on", "synchronous_commit": "on", "shared_buffers": "1GB", "max_wal_size": "8GB"}

# Every subject's work is to put a numbered row here, and the row notes when that happened.
SINK = """
    CREATE TABLE sink (n bigint NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp());
    GRANT INSERT ON sink TO PUBLIC
"""
ACTION = "INSERT INTO sink (n) VALUES ($1::bigint)"

_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Plan:
    repeats: int
    scale: float
    soak_seconds: float
    soak_rate: int
    processor_flags: Sequence[str]

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)


class Database(psycopg.Connection[tuple[Any, ...]]):
    def value(self, query: Any, *parameters: object) -> Any:
        return self.execute(query, parameters or None).fetchall()[0][0]

    def column(self, query: Any, *parameters: object) -> list[Any]:
        return [row[0] for row in self.execute(query, parameters or None)]

    def seconds_for(self, query: Any, *parameters: object) -> tuple[float, list[tuple[Any, ...]]]:
        """The time of one statement as the client sees it, and its rows."""
        started = time.perf_counter()
        cursor = self.execute(query, parameters or None)
        return time.perf_counter() - started, cursor.fetchall() if cursor.description else []

    def wait_for_count(self, what: str, query: str, count: int) -> None:
        """Gives up only when the count has stood still for a long while."""
        seen, moved_at = -1, time.monotonic()
        while (found := self.value(query)) < count and time.monotonic() < moved_at + _PATIENCE_SECONDS:
            if found != seen:
                seen, moved_at = found, time.monotonic()
            time.sleep(0.25)
        check(what, found, count)

    def wait_for_work(self, count: int, audited: str, audits: int | None = None) -> None:
        """Fails unless each number from 1 to `count` reached the sink once and was audited as done.

        `audits` is for work that inserts several rows.
        """
        self.wait_for_count("rows inserted", "SELECT count(*) FROM sink", count)
        self.wait_for_count("successes audited", audited, audits or count)
        found = self.execute("SELECT count(*), count(DISTINCT n), min(n), max(n) FROM sink").fetchone()
        check("rows, distinct numbers, first and last", found, (count, count, 1, count))

    def rate_of_work(self, count: int, audited: str) -> float:
        """Waits for the work. The rate is from the first action to the last, so no start-up counts."""
        self.wait_for_work(count, audited)
        return (count - 1) / self.value("SELECT date_part('epoch', max(at) - min(at)) FROM sink")

    def settle(self) -> None:
        self.execute("VACUUM ANALYZE")
        self.execute("CHECKPOINT")

    def sleepers(self) -> int:
        """How many backends are in pg_sleep()."""
        return self.value(
            "SELECT count(*) FROM pg_stat_activity WHERE (wait_event, datname) = ('PgSleep', %s)",
            self.info.dbname,
        )

    def other_backends(self) -> list[psutil.Process]:
        pids = self.column(
            """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
               AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        )
        return [psutil.Process(pid) for pid in pids]

    def processor_backends(self) -> list[psutil.Process]:
        pids = self.column(
            "SELECT pid FROM pg_stat_activity WHERE usename = 'pgrelay' AND datname = current_database()"
        )
        return [psutil.Process(pid) for pid in pids]


RELAY_SUCCESSES = "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'"


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TrialFailed(f"waited {_PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)


def sleep_until(epoch: float) -> None:
    time.sleep(max(epoch - time.time(), 0))


def private_megabytes(backend: psutil.Process) -> float:
    """Resident memory without shared buffers, which a backend maps more of the more it reads."""
    memory = backend.memory_info()
    return (memory.rss - memory.shared) / MEGABYTE


@contextmanager
def python_process(*arguments: str, variables: dict[str, str] | None = None) -> Iterator[psutil.Popen]:
    """Runs a module until the block ends, and shows its output if the block fails."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env=environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            yield process
        except TrialFailed:
            output.seek(0)
            print(output.read()[-2000:], file=sys.stderr)
            raise
        finally:
            if process.poll() is None:
                process.kill()
            process.wait()


class Stage:
    def __init__(self, server: Server, plan: Plan) -> None:
        self.server = server
        self.plan = plan
        self._numbers = itertools.count(1)
        with self.connect() as db:
            db.execute("CREATE DATABASE prepared")
        with self.connect("prepared") as db:
            db.execute(install_script(DEFAULT_PARTS))
            db.execute(SINK)
            db.execute("SELECT pgrelay.register_channel('work', 'sql', %s)", [ACTION])
            db.execute("VACUUM")

    def connect(self, name: str = "postgres", user: str = "postgres") -> Database:
        # Nothing is prepared, because a batch of events ends with DEALLOCATE ALL.
        return Database.connect(self.server.dsn(name, user), autocommit=True, prepare_threshold=None)

    def checkpoint(self) -> None:
        """So that no trial pays for the writes of the one before."""
        with self.connect() as db:
            db.execute("CHECKPOINT")

    @contextmanager
    def database_name(self) -> Iterator[str]:
        """A new database with pg_relay, the sink and the channel `work`. It may outlast a step."""
        name = f"trial_{next(self._numbers)}"
        with self.connect() as db:
            db.execute(f"CREATE DATABASE {name} TEMPLATE prepared")
        try:
            yield name
        finally:
            if self.server.data_dir.exists():  # An abandoned row is closed after the server.
                with self.connect() as db:
                    db.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def database(self) -> Iterator[Database]:
        with self.database_name() as name, self.connect(name) as db:
            yield db

    @contextmanager
    def processor(
        self, db: Database, variables: dict[str, str] | None = None, flags: Sequence[str] = ()
    ) -> Iterator[psutil.Popen]:
        """A real `pg_relay run`, once it has connected and come to rest."""
        dsn = self.server.dsn(db.info.dbname, "pgrelay")
        with python_process(
            "pg_relay", "run", "--dsn", dsn, *self.plan.processor_flags, *flags, variables=variables
        ) as process:
            registered = "SELECT count(*) FROM pgrelay.processor WHERE pid = %s"
            wait_until(
                "the Processor", lambda: process.poll() is not None or db.value(registered, process.pid)
            )
            check("the Processor's exit status", process.poll(), None)
            time.sleep(0.5)
            yield process
