"""Noticing that the server's clock has gone back, and bringing back the rows that it left in the future."""

from pg_relay_server.dispatch.policy import clock as policy
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.protocol import ClockWatch
from pg_relay_server.dispatch.store import calendar, clock, ended
from pg_relay_server.dispatch.store.changes import write

# A row may be locked at the first look, or be committed after it. Looks are about a second apart.
_LOOKS_AFTER_A_STEP = 10


def watch(seen: ClockWatch | None, now_us: int, *, may_look: bool) -> ClockWatch | None:
    """Looks for stranded rows only after the clock is seen to go back, since that reads every waiting row.

    `seen` has the latest time that this claimer saw. Without it, the audit log and the jobs are asked.
    """
    future_us = now_us + policy.SMALL_STEP_US
    if seen is None and not may_look:
        return None
    if seen.latest_us > future_us if seen else clock.has_been_later_than(future_us):
        seen = ClockWatch(now_us, _LOOKS_AFTER_A_STEP)
    latest_us, looks_left = seen or (now_us, 0)
    if may_look and looks_left > 0:
        changes = Changes()
        for stranded in clock.lock_stranded(future_us):
            policy.bring_back(stranded, now_us, calendar, ended.new_run_id, changes)
        write(changes)
        # A run that was launched before the step leaves its job in the future when it ends.
        if not changes.updates and not clock.has_run_launched_after(future_us):
            looks_left -= 1
    return ClockWatch(max(latest_us, now_us), looks_left)
