"""Many jobs registered and changed in one transaction, as a deployment or `pg_relay apply` does it."""

from verification.bench.results import Record, check
from verification.bench.stage import Database, Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

# What the planner has been told of the queue when the transaction begins.
_STATISTICS = {
    "no statistics": "SELECT",
    "analysed when empty": "VACUUM ANALYZE",
}
_CALLS = {
    "schedule_job": "SELECT pgrelay.schedule_job(%s, '30 4 * * *', 'SELECT 1')",
    "alter_job": """SELECT pgrelay.alter_job(%s, '{"spec": "0 5 * * *"}')""",
}
_TARGETS = tuple(Ratio(f"last, {each}", f"first, {each}", "≤", 1.3) for each in _STATISTICS)
_LINES = tuple(
    Line(name, f"`{name}()`: the first and the last of {{jobs:,}} in a transaction", "ms", _TARGETS)
    for name in _CALLS
)
_CHANGED = "SELECT count(*) FROM pgrelay.jobs WHERE spec = '0 5 * * *'"
# So many calls at each end are timed.
_SAMPLE = 200


def _registration(stage: Stage, record: Record) -> Steps:
    """A machine's speed drifts, so the last calls of one transaction alternate with the first of another."""
    jobs = record.sizes["jobs"] = stage.plan.scaled(10_000, least=2 * _SAMPLE)
    for statistics, statement in _STATISTICS.items():
        yield 2 + jobs / 200
        with stage.database() as late, stage.database() as early:
            late.execute(statement)
            early.execute(statement)
            with late.transaction(), early.transaction():
                for n in range(jobs - _SAMPLE):
                    _milliseconds(late, n)
                for n in range(jobs - _SAMPLE, jobs):
                    for end, db in ("first", early), ("last", late):
                        for name, milliseconds in _milliseconds(db, n).items():
                            record.add(name, f"{end}, {statistics}", milliseconds)
            check("jobs changed", late.value(_CHANGED), jobs)


def _milliseconds(db: Database, number: int) -> dict[str, float]:
    """A job is changed as soon as it is registered, so both functions first meet an empty queue."""
    return {name: 1000 * db.seconds_for(call, f"job {number}")[0] for name, call in _CALLS.items()}


REGISTRATION = Row("registration", _LINES, _registration)
