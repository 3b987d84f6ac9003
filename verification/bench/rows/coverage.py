"""What the record of coverage costs: in a burst, in `problems`, and for each period of a backfill."""

import tempfile
from pathlib import Path

from pg_relay.install import SOURCE_ROOT, install
from pg_relay.install_client import psycopg_client
from verification.bench import bulk
from verification.bench.results import Record, check
from verification.bench.rows.jobs import burst_in
from verification.bench.stage import RELAY_SUCCESSES, Database, Stage
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps
from verification.faults.rig import copy_source

_RECORDED, _UNRECORDED = "pg_relay", "with the record switched off"
_BACKFILL, _FILLING, _POOLED = "a backfill's period", "… among {gaps:,} gaps", "a pooled job's run"
_LINES = (
    Line("burst", "Coverage: {burst:,} jobs due at once", "ms", (Ratio(_RECORDED, _UNRECORDED, "≤", 1.05),)),
    Line(
        "problems",
        "`problems` with {jobs:,} jobs, one with {gaps:,} gaps",
        "ms",
        (Limit("pg_relay", "median", 200),),
    ),
    Line(
        "backfill",
        "{runs:,} runs of one job in a row, each",
        "ms",
        (Ratio(_BACKFILL, _POOLED, "≤", 2), Ratio(_FILLING, _POOLED, "≤", 2)),
    ),
)

_SWITCH_OFF = "\ntake = record_end = lambda *arguments, **options: None\n"
_IN_A_ROW = {
    _POOLED: "SELECT count(*) FROM (SELECT pgrelay.run_job_now('close') FROM generate_series(1, %s)) AS runs",
    _BACKFILL: """SELECT pgrelay.backfill('close', at, at + %s * interval '1 minute')
                  FROM CAST('2020-01-01' AS timestamptz) AS at""",
    _FILLING: """SELECT pgrelay.backfill(name, lower(gaps), lower(gaps) + %s * interval '2 minutes')
                 FROM pgrelay.coverage WHERE name = 'close'""",
}


def _coverage(stage: Stage, record: Record) -> Steps:
    sizes = {"burst": 1000, "jobs": 100_000, "gaps": 100_000, "runs": 500}
    record.sizes |= {name: stage.plan.scaled(size, least=10) for name, size in sizes.items()}
    for _ in range(stage.plan.repeats):
        for subject in (_RECORDED, _UNRECORDED):
            yield 12
            record.add("burst", subject, _burst(stage, subject, record.sizes["burst"]))
    yield 30
    with stage.database() as db:
        bulk.add_job_with_gaps(db, "close", record.sizes["gaps"])
        bulk.add_daily_jobs(db, record.sizes["jobs"] - 1, hours_ahead=12)
        db.execute("VACUUM ANALYZE")
        with stage.processor(db):
            for _ in range(10):
                seconds, found = db.seconds_for("SELECT kind FROM pgrelay.problems")
                check("problems", found, [("missed",)])
                record.add("problems", "pg_relay", 1000 * seconds)
    for _ in range(stage.plan.repeats):
        for subject in _IN_A_ROW:
            yield 8
            record.add(
                "backfill", subject, _in_a_row(stage, subject, record.sizes["runs"], record.sizes["gaps"])
            )


def _burst(stage: Stage, subject: str, jobs: int) -> float:
    """Both subjects are installed afresh, since a burst that follows an install is slower."""
    with stage.database() as db, tempfile.TemporaryDirectory() as folder:
        root = copy_source(SOURCE_ROOT, Path(folder))
        with (root / "plpy/pg_relay_server/dispatch/policy/periods.py").open("a") as module:
            module.write(_SWITCH_OFF if subject == _UNRECORDED else "\nCHANGED = True\n")
        install(psycopg_client(stage.server.dsn(db.info.dbname)), root=root)
        db.execute("CHECKPOINT")
        milliseconds = burst_in(stage, db, jobs)
        with_coverage = db.value("SELECT count(*) FROM pgrelay.coverage WHERE NOT isempty(covered)")
        check("jobs with coverage", with_coverage, jobs if subject == _RECORDED else 0)
        return milliseconds


def _in_a_row(stage: Stage, subject: str, runs: int, gaps: int) -> float:
    """A job never overlaps itself, so a backfill is held against runs that take their turns too."""
    with stage.database() as db:
        if subject == _FILLING:
            bulk.add_job_with_gaps(db, "close", gaps)
        else:
            db.execute(
                "SELECT pgrelay.schedule_job('close', '1 minute', 'SELECT 1', p_start_at := now() + '1 day')"
            )
        with stage.processor(db):
            check("runs queued", db.value(_IN_A_ROW[subject], runs), runs)
            db.wait_for_count("runs", RELAY_SUCCESSES, runs)
        return _milliseconds_between_starts(db)


def _milliseconds_between_starts(db: Database) -> float:
    return db.value("""SELECT 1000 * date_part('epoch', max(started_at) - min(started_at)) / (count(*) - 1)
                       FROM pgrelay.log WHERE status = 'ok'""")


COVERAGE = Row("coverage", _LINES, _coverage)
