"""What the end of a run means for its row: the rules of retrying, restoring and skipping ahead."""

import random
from typing import NamedTuple

from pg_relay_server import calculator
from pg_relay_server.dispatch.changes import Changes, Result
from pg_relay_server.dispatch.statement import Row

SECOND_US = 1_000_000
MAX_BACKOFF_US = 3600 * SECOND_US
MAX_INTERRUPTIONS = 3

_AUDITED = (
    *("run_id", "history_id", "job_name", "channel", "owner", "cause", "attempt", "pid"),
    *("scheduled_us", "started_us", "finished_us"),
)


class Outcome(NamedTuple):
    result: Result
    final: bool = False
    """An error that no retry could mend."""
    blameless: bool = False
    """An interruption that does not count towards MAX_INTERRUPTIONS."""
    started: bool = True
    """False if the action never began, which leaves nothing to audit."""
    as_it_ended: Row | None = None
    """The Run's finished_us and pid, if it is settled some time later."""


class Run(NamedTuple):
    """A run that has ended, with its locked row as that is now."""

    run_id: int
    id: int
    history_id: int
    job_name: str | None
    channel: str
    owner: str
    cause: str
    attempt: int
    interruptions: int
    due_us: int
    scheduled_us: int
    started_us: int
    finished_us: int
    skipped_slots: int
    pid: int | None
    max_retries: int
    retry_delay_us: int
    run_at_us: int = 0
    spec: str | None = None
    zone: str = "UTC"
    withdrawn: bool = False
    rescheduled: bool = False
    """The job was given a new schedule during the run, and that schedule must stand."""
    job_paused: bool = False
    alerts: bool = False
    logs_ok: bool = True

    @property
    def is_job_row(self) -> bool:
        return self.job_name is not None and self.id == self.history_id


def timed_out(seconds: float) -> Outcome:
    hint = "Raise p_timeout; a job with p_detached has no timeout unless it is given one."
    return Outcome(Result("error", f"timed out after {seconds:g} s", "57014", hint=hint))


def backoff_us(delay_us: int, failures: int) -> int:
    """The delay doubles with each failure, up to an hour, and then gains up to a quarter at random."""
    doubled = min(delay_us << min(failures - 1, 32), max(delay_us, MAX_BACKOFF_US))
    return doubled + random.randint(0, doubled // 4)


def settle(run: Run, outcome: Outcome, changes: Changes) -> None:
    result = outcome.result
    interruptions = run.interruptions + (result.status == "interrupted" and not outcome.blameless)
    if result.status == "interrupted" and interruptions >= MAX_INTERRUPTIONS:
        result = result._replace(
            status="error", message=f"interrupted {MAX_INTERRUPTIONS} times in a row; last: {result.message}"
        )

    skipped_slots = run.skipped_slots
    if result.status == "interrupted":
        _restore(run, interruptions, outcome.started, changes)
        skipped_slots = 0  # The re-fire will count them.
    else:
        skipped_slots += _conclude(run, result, outcome.final, changes)
    if outcome.started:
        _audit(run, result, skipped_slots, changes)


def _restore(run: Run, interruptions: int, started: bool, changes: Changes) -> None:
    # After a new schedule the re-fire is a row of its own, whose claim counts nothing: this launch stands.
    changes.update(run.id, uncount=run.is_job_row and run.attempt == 1 and not run.rescheduled)
    if not run.rescheduled:
        changes.update(run.id, run_at_us=run.due_us, interruptions=interruptions, refire=started or None)
    elif not run.withdrawn:
        _add_run(run, run.due_us, run.attempt, changes)


def _conclude(run: Run, result: Result, final: bool, changes: Changes) -> int:
    """Returns how many slots passed while a recurring job ran."""
    failed = result.status == "error"
    retry_us = None
    if failed and not final and not run.withdrawn and run.attempt <= run.max_retries:
        retry_us = run.finished_us + backoff_us(run.retry_delay_us, run.attempt)
    elif failed and run.alerts:
        changes.alert(run.history_id, run.run_id, run.attempt, run.scheduled_us, result)

    changes.update(run.id, interruptions=0, refire=False)
    # An unmoved run_at means that the claim found no further occurrence.
    recurs = run.spec is not None and run.run_at_us != run.due_us
    if recurs or run.rescheduled:
        if retry_us is not None:
            _add_run(run, retry_us, run.attempt + 1, changes)
        return _skip_overrun(run, changes)

    if retry_us is not None:
        changes.update(run.id, run_at_us=retry_us, attempt=run.attempt + 1, scheduled_us=run.scheduled_us)
        changes.update(run.id, paused=run.job_paused)
    elif run.is_job_row or (run.job_name is None and result.status not in ("ok", "expired")):
        # A failed event stays, so that retry() has its payload.
        changes.update(run.id, resolution={"ok": "done", "error": "failed"}.get(result.status, result.status))
    else:
        del changes.updates[run.id]
        changes.deleted.append(run.id)
    return 0


def _skip_overrun(run: Run, changes: Changes) -> int:
    if run.spec is None or run.rescheduled or run.run_at_us > run.finished_us:
        return 0
    try:
        next_us, passed = calculator.skip_past(run.spec, run.started_us, run.finished_us, run.zone)
    except calculator.SpecError:
        return 0  # The next claim reports it.
    changes.update(run.id, run_at_us=next_us, resolution=None if next_us is not None else "done")
    return passed


def _add_run(run: Run, run_at_us: int, attempt: int, changes: Changes) -> None:
    changes.added_runs.append(
        {"job_id": run.history_id, "run_at_us": run_at_us, "attempt": attempt}
        | {"scheduled_us": run.scheduled_us, "paused": run.job_paused}
    )


def _audit(run: Run, result: Result, skipped_slots: int, changes: Changes) -> None:
    logged = run.logs_ok or result.status != "ok" or result.message is not None
    if logged:
        changes.audits.append(
            {field: getattr(run, field) for field in _AUDITED}
            | result.fields()
            | {"skipped_slots": skipped_slots}
        )
    if run.job_name is not None:
        changes.update(run.history_id, last_status=result.status, last_run_us=run.started_us)
        changes.update(run.history_id, last_run_id=run.run_id if logged else None)
