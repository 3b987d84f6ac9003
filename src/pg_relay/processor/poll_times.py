"""When to poll although no line is due, and how much a poll may carry."""

import time

from pg_relay_server.dispatch.protocol import Answer

RECOVER_SECONDS = 1.0
# How soon to repeat a report whose rows another transaction had locked.
DEFERRED_SECONDS = 0.1
# A killed Processor's SQL usually ends within half a second, and `once` stays to fire those runs again.
ONCE_ORPHAN_SECONDS = 3.0
_NEVER = float("inf")
_UNLIMITED = 1 << 20


class PollTimes:
    """Every time here is by time.monotonic()."""

    def __init__(self) -> None:
        self.recover_at, self._report_at = 0.0, _NEVER
        self._orphans_seen_at: float | None = None
        self.dying = 0
        self.limit = _UNLIMITED
        """The most runs that a poll may report, and the most that it may ask of each line."""

    @property
    def next_at(self) -> float:
        return min(self._report_at, self.recover_at)

    @property
    def expects_recovery(self) -> bool:
        seen_at = self._orphans_seen_at
        return seen_at is not None and time.monotonic() < seen_at + ONCE_ORPHAN_SECONDS

    def timed_out(self) -> None:
        """After a poll times out, the next carries no runs. If that times out too, the next carries one."""
        self.limit = 0 if self.limit else 1

    def answered(self, answer: Answer, *, recovered: bool) -> None:
        now = time.monotonic()
        self.limit = min(max(4 * self.limit, 1), _UNLIMITED)
        self._report_at = now + DEFERRED_SECONDS if answer.deferred else _NEVER
        if answer.recover_seconds is not None:
            self.recover_at, self.dying = now + answer.recover_seconds, answer.dying
            self._orphans_seen_at = self._orphans_seen_at or now
        elif recovered:
            self.recover_at, self.dying, self._orphans_seen_at = now + RECOVER_SECONDS, answer.dying, None
