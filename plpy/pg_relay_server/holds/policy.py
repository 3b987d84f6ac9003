"""Whether a due row must wait, until when, and why."""

from typing import NamedTuple

from pg_relay_server.holds.plan import Plan
from pg_relay_server.schedules.errors import quoted


class Hold(NamedTuple):
    """The column `hold`. Once the row is released, only `key` and the last three fields are left."""

    key: str = "released"
    """Or window, thawed, or "freeze" and that freeze's version."""
    reason: str | None = None
    hint: str | None = None
    since_us: int | None = None
    excused_us: int | None = None
    """Up to then the row waits on purpose, and is not late."""
    thaw_us: int | None = None
    """When its freeze ends. This outlasts drop_freeze(), which must not start a night job by day."""


class Wait(NamedTuple):
    until_us: int
    hold: Hold


def planned_wait(plan: Plan, due_us: int, now_us: int, before: Hold) -> Wait | None:
    """For a freeze, or else for the window."""
    freeze = plan.freeze_over(due_us, now_us)
    thaw_us = max(freeze.to_us if freeze else due_us, before.thaw_us or due_us)
    if thaw_us > due_us and (until_us := plan.first_after_thaw(due_us, thaw_us)) > now_us:
        hold = Hold("thawed", "it came due during a freeze", since_us=now_us, thaw_us=thaw_us)
        if freeze:
            hold = hold._replace(
                key=f"freeze {freeze.version}", reason=f"freeze {quoted(freeze.name)} holds it"
            )
    elif (until_us := plan.opening_at(now_us).opens_us) > now_us:
        since_us = before.since_us if before.thaw_us and before.thaw_us > due_us else now_us
        hold = Hold("window", f"its window {quoted(str(plan.window))} is closed", since_us=since_us)
    else:
        return None
    return Wait(until_us, hold._replace(excused_us=until_us))
