"""When a line that has keys or limits is served by batches, and when by claims.

Such a batch locks the guards of its keys or limits until it commits, and runs one after another the events
that leases would run side by side. That is faster only in a backlog of quick events. So a line starts with
claims. When one of its runs is quick and more rows are due, it changes to batches for SPELL_SECONDS: a spell.
Then one claim leases the rows that no batch can take, and other lines get a chance at the guards.

Times are seconds on the claimer's own clock.
"""

from dataclasses import dataclass

# The claim between two spells costs about 5 ms.
SPELL_SECONDS = 0.25
# The most slots that this claim gets. With one, the line's first row would fill it, and it would never search
# for the free keys behind. With all, the next spell would start on a session that has cached no plans.
SLOTS_BETWEEN_SPELLS = 2
# A batch is slow if its time per event, times the events that leases could run at once, is more than this.
# A lease costs about a millisecond.
WORTH_A_LEASE_SECONDS = 0.004
# After a slow batch the line stays with claims, twice as long each time.
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 0.01, 5.0
# The rest after an empty batch. A backlog that no batch can take would otherwise try one after every run.
EMPTY_REST_SECONDS = 0.05


@dataclass
class Spells:
    """One line's choice between batches and claims."""

    is_on: bool = False
    """A spell is in progress, so the line's slots go to batches."""
    has_backlog: bool = False
    """The last claim left rows that were due."""
    was_quick: bool = False
    """The last spell had a quick batch and no slow one, so the claim after it need take only a few rows."""
    prefers_leases: bool = False
    """The last spell was slow or took nothing, so claims should take the line's backlog."""
    _ends_at: float = 0
    _rests_until: float = 0
    _rest_seconds: float = FIRST_REST_SECONDS

    def run_was_quick(self, now_at: float) -> bool:
        """True if that begins a spell."""
        begins = self.has_backlog and not self.is_on and now_at >= self._rests_until
        if begins:
            self.is_on, self.was_quick = True, False
            self._ends_at = now_at + SPELL_SECONDS
        return begins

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
        """Ends the spell after a batch that was slow, lost or cancelled, and puts off the next."""
        self.prefers_leases = True
        self.is_on, self.was_quick, self._rests_until = False, False, now_at + self._rest_seconds
        self._rest_seconds = min(self._rest_seconds * 2, LONGEST_REST_SECONDS)
