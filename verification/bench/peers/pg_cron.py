"""pg_cron, in either of its modes, with its jobs in the database `postgres`."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pg_relay.sandbox import Binaries
from verification.bench.stage import SINK, Database, Stage

_RUNNING_JOBS = 32

# The value is cron.use_background_workers.
MODES = {"pg_cron (connections)": "off", "pg_cron (background workers)": "on"}
SUCCESSES = "SELECT count(*) FROM cron.job_run_details WHERE status = 'succeeded'"


def installed_version(binaries: Binaries) -> str | None:
    sharedir = subprocess.check_output([binaries.bindir / "pg_config", "--sharedir"], text=True).strip()
    control = Path(sharedir, "extension", "pg_cron.control")
    return re.findall(r"default_version = '(.*)'", control.read_text())[0] if control.exists() else None


@contextmanager
def running(stage: Stage, mode: str) -> Iterator[Database]:
    """pg_cron in that mode, warmed by one run, with no jobs and an empty sink."""
    if stage.server.settings.get("cron.use_background_workers") != MODES[mode]:
        _restart_in(stage, mode)
    with stage.connect() as db:
        try:
            yield db
        finally:
            _clear(db)


def next_minute() -> int:
    """The first top of a minute that leaves time to register jobs."""
    return (int(time.time()) + 2) // 60 * 60 + 60


def _restart_in(stage: Stage, mode: str) -> None:
    server = stage.server
    is_first = "shared_preload_libraries" not in server.settings
    server.settings |= {
        "shared_preload_libraries": "pg_cron",
        "max_worker_processes": str(_RUNNING_JOBS + 8),
        "cron.use_background_workers": MODES[mode],
        "cron.max_running_jobs": str(_RUNNING_JOBS),
        "cron.host": str(server.socket_dir),
        "cron.log_statement": "off",
    }
    if is_first:
        server.restart()
        with stage.connect() as db:
            db.execute(f"CREATE EXTENSION pg_cron; {SINK}")
    with stage.connect() as db:
        db.execute("SELECT cron.schedule('@reboot', 'INSERT INTO sink (n) VALUES (1)')")
    server.restart()
    with stage.connect() as db:
        db.wait_for_count("warm-up runs", f"SELECT least(({SUCCESSES}), 1)", 1)
        _clear(db)


def _clear(db: Database) -> None:
    db.execute("DELETE FROM cron.job")
    db.execute("VACUUM cron.job")
    db.execute("TRUNCATE cron.job_run_details, sink")
