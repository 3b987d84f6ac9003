"""A run as its job sees it: how it is launched, when it needs attention, and what its end means."""

from collections.abc import Iterator
from typing import NamedTuple

from pg_relay_server.dispatch.policy import finish, periods
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.rows import SECOND_US, WORKFLOWS, EndedRun, Launch, Period, QueueRow
from pg_relay_server.dispatch.policy.timetable import Calendar
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError
from pg_relay_server.workflow.policy.allowance import Allowance
from pg_relay_server.workflow.policy.progress import Progress

# How soon to look again at a run whose job another transaction has locked, and at one that is being stopped.
LOCKED_US = 20_000
STOPPING_US = 250_000
# How often a run looks for a place if it has given its own away, or is the first resumed run to wait for one.
PLACELESS_US = SECOND_US


class Run(NamedTuple):
    """A run's locked row."""

    row_id: int
    run_id: int
    job_id: int
    progress: Progress
    scheduled_us: int
    period: Period | None
    started_us: int | None
    """In this round. None while it waits for room."""
    timeout_us: int | None

    @property
    def is_going(self) -> bool:
        """Whether it can move on without the lock of its job's row."""
        return bool(self.started_us) and not (self.progress.is_over or self.progress.needs_place)

    def check_deadline(self, now_us: int) -> None:
        if self.started_us and self.timeout_us and now_us >= self.started_us + self.timeout_us:
            self.progress.stop("error", f"timed out after {self.timeout_us / SECOND_US:g} s", "57014")

    def is_cut_short(self, allowance: Allowance) -> bool:
        """Whether the pass has left it tasks to queue, or may have left it tasks to withdraw."""
        progress = self.progress
        return not progress.is_over and (progress.is_behind or (progress.is_stopping and allowance.is_spent))

    def next_look_us(self, now_us: int, allowance: Allowance) -> int | None:
        """None if only a signal, or the end of a task or of another run, can move it on."""
        if self.progress.is_over:
            return now_us + LOCKED_US
        if self.is_cut_short(allowance):
            return now_us
        if self.progress.is_stopping:
            return now_us + STOPPING_US
        deadline = [self.started_us + self.timeout_us] if self.started_us and self.timeout_us else []
        return min(deadline + self.progress.waits.ends_us(now_us), default=None)


def max_runs(job: QueueRow) -> int:
    return int(job.options.get("max_runs", 1))


def is_last(launch: Launch) -> bool:
    """Its spec has no occurrence left. The job is then never due, and ends with this run."""
    return launch.candidate.row.kind == "job" and launch.next_us is None


def hand_over(launch: Launch, now_us: int, changes: Changes) -> Period | None:
    """Moves the launched row on, now that a run takes its place. Returns that run's period.

    A manual run may have to wait for room, so it gets its period only when it starts.
    """
    row = launch.candidate.row
    if row.kind == "job":
        changes.update(row.id, {"run_at_us": launch.next_us, "launched_us": now_us})
    elif row.backfill:
        periods.continue_backfill(row, launch.period, now_us, changes)
    else:
        changes.delete(row.id)
    return None if row.cause == "manual" else _fixed(row, launch.period, changes)


def start(
    run: Run, job: QueueRow, gaps: Iterator[Period], now_us: int, calendar: Calendar, changes: Changes
) -> Run:
    """`gaps` are the job's, oldest first. A manual run of a workflow that catches up takes the next."""
    state, period = run.progress.state, run.period
    if state["cause"] == "manual" and "began_us" not in state:
        try:
            manual = job._replace(cause="manual", open_time=next(gaps, None) if job.catches_up else None)
            period = periods.of_launch(manual, now_us, now_us, calendar)
        except SpecError as error:
            run.progress.stop("error", error.message, "22023")
        period = _fixed(job, period, changes)
    run.progress.start(now_us)
    return run._replace(started_us=now_us, period=period)


def _fixed(row: QueueRow, period: Period | None, changes: Changes) -> Period | None:
    """A run's period is its own from its launch, and is a gap if the run ends without success."""
    period = period and period._replace(is_fixed=True)
    periods.take(row, period, changes)
    return period


def close(run: Run, job: QueueRow, log_id: int, now_us: int, calendar: Calendar, changes: Changes) -> None:
    """The job's one audit row for this round, with all that follows from it."""
    state = run.progress.state
    cause = state["cause"] if state["round"] == 1 else "retry"
    started_us = run.started_us or now_us
    ended = EndedRun.without_lease(job, log_id, run.scheduled_us, now_us)._replace(
        cause=cause, attempt=state["round"], started_us=started_us, period=run.period
    )
    skipped = state.get("skipped_slots", 0) if state["round"] == 1 else 0
    # An occurrence that was due before this run started, or that found a backfill in its way, is still owed.
    if job.run_at_us > started_us and cause != "backfill":
        skipped += finish.skip_overrun(ended, calendar, changes)
    result = run.progress.result()
    finish.record(ended._replace(skipped_slots=skipped), result, changes)
    if job.channel != WORKFLOWS:  # It became a plain job before the start committed, and may be running.
        del changes.updates[job.history_id]
    is_never_due = job.spec is not None and job.run_at_us >= END_US and not job.withdrawn
    if state["round"] == 1 and is_never_due and state.get("last_of") == job.spec:
        finish.resolve(ended, result, changes)
