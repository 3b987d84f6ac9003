"""How big a line's next batch is, and how many it may run at once."""

import time
from dataclasses import dataclass

# A batch's own statements and its commit cost as much as 40 events. Larger batches gained nothing more.
MAX_BATCH = 480
# A batch should take about this long, since it keeps its events' locks until it ends.
BATCH_SECONDS = 0.025
# For every CROWD batches that a line has running, each may take BATCH_SECONDS longer, up to fourfold.
# Otherwise starting so many short batches would fill the CPU.
CROWD = 15
# Actions this quick are bound by CPU and WAL, where more than a few sessions only contend.
QUICK_EVENT_SECONDS = 0.001
MAX_QUICK_SESSIONS = 3
# After a batch has met another's locks, the channel runs one batch at a time for this long.
SERIAL_SECONDS = 5


@dataclass
class Pace:
    size: int = 0
    """How many events the next batch takes; 0 before the first."""
    quick: bool = False
    """The last batch took under QUICK_EVENT_SECONDS an event."""
    running: int = 0
    sharing: int = 0
    """How many of the running batches may have several events."""
    places: int = 1
    """How many batches the guards of its keys or limits allow at once, if it has any."""
    serial_until: float = 0
    in_trouble: int = 0
    """Batches that were lost or could not begin. No other starts meanwhile, as it would fail the same way."""
    was_declined: bool = False
    """The line has due events but could not start another batch, so it asks again when one ends."""

    @property
    def may_start(self) -> bool:
        if self.in_trouble or (self.sharing and time.monotonic() < self.serial_until):
            return False
        return not self.quick or self.sharing < MAX_QUICK_SESSIONS

    def learn(self, ran: int, more: bool, seconds: float, gave_way: bool) -> None:
        """Batches start at one event and grow in a backlog, so slow actions spread over the sessions."""
        seconds_each = seconds / max(ran, 1)
        self.quick = seconds_each < QUICK_EVENT_SECONDS
        if gave_way:
            self.size = max(min(ran, self.size // 2), 1)
            self.serial_until = time.monotonic() + SERIAL_SECONDS
        else:
            fits = int(BATCH_SECONDS * min(1 + self.running // CROWD, 4) / max(seconds_each, 1e-6))
            self.size = max(min(ran * (4 if more else 1), fits, MAX_BATCH), 1)
