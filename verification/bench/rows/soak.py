"""Steady events beside one long detached job: one that commits as it goes, or one that holds a snapshot."""

import math
import time
from contextlib import suppress

import psutil

from verification.bench.results import Record, check
from verification.bench.stage import (
    MEGABYTE,
    RELAY_SUCCESSES,
    Database,
    Stage,
    private_megabytes,
    sleep_until,
    wait_until,
)
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps

# The first fifth is left out, because the queue grows until autovacuum first comes round.
_EARLY, _LATE = "second fifth", "last fifth"
_INTERVALS = 60
_SENDS_A_SECOND = 20

_PROCEDURE = """
    CREATE TABLE progress (at timestamptz);
    GRANT INSERT ON progress TO pgrelay;
    CREATE PROCEDURE long_job(p_until timestamptz) LANGUAGE plpgsql AS $$
    BEGIN
        WHILE clock_timestamp() < p_until LOOP
            INSERT INTO progress SELECT clock_timestamp() FROM pg_sleep(0.5);
            COMMIT;
        END LOOP;
    END $$
"""
_COMMITTING = "CALL long_job(to_timestamp({until}))"
_HOLDING = "SELECT pg_sleep_until(to_timestamp({until}))"

_SEND = """
    SELECT count(pgrelay.notify(
        'work', i::text, p_concurrency_key := CASE WHEN %s AND mod(i, 4) = 0 THEN mod(i, 4000)::text END))
    FROM generate_series(%s::bigint, %s) AS i"""
_JOB_STATE = "SELECT state FROM pgrelay.list_scheduled_jobs()"
_JOB_SNAPSHOT = """
    SELECT backend_xmin::text FROM pg_stat_activity
    WHERE pid = (SELECT worker_pid FROM pgrelay.lease WHERE job_name = 'long')"""


def _lines(job: str, *, can_vacuum: bool) -> tuple[Line, ...]:
    def level(comparison: str, bound: float) -> tuple[Ratio]:
        return (Ratio(_LATE, _EARLY, comparison, bound),)

    return (
        Line(
            "rate",
            f"{{seconds:,g}} s at {{rate:,}} a second beside {job}: throughput",
            "events a second",
            level("≥", 0.95 if can_vacuum else 0.9),
        ),
        Line("delay", "… the wait of the slowest 1% of events", "ms", (Limit(_LATE, "p99", 1000),)),
        Line("queue", "… the queue and its indexes on disk", "MB", level("≤", 1.25) if can_vacuum else ()),
        Line("memory", "… memory of the Processor and its backends", "MB", level("≤", 1.1)),
    )


def _run(stage: Stage, record: Record, job: str, seconds: float) -> Steps:
    yield math.inf
    each_send = math.ceil(stage.plan.soak_rate / _SENDS_A_SECOND)
    sends_an_interval = math.ceil(seconds * _SENDS_A_SECOND / _INTERVALS)
    sends = sends_an_interval * _INTERVALS
    seconds = sends / _SENDS_A_SECOND
    record.sizes |= {"seconds": seconds, "rate": each_send * _SENDS_A_SECOND}
    traces = record.traces = {"queue": [], "memory": []}
    snapshots = []

    with stage.database() as db, stage.processor(db) as processor:
        db.execute(_PROCEDURE)
        start = time.time() + 1
        db.execute(
            "SELECT pgrelay.schedule_once('long', now(), %s, p_detached := true)",
            [job.format(until=start + seconds + 1)],
        )
        wait_until("the long job", lambda: db.column(_JOB_STATE) == ["running"])
        # Sends keep to the clock whatever the Processor does, and catch up if they were held back.
        for send in range(sends):
            sleep_until(start + send / _SENDS_A_SECOND)
            db.execute(
                _SEND,
                [job == _HOLDING, send * each_send + 1, (send + 1) * each_send],
            )
            if (send + 1) % sends_an_interval == 0:
                traces["queue"].append(db.value("SELECT pg_total_relation_size('pgrelay.queue')") / MEGABYTE)
                traces["memory"].append(_megabytes(processor, db))
                if time.time() < start + seconds:
                    snapshots += db.column(_JOB_SNAPSHOT)

        db.wait_for_work(sends * each_send, f"{RELAY_SUCCESSES} AND job_name IS NULL")
        wait_until("the end of the long job", lambda: db.column(_JOB_STATE) != ["running"])
        runs = db.execute(
            "SELECT status, finished_at > to_timestamp(%s) FROM pgrelay.scheduled_job_runs()",
            [start + seconds],
        )
        check("the long job's runs, and whether each lasted", runs.fetchall(), [("ok", True)])
        check("the long job kept one snapshot", len(set(filter(None, snapshots))) == 1, job == _HOLDING)
        traces |= _from_audit(db, start, seconds / _INTERVALS)

    fifth = _INTERVALS // 5
    for key, trace in traces.items():
        record.add(key, _EARLY, *trace[fifth : 2 * fifth])
        record.add(key, _LATE, *trace[-fifth:])


def _megabytes(processor: psutil.Process, db: Database) -> float:
    while True:
        with suppress(psutil.NoSuchProcess):  # A worker was just retired.
            backends = sum(map(private_megabytes, db.processor_backends()))
            break
    return processor.memory_info().rss / MEGABYTE + backends


def _from_audit(db: Database, start: float, interval_seconds: float) -> dict[str, list[float]]:
    """For each interval, the rate of events run in it and the 99th percentile wait of those sent in it."""

    def by_interval(value: str, at: str) -> list[float]:
        query = f"""SELECT floor((date_part('epoch', {at}) - %s) / %s)::integer, {value}
                    FROM pgrelay.log WHERE job_name IS NULL GROUP BY 1"""
        found = dict(db.execute(query, [start, interval_seconds]).fetchall())
        return [found.get(interval, 0) for interval in range(_INTERVALS)]

    wait = "percentile_disc(0.99) WITHIN GROUP (ORDER BY date_part('epoch', started_at - scheduled_for))"
    return {
        "rate": [count / interval_seconds for count in by_interval("count(*)", "finished_at")],
        "delay": [1000 * seconds for seconds in by_interval(wait, "scheduled_for")],
    }


def _soak(stage: Stage, record: Record) -> Steps:
    return _run(stage, record, _COMMITTING, stage.plan.soak_seconds)


def _snapshot(stage: Stage, record: Record) -> Steps:
    return _run(stage, record, _HOLDING, stage.plan.soak_seconds * 3)


SOAK = Row("soak", _lines("a long job that commits as it goes", can_vacuum=True), _soak)
SNAPSHOT = Row(
    "snapshot",
    _lines("a long job that holds one snapshot", can_vacuum=False),
    _snapshot,
)
