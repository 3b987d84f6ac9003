"""What the end of a run means: its audit row, what follows from it, and what becomes of its queue row.

Every run ends in `record`, whether it was launched or not. The exception is a routine event that succeeds,
which sql/core/api/dispatch/finish.sql ends.
"""

import random
from typing import NamedTuple

from pg_relay_server.dispatch.policy import periods
from pg_relay_server.dispatch.policy.changes import Audit, Changes, ChannelHold, ExtraRun, Notification
from pg_relay_server.dispatch.policy.rows import SECOND_US, EndedRun
from pg_relay_server.dispatch.policy.timetable import Calendar, Timetable
from pg_relay_server.dispatch.protocol import FAILED_CHECK, LostBatch, Result
from pg_relay_server.schedules.errors import SpecError

MAX_BACKOFF_US = 3600 * SECOND_US
# pgrelay._lease_status() repeats this, to foretell a dead lease's status for the views.
MAX_INTERRUPTIONS = 3
# One mistaken Retry-After must not stop a channel for a year.
MAX_HOLD_US = 24 * 3600 * SECOND_US
# Enough for an hourly job to retry each occurrence for three days. A one-second job would queue 259,200.
MAX_WAITING_RETRIES = 100

EXPIRED = Result("expired", "it expired before it could start")
SPEC_ENDED = Result("expired", "its spec has no occurrence left, so the job has ended")


class Outcome(NamedTuple):
    """A result with one of the audit log's statuses, and how to treat it."""

    result: Result
    blameless: bool = False
    """An interruption that does not count towards MAX_INTERRUPTIONS."""
    started: bool = True
    """False if the action never began, which leaves nothing to audit."""
    finished_us: int | None = None
    """With `pid`, for a run that is audited some time after it ended."""
    pid: int | None = None

    @property
    def counts_as_interruption(self) -> bool:
        return self.result.status == "interrupted" and not self.blameless


UNSTARTED = Outcome(Result("interrupted"), blameless=True, started=False)


def reported(result: Result) -> Outcome:
    return UNSTARTED if result.status == "unstarted" else Outcome(result)


def timed_out(seconds: float, blocker: str | None = None) -> Outcome:
    hint = "Raise p_timeout; a job with p_detached has no timeout unless it is given one."
    detail = blocker and f"It was waiting for a lock held by {blocker}."
    if blocker:
        hint = "Find out why that transaction stayed open, or run this at another time."
    return Outcome(Result("error", f"timed out after {seconds:g} s", "57014", detail, hint))


def of_batched_event(result: Result, timeout_seconds: float) -> Outcome:
    match result.status:
        case "timeout":
            return timed_out(timeout_seconds)
        case "expired":
            return Outcome(EXPIRED)
        case "error" | "unstarted":
            return reported(result._replace(detail=result.detail or None, hint=result.hint or None))
    return Outcome(Result("interrupted", result.message), blameless=result.status != "lost")


def of_lost_batch(batch: LostBatch) -> Outcome:
    """A lone event is given its batch's result. Of several, the culprit is unknown, so none is blamed."""
    if len(batch.ids) == 1:
        return of_batched_event(batch.result, batch.timeout_seconds)
    if batch.result.status == "error":
        return UNSTARTED
    return Outcome(Result("interrupted", batch.result.message), blameless=True)


def end_batched_event(run: EndedRun, outcome: Outcome, calendar: Calendar, changes: Changes) -> None:
    """An event that was cut short gets a transaction of its own next time."""
    if outcome.result.status == "interrupted":
        changes.update(run.row.id, {"alone": True})
    end_run(run, outcome, calendar, changes)


def end_run(run: EndedRun, outcome: Outcome, calendar: Calendar, changes: Changes) -> None:
    """Puts an interrupted row back. For other results: moves the span, retries or ends the row, audits."""
    if run.stopped and not outcome.started:
        outcome = Outcome(Result("cancelled", run.stopped))
    if outcome.finished_us is not None:
        run = run._replace(finished_us=outcome.finished_us, pid=outcome.pid or run.pid)
    result = outcome.result

    if result.status == "interrupted":
        interruptions = run.row.interruptions + (not outcome.blameless)
        if interruptions < MAX_INTERRUPTIONS:
            _put_back(run, interruptions, outcome.started, changes)
            if outcome.started:
                # The repeat's audit row will count the skipped occurrences.
                record(run._replace(skipped_slots=0), result, changes, runs_again=True)
            return
        result = Result("error", f"interrupted {MAX_INTERRUPTIONS} times in a row; last: {result.message}")

    periods.take(run.row, run.period, changes, done=periods.is_done(result))
    if result.status == "postponed":
        _postpone(run, result.retry_after_seconds or 0, calendar, changes)
        return
    if result.holds_channel and result.retry_after_seconds:
        held_us = min(round(result.retry_after_seconds * SECOND_US), MAX_HOLD_US)
        changes.holds.append(ChannelHold(run.channel, run.finished_us + held_us, run.run_id))
    retry_us = _retry_time(run, result)
    if retry_us is not None and run.waiting_retries >= MAX_WAITING_RETRIES:
        hint = (
            f"It is not retried, as {MAX_WAITING_RETRIES} earlier occurrences are waiting for their retries."
        )
        retry_us, result = None, result._replace(hint=f"{result.hint or ''} {hint}".lstrip())
    if overrun_slots := _conclude(run, result, retry_us, calendar, changes):
        run = run._replace(skipped_slots=run.skipped_slots + overrun_slots)
    record(run, result, changes, runs_again=retry_us is not None)


def record(run: EndedRun, result: Result, changes: Changes, *, runs_again: bool = False) -> None:
    """Audits a result, and starts whatever follows once no further attempt is coming."""
    row = run.row
    if result.context:
        result = result._replace(context=_users_part(result.context))
    logged = row.logs_ok or _makes_up(run) or result.status != "ok" or result.message is not None
    if logged:
        changes.audits.append(Audit(run, result))
    if row.job_name is not None:
        changes.update(
            row.history_id,
            {
                "last_status": result.status,
                "last_run_us": run.started_us,
                "last_run_id": run.run_id if logged else None,
            },
        )
    if not runs_again:
        for follow_up in _FOLLOW_UPS:
            follow_up(run, result, changes)


def _makes_up(run: EndedRun) -> bool:
    """Whether a job's run repeats one that may have an audit row.

    Its success is audited whatever p_log says: only that tells retry() that the work is done.
    """
    row = run.row
    is_owed = row.refire or (run.cause == "schedule" and row.kind != "job")
    redoes_period = run.period is not None and run.period.is_fixed and run.cause != "schedule"
    return row.job_name is not None and (run.attempt > 1 or is_owed or redoes_period)


def _users_part(context: str) -> str | None:
    """An error's CONTEXT without pg_relay's frames, the first of which quotes "/*pg_relay RUN_ID*/ACTION"."""
    inner, found, _ = context.rpartition("/*pg_relay ")
    if found:
        return inner.rpartition("\n")[0] or None
    return "\n".join(line for line in context.split("\n") if "pgrelay._run_" not in line) or None


def _tell_of_failure(run: EndedRun, result: Result, changes: Changes) -> None:
    # If a retry expires or is skipped, the failure of the attempt before it has become final.
    failed = result.status == "error" or (run.attempt > 1 and result.status in ("expired", "skipped"))
    if failed and run.row.on_failure:
        changes.notifications.append(Notification(run.row.on_failure, run, result))


def _tell_of_success(run: EndedRun, result: Result, changes: Changes) -> None:
    if result.status == "ok" and (channel := run.row.options.get("on_success")):
        changes.notifications.append(Notification(channel, run, result))


def _send_rows(run: EndedRun, result: Result, changes: Changes) -> None:
    if (periods.is_done(result) or result.sqlstate == FAILED_CHECK) and "on_rows" in run.row.options:
        changes.rows_to_send.append(run.run_id)


def _tell_workflow(run: EndedRun, result: Result, changes: Changes) -> None:
    if run.row.kind == "task":
        changes.ended_steps.append(Audit(run, result))


_FOLLOW_UPS = (periods.record_end, _tell_of_failure, _tell_of_success, _send_rows, _tell_workflow)


def backoff_us(delay_us: int, failures: int) -> int:
    """The delay doubles with each failure, up to an hour, and then gains up to a quarter at random."""
    doubled = min(delay_us << min(failures - 1, 32), max(delay_us, MAX_BACKOFF_US))
    return doubled + random.randint(0, doubled // 4)


def _retry_time(run: EndedRun, result: Result) -> int | None:
    if result.status != "error" or result.final or run.row.withdrawn or run.attempt > run.row.max_retries:
        return None
    asked_us = round((result.retry_after_seconds or 0) * SECOND_US)
    return run.finished_us + max(backoff_us(run.row.retry_delay_us, run.attempt), asked_us)


def _postpone(run: EndedRun, seconds: float, calendar: Calendar, changes: Changes) -> None:
    """Runs the row again later with the same attempt number, by queuing a retry of the attempt before.

    Nothing has ended, so a job keeps its last status.
    """
    row, result = run.row, Result("skipped", f"it asked to run again in {seconds:g} s")
    again_us = None if row.withdrawn else run.finished_us + round(seconds * SECOND_US)
    overrun_slots = _conclude(run._replace(attempt=run.attempt - 1), result, again_us, calendar, changes)
    if row.kind == "job" and row.spec is None and not run.rescheduled:
        changes.update(row.id, {"uncount": run.attempt == 1})  # Its next launch counts it.
    changes.audits.append(Audit(run._replace(skipped_slots=run.skipped_slots + overrun_slots), result))


def _put_back(run: EndedRun, interruptions: int, started: bool, changes: Changes) -> None:
    """Makes the row due again exactly as it was before the launch. Its period is not yet a gap."""
    row, period = run.row, run.period and run.period._replace(is_fixed=False)
    periods.take(row, period, changes)
    if not run.rescheduled:
        changes.update(row.id, {"run_at_us": run.due_us, "interruptions": interruptions})
        changes.update(row.id, {"refire": started or None, "uncount": row.kind == "job" and run.attempt == 1})
        return
    # The job was rescheduled meanwhile and keeps its new time, so the run that is owed gets a row of its own.
    # Launching that row adds nothing to run_count.
    changes.update(row.id, {})  # Every update clears run_id.
    if not row.withdrawn:
        _add_run(run._replace(period=period), run.due_us, run.attempt, changes)


def _conclude(
    run: EndedRun, result: Result, retry_us: int | None, calendar: Calendar, changes: Changes
) -> int:
    """Decides what becomes of the row. Returns how many occurrences passed while a recurring job ran."""
    row = run.row
    changes.update(row.id, {"interruptions": 0, "refire": False})
    # An unmoved run_at means that the claim found no further occurrence.
    recurs = row.spec is not None and row.run_at_us != run.due_us
    if recurs or run.rescheduled:
        if retry_us is not None:
            _add_run(run, retry_us, run.attempt + 1, changes)
        return skip_overrun(run, calendar, changes)

    if retry_us is not None:
        changes.update(row.id, {"run_at_us": retry_us, "scheduled_us": run.scheduled_us})
        changes.update(row.id, {"attempt": run.attempt + 1})
        if not row.backfill:
            changes.update(row.id, {"paused": row.paused})
        if row.kind != "job":
            changes.update(row.id, {"period": run.period})
    elif row.kind == "task":
        changes.delete(row.id)
    elif row.backfill:
        periods.continue_backfill(row, run.period, run.finished_us, changes)
    elif row.kind == "job" or (row.kind != "extra_run" and result.status not in ("ok", "expired")):
        resolve(run, result, changes)  # A failed event stays, so that retry() has its payload.
    else:
        changes.delete(row.id)
    return 0


def resolve(run: EndedRun, result: Result, changes: Changes) -> None:
    """The row has had its last run."""
    resolution = {"ok": "done", "error": "failed"}.get(result.status, result.status)
    changes.update(run.row.id, {"resolution": resolution})
    if run.row.spec is not None and not run.row.withdrawn:
        changes.last_of_spec.append(run)


def skip_overrun(run: EndedRun, calendar: Calendar, changes: Changes) -> int:
    """Moves a job past the occurrences that came due while it ran, and returns how many they were."""
    if run.rescheduled or run.row.catches_up or run.row.run_at_us > run.finished_us:
        return 0
    timetable = Timetable.of(run.row, calendar)
    if timetable is None:
        return 0
    try:
        next_us, passed = timetable.skip_past(run.started_us, run.finished_us)
    except SpecError:
        return 0  # The next claim reports it.
    changes.move_on(run, next_us)
    return passed


def _add_run(run: EndedRun, run_at_us: int, attempt: int, changes: Changes) -> None:
    row = run.row
    changes.extra_runs.append(
        ExtraRun(row.history_id, run_at_us, attempt, run.scheduled_us, row.paused, run.period)
    )
