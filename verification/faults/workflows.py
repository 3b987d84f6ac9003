"""Workflows, scheduled and started, and an operator who resumes the runs that fail."""

import json
from pathlib import Path

from verification.faults.workload import BATCH, ENCLOSED, LONE, Job, Workload

_AT_ONCE = 4
_REGISTER = "SELECT pgrelay.schedule_workflow(%s, %s, witness.steps(), p_max_runs := %s)"
_START = "INSERT INTO witness.started SELECT %s FROM pgrelay.start_workflow('flow-started', %s)"
_RESUME = """
    INSERT INTO witness.resumed SELECT witness.label(r.input, r.scheduled_for)
    FROM (SELECT * FROM pgrelay.workflow_runs WHERE status = 'error' OFFSET 0) AS r,
         pgrelay.retry_workflow(r.run_id)
"""
_UNFINISHED = "SELECT count(*) FROM pgrelay.workflow_runs WHERE status <> 'ok'"


class Workflows(Workload):
    workers = 24
    jobs = (Job("steady-lone", "* * * * * *", 0.5),)
    statements = ((b"SELECT witness.step(", LONE[1]), ENCLOSED, BATCH)

    def _set_up(self) -> None:
        self._rig.sql(Path(__file__).with_name("workflows.sql").read_text())
        self._rig.sql(_REGISTER, "flow-started", "manual", _AT_ONCE)
        self._rig.sql(_REGISTER, "flow-scheduled", "1 second", 1)

    def _wind_down(self) -> None:
        self._rig.sql(_REGISTER, "flow-scheduled", "manual", 1)

    def _tick(self) -> None:
        # A few more than may run, so that some wait for room.
        if self._sql.value(_UNFINISHED) < _AT_ONCE + 3:
            label = f"run{next(self._numbers)}"
            self._sql(_START, label, json.dumps({"label": label, "fails": self._random.random() < 0.3}))
        self._sql(_RESUME)
        self._retry_at_times()

    def has_drained(self, since: float) -> bool:
        self._rig.sql(_RESUME)
        return not self._rig.sql.value(_UNFINISHED) and super().has_drained(since)
