"""Many jobs registered and changed in one transaction, as a deployment or `pg_relay apply` does it."""

from statistics import median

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
# So many calls at each end are timed.
_SAMPLE = 200


def _registration(stage: Stage, record: Record) -> Steps:
    """One trial for each kind of statistics: it makes thousands of calls."""
    jobs = record.sizes["jobs"] = stage.plan.scaled(10_000, least=2 * _SAMPLE)
    for statistics, statement in _STATISTICS.items():
        yield 2 + jobs / 200
        with stage.database() as db:
            db.execute(statement)
            for name, (first, last) in _milliseconds(db, jobs).items():
                record.add(name, f"first, {statistics}", first)
                record.add(name, f"last, {statistics}", last)
            check(
                "jobs changed", db.value("SELECT count(*) FROM pgrelay.jobs WHERE spec = '0 5 * * *'"), jobs
            )


def _milliseconds(db: Database, jobs: int) -> dict[str, tuple[float, float]]:
    """Each job is changed as soon as it is registered, so both functions first meet an empty queue."""
    with db.transaction():
        times = [
            [1000 * db.seconds_for(call, f"job {n}")[0] for call in _CALLS.values()] for n in range(jobs)
        ]
    by_call = zip(_CALLS, zip(*times, strict=True), strict=True)
    return {name: (median(each[:_SAMPLE]), median(each[-_SAMPLE:])) for name, each in by_call}


REGISTRATION = Row("registration", _LINES, _registration)
