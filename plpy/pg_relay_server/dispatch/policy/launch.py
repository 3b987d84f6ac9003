"""Which due rows are launched, and where that leaves their jobs."""

from pg_relay_server.dispatch.policy import periods
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.finish import EXPIRED, Outcome, record
from pg_relay_server.dispatch.policy.rows import SECOND_US, Candidate, EndedRun, Launch, QueueRow
from pg_relay_server.dispatch.policy.timetable import Calendar, Timetable
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.schedules.errors import SpecError


def advance_all(due: list[Candidate], now_us: int, calendar: Calendar, changes: Changes) -> list[Launch]:
    """The rows that may be launched, at most one for each job."""
    first_of_each_job: dict[int, Candidate] = {}
    for candidate in due:
        first_of_each_job.setdefault(candidate.row.history_id, candidate)
    launches = (advance(candidate, now_us, calendar, changes) for candidate in first_of_each_job.values())
    return [launch for launch in launches if launch]


def advance(candidate: Candidate, now_us: int, calendar: Calendar, changes: Changes) -> Launch | None:
    """Works out a launch: the occurrence that it is for, its period, and when its job is next due.

    None if the row has expired, is too late, has a broken spec, or is a backfill with nothing left. Only then
    is anything added to `changes`: a launch is written with its lease.
    """
    row = candidate.row
    timetable = Timetable.of(row, calendar)
    scheduled_us = row.scheduled_us or (timetable.occurrence(row.run_at_us) if timetable else row.run_at_us)

    def end(result: Result, skipped_slots: int = 0) -> EndedRun:
        run = EndedRun.without_lease(row, candidate.run.run_id, scheduled_us, now_us)
        record(run._replace(skipped_slots=skipped_slots), result, changes)
        return run

    if candidate.expired:
        end(EXPIRED)
        (changes.deleted_jobs if row.kind == "job" else changes.deleted).append(row.id)
        return None

    lateness_us = now_us - row.run_at_us
    try:
        # A job that catches up goes on from this occurrence, and so passes none over.
        after_us = row.run_at_us if row.catches_up else now_us
        next_us = timetable.next_after(after_us) if timetable else None
        may_have_missed = after_us - row.run_at_us >= SECOND_US
        missed = timetable.skip_past(row.run_at_us, now_us)[1] if timetable and may_have_missed else 0
        on_time = timetable is not None and not missed and row.attempt == 1
        # The period of a job's last run reaches up to now, as no later run could take the rest.
        as_of_us = now_us if timetable and next_us is None else candidate.as_of_us or now_us
        period = periods.of_launch(row, scheduled_us, as_of_us, calendar, on_time=on_time)
    except SpecError as error:
        end(Result("error", error.message, "22023", hint=error.hint))
        changes.update(row.id, {"resolution": "broken"})
        return None

    if row.backfill:
        if period is None:
            changes.delete(row.id)
            return None
        scheduled_us = period.to_us

    allowed_us = candidate.max_lateness_us
    if allowed_us is not None and lateness_us > allowed_us and _may_be_skipped(row):
        # The latest of the occurrences that have passed since then may still be in time.
        if timetable and (timely_us := timetable.last_within(now_us - allowed_us, now_us)):
            next_us, missed = timely_us, max(missed - 1, 0)
        late = f"it was {lateness_us / SECOND_US:.1f} s late, which is more than p_max_lateness"
        skipped = end(Result("skipped", late), missed)
        if row.kind == "job":
            changes.move_on(skipped, next_us)
        else:
            changes.delete(row.id)
        return None
    return Launch(candidate, scheduled_us, next_us, missed, period)


def _may_be_skipped(row: QueueRow) -> bool:
    """p_max_lateness skips an occurrence or a retry, but no manual run, backfill or interrupted run."""
    return (row.kind == "job" or row.attempt > 1) and not row.backfill and not row.refire


def refused(reason: str) -> Outcome:
    hint = "Restore the role or the membership, or register the job again."
    return Outcome(Result("error", reason, "42501", hint=hint))
