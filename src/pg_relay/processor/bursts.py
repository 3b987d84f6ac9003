"""Getting ready for many jobs that are due together: sessions are opened, and the claim starts early.

A claim takes 0.2 ms a job, during which no session has anything to do. With the early claim 1,000 jobs take
179 ms, and without it 327.
"""

import time
from collections.abc import Sequence

from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import Server
from pg_relay_server.dispatch.policy import sessions
from pg_relay_server.dispatch.policy.lines import Clock
from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.dispatch.protocol import INLINE, Burst, Line

# Each line's timer was set by an answer of its own, so those of one instant differ a little.
_TIMER_SLACK_SECONDS = 0.01
# How many lines a poll looks for bursts in, and how often. It reads up to a thousand rows of each.
_MAX_LINES, _LOOK_SECONDS = 32, 0.5


class Bursts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.claim_at = float("inf")
        """When to start claiming the next burst."""
        self._look_at, self._due_at, self._due_us = 0.0, 0.0, 0

    def lines_ahead(self) -> list[Line]:
        """The lines of jobs that will soon be due, a few times a second."""
        if time.monotonic() < self._look_at:
            return []
        soon = self._context.lines.due_soon(time.monotonic() + sessions.FORESIGHT_US / SECOND_US)
        # Only jobs and steps that have no key wait on a track with their lane's name, inline or detached.
        soon = [each for each in soon if each.share.lane.partition("@")[0] == each.line.track]
        lines = [each.line for each in soon[:_MAX_LINES]]
        self._look_at = time.monotonic() + _LOOK_SECONDS if lines else 0
        return lines

    def prepare(self, bursts: Sequence[Burst], clock: Clock, server: Server) -> None:
        context, free = self._context, self._context.capacity.free
        if (wanted := min(sessions.pooled_for(bursts), free[INLINE])) > 0:
            context.spawn(context.pool.grow(server, context.busy_sessions + wanted))
        for name, target in {(burst.kind.server, burst.target) for burst in bursts}:
            there = context.remote(name, target) if name and target else server
            theirs = [burst for burst in bursts if burst.kind.server == name and (target or not name)]
            if logins := sessions.logins_for(theirs, free):
                context.spawn(context.logins.prepare(there, logins, context.config.max_sessions))
        # An early claim delays all other work, so another server's jobs count only once it has let us log in.
        ready = [each for each in bursts if not each.kind.server or context.logins.has_ready(each.kind)]
        if early := sessions.early_claim(ready):
            self._due_us, lead_us = early
            self._due_at, self.claim_at = clock.local(self._due_us), clock.local(self._due_us - lead_us)

    def take(self) -> int | None:
        """The instant of a burst, once, when it is time to claim it. Its lines are then due."""
        if time.monotonic() < self.claim_at:
            return None
        self.claim_at = float("inf")
        self._context.lines.fire_timers(self._due_at + _TIMER_SLACK_SECONDS)
        return self._due_us
