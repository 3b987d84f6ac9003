"""Whether a due row must wait, until when, and why."""

from collections.abc import Iterable
from typing import NamedTuple

from pg_relay_server.holds.plan import Plan
from pg_relay_server.schedules.civil import SECOND_US
from pg_relay_server.schedules.errors import quoted

# How long after a period's end a transaction that has written nothing is waited for. It may be about to
# write, but it is more likely a report or a dump. On another server, executors/late_commits.py waits as long.
_READER_WAIT_US = 60 * SECOND_US
# A wait with no known end is looked at again after a quarter of its length so far, within these bounds.
# That is about 40 looks in the first four minutes, and then one a minute, each of which updates one row.
_SOONEST_LOOK_US, _LATEST_LOOK_US = 20_000, 60 * SECOND_US


class Hold(NamedTuple):
    """The column `hold`. Once the row is released, only its first four fields are left."""

    key: str = "released"
    """What holds the row: "window", "requires", "commits", "freeze VERSION", or "thawed" once that is gone.

    "released" means that nothing does, and is also the key of a row that was never held.
    """
    since_us: int | None = None
    """When the row began to wait."""
    excused_us: int | None = None
    """From `since_us` up to then the row waits on purpose, and is not late."""
    thaw_us: int | None = None
    """When its freeze ends. This outlasts drop_freeze(), which must not start a night job by day."""
    reason: str | None = None
    hint: str | None = None
    as_of_us: int | None = None
    """When a wait with no known end began. Its period stays as it was then, or it might never be ready."""
    late_us: int | None = None
    """Since when a wait with no known end counts as lateness, if it does."""
    clear_us: int | None = None
    """Transactions that were prepared after this time are not waited for. See wait_for_commits()."""
    kept_as_of_us: int | None = None
    """The `as_of_us` of an earlier wait, while the row goes on to wait for a window or a freeze."""


class Wait(NamedTuple):
    until_us: int
    hold: Hold


class Unmet(NamedTuple):
    """A required job that has not covered a period."""

    name: str
    trouble: str | None
    """Why that job will not cover the period by itself, or is late. None if it is on its way."""


class Transaction(NamedTuple):
    """An open transaction, in a database that a job works in."""

    at_us: int
    """When it began, or if it is prepared, when it became so."""
    is_prepared: bool
    has_written: bool
    job_name: str | None
    """The workflow whose step it belongs to, if any."""
    who: str
    hint: str


def planned_wait(plan: Plan, due_us: int, now_us: int, before: Hold) -> Wait | None:
    """The wait for a freeze to end, or else for the window to open. None if neither holds the row."""
    freeze = plan.freeze_over(due_us, now_us)
    thaw_us = max(freeze.to_us if freeze else due_us, before.thaw_us or due_us)
    if thaw_us > due_us and (until_us := plan.first_after_thaw(due_us, thaw_us)) > now_us:
        key, reason = "thawed", "it came due during a freeze"
        if freeze:
            key, reason = f"freeze {freeze.version}", f"freeze {quoted(freeze.name)} holds it"
        return Wait(until_us, Hold(key, _since(before, now_us), until_us, thaw_us, reason))
    if (until_us := plan.opening_at(now_us).opens_us) > now_us:
        reason = f"its window {quoted(str(plan.window))} is closed"
        return Wait(until_us, Hold("window", _since(before, now_us), until_us, reason=reason))
    return None


def wait_for_requirement(unmet: Unmet, due_us: int, now_us: int, before: Hold) -> Wait:
    """The row is not late while the other job is on its way."""
    reason = f"it requires job {quoted(unmet.name)}, which {unmet.trouble or 'has yet to cover its period'}"
    hint = "It starts by itself once that job has covered the period, or its gap has been dismissed."
    until_us, hold = _look_again(Hold("requires", reason=reason, hint=hint), due_us, now_us, before)
    return Wait(until_us, hold if unmet.trouble else hold._replace(late_us=None, excused_us=until_us))


def wait_for_commits(
    open_now: Iterable[Transaction], end_us: int, due_us: int, now_us: int, before: Hold
) -> Wait | None:
    """For the transactions that began before a period's end. `open_now` has the oldest first.

    Nothing says when a prepared transaction began. So every one counts that was prepared by the time at
    which the others were over.
    """
    others = [each for each in open_now if not each.is_prepared and each.at_us < end_us]
    blockers = [each for each in others if each.has_written or now_us < end_us + _READER_WAIT_US]
    prepared = [each for each in open_now if each.is_prepared]
    clear_us = None
    if not blockers and prepared:
        clear_us = before.clear_us or prepared[-1].at_us
        blockers = [each for each in prepared if each.at_us <= clear_us]
    if not blockers:
        return None
    reason = f"{blockers[0].who} began before its period ended, and may yet commit rows of it"
    hint = f"{blockers[0].hint} With p_settle := false the job does not wait, and can miss those rows."
    return _look_again(Hold("commits", reason=reason, hint=hint, clear_us=clear_us), due_us, now_us, before)


def _look_again(hold: Hold, due_us: int, now_us: int, before: Hold) -> Wait:
    as_of_us = before.as_of_us or now_us
    excused_us = before.excused_us and min(before.excused_us, now_us)
    until_us = now_us + min(max((now_us - as_of_us) // 4, _SOONEST_LOOK_US), _LATEST_LOOK_US)
    hold = hold._replace(since_us=_since(before, now_us), excused_us=excused_us, as_of_us=as_of_us)
    return Wait(until_us, hold._replace(late_us=max(due_us, excused_us or due_us)))


def _since(before: Hold, now_us: int) -> int:
    """One wait may follow another, with no run between."""
    return before.since_us if before.since_us and before.key != "released" else now_us
