"""How long the command takes to start."""

from verification.bench.loads.load import command
from verification.bench.results import Record, check
from verification.bench.stage import Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

_LINE = Line("time", "`pg_relay`, from start to exit, with one job", "ms", (Ratio("--help", "jobs", "<", 1),))
_CALLS = 3


def _start_up(stage: Stage, record: Record) -> Steps:
    for _ in range(stage.plan.repeats):
        yield 3
        with stage.database() as db:
            db.execute("SELECT pgrelay.schedule_job('nightly', '0 3 * * *', 'SELECT 1')")
            for argument, word in [("--help", "timeline"), ("jobs", "nightly")] * _CALLS:
                seconds, said = command(stage, db, argument)
                check(f"pg_relay {argument} says {word}", word in said, True)
                record.add("time", argument, 1000 * seconds)


START_UP = Row("start_up", (_LINE,), _start_up)
