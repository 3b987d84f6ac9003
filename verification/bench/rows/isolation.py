"""Each load at its size and at a tenth: how late an admin's jobs and workflows start, and what it costs."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import psutil

from verification.bench import canaries
from verification.bench.loads import LOADS
from verification.bench.loads.load import Figure, Load
from verification.bench.results import Record, TrialFailed, check
from verification.bench.stage import MEGABYTE, Database, Stage, private_megabytes
from verification.bench.targets import Floor, Limit, Line, Ratio
from verification.bench.turns import Row, Steps
from verification.stepping import Stepper

_FULL, _TENTH = "full size", "a tenth"
_SECONDS = 4

_JOB = Figure("a job's lateness", "ms", 100, "p99")
_FIRST_STEP = Figure("the lateness of a workflow's first step", "ms", 100, "p99")
_NEXT_STEP = Figure("from that step to the next", "ms", 100, "p99")
_BACKEND = Figure("the largest backend's private memory", "MB", 300)

_HOLD = "UPDATE pgrelay.channel SET paused = true WHERE name NOT LIKE 'pg_relay.%'"
_RATE = "SELECT (count(*) - 1) / nullif(date_part('epoch', max(at) - min(at)), 0) FROM sink"
_BACKENDS = """
    SELECT pid, state = 'active' AND query LIKE '/*batch of %%' FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(usename, %s) IS NOT TRUE"""

# For each comparison of rates: the load that is spread out, the one that it must keep up with, and how well.
_RATES = {
    "Plain events": (("plain_1000", "1,000 channels"), ("plain", "one channel"), 0.5),
    "Keyed events": (("keyed_1000", "1,000 channels"), ("keyed", "one channel"), 0.5),
    "Events that update shared rows": (("few_rows", "1,000 rows"), ("many_rows", "100,000 rows"), 1 / 3),
}


def row(names: Sequence[str]) -> Row:
    """With these loads."""
    return Row("isolation", tuple(_lines(names)), partial(_isolation, names))


def _lines(names: Sequence[str]) -> Iterator[Line]:
    for name in names:
        load = LOADS[name]
        for figure in (_JOB, _FIRST_STEP, _NEXT_STEP, _BACKEND, *load.figures):
            lead = f"{load.name.format(load.size)}:" if figure is _JOB else "…"
            targets = tuple(
                Floor(size, figure.bound) if figure.is_floor else Limit(size, figure.statistic, figure.bound)
                for size in (_FULL, _TENTH)
            )
            yield Line(f"{name}: {figure.work}", f"{lead} {figure.work}", figure.unit, targets)
        if load.times_claims:
            yield Line(f"{name} claim", "… a claim", "ms", (Ratio(_FULL, _TENTH, "≤", 2),))
    for work, (spread, alone, share) in _RATES.items():
        if spread[0] in names and alone[0] in names:
            target = Ratio(spread[1], alone[1], "≥", share)
            yield Line(work, work, "events a second", (target,), more_is_better=True)
    if "sleeping" in names:
        yield Line(
            "sleeping", "Events that sleep 20 ms: workers in use, of the 48 that they may have", "workers"
        )
    yield Line("memory", "The Processor's peak memory under each load", "MB")


def _isolation(names: Sequence[str], stage: Stage, record: Record) -> Steps:
    for name in names:
        load = LOADS[name]
        for subject, size in (_TENTH, load.size // 10), (_FULL, load.size):
            yield 3 * _SECONDS + size / 30_000
            try:
                _trial(stage, record, name, subject, stage.plan.scaled(size, least=min(size, 20)))
            except TrialFailed as error:
                raise TrialFailed(f"{name}, at {subject}: {error}") from None


def _trial(stage: Stage, record: Record, name: str, subject: str, size: int) -> None:
    load = LOADS[name]
    with stage.database() as db, load.set_up(stage, db, size) as ready:
        db.execute("VACUUM ANALYZE")
        stage.checkpoint()  # Writing out the set-up's rows would stall every commit for 100 to 400 ms.
        if load.times_claims:
            record.add(f"{name} claim", subject, *_claim_milliseconds(stage, db))
        db.execute(_HOLD)
        with stage.processor(db, flags=ready.flags) as processor:
            canaries.start(db)
            with _sampling(stage, db, load, processor) as sampled:
                began = time.time()
                db.execute("UPDATE pgrelay.channel SET paused = false WHERE paused; SELECT pgrelay._wake()")
                samples = dict((ready.act and ready.act(processor)) or {})
                time.sleep(max(began + _SECONDS - time.time(), 0))
                ended = time.time()
            late, rate = canaries.lateness(canaries.stop(db), began, ended), db.value(_RATE)
            if ready.afterwards:
                samples |= ready.afterwards()
            check("the Processor's exit status", processor.poll(), None)
            interrupted = db.value("SELECT count(*) FROM pgrelay.log WHERE status = 'interrupted'")
            check("runs interrupted", interrupted, 0)

    samples |= {_JOB: late.job, _FIRST_STEP: late.first_step, _NEXT_STEP: late.next_step}
    for figure, values in (samples | {_BACKEND: [max(sampled.backend)]}).items():
        record.add(f"{name}: {figure.work}", subject, *values)
    if subject == _FULL:
        record.add("memory", "Processor", max(sampled.processor))
        for work, (*loads, _) in _RATES.items():
            if words := dict(loads).get(name):
                record.add(work, words, rate)
        if name == "sleeping":
            record.add("sleeping", "running a batch", *sampled.in_a_batch)
            record.add("sleeping", "by the rate", rate * 0.02)


@dataclass
class _Sampled:
    backend: list[float] = field(default_factory=list)
    processor: list[float] = field(default_factory=list)
    """Both in MB."""
    in_a_batch: list[float] = field(default_factory=list)


@contextmanager
def _sampling(stage: Stage, db: Database, load: Load, processor: psutil.Process) -> Iterator[_Sampled]:
    """Ten times a second, until the block ends."""
    sampled, done = _Sampled(), threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            backends = dict(own.execute(_BACKENDS, [load.spared_role]).fetchall())
            sampled.in_a_batch.append(sum(map(bool, backends.values())))
            sampled.processor.append(processor.memory_info().rss / MEGABYTE)
            for pid in backends:
                with suppress(psutil.NoSuchProcess):
                    sampled.backend.append(private_megabytes(psutil.Process(pid)))

    with stage.connect(db.info.dbname) as own, ThreadPoolExecutor(1) as thread:
        sampler = thread.submit(sample)
        try:
            yield sampled
        finally:
            done.set()
    check("the Processor's exit status", processor.poll(), None)
    sampler.result()


def _claim_milliseconds(stage: Stage, db: Database) -> list[float]:
    """A second of polls with every worker free, each rolled back so that the next finds the same load.

    Each follows a sweep, which is not timed, and so knows every line. The first only plans the statements.
    """
    with stage.connect(db.info.dbname, "pgrelay") as control:
        stepper, until = Stepper(control), time.monotonic() + stage.plan.scale
        seconds: list[float] = []
        while len(seconds) < 10 or time.monotonic() < until:
            stepper.sweep()
            with control.transaction(force_rollback=True):
                started = time.perf_counter()
                stepper.poll()
                seconds.append(time.perf_counter() - started)
    return [1000 * each for each in seconds[1:]]


ISOLATION = row(list(LOADS))
