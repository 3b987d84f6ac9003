"""What the pages show of a workflow: its graph, its grid of runs by steps, and one run."""

from dataclasses import dataclass

from pg_relay.client import jobs, workflows
from pg_relay.client.database import Row
from pg_relay.web.graph import Graph, lay_out
from pg_relay.web.visit import NotFound, Page, Visit

_GRID_RUNS, _FEWEST_GRID_RUNS = 18, 3
_GRID_CELLS = 1000
_MOST_ITEMS = _MOST_SIGNALS = 50
_WORTH_A_LOOK = ("error", "running", "cancelled", "waiting")


@dataclass(frozen=True)
class Grid:
    """With the graph of the steps as they are registered now."""

    definitions: list[Row]
    graph: Graph | None
    runs: list[Row]
    """Oldest first."""
    steps: dict[int, dict[str, Row]]
    next_before: int | None
    wanted_input: list[str] | None
    to_signal: list[Row]


def grid(visit: Visit, name: str) -> Grid:
    definitions = workflows.definitions(visit.db, name)
    after = {step["name"]: step["after"] for step in definitions}
    count = min(max(_GRID_CELLS // max(len(after), 1), _FEWEST_GRID_RUNS), _GRID_RUNS)
    found = workflows.runs(visit.db, name, visit.optional_number("before"), count + 1)
    shown = found[:count][::-1]
    steps = workflows.steps(visit.db, [run["run_id"] for run in shown])
    return Grid(
        *(definitions, lay_out(after), shown, steps, shown[0]["run_id"] if found[count:] else None),
        *(workflows.wanted_input(visit.db, name), workflows.to_signal(visit.db, name, _MOST_SIGNALS)),
    )


def run(visit: Visit, run_id: int) -> Page:
    db = visit.db
    found = workflows.run(db, run_id) if workflows.is_installed(db) else None
    if found is None:
        raise NotFound(f"there is no workflow run {run_id}", "It may have been purged.")
    steps = workflows.steps(db, [run_id])[run_id]
    chosen = visit.query.get("step") or _worth_a_look(steps)
    step, items = workflows.step(db, run_id, chosen, _MOST_ITEMS)
    if step is None:
        raise NotFound(f'run {run_id} has no step "{chosen[:200]}"')
    return Page(
        "workflow_run",
        run=found,
        job=jobs.find(db, found["name"]),
        steps=steps,
        graph=lay_out({name: each["after"] for name, each in steps.items()}),
        step=step,
        step_items=items,
        definition=next((d for d in workflows.definitions(db, found["name"]) if d["name"] == chosen), None),
    )


def _worth_a_look(steps: dict[str, Row]) -> str:
    begun_first = sorted(steps, key=lambda name: not steps[name]["waits_for"])
    found = (name for status in _WORTH_A_LOOK for name in begun_first if steps[name]["status"] == status)
    return next(found, next(iter(steps), ""))
