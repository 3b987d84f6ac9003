"""The one place where a claim asks whether its locked rows may start."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from pg_relay_server.dispatch.policy import launch
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.rows import Candidate, Period, QueueRow
from pg_relay_server.dispatch.policy.timetable import offset_of
from pg_relay_server.dispatch.store import calendar
from pg_relay_server.holds import policy, store
from pg_relay_server.holds.plan import Plan
from pg_relay_server.holds.policy import Hold, Transaction, Wait
from pg_relay_server.instants import sendable
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError

_OpenIn = Callable[[tuple[str, ...]], list[Transaction]]


class _Case(NamedTuple):
    """A row that something may hold."""

    candidate: Candidate
    job: QueueRow
    """The row itself, unless that is a workflow's task."""
    plan: Plan
    is_manual: bool
    before: Hold
    """What the last look at the row left in its column `hold`."""
    requires: Sequence[str] = ()
    settles_in: tuple[str, ...] = ()
    """The databases whose open transactions the run waits for, as LIKE patterns."""


def let_through(due: list[Candidate], now_us: int) -> list[Candidate]:
    """Holds those of one line's rows that must wait, and returns the others in their order."""
    cases = list(_cases(due, now_us))
    if not cases:
        return due
    open_in = cache(partial(store.open_transactions, now_us))
    held: dict[int, Wait] = {}
    changed: dict[int, Candidate] = {}
    released, cleared = [], []
    for case in cases:
        row, before = case.candidate.row, case.before
        try:
            decided = _decide(case, now_us, open_in)
        except SpecError:
            decided = case.candidate  # Its spec or zone is broken, which its job's launch reports.
        if isinstance(decided, Wait):
            held[row.id] = decided
            continue
        changed[row.id] = decided
        if before.key != "released":
            released.append(row.id)
        elif case.candidate.hold and row.run_at_us > (before.excused_us or 0):
            cleared.append(row.id)  # Its last wait ended before it came due, and excuses no lateness.
    store.save(held, released, cleared)
    return [changed.get(each.row.id, each) for each in due if each.row.id not in held]


def _cases(due: list[Candidate], now_us: int) -> Iterator[_Case]:
    """Nothing can hold most rows, and those cost only their share of one statement."""
    due = [each for each in due if each.run.job_name is not None]
    if not due:
        return
    since_us = min(each.row.run_at_us for each in due)
    freezes = store.freezes({str(each.run.job_name) for each in due}, since_us, now_us)
    workflow = None
    if due[0].row.kind == "task":  # A line with one task has only tasks, and all of one workflow.
        run_rows = [each.row.options["run_row"] for each in due]
        workflow = store.workflow_of(run_rows, always=bool(freezes) or any(each.hold for each in due))
    for each in due:
        job, is_manual, settles_in = each.row, each.row.cause == "manual", each.settles_in
        if workflow:
            job, is_manual = workflow.job, each.row.options["run_row"] in workflow.manual_runs
            settles_in = workflow.settles_in if is_manual else None
        # p_requires and p_settle wait on a period. A workflow's manual run has none until it starts, so
        # they are checked for its steps instead. A scheduled run is checked itself, and its steps are not.
        waits_for_period = is_manual if workflow else not (is_manual and "graph" in job.options)
        requires, frozen = job.options.get("requires", []), freezes.get(str(each.run.job_name), ())
        if frozen or requires or settles_in or each.hold or "window" in job.options:
            plan = Plan(job.job_spec, job.zone, offset_of(job), job.options.get("window"), frozen)
            case = _Case(each, job, plan, is_manual, store.read_hold(each.hold))
            if waits_for_period:
                case = case._replace(requires=requires, settles_in=tuple(settles_in or ()))
            yield case


def _decide(case: _Case, now_us: int, open_in: _OpenIn) -> Wait | Candidate:
    """The row's wait, or else the row as it is to start.

    A freeze or a closed window comes first, unless the row is already waiting for its period to be ready.
    """
    candidate, plan, before = case.candidate, case.plan, case.before
    if candidate.expired:
        return candidate
    due_us = candidate.row.run_at_us
    if candidate.max_lateness_us is not None:  # Time spent waiting on purpose is not lateness.
        excused_us = max(min(before.excused_us or due_us, now_us) - due_us, 0)
        candidate = candidate._replace(max_lateness_us=candidate.max_lateness_us + excused_us)

    applied = plan._replace(spec=None, window=None) if case.is_manual else plan
    planned = policy.planned_wait(applied, due_us, now_us, before)
    if planned:
        as_of_us = before.as_of_us or before.kept_as_of_us
        planned = planned._replace(hold=planned.hold._replace(kept_as_of_us=as_of_us))
    # A freeze that passes while a run waits for something else must not put it off to its next occurrence.
    if planned and before.as_of_us is None:
        return planned
    before = before._replace(as_of_us=before.as_of_us or before.kept_as_of_us)
    decided = _when_period_is_ready(case._replace(candidate=candidate, before=before), now_us, open_in)
    if isinstance(decided, Wait):
        return decided
    return planned or _with_end_of_window(decided, plan, now_us)


def _with_end_of_window(candidate: Candidate, plan: Plan, now_us: int) -> Candidate:
    """For the setting pgrelay.window_ends_at. A manual run that starts outside the window has no end."""
    if plan.window is None:
        return candidate
    opens_us, closes_us = plan.opening_at(now_us)
    ends_at = sendable(closes_us) if opens_us == now_us and closes_us < END_US else "infinity"
    return candidate._replace(run=candidate.run._replace(window_ends_at=ends_at))


def _when_period_is_ready(case: _Case, now_us: int, open_in: _OpenIn) -> Wait | Candidate:
    """A period that has grown during the wait is taken whole if it is ready, and otherwise as it was."""
    candidate, before = case.candidate, case.before
    if not (case.requires or case.settles_in):
        return candidate
    pinned = candidate._replace(as_of_us=before.as_of_us)
    whole = _period_of(candidate, now_us)
    period = whole if before.as_of_us is None else _period_of(pinned, now_us)
    if whole != period and not _wait_for(case._replace(before=Hold()), whole, now_us, open_in):
        return candidate
    return _wait_for(case, period, now_us, open_in) or pinned


def _period_of(candidate: Candidate, now_us: int) -> Period | None:
    if candidate.row.kind == "task":
        return candidate.row.period
    # A dry run of the launch: the policy is pure, and what it would change is thrown away.
    tried = launch.advance(candidate, now_us, calendar, Changes())
    return tried.period if tried else None


def _wait_for(case: _Case, period: Period | None, now_us: int, open_in: _OpenIn) -> Wait | None:
    if period is None or period.from_us == period.to_us:
        return None
    due_us = case.candidate.row.run_at_us
    if case.requires and (unmet := store.unmet_requirement(list(case.requires), period)):
        return policy.wait_for_requirement(unmet, due_us, now_us, case.before)
    if not case.settles_in:
        return None
    # A workflow's runs may overlap, and must not wait for each other.
    others = [each for each in open_in(case.settles_in) if each.job_name != case.job.job_name]
    return policy.wait_for_commits(others, period.to_us, due_us, now_us, case.before)
