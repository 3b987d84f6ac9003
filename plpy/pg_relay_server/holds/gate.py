"""The one place where a claim asks whether its locked rows may start."""

from collections.abc import Iterator
from typing import NamedTuple

from pg_relay_server.dispatch.policy.rows import Candidate, QueueRow
from pg_relay_server.dispatch.policy.timetable import offset_of
from pg_relay_server.holds import policy, store
from pg_relay_server.holds.plan import Plan
from pg_relay_server.holds.policy import Hold, Wait
from pg_relay_server.instants import sendable
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError


class _Case(NamedTuple):
    """A row that something may hold."""

    candidate: Candidate
    job: QueueRow
    """The row itself, unless that is a workflow's task."""
    plan: Plan
    is_manual: bool
    before: Hold


def let_through(due: list[Candidate], now_us: int) -> list[Candidate]:
    """Holds those of one line's rows that must wait, and returns the others in their order."""
    held: dict[int, Wait] = {}
    changed: dict[int, Candidate] = {}
    released, forgotten = [], []
    for case in _cases(due, now_us):
        row, before = case.candidate.row, case.before
        try:
            decided = _decide(case, now_us)
        except SpecError:
            decided = case.candidate  # Its spec or zone is broken, which its job's launch reports.
        if isinstance(decided, Wait):
            held[row.id] = decided
            continue
        changed[row.id] = decided
        if before.key != "released":
            released.append(row.id)
        elif case.candidate.hold and row.run_at_us > (before.excused_us or 0):
            forgotten.append(row.id)
    if not (held or changed):
        return due
    store.save(held, released, forgotten)
    return [changed.get(each.row.id, each) for each in due if each.row.id not in held]


def _cases(due: list[Candidate], now_us: int) -> Iterator[_Case]:
    """Most rows are none, and cost only their share of one statement."""
    due = [each for each in due if each.run.job_name is not None]
    if not due:
        return
    since_us = min(each.row.run_at_us for each in due)
    freezes = store.freezes({str(each.run.job_name) for each in due}, since_us, now_us)
    workflow, manual_runs = None, set()
    if due[0].row.kind == "task":  # A line with one task has only tasks, and all of one workflow.
        always = bool(freezes) or any(each.hold for each in due)
        if workflow := store.workflow_of(due[0].row.options["run_row"], always=always):
            manual_runs = store.manual_runs({each.row.options["run_row"] for each in due})
    for each in due:
        job, frozen = workflow or each.row, freezes.get(str(each.run.job_name), ())
        if frozen or each.hold or "window" in job.options:
            plan = Plan(job.job_spec, job.zone, offset_of(job), job.options.get("window"), frozen)
            is_manual = each.row.cause == "manual" or each.row.options.get("run_row") in manual_runs
            yield _Case(each, job, plan, is_manual, store.read_hold(each.hold))


def _decide(case: _Case, now_us: int) -> Wait | Candidate:
    candidate, plan = case.candidate, case.plan
    if candidate.expired:
        return candidate
    due_us = candidate.row.run_at_us
    applied = plan._replace(spec=None, window=None) if case.is_manual else plan
    if wait := policy.planned_wait(applied, due_us, now_us, case.before):
        return wait

    if candidate.max_lateness_us is not None:
        excused_us = max(min(case.before.excused_us or due_us, now_us) - due_us, 0)
        candidate = candidate._replace(max_lateness_us=candidate.max_lateness_us + excused_us)
    if plan.window is not None:
        opens_us, closes_us = plan.opening_at(now_us)
        ends_at = sendable(closes_us) if opens_us == now_us and closes_us < END_US else "infinity"
        candidate = candidate._replace(run=candidate.run._replace(window_ends_at=ends_at))
    return candidate
