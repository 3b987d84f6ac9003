"""Ad-hoc jobs beside pg_cron: many due at one instant, and the lateness of one."""

import math
import time
from collections.abc import Callable

from verification.bench.bulk import NUMBERED_INSERT
from verification.bench.peers import pg_cron
from verification.bench.results import Record, check
from verification.bench.stage import RELAY_SUCCESSES, Database, Stage, sleep_until
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import TOP_OF_MINUTE, Row, Steps

_BURST = Line(
    "burst",
    "{jobs:,} jobs due at once, time to the last",
    "ms",
    (Ratio("pg_cron", "pg_relay", "≥", 10),),
    peers=("pg_cron",),
)
_LATENESS = Line(
    "lateness",
    "One job's lateness",
    "ms",
    (Ratio("pg_relay", "pg_cron", "≤", 1), Limit("pg_relay", "p99", 20)),
    peers=("pg_cron",),
)

_INSERT = NUMBERED_INSERT.replace("%", "%%")


def _burst(stage: Stage, record: Record) -> Steps:
    jobs = record.sizes["jobs"] = stage.plan.scaled(1000)
    yield from _alternate(stage, record, _BURST, jobs, 8, lambda: [_relay_burst(stage, jobs)])


def _lateness(stage: Stage, record: Record) -> Steps:
    runs = stage.plan.scaled(math.ceil(100 / stage.plan.repeats), least=3)
    yield from _alternate(stage, record, _LATENESS, 1, runs + 3, lambda: _relay_lateness(stage, runs))


def _alternate(
    stage: Stage, record: Record, line: Line, jobs: int, seconds: float, ours: Callable[[], list[float]]
) -> Steps:
    """pg_cron runs in both modes in the first round, and then in whichever leads."""
    for _ in range(stage.plan.repeats):
        yield seconds
        record.add(line.key, "pg_relay", *ours())
        leader = line.best(record, "pg_cron")
        for mode in filter(record.wants, [leader] if leader else pg_cron.MODES):
            yield TOP_OF_MINUTE
            with record.trial_of(mode):
                record.add(line.key, mode, _cron_burst(stage, mode, jobs))


def _cron_burst(stage: Stage, mode: str, jobs: int) -> float:
    with pg_cron.running(stage, mode) as db:
        due = pg_cron.next_minute()
        spec = time.strftime("%M %H * * *", time.gmtime(due))
        db.execute(f"SELECT cron.schedule(%s, {_INSERT}) FROM generate_series(1, %s) AS i", [spec, jobs])
        return _milliseconds_to_last(db, due, jobs, pg_cron.SUCCESSES)


def _relay_burst(stage: Stage, jobs: int) -> float:
    with stage.database() as db, stage.processor(db):
        due = math.ceil(time.time() + 2 + jobs / 1000)
        db.execute(
            f"SELECT pgrelay.schedule_job('job ' || i, %s, {_INSERT}) FROM generate_series(1, %s) AS i",
            [time.strftime("%S %M %H * * *", time.gmtime(due)), jobs],
        )
        return _milliseconds_to_last(db, due, jobs, RELAY_SUCCESSES)


def _milliseconds_to_last(db: Database, due: int, jobs: int, successes: str) -> float:
    check("jobs registered before they were due", time.time() < due, True)
    sleep_until(due + 0.5)
    db.wait_for_work(jobs, successes)
    return 1000 * (db.value("SELECT date_part('epoch', max(at)) FROM sink") - due)


def _relay_lateness(stage: Stage, runs: int) -> list[float]:
    """The first run is left out as a warm-up, which pg_cron gets too."""
    with stage.database() as db, stage.processor(db):
        db.execute("SELECT pgrelay.schedule_job('tick', '* * * * * *', 'INSERT INTO sink (n) VALUES (1)')")
        sleep_until(math.ceil(time.time()) + runs + 0.5)
        db.wait_for_count("runs", f"SELECT least(({RELAY_SUCCESSES}), {runs + 1})", runs + 1)
        audit = db.execute("SELECT status, scheduled_for FROM pgrelay.log ORDER BY id").fetchall()[: runs + 1]
        inserted = db.column("SELECT at FROM sink ORDER BY at")[: runs + 1]
        check("statuses", {status for status, _ in audit}, {"ok"})
        check("rows inserted", len(inserted), runs + 1)
        return [1000 * (at - due).total_seconds() for at, (_, due) in zip(inserted, audit, strict=True)][1:]


BURST = Row("burst", (_BURST,), _burst)
LATENESS = Row("lateness", (_LATENESS,), _lateness)
