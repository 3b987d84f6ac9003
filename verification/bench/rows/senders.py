"""Many applications that each commit one notify() at a time, beside a live Processor."""

import os
import re
import subprocess

from verification.bench.results import Record
from verification.bench.stage import RELAY_SUCCESSES, Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

_SENDERS = 32
_SUBJECTS = {"pg_relay": "on", "wake-ups off": "off"}
# By pgbench's protocol.
_LINES = {
    protocol: Line(
        key, work, "events a second", (Ratio("pg_relay", "wake-ups off", "≥", 0.85),), more_is_better=True
    )
    for protocol, key, work in (
        ("prepared", "senders", f"{_SENDERS} senders, one `notify()` a transaction"),
        ("extended", "unprepared", "… with no prepared statement"),
    )
}


def _senders(stage: Stage, record: Record) -> Steps:
    each = stage.plan.scaled(1500, least=10)
    for _ in range(stage.plan.repeats):
        for protocol, line in _LINES.items():
            for subject, wake in _SUBJECTS.items():
                yield 15
                record.add(line.key, subject, _rate(stage, each, wake, protocol))


def _rate(stage: Stage, each: int, wake: str, protocol: str) -> float:
    with stage.database() as db, stage.processor(db):
        db.execute("CREATE SEQUENCE numbers")
        command = [
            stage.server.binaries.bindir / "pgbench",
            "--no-vacuum",
            f"--protocol={protocol}",
            "--file=-",
        ]
        command += [f"--client={_SENDERS}", f"--transactions={each}", stage.server.dsn(db.info.dbname)]
        report = subprocess.run(
            command,
            input="SELECT pgrelay.notify('work', nextval('numbers')::text)",
            env={"PATH": os.environ["PATH"], "PGOPTIONS": f"-c pgrelay.wake={wake}"},
            capture_output=True,
            text=True,
            check=True,
        )
        db.wait_for_work(_SENDERS * each, RELAY_SUCCESSES)
        return float(re.findall(r"tps = ([\d.]+)", report.stdout)[0])


SENDERS = Row("senders", tuple(_LINES.values()), _senders)
