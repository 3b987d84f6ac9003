"""Loads of jobs: many, big, sleeping, failing, and being deployed."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import psutil

from verification import backlogs
from verification.bench import bulk
from verification.bench.loads.load import Figure, Load, Ready, Samples, command, filling, user
from verification.bench.results import check
from verification.bench.stage import MEGABYTE, Database, Stage, wait_until
from verification.faults.floods import peak_megabytes

_PAUSE = Figure("a limited channel's longest pause meanwhile", "ms", 250)
# libpq takes in a message with no fewer than three copies, and an idle Processor has 40 MB.
_PEAK = Figure("the Processor's peak memory", "MB", 400)
_KEPT = Figure("the Processor's memory two seconds later", "MB", 80)
_HEALTH = Figure("`health()`", "ms", 200, "median")
_STATUS = Figure("`pg_relay status`", "s", 2, "median")


def _jobs_with_history(db: Database, size: int) -> None:
    bulk.add_daily_jobs(db, size, hours_ahead=12)
    db.execute("SELECT pgrelay.run_job_now('job 1')")
    run = db.value("SELECT run_id FROM pgrelay.claim()")
    db.execute("SELECT pgrelay.finish(%s)", [run])
    changes = {"job_name": f"'job ' || mod(i, {size}) + 1", "queue_id": f"queue_id + mod(i, {size})"}
    bulk.copy_row(db, "pgrelay.log", run, range(10 * size), **changes)


def _big_jobs(db: Database, size: int) -> None:
    sql = "'INSERT INTO sink (n) VALUES (1) --' || repeat('x', 1000000)"
    first = db.value(f"SELECT pgrelay.schedule_once('big 1', now(), {sql})")
    bulk.copy_row(db, "pgrelay.queue", first, range(2, size + 1), job_name="'big ' || i")


@contextmanager
def _wordy_jobs(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    """Each has SQL of its own, which the Processor must scan token by token."""
    register = """SELECT pgrelay.schedule_once('wordy ' || job, now(), 'SELECT 1 AS "n" WHERE 0 IN ('
                                               || string_agg((job + i)::text, ',') || ')')
                  FROM generate_series(1, 3) AS job, generate_series(1, %s) AS i GROUP BY job"""

    def act(processor: psutil.Process) -> None:
        db.execute(register, [size])
        ended = "SELECT count(*) FROM pgrelay.log WHERE job_name LIKE 'wordy %' AND status = 'ok'"
        wait_until("the jobs to end", lambda: db.value(ended) == 3)

    yield Ready(act=act)


@contextmanager
def _sleeping_tenants(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    for _ in range(3):
        with user(stage, db) as tenant:
            tenant.execute(
                """SELECT pgrelay.schedule_once(current_user || i, now(), 'SELECT pg_sleep(30)')
                   FROM generate_series(1, %s) AS i""",
                [size],
            )
    yield Ready(act=lambda _: wait_until("each user's job to sleep", lambda: db.sleepers() >= 3))


@contextmanager
def _manual_runs(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    job = db.value("SELECT pgrelay.schedule_job('report', '1 year', 'SELECT pg_sleep(1)')")
    db.execute("SELECT pgrelay.run_job_now('report')")
    run_at = "original.run_at + i * interval '1 microsecond'"
    backlogs.copy_row(db, "pgrelay.queue", f"job_id = {job}", range(1, size), run_at=run_at)
    yield Ready(act=lambda _: wait_until("a manual run to sleep", db.sleepers))


@contextmanager
def _dry_run(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    action = "INSERT INTO sink (n) SELECT $1::bigint FROM pg_sleep(0.02)"
    backlogs.busy_channels(db, 1, 10_000, action=action)
    db.execute("SELECT pgrelay.register_channel('c1', 'sql', %s, p_max_concurrency := 2)", [action])
    bulk.add_daily_jobs(db, size, hours_ahead=12)

    def act(processor: psutil.Process) -> Samples:
        wait_until("the limited channel", lambda: db.value("SELECT count(*) FROM sink"))
        began = time.time()
        command(stage, db, "apply", str(file), "--dry-run", "--check")
        ended = time.time()
        ran = db.column("SELECT date_part('epoch', at) FROM sink ORDER BY at")
        instants = [began, *(at for at in ran if began < at < ended), ended]
        return {_PAUSE: [1000 * max(later - earlier for earlier, later in pairwise(instants))]}

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "jobs.sql")
        file.write_text(command(stage, db, "export")[1])
        check("jobs exported", file.read_text().count("schedule_job("), size)
        yield Ready(act=act)


@contextmanager
def _huge_error(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    sql = f"DO $$ BEGIN RAISE '%', repeat('x', {size * MEGABYTE}); END $$"
    db.execute(f"ALTER DATABASE {db.info.dbname} SET log_min_messages = panic")

    def act(processor: psutil.Process) -> Samples:
        raiser.execute("SELECT pgrelay.schedule_once('huge', now(), %s, p_login := true)", [sql])
        failures = "SELECT count(*) FROM pgrelay.log WHERE job_name = 'huge' AND message LIKE 'xxx%'"
        db.wait_for_count("errors audited", failures, 1)
        time.sleep(2)
        return {_PEAK: [peak_megabytes(processor.pid)], _KEPT: [processor.memory_info().rss / MEGABYTE]}

    with user(stage, db, "raiser") as raiser:
        yield Ready(act=act)


def _looking(stage: Stage, db: Database, words: str) -> Ready:
    """Times the summaries, which must report a problem in those words."""

    def act(processor: psutil.Process) -> Samples:
        looks = [db.seconds_for("SELECT healthy FROM pgrelay.health()") for _ in range(5)]
        check("healthy", {rows[0][0] for _, rows in looks}, {False})
        seconds, said = command(stage, db, "status", status=1)
        check(f"status says {words}", words in " ".join(said.split()), True)
        return {_HEALTH: [1000 * each for each, _ in looks], _STATUS: [seconds]}

    return Ready(act=act)


@contextmanager
def _failed_periods(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    bulk.add_job_with_gaps(db, "close", size)
    yield _looking(stage, db, 'periods of job "close" have failed')


@contextmanager
def _overdue_jobs(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    """They sleep, so that they stay overdue beside a Processor."""
    with user(stage, db) as tenant:
        first = tenant.value("SELECT pgrelay.schedule_job('job 1', '1 day', 'SELECT pg_sleep(1)')")
    db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '1 hour' WHERE id = %s", [first])
    bulk.copy_row(db, "pgrelay.queue", first, range(2, size + 1), job_name="'job ' || i")
    yield _looking(stage, db, "overdue")


LOADS = {
    "jobs": Load("{:,} jobs with ten audit rows each", 100_000, filling(_jobs_with_history)),
    "big_jobs": Load("{:,} due jobs of 1 MB", 300, filling(_big_jobs)),
    "wordy_jobs": Load("Three jobs whose SQL lists {:,} numbers", 150_000, _wordy_jobs, times_claims=False),
    "tenants": Load("Three users with {:,} jobs each that sleep 30 s", 200, _sleeping_tenants),
    "manual_runs": Load("{:,} waiting manual runs of one job", 100_000, _manual_runs),
    "dry_run": Load(
        "`apply --dry-run` of {:,} unchanged jobs", 5000, _dry_run, (_PAUSE,), times_claims=False
    ),
    "huge_error": Load(
        "An error of {:,} MB", 100, _huge_error, (_PEAK, _KEPT), times_claims=False, spared_role="raiser"
    ),
    "failed_periods": Load(
        "{:,} failed periods", 1_000_000, _failed_periods, (_HEALTH, _STATUS), times_claims=False
    ),
    "overdue": Load("A user's {:,} overdue jobs", 100_000, _overdue_jobs, (_HEALTH, _STATUS)),
}
