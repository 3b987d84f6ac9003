"""When a line that has keys or limits is served by batches, and when by claims.

A batch of such a line holds guards until it commits, and runs in turn what leases would run side by side.
That pays only in a backlog of quick events. So the line starts with claims, and a quick run with more behind
it starts a spell of batches. The claim after each spell leases what no batch takes, searches for free keys,
and lets other lines have the guards. Times are seconds on the claimer's own clock.
"""

from dataclasses import dataclass

# The claim between two spells costs about 5 ms.
SPELL_SECONDS = 0.25
# The slots of that claim. With one, it would never search behind the front of the line. With all, the next
# spell would start on a cold session.
SLOTS_BETWEEN_SPELLS = 2
# A lease costs about a millisecond. It pays when the events that could run side by side add up to this.
WORTH_A_LEASE_SECONDS = 0.004
# After a slow batch the line stays with claims, twice as long each time.
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 0.01, 5.0
# The rest after an empty batch. A backlog that no batch can take would otherwise try one after every run.
EMPTY_REST_SECONDS = 0.05


@dataclass
class Spells:
    is_on: bool = False
    has_backlog: bool = False
    """The last claim left rows that were due."""
    was_quick: bool = False
    """The last spell had a quick batch and no slow one, so the claim after it need take only a few rows."""
    prefers_leases: bool = False
    """The last spell was slow or took nothing, so the line's backlog is one for leases."""
    _ends_at: float = 0
    _rests_until: float = 0
    _rest_seconds: float = FIRST_REST_SECONDS

    def run_was_quick(self, now_at: float) -> None:
        if self.has_backlog and not self.is_on and now_at >= self._rests_until:
            self.is_on, self.was_quick = True, False
            self._ends_at = now_at + SPELL_SECONDS

    def batch_ended(self, now_at: float, ran: int, seconds: float, width: int) -> None:
        """`width` is how many of its events leases could have run at once."""
        if seconds / ran * width > WORTH_A_LEASE_SECONDS:
            self.rest(now_at)
        elif self.is_on:
            self.is_on, self.was_quick, self._rest_seconds = now_at < self._ends_at, True, FIRST_REST_SECONDS
            self.prefers_leases = False

    def found_nothing(self, now_at: float) -> None:
        self.is_on = False
        if not self.was_quick:
            self.prefers_leases = True
            self._rests_until = max(self._rests_until, now_at + EMPTY_REST_SECONDS)

    def rest(self, now_at: float) -> None:
        self.prefers_leases = True
        self.is_on, self.was_quick, self._rests_until = False, False, now_at + self._rest_seconds
        self._rest_seconds = min(self._rest_seconds * 2, LONGEST_REST_SECONDS)
