"""Whether costs stay put as tables grow: the queue, the audit log, and a table of watermarks."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psutil

from verification.bench import bulk
from verification.bench.results import Record, check
from verification.bench.stage import Database, Stage, private_megabytes
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps

_SMALL, _LARGE = "{small:,} rows", "{large:,} rows"
_STAYS_PUT = (Ratio(_LARGE, _SMALL, "≤", 1.5),)

_QUEUE_LINES = (
    Line("claim", "Growing queue: `claim()` of a job and an event", "ms", _STAYS_PUT),
    Line("batch", "Growing queue: a batch of 50 events", "ms", _STAYS_PUT),
    Line("schedule_job", "Growing queue: `schedule_job()`", "ms", _STAYS_PUT),
)
_HISTORY = Line("history", "One job's latest 100 runs", "ms", (Limit("{large:,} audit rows", "median", 10),))
_RESCHEDULE_LINES = (
    Line("time", "`reschedule()`: time", "µs a row", _STAYS_PUT),
    Line("memory", "`reschedule()`: the backend's peak memory", "MB", _STAYS_PUT),
)

_CALLS = 50
_ROWS_A_STEP = 1_000_000


def _sizes(stage: Stage, record: Record) -> dict[str, int]:
    # Each call uses up a due job, and half of the rows are jobs.
    small = stage.plan.scaled(10_000, least=4 * _CALLS * stage.plan.repeats)
    large = stage.plan.scaled(1_000_000, least=2 * small)
    record.sizes |= {"small": small, "large": large}
    return {_SMALL: small, _LARGE: large}


def _growth(stage: Stage, record: Record) -> Steps:
    sizes = _sizes(stage, record)
    yield 2 + sizes[_LARGE] / 50_000
    with stage.database_name() as small, stage.database_name() as large:
        names = {_SMALL: small, _LARGE: large}
        for subject, name in names.items():
            with stage.connect(name) as db:
                bulk.add_daily_jobs(db, sizes[subject] // 2, hours_ahead=-2)
                bulk.add_due_events(db, sizes[subject] - sizes[subject] // 2)
                check("rows queued", db.value("SELECT count(*) FROM pgrelay.queue"), sizes[subject])
                db.execute("VACUUM ANALYZE")
        for _ in range(stage.plan.repeats):
            yield 4
            with stage.connect(small, "pgrelay") as few, stage.connect(large, "pgrelay") as many:
                for key, call in ("claim", _claim), ("batch", _batch), ("schedule_job", _schedule_job):
                    pairs = [(call(few), call(many)) for _ in range(_CALLS)]
                    for subject, seconds in zip(names, zip(*pairs, strict=True), strict=True):
                        record.add(key, subject, 1000 * median(seconds))


# These time the statement and not its commit, whose flush would hide any growth.


def _claim(db: Database) -> float:
    with db.transaction():
        seconds, runs = db.seconds_for("SELECT run_id, action_type FROM pgrelay.claim(2)")
        check("kinds of run claimed", sorted(kind for _, kind in runs), ["adhoc", "sql"])
        check("finished", [db.value("SELECT pgrelay.finish(%s)", run) for run, _ in runs], [True, True])
        db.execute("SELECT pgrelay.notify('work', '0')")
    return seconds


def _batch(db: Database) -> float:
    with db.transaction():
        seconds, [(result,)] = db.seconds_for("SELECT pgrelay._run_batch('work', 50)")
        check("events that succeeded", result["ok"], result["ran"])
        db.execute("SELECT pgrelay.notify('work', '0') FROM generate_series(1, %s)", [result["ran"]])
    return seconds * 50 / result["ran"]  # A batch that is held up stops early.


def _schedule_job(db: Database) -> float:
    name = f"job {uuid.uuid4().int}"
    with db.transaction():
        seconds, [(job,)] = db.seconds_for("SELECT pgrelay.schedule_job(%s, '30 4 * * *', 'SELECT')", name)
    check("the new job", db.column("SELECT job_name FROM pgrelay.queue WHERE id = %s", job), [name])
    return seconds


def _history(stage: Stage, record: Record) -> Steps:
    jobs = stage.plan.scaled(1000)
    rows = record.sizes["large"] = jobs * 5000
    yield 2
    with stage.database_name() as name:
        with stage.connect(name) as db:
            bulk.add_daily_jobs(db, jobs, hours_ahead=12)
            db.execute("SELECT pgrelay.run_job_now('job 1')")
            first = db.value("SELECT run_id FROM pgrelay.claim()")
            db.execute("SELECT pgrelay.finish(%s, p_command_tag := 'INSERT 0 1')", [first])
            indexes = bulk.drop_indexes(db, "pgrelay.log")
        # The jobs take turns, so one job's rows are spread over the whole table.
        earlier = f"({rows} - i) * interval '100 milliseconds'"
        changes = {at: f"original.{at} - {earlier}" for at in ("scheduled_for", "started_at", "finished_at")}
        changes["job_name"] = f"'job ' || mod(i, {jobs}) + 1"
        changes["queue_id"] = f"original.queue_id + mod(i, {jobs})"
        changes["cause"] = "'schedule'"
        for start in range(1, rows, _ROWS_A_STEP):
            numbers = range(start, min(start + _ROWS_A_STEP, rows))
            yield len(numbers) / 150_000
            with stage.connect(name) as db:
                bulk.copy_row(db, "pgrelay.log", first, numbers, **changes)
        for statement in (*indexes, "VACUUM ANALYZE"):
            yield rows / 600_000
            with stage.connect(name) as db:
                db.execute("SET maintenance_work_mem = '1GB'")
                db.execute(statement)
        yield 3
        with stage.connect(name) as db:
            check("audit rows", db.value("SELECT count(*) FROM pgrelay.log"), rows)
            for call in range(_CALLS * stage.plan.repeats):
                job = f"job {call * 211 % jobs + 1}"
                seconds, runs = db.seconds_for("SELECT * FROM pgrelay.scheduled_job_runs(%s)", job)
                check("whose runs were listed", [run[2] for run in runs], [job] * 100)
                record.add("history", "{large:,} audit rows", 1000 * seconds)


def _reschedule(stage: Stage, record: Record) -> Steps:
    sizes = _sizes(stage, record)
    for _ in range(stage.plan.repeats):
        for subject, rows in sizes.items():
            yield 2 + rows / 70_000
            with stage.database() as loader, stage.connect(loader.info.dbname) as db:
                _load_watermarks(loader, rows)
                db.execute("SELECT pgrelay.reschedule('nothing'), pgrelay.next_run(s) FROM job LIMIT 1")
                backend, peak = psutil.Process(db.info.backend_pid), 0.0
                with ThreadPoolExecutor(1) as pool, db.transaction():
                    call = pool.submit(db.seconds_for, "SELECT pgrelay.reschedule('job')")
                    while True:
                        peak = max(peak, private_megabytes(backend))
                        if call.done():
                            break
                        time.sleep(0.01)
                    seconds, _ = call.result()
                    ahead = db.value("SELECT count(*) FROM job WHERE next_run_at > now()")
                check("rows given a next run", ahead, rows)
                record.add("time", subject, seconds / rows * 1e6)
                record.add("memory", subject, peak)


def _load_watermarks(db: Database, rows: int) -> None:
    """The table of docs/watermark.md, with 100 different schedules."""
    db.execute(f"""
        CREATE TABLE job AS
        SELECT turn * 100 + n AS job_id, s, true AS enabled, NULL::timestamptz AS last_run_at,
               NULL::timestamptz AS next_run_at
        FROM generate_series(0, {rows // 100}) AS turn,
             (SELECT n, pgrelay.weekdays((time '00:00' + n * interval '13 minutes')::text) AS s
              FROM generate_series(1, 100) AS n OFFSET 0) AS schedules
        WHERE turn * 100 + n <= {rows} ORDER BY 1;
        ALTER TABLE job ADD PRIMARY KEY (job_id);
        CREATE INDEX ON job (next_run_at) WHERE enabled;
        CREATE TABLE nothing (LIKE job)
    """)
    db.execute("VACUUM ANALYZE job")
    db.execute("CHECKPOINT")


GROWTH = Row("growth", _QUEUE_LINES, _growth)
HISTORY = Row("history", (_HISTORY,), _history)
RESCHEDULE = Row("reschedule", _RESCHEDULE_LINES, _reschedule)
