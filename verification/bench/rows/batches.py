"""Backlogs of a `sql` channel, with keys, limits and failures, beside the ceiling."""

from contextlib import ExitStack
from typing import NamedTuple

from verification.bench.peers import ceiling
from verification.bench.results import Record, check
from verification.bench.stage import ACTION, RELAY_SUCCESSES, Database, Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps


class Backlog(NamedTuple):
    keys: int | None = None
    limit: int | None = None
    rate: int | None = None
    fails_every: int | None = None


# Each with the share of the ceiling that it must reach.
_BACKLOGS = {
    "plain": (Backlog(), 0.6),
    "one in 100 failing": (Backlog(fails_every=100), 0.35),
    "limited to 8": (Backlog(limit=8), 0.4),
    "under a rate limit": (Backlog(rate=10**9), 0.3),
    "over 1,000 keys": (Backlog(keys=1000), 0.2),
    "over 30 keys": (Backlog(keys=30), 0.2),
    "of one key": (Backlog(keys=1), 0.2),
}
_RATES = Line(
    "batches",
    "{events:,} queued events of a `sql` channel",
    "events a second",
    tuple(Ratio(subject, "ceiling", "≥", share) for subject, (_, share) in _BACKLOGS.items()),
    peers=("ceiling",),
    more_is_better=True,
)
_BYTES = Line("bytes", "… what a plain event writes, from its sending on", "bytes")

# Each failure is an event of its own, after which the numbers go on. Its payload is no number.
_FILL = """
    SELECT cardinality(pgrelay.notify_many(
        'work', array_agg(payload), NULL, array_agg(mod(i, %(keys)s::integer)::text)))
    FROM generate_series(1, %(count)s) AS i CROSS JOIN LATERAL (
        SELECT i::text UNION ALL SELECT 'fails' WHERE mod(i, %(fails_every)s::integer - 1) = 0) AS e (payload)
"""
_WRITTEN = "SELECT pg_total_relation_size('pgrelay.log'), pg_current_wal_lsn() - '0/0'"


def _batches(stage: Stage, record: Record) -> Steps:
    count = record.sizes["events"] = stage.plan.scaled(100_000, least=200)
    for _ in range(stage.plan.repeats):
        for subject, (backlog, _) in _BACKLOGS.items():
            yield 3 + count / 20_000
            with stage.database() as db:
                before = db.execute(_WRITTEN).fetchall()[0]
                record.add("batches", subject, relay_rate(stage, db, count, backlog))
                after = db.execute(_WRITTEN).fetchall()[0]
            if backlog == Backlog():
                for name, start, end in zip(("audit log", "WAL"), before, after, strict=True):
                    record.add("bytes", name, float(end - start) / count)
        yield from ceilings(stage, record, _RATES, count)


def ceilings(stage: Stage, record: Record, line: Line, count: int) -> Steps:
    for set_up in filter(record.wants, ceiling.SET_UPS):
        yield 2 + count / 50_000
        with record.trial_of(set_up), stage.database() as db:
            ceiling.fill(db, count)
            db.settle()
            ceiling.drain(stage, db, ceiling.SET_UPS[set_up])
            record.add(line.key, set_up, db.rate_of_work(count, ceiling.SUCCESSES))


def relay_rate(stage: Stage, db: Database, count: int, backlog: Backlog, processors: int = 1) -> float:
    register = (
        "SELECT pgrelay.register_channel('work', 'sql', %s, p_max_concurrency := %s, p_rate_limit := %s)"
    )
    db.execute(register, [ACTION, backlog.limit, backlog.rate])
    db.execute("SELECT pgrelay.pause_channel('work')")
    db.execute(_FILL, backlog._asdict() | {"count": count})
    db.settle()
    with ExitStack() as stack:
        for _ in range(processors):
            stack.enter_context(stage.processor(db))
        db.execute("SELECT pgrelay.resume_channel('work')")
        rate = db.rate_of_work(count, RELAY_SUCCESSES)
        failures = count // (backlog.fails_every - 1) if backlog.fails_every else 0
        db.wait_for_count("failures", "SELECT count(*) FROM pgrelay.log WHERE status = 'error'", failures)
    check("events left", db.value("SELECT count(*) FROM pgrelay.queue WHERE resolved_at IS NULL"), 0)
    return rate


BATCHES = Row("batches", (_RATES, _BYTES), _batches)
