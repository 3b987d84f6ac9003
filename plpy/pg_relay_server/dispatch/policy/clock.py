"""What becomes of a row that was given its time while the server's clock was ahead."""

from collections.abc import Callable
from datetime import timedelta

from pg_relay_server.dispatch.policy.changes import Audit, Changes, ExtraRun
from pg_relay_server.dispatch.policy.rows import SECOND_US, EndedRun, Period, Stranded
from pg_relay_server.dispatch.policy.timetable import Calendar, Timetable
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.schedules.errors import SpecError

# A step back of up to the first is waited out. From the second on, the earlier time was simply wrong.
SMALL_STEP_US = 60 * SECOND_US
LARGE_STEP_US = 3 * 3600 * SECOND_US


def bring_back(
    stranded: Stranded, now_us: int, calendar: Calendar, new_run_id: Callable[[], int], changes: Changes
) -> None:
    row, step_us = stranded.row, stranded.touched_us - now_us
    timetable = Timetable.of(row, calendar)
    if timetable is None:
        changes.update(row.id, {"run_at_us": now_us, "scheduled_us": row.scheduled_us or row.run_at_us})
        return
    try:
        next_us = _next_time(timetable, stranded, now_us)
    except SpecError:
        return  # Its claim will report that.
    if next_us is None:
        return

    scheduled_us = timetable.occurrence(row.run_at_us)
    if row.span and row.span.to_us > now_us:  # Or its periods would be empty until then.
        changes.update(row.id, {"period": Period(min(row.span.from_us, now_us), now_us)})
    if row.refire:  # The run that was cut short is still owed, and gets a row of its own.
        no_time = Period(now_us, now_us, is_fixed=True)
        changes.extra_runs.append(ExtraRun(row.id, now_us, row.attempt, scheduled_us, row.paused, no_time))
    changes.update(row.id, {"run_at_us": next_us, "refire": False, "interruptions": 0})
    message = (
        f"the server's clock went back by at least {_duration(step_us)}, "
        f"so the next run comes {_duration(row.run_at_us - next_us)} sooner"
    )
    # No run ended, so nothing follows, and the job's last result stands.
    note = EndedRun.without_lease(row, new_run_id(), scheduled_us, now_us)
    changes.audits.append(Audit(note, Result("skipped", message)))


def _next_time(timetable: Timetable, stranded: Stranded, now_us: int) -> int | None:
    """None if the job is to wait: only a large step makes it repeat a lone occurrence."""
    next_us, passed = timetable.next_after(now_us), timetable.skip_past(now_us, stranded.row.run_at_us - 1)[1]
    if next_us is None or passed < (1 if stranded.touched_us - now_us >= LARGE_STEP_US else 2):
        return None
    # A job due at 12:00:10 runs at once if the clock jumps ahead at 12:00:05. If the clock is right again at
    # 12:00:08, 12:00:10 is still to come. As after a small step, waiting up to a minute beats a repeat.
    # An interval counts from now, and so cannot meet an old occurrence.
    if (stranded.ran_early or stranded.row.refire) and timetable.form != "interval":
        following_us = timetable.next_after(next_us)
        if following_us is not None and following_us <= now_us + SMALL_STEP_US:
            return following_us
    return next_us


def _duration(micros: int) -> timedelta:
    return timedelta(seconds=round(micros / SECOND_US))
