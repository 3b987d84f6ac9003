"""The system under test: a server, three Processors, and the paths between them."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from verification.faults.clock import ServerClock
from verification.faults.proxy import Proxy
from verification.faults.receivers import Receivers

OTHER_DATABASE = "elsewhere"
# Longer than any promise, so that a slow recovery is measured rather than cut short.
PATIENCE_SECONDS = 40
_SETTINGS = {
    "max_connections": "140",
    "log_line_prefix": "%m [%p] %u ",
    "log_error_verbosity": "terse",
    "log_min_error_statement": "panic",
    "shared_buffers": "32MB",
    "wal_keep_size": "64MB",
    "max_prepared_transactions": "1",
    "pgrelay.wake": "on",
}
# A Processor's, or that of an exception which PL/Python has turned into an error.
_TRACEBACK = re.compile(r"(Traceback|ERROR: +\w+Error:).*(\n\s.*)*(\n.*)?")


def wait_until(condition: Callable[[], Any], seconds: float, interval: float = 0.03) -> Any:
    """The first true answer, or the last false one."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()) and time.monotonic() < deadline:
        time.sleep(interval)
    return answer


def first_traceback(log: str) -> str | None:
    found = _TRACEBACK.search(log)
    return found[0] if found else None


def copy_source(root: Path, destination: Path) -> Path:
    for folder in ("sql", "plpy"):
        shutil.copytree(root / folder, destination / folder, ignore=shutil.ignore_patterns("__pycache__"))
    return destination


def signal_with_children(pid: int, number: signal.Signals) -> None:
    """The work of a `pg_relay work` is done by its supervisor's children."""
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout.split()
    for each in pid, *map(int, children):
        with suppress(ProcessLookupError):
            os.kill(each, number)


class ProcessorProcess:
    """`pg_relay run`, or given an app `pg_relay work`."""

    def __init__(
        self,
        dsn: str,
        log_path: Path,
        workers: int,
        proxy: Proxy | None = None,
        environment: dict[str, str] | None = None,
        app: str | None = None,
    ) -> None:
        self.proxy = proxy
        self.log_path = log_path
        self._login = conninfo_to_dict(dsn)["user"] if app else None
        command = ["work", app, "--concurrency"] if app else ["run", "--workers"]
        self._flags = [*command, str(workers), "--dsn", dsn]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self._environment = inherited | (environment or {})
        self.start()

    def start(self) -> None:
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pg_relay", *self._flags],
                env=self._environment,
                cwd=Path(__file__).parents[2],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                # A process group with a stopped member gets SIGHUP when the shell that started it exits.
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def known_as(self) -> str:
        """To the server. A worker does not give its pid, so each logs in as a role of its own."""
        return str(self._login or self.pid)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def freeze(self) -> None:
        signal_with_children(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        signal_with_children(self.pid, signal.SIGCONT)


class Client:
    """A superuser's connection to whichever server is the primary. For one thread."""

    def __init__(self, rig: "Rig", database: str = "postgres") -> None:
        self._rig = rig
        self._database = database
        self._connection: psycopg.Connection | None = None

    def __call__(self, sql: str, *arguments: object) -> list[Any]:
        if self._connection is None or self._connection.closed:
            dsn = self._rig.server.dsn(self._database)
            self._connection = psycopg.connect(dsn, autocommit=True, row_factory=namedtuple_row)
        cursor = self._connection.execute(sql, arguments or None)
        return cursor.fetchall() if cursor.description else []

    def value(self, sql: str, *arguments: object) -> Any:
        return self(sql, *arguments)[0][0]

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class Rig:
    """The first Processor uses a Unix socket, whose small buffers fill soonest. The others use proxies."""

    def __init__(
        self, root: Path, workers: int, steps_clock: bool = False, has_processors: bool = True
    ) -> None:
        self.root = root
        self._has_processors = has_processors
        self._steps_clock = steps_clock
        self._workers = workers
        self.servers: list[Server] = []
        self.processors: list[ProcessorProcess] = []
        self.sql = Client(self)

    def __enter__(self) -> "Rig":
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="faults-", dir="/tmp")))
            server = Server(settings=_SETTINGS)
            self.clock = ServerClock(server) if self._steps_clock else None
            self.servers.append(stack.enter_context(server))
            self.receivers = stack.enter_context(Receivers())
            stack.callback(self.sql.close)
            install(psycopg_client(self.server.dsn()), root=self.root)
            self.proxies = [stack.enter_context(Proxy(self.server.port)) for _ in range(2)]
            self.point_at(self.server)
            stack.callback(lambda: [processor.kill() for processor in self.processors])
            for proxy in (None, *self.proxies) if self._has_processors else ():
                self.start_processor(proxy)
            self._stack = stack.pop_all()
        return self

    def start_processor(self, proxy: Proxy | None) -> ProcessorProcess:
        return self._start("pgrelay", proxy)

    def start_worker(self, number: int) -> ProcessorProcess:
        """A `pg_relay work` behind the proxy of that number. Faults hit it as they do a Processor."""
        self.sql(f"CREATE ROLE handler{number} LOGIN IN ROLE pgrelay_worker")
        return self._start(f"handler{number}", self.proxies[number], "verification.faults.handlers:app")

    def start_bystander(self, app: str) -> ProcessorProcess:
        """A `pg_relay work` for one run at a time, which only the server's own faults reach."""
        self.sql("CREATE ROLE bystander LOGIN IN ROLE pgrelay_worker")
        dsn = f"host={self.folder} port=5432 dbname=postgres user=bystander"
        environment = self.receivers.environment | {"FOLDER": str(self.folder)}
        process = ProcessorProcess(dsn, self.folder / "bystander.log", 1, None, environment, app)
        self._stack.callback(process.kill)
        return process

    def _start(self, role: str, proxy: Proxy | None, app: str | None = None) -> ProcessorProcess:
        where = f"host=127.0.0.1 port={proxy.port}" if proxy else f"host={self.folder} port=5432"
        dsn = f"{where} dbname=postgres user={role}"
        log_path = self.folder / f"{'worker' if app else 'processor'}-{len(self.processors)}.log"
        environment = self.receivers.environment
        self.processors.append(ProcessorProcess(dsn, log_path, self._workers, proxy, environment, app))
        return self.processors[-1]

    def shut_down(self) -> Iterator[str]:
        """Stops every Processor and worker. Yields what went wrong, then or before."""
        for processor in self.processors:
            if (status := processor.process.poll()) is not None:
                yield f"{processor.log_path.stem} exited by itself, with status {status}"
        running = [each.process for each in self.processors if each.process.returncode is None]
        for process in running:
            process.terminate()
        for process in running:
            try:
                if status := process.wait(PATIENCE_SECONDS):
                    yield f"a Processor answered SIGTERM with status {status}"
            except subprocess.TimeoutExpired:
                yield "a Processor did not stop on SIGTERM"
        for name, log in self.logs().items():
            if traceback := first_traceback(log):
                yield f"{name} has a traceback:\n\n```\n{traceback}\n```"

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def server(self) -> Server:
        return self.servers[-1]

    def point_at(self, server: Server) -> None:
        """Sends new connections there, as moving a virtual address would."""
        link = self.folder / ".s.PGSQL.5432"
        link.unlink(missing_ok=True)
        link.symlink_to(server.socket_dir / f".s.PGSQL.{server.port}")
        for proxy in self.proxies:
            proxy.target_port = server.port

    def in_each_database(self, sql: str) -> list[Any]:
        with closing(Client(self, OTHER_DATABASE)) as other:
            return self.sql(sql) + other(sql)

    def server_log(self) -> str:
        return "".join(server.log_path.read_text(errors="replace") for server in self.servers)

    def logs(self) -> dict[str, str]:
        """By the name of a file: the server's, and those of every Processor and worker."""
        own = {path.name: path.read_text(errors="replace") for path in sorted(self.folder.glob("*.log"))}
        return {"server.log": self.server_log(), **own}

    def save_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.logs().items():
            (folder / name).write_text(text)
