"""The time that a run of a recurring job is responsible for.

One rule: a run takes only time that is not covered, and covers it by succeeding. A scheduled run takes the
time from the end of its job's span. If it fails, the span stays, and the next run takes that time too. A
fixed period moves the span on however its run ends, so a failure leaves a gap, which is there for a retry, a
backfill or a manual run to take. sql/core/api/jobs/coverage.sql keeps the record.
"""

from pg_relay_server.dispatch.policy.changes import Changes, Coverage
from pg_relay_server.dispatch.policy.rows import WORKFLOWS, Backfill, EndedRun, Period, QueueRow
from pg_relay_server.dispatch.policy.timetable import Calendar, Timetable
from pg_relay_server.dispatch.protocol import Result


def of_launch(
    row: QueueRow, scheduled_us: int, now_us: int, calendar: Calendar, *, on_time: bool = False
) -> Period | None:
    """None unless the row belongs to a job that recurs, and for a backfill that has nothing left to do.

    `on_time`: no later occurrence has passed.
    """
    if row.job_name is None:
        return row.period  # A task has the period of its workflow's run.
    if row.backfill:
        return row.open_time and _up_to_next_occurrence(row.backfill, row.open_time, calendar)
    if row.period and row.period.is_fixed:
        return row.open_time or _nothing_at(row.period.to_us)
    timetable = Timetable.of_job(row, calendar)
    if timetable is None or timetable.form == "manual":
        return None

    if row.period:
        end_us = row.period.to_us
    elif row.catches_up and (row.cause == "manual" or row.attempt > 1):
        return row.open_time or _nothing_at(min(row.span.to_us, now_us) if row.span else now_us)
    elif row.catches_up:
        end_us = scheduled_us
    elif row.cause == "manual" or timetable.form == "interval":
        end_us = now_us - (row.delay_us or 0)
    else:
        end_us = scheduled_us if on_time else timetable.latest_occurrence(scheduled_us, now_us)

    start_us = row.span.to_us if row.span else _first_start(row, timetable, end_us)
    return Period(min(start_us, end_us), end_us, is_fixed=row.catches_up)


def _nothing_at(at_us: int) -> Period:
    return Period(at_us, at_us, is_fixed=True)


def _first_start(row: QueueRow, timetable: Timetable, end_us: int) -> int:
    """A first run that is late, or follows a change of spec, reaches back to the job's registration."""
    start_us = timetable.occurrence_before(end_us)
    # Jobs that share a spec share that search, and one that is on time needs no other.
    if row.registered_us is None or start_us <= row.registered_us:
        return start_us
    first_us = timetable.calendar.first_period_start(
        timetable.spec, row.registered_us, row.start_us, timetable.zone
    )
    return min(start_us, first_us)


def _up_to_next_occurrence(backfill: Backfill, open_time: Period, calendar: Calendar) -> Period | None:
    # An interval's multiples are counted from the start, or a short month would shift all that follow.
    since_us = backfill.from_us if calendar.form(backfill.spec) == "interval" else open_time.from_us
    next_us = calendar.skip_past(backfill.spec, since_us, open_time.from_us, backfill.zone)[0]
    if next_us is not None and next_us <= open_time.to_us:
        return open_time._replace(to_us=next_us)
    return open_time if backfill.exact else None


def take(row: QueueRow, period: Period | None, changes: Changes, *, done: bool = False) -> None:
    """Moves the span past a period that is done or fixed. A fixed one is a gap until it is done."""
    if period is None or row.job_name is None or period.from_us == period.to_us:
        return
    span = row.span or Period(period.from_us, period.from_us)
    if (done or period.is_fixed) and period.to_us > span.to_us:
        changes.update(row.history_id, {"period": span._replace(to_us=period.to_us)})
    elif row.span is None:  # A first run decides where the span starts, even if it fails.
        changes.update(row.history_id, {"period": span})
    if period.is_fixed and not done:
        changes.coverage.append(Coverage(row.history_id, row.job_name, *period[:2], "gap", None))


def is_done(result: Result) -> bool:
    return result.status == "ok" or result.committed


def record_end(run: EndedRun, result: Result, changes: Changes) -> None:
    """Closes the gap of a run that has succeeded, or names the failure that has left one."""
    row, period = run.row, run.period
    if period is None or row.job_name is None or period.from_us == period.to_us:
        return
    # A job's scheduled run only lengthens the span, unless a namesake has inherited that meanwhile.
    is_routine = row.kind == "job" and row.channel != WORKFLOWS and not row.withdrawn
    if is_done(result) and not (is_routine and (row.span is None or period.from_us >= row.span.to_us)):
        changes.coverage.append(Coverage(row.history_id, row.job_name, *period[:2], "covered", None))
    elif period.is_fixed and not is_done(result):
        changes.coverage.append(Coverage(row.history_id, row.job_name, *period[:2], "gap", run.run_id))


def continue_backfill(row: QueueRow, done: Period | None, now_us: int, changes: Changes) -> None:
    """Turns a backfill's row to the rest of its time, behind whatever else of the job has come due."""
    if row.backfill and done and done.to_us < row.backfill.to_us and not row.withdrawn:
        rest = Period(done.to_us, row.backfill.to_us, is_fixed=True)
        changes.update(
            row.id, {"run_at_us": now_us, "scheduled_us": rest.to_us, "attempt": 1, "period": rest}
        )
    else:
        changes.delete(row.id)
