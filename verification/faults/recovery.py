"""How long work stood still after a fault, by the actions' own clocks."""

from collections import defaultdict

from verification.faults.evidence import Evidence, Run
from verification.faults.workload import family

LIMIT_SECONDS = {
    "kill": 3,
    "freeze": 30,
    "partition": 30,
    "drop_after_claim": 30,
    "drop_worker": 30,
    "drop_after_commit": 30,
}


def recovery_seconds(evidence: Evidence) -> dict[str, list[float]]:
    """By kind of fault: for each run that it cut off, the time until that job or event next started.

    Left out is what may have to wait for something else: a job that is paused or unscheduled at times,
    an event that needs a vacancy on its channel, and a third interruption, which needs a retry.
    """
    by_name: dict[str, list[Run]] = defaultdict(list)
    for run in evidence.runs:
        by_name[run.name].append(run)
    # A run that was claimed and never started is known only to the audit log.
    occurrences = {row.run_id: (row.job_name, row.due) for row in evidence.audits if row.job_name}
    occurrences |= {run.run_id: run.occurrence for run in evidence.runs}
    given_up = {row.run_id for row in evidence.audits if row.status == "error"}

    times = defaultdict(list)
    for fault in evidence.history.faults:
        for run_id in occurrences.keys() & set(fault.runs):
            name, due = occurrences[run_id]
            if family(name) in ("paused", "withdrawn", "limited") or run_id in given_up:
                continue
            later = [run for run in by_name[name] if run.run_id > run_id]
            if any(run.due == due for run in later):
                times[fault.kind].append(later[0].started - fault.at)
    return times
