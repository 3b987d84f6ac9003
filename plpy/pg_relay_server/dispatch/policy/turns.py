"""Whose turn it is: how the free slots of one lane are shared among the sources that have work due.

`deal` is the whole rule, for leases and batches, in a Processor, in `pg_relay work` and in claim().
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

CHANNEL, JOBS, WORKFLOW = "channel", "jobs", "workflow"

# Channels that are outranked still get one slot in this many.
LOW_PRIORITY_SHARE = 10


class Source(NamedTuple):
    """Whose rows they are: a channel's, a role's jobs or a workflow's."""

    kind: str
    name: str
    by_admin: bool = False
    priority: int = 0

    @classmethod
    def named(cls, line_source: str) -> "Source":
        """From what pgrelay._source() says of a job's or a workflow's row."""
        registered_by, kind, name = line_source.split(":", 2)
        return cls(kind, name, registered_by.startswith("admin"))


class Lane(NamedTuple):
    """How many runs may be in progress at once, and how many of those slots a busy source must leave free."""

    size: int
    reserve: int = 0
    for_admins: bool = False
    """The reserve is kept for admins' jobs and workflows. Otherwise it is for any source with no run."""
    sources: int | None = None
    """How many sources there are, if that is known. No slot is kept for one that does not exist."""

    @classmethod
    def of_sessions(cls, size: int) -> "Lane":
        return cls(size, max(size // 4, int(size > 1)), for_admins=True)

    @classmethod
    def of_channels(cls, size: int, channels: int | None = None) -> "Lane":
        """For work that takes no database connection, where the danger is an endpoint that hangs."""
        return cls(size, min(max(size // 10, 3), size // 2), sources=channels)


class Ask(NamedTuple):
    """A line with rows due."""

    source: Source
    is_batch: bool = False
    """A batch takes one slot. A claim is dealt all that it may have, and gives back what it cannot fill."""


class Rota(NamedTuple):
    """What a lane carries over from one deal to the next, so that turns alternate across deals."""

    channel_went_last: bool = True
    passed_over: int = 0
    """Slots that have gone to the highest priority since a lower one had any."""


def deal(
    lane: Lane, running: Mapping[Source, int], asks: Sequence[Ask], rota: Rota, most_batches: int = 0
) -> tuple[list[int], Rota]:
    """How many slots each ask gets. `asks` come in the order in which they were last served.

    Each slot goes to the source with the fewest runs. Among equals, channels alternate with jobs and
    workflows, so that a thousand busy channels delay a job by one turn; then the earliest ask wins.
    """
    running, dealt = Counter(running), [0] * len(asks)
    while True:
        waiting = [n for n, ask in enumerate(asks) if not ask.is_batch or (most_batches and not dealt[n])]
        top = max((asks[n].source.priority for n in waiting if asks[n].source.kind == CHANNEL), default=0)
        room = _Room(lane, running, top)
        able = [n for n in waiting if room.for_source(asks[n].source) > 0]
        if not able:
            return dealt, rota

        channels = [n for n in able if asks[n].source.kind == CHANNEL]
        outranked = [n for n in channels if asks[n].source.priority < top]
        is_contest = 0 < len(outranked) < len(channels)
        if is_contest:
            is_low_turn = rota.passed_over >= LOW_PRIORITY_SHARE - 1
            able = [n for n in able if n not in channels or (n in outranked) == is_low_turn]
        chosen = min(able, key=lambda n: (running[asks[n].source], (n in channels) == rota.channel_went_last))

        source, is_batch = asks[chosen]
        slots = room.for_source(source) if len(waiting) == 1 and not is_batch else 1
        dealt[chosen] += slots
        running[source] += slots
        most_batches -= is_batch
        passed_over = 0 if chosen in outranked else rota.passed_over + (is_contest and chosen in channels)
        rota = Rota(chosen in channels, passed_over)


class _Room:
    """How many more slots a source may take, with these runs in progress."""

    def __init__(self, lane: Lane, running: Counter[Source], top_priority: int) -> None:
        self._lane, self._running, self._top_priority = lane, running, top_priority
        self._free = lane.size - running.total()

    def for_source(self, source: Source) -> int:
        own = self._running[source]
        # Outranked channels count as one source. Otherwise each, having no run, could borrow a slot.
        if self._is_outranked(source):
            own = sum(runs for other, runs in self._running.items() if self._is_outranked(other))
        return self._beside_admins(source, own) if self._lane.for_admins else self._beside_channels(own)

    def _is_outranked(self, source: Source) -> bool:
        return source.kind == CHANNEL and source.priority < self._top_priority

    def _beside_admins(self, source: Source, own: int) -> int:
        """In a lane whose reserve is for admins. `own` is how many runs the source has.

        - A channel or a user's source stays out of the reserve. If it has no run it may borrow one slot of
          that, so that a flood shuts nobody out. Only one slot is lent at a time.
        - While one is lent, admins may go one over the lane's size, so they still have the whole reserve.
        - An admin's workflow leaves half of the reserve to admins' other work.
        - If one source fills the lane, an admin's source that has no run may go one over to get started.
        """
        lane = self._lane
        users_runs = sum(runs for each, runs in self._running.items() if not each.by_admin)
        is_lent = users_runs > lane.size - lane.reserve
        if not source.by_admin:
            return max(self._free - lane.reserve, int(self._free > 0 and not own and not is_lent))
        is_filled_by_one = lane.reserve > 0 and lane.size in self._running.values()
        left_to_others = lane.reserve // 2 if source.kind == WORKFLOW else 0
        may_start = not own and self._free + (is_lent or is_filled_by_one) > 0
        return max(self._free + is_lent - left_to_others, int(may_start))

    def _beside_channels(self, own: int) -> int:
        """In the delivery lane, where the reserve keeps one slot for each source that has no run.

        A source also stops once it has three times as many runs as there are free slots. So one endpoint
        that hangs leaves the others room to run at speed, and several still leave them room to start.
        """
        lane = self._lane
        idle_sources = (
            lane.reserve if lane.sources is None else lane.sources - len(+self._running) - (not own)
        )
        if idle_sources <= 0 or not lane.reserve:
            return self._free
        spare = self._free - min(lane.reserve, idle_sources)
        fair = ceil((3 * self._free - own) / 4)  # The n for which own + n = 3 * (free - n).
        return max(min(spare, fair), int(self._free > 0 and not own))
