"""What the witness must have seen of each run of a workflow. The steps are those of workflows.sql."""

from collections import defaultdict
from collections.abc import Iterator

from verification.faults.evidence import Evidence, Occurrence, Run
from verification.faults.workload import family

_ITEMS = ("lone-item1", "lone-item2", "lone-item3")
_BATCHED = tuple(f"lone-batched{n}" for n in range(1, 21))
# Each step, and those that must have succeeded before it starts.
FOLLOWS = {
    "lone-load": (),
    "atomic": ("lone-load",),
    "lone-fragile": ("atomic",),
    "script": ("lone-load",),
    **dict.fromkeys(_ITEMS + _BATCHED, ("lone-load",)),
    "lone-sent": _ITEMS,
    "lone-patient": ("atomic",),
    "lone-join": ("lone-fragile", "script", "lone-sent", "lone-patient", *_BATCHED),
}


def attempts(evidence: Evidence) -> dict[str, dict[str, list[Run]]]:
    """By the label of the workflow's run, and then by step."""
    found: dict[str, dict[str, list[Run]]] = {label: defaultdict(list) for label in evidence.flows.started}
    for run in evidence.runs:
        if family(run.name) == "step":
            step, _, label = run.name.removeprefix("step-").rpartition("-")
            found.setdefault(label, defaultdict(list))[step].append(run)
    return found


def _graph(evidence: Evidence, label: str) -> dict[str, tuple[str, ...]]:
    """Only in a run's last round is the p_always step sure to follow a success."""
    return FOLLOWS | {f"lone-always{evidence.flows.resumed.count(label)}": ("lone-join",)}


def done_under_another_name(evidence: Evidence) -> set[Occurrence]:
    """The rounds of the p_always step that were interrupted until pg_relay gave up.

    That fails the run, and its resumption does the step under the next round's name. unfinished() demands
    that the last round took effect.
    """
    given_up = {row.queue_id for row in evidence.audits if row.status == "error" and row.cut_short}
    run_ids = {row.run_id for row in evidence.audits if row.queue_id in given_up}
    return {
        run.occurrence
        for run in evidence.runs
        if run.run_id in run_ids and run.name.startswith("step-lone-always")
    }


def out_of_order(evidence: Evidence) -> Iterator[str]:
    done = {effect.run_id for effect in evidence.effects}
    for label, steps in attempts(evidence).items():
        if steps["lone-unwanted"]:
            yield f"in {label}, a step ran though its p_when was false"
        for step, follows in _graph(evidence, label).items():
            for earlier in follows if steps[step] else ():
                ends = [run.ended for run in steps[earlier] if run.run_id in done and run.ended]
                if not ends or steps[step][0].started < max(ends):
                    yield f"in {label}, {step} started before {earlier} had succeeded"


def unfinished(evidence: Evidence) -> Iterator[str]:
    done = {effect.run_id for effect in evidence.effects}
    runs = attempts(evidence)
    for label, steps in runs.items():
        for step in _graph(evidence, label):
            if not any(run.run_id in done for run in steps[step]):
                yield f"in {label}, {step} never took effect"
    for run_id, status in evidence.flows.statuses.items():
        if status != "ok":
            yield f"workflow run {run_id} was left {status}"
    results = [row.status for row in evidence.other_audits if family(row.job_name or "") == "flow"]
    if (results.count("ok"), results.count("error")) != (len(runs), len(evidence.flows.resumed)):
        yield (
            f"{len(runs)} workflow runs, resumed {len(evidence.flows.resumed)} times, are audited ok "
            f"{results.count('ok')} times and as an error {results.count('error')} times"
        )
