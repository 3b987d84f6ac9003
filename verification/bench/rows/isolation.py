"""Each load at its size and at a tenth: how late unrelated one-second jobs start, and what a claim costs."""

import json
import time
import uuid

from verification.bench.results import Record, check
from verification.bench.rows.loads import LOADS, Load
from verification.bench.stage import MEGABYTE, Database, Stage
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps

_FULL, _TENTH = "full size", "a tenth"
_CANARIES = 20
_SECONDS = 5

# One starts every 50 ms, and each notes how late its SQL began. The load waits until they are all running.
_SET_UP = f"""
    CREATE TABLE canary (at timestamptz DEFAULT clock_timestamp(), due timestamptz);
    GRANT INSERT ON canary TO pgrelay;
    SELECT pgrelay.schedule_job(
        'canary ' || i, '1 second',
        $$INSERT INTO canary (due) VALUES (current_setting('pgrelay.scheduled_for')::timestamptz)$$,
        p_start_at := now() + interval '1 second' * (1 + i::float8 / {_CANARIES}))
    FROM generate_series(1, {_CANARIES}) AS i"""
_HOLD = "UPDATE pgrelay.channel SET paused = true WHERE name NOT LIKE 'pg_relay.%'"
_LATENESS = "SELECT 1000 * date_part('epoch', at - due) FROM canary"
_RATE = "SELECT (count(*) - 1) / nullif(date_part('epoch', max(at) - min(at)), 0) FROM sink"
_IN_A_BATCH = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE '/*batch of %'"
_POLL = json.dumps(
    {"processor_id": str(uuid.UUID(int=1)), "free": {"inline": 8, "detached": 32}, "reserve": {"inline": 2}}
)


def _lines() -> tuple[Line, ...]:
    def rates(key: str, work: str, spread: str, alone: str, share: float) -> Line:
        return Line(key, work, "events a second", (Ratio(spread, alone, "≥", share),), more_is_better=True)

    on_time = tuple(Limit(size, "p99", 100) for size in (_FULL, _TENTH))
    lines = []
    for key, load in LOADS.items():
        lines.append(Line(f"{key} late", f"{load.name.format(load.size)}: a job's lateness", "ms", on_time))
        lines.append(Line(f"{key} claim", "… a claim", "ms", (Ratio(_FULL, _TENTH, "≤", 2),)))
    return (
        *lines,
        rates("plain", "Plain events", "1,000 channels", "one channel", 0.5),
        rates("keyed", "Keyed events", "1,000 channels", "one channel", 0.5),
        rates("rows", "Events that update shared rows", "1,000 rows", "100,000 rows", 1 / 3),
        Line("sleeping", "Events that sleep 20 ms: workers in use, of the 48 that they may have", "workers"),
        Line("memory", "The Processor's peak memory under any load", "MB"),
    )


_RATES = {
    "plain": ("plain", "one channel"),
    "plain_1000": ("plain", "1,000 channels"),
    "keyed": ("keyed", "one channel"),
    "keyed_1000": ("keyed", "1,000 channels"),
    "few_rows": ("rows", "1,000 rows"),
    "many_rows": ("rows", "100,000 rows"),
}


def _isolation(stage: Stage, record: Record) -> Steps:
    for key, load in LOADS.items():
        for subject, size in (_TENTH, load.size // 10), (_FULL, load.size):
            yield 2 * _SECONDS + size / 50_000
            _trial(stage, record, key, subject, load, stage.plan.scaled(size, least=20))


def _trial(stage: Stage, record: Record, key: str, subject: str, load: Load, size: int) -> None:
    with stage.database() as db, load.set_up(stage, db, size) as flags:
        db.execute("VACUUM ANALYZE")
        record.add(f"{key} claim", subject, *_claim_milliseconds(stage, db))
        db.execute(_HOLD)
        with stage.processor(db, flags=flags) as processor:
            db.execute(_SET_UP)
            time.sleep(1)
            db.execute("UPDATE pgrelay.channel SET paused = false; SELECT pgrelay._wake()")
            memory, busy = [], []
            for _ in range(10 * _SECONDS):
                time.sleep(0.1)
                memory.append(processor.memory_info().rss / MEGABYTE)
                if key == "sleeping":
                    busy.append(db.value(_IN_A_BATCH))
            lateness, rate = db.column(_LATENESS), db.value(_RATE)
            check("the Processor's exit status", processor.poll(), None)
        check(f"{key}: one-second jobs that kept running", len(lateness) >= _CANARIES * (_SECONDS - 2), True)
        interrupted = db.value("SELECT count(*) FROM pgrelay.log WHERE status = 'interrupted'")
        check(f"{key}: runs interrupted", interrupted, 0)
    record.add(f"{key} late", subject, *lateness)
    if subject == _FULL:
        record.add("memory", "Processor", max(memory))
        if key in _RATES:
            record.add(*_RATES[key], rate)
        elif key == "sleeping":
            record.add("sleeping", "running a batch", *busy)
            record.add("sleeping", "by the rate", rate * 0.02)


def _claim_milliseconds(stage: Stage, db: Database) -> list[float]:
    """A second of polls with every worker free, each rolled back so that the next finds the same load.

    That is longer than a sweep of all lines, so both kinds of claim are in it. The first loads the engine.
    """
    with stage.connect(db.info.dbname, "pgrelay") as control:
        seconds: list[float] = []
        while len(seconds) < 25 or sum(seconds) < stage.plan.scale:
            with control.transaction(force_rollback=True):
                seconds.append(control.seconds_for("SELECT pgrelay._poll(3, %s)", _POLL)[0])
    return [1000 * each for each in seconds[1:]]


ISOLATION = Row("isolation", _lines(), _isolation)
