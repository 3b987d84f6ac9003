"""A claimer's table of lines: which have rows due, when the others will, and where to look in each.

Sweeps, wake-ups and the answers to claims feed it. It only says where to look, so losing it loses no work.
A line is due (it gets slots in the next deal), blocked (its due rows could not start), or idle, perhaps with
a timer for its next row.
Times that end in `_at` are seconds on the claimer's own clock.
"""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from pg_relay_server.dispatch.policy.batching import SLOTS_BETWEEN_SPELLS, Spells
from pg_relay_server.dispatch.policy.capacity import Capacity, Share
from pg_relay_server.dispatch.policy.rows import SECOND_US, WORKFLOWS
from pg_relay_server.dispatch.policy.turns import CHANNEL, WORKFLOW, Ask, Lane, Source
from pg_relay_server.dispatch.protocol import (
    DELIVERY,
    DETACHED,
    INLINE,
    SESSION_LANE_TYPES,
    START,
    WORKFLOW_ROWS,
    Front,
    Head,
    KeySearch,
    Line,
    Position,
    Want,
)

# How many sources of each Entry.rank a deal chooses among. This bounds the lines in a poll, at 0.5 ms each.
SOURCES_IN_A_DEAL = 32
# Transactions commit a little out of order, so a cursor stays this far behind the clock.
COMMIT_LAG_US = 250_000
# Sweeps leave out the lines that are due later than this, and no timer is set for them.
HORIZON_SECONDS = 60
FORGET_SECONDS = 600
# A step of a KeySearch takes about 4 ms. The next search waits this long for each step that found no row.
SEARCH_REST_SECONDS = 0.04
# How many rows of workflows and their runs one poll attends to.
WORKFLOW_LANE = Lane(100)
# A workflow's claims are kept short while another source has been served, or will be due, within this time.
COMPANY_SECONDS = 3
_FIRST_TURN = -(2**62)

Rank = tuple[str, bool, bool, int]


def recent_position(now_us: int) -> Position:
    """The furthest that a claim moves a cursor."""
    return now_us - COMMIT_LAG_US, 0


class Clock(NamedTuple):
    """The claimer's time and the server's. The first is read before the poll, so timers err early."""

    local_at: float
    server_us: int

    def local(self, at_us: int) -> float:
        return self.local_at + (at_us - self.server_us) / SECOND_US


@dataclass(eq=False)
class Entry:
    """What the claimer knows of one line."""

    line: Line
    action_type: str
    may_batch: bool
    needs_guards: bool
    share: Share
    cursor: Position | None = START
    """Where the next claim starts to read. None while a claim is in flight, as its answer has a new one."""
    asked_from: Position = START
    """The cursor that the latest claim was given. A second claim uses it while the first is in flight."""
    search: KeySearch | None = None
    fruitless_steps: int = 0
    next_search_at: float = 0
    timer_at: float | None = None
    seen_at: float = 0
    turn: int = 0
    """Orders the lines by when they were last served. The lowest goes first."""
    spells: Spells = field(default_factory=Spells)

    @property
    def is_batch(self) -> bool:
        """Whether its next slot goes to a batch."""
        return self.may_batch and (self.spells.is_on or not self.needs_guards)

    @property
    def prefetches(self) -> bool:
        """Whether a claim leases several runs to each session, rather than leave the backlog to batches.

        A channel that has batches prefetches only after a spell has gone badly. A workflow's line prefetches
        until one has gone well, since batches may be unable to take its steps.
        """
        if self.line.source:
            return not self.spells.was_quick
        return not self.may_batch or self.spells.prefers_leases

    @property
    def rank(self) -> Rank:
        """All that a deal tells lines apart by, so it need see only the first few lines of each rank."""
        source = self.share.source
        return self.share.lane, source.kind == CHANNEL, source.by_admin, source.priority


class Lines:
    def __init__(self, capacity: Capacity, *, may_rest: bool = True) -> None:
        """`may_rest` is False under --once, which would exit during a rest between two key searches."""
        self._capacity, self._may_rest = capacity, may_rest
        self._entries: dict[Line, Entry] = {}
        self._due: defaultdict[Rank, OrderedDict[Entry, None]] = defaultdict(OrderedDict)
        self._timers: list[tuple[float, int, Entry]] = []
        self._blocked: dict[Entry, str] = {}
        """Lines whose due rows could not start, each with its Front's blocked_by."""
        self._served_at: dict[Source, float] = {}
        """When the last two sources to be served were served. `_has_company` needs no more."""
        self._numbers = count(1)
        self._clock = Clock(0, 0)
        self.has_dead_rows = False
        """Dead rows make it slow to read a line from its start, so a wake-up looks only at recent rows."""

    def swept(self, heads: Iterable[Head], clock: Clock) -> None:
        self._clock = clock
        for head in heads:
            entry = self._entry_for(head)
            entry.seen_at = clock.local_at
            self._lower(entry, (head.run_at_us, 0))
            if head.run_at_us <= clock.server_us:
                self._make_due(entry)
            else:
                self._set_timer(entry, head.run_at_us)

    def woken(self, line: Line) -> bool:
        """A NOTIFY says that the line has a new row. False if no sweep has shown that line yet."""
        if entry := self._entries.get(line):
            self.look_again(line, recent_position(self._clock.server_us) if self.has_dead_rows else START)
        return entry is not None

    def look_again(self, line: Line, back_to: Position | None = None) -> None:
        """Makes the line due. `back_to` moves its cursor back, for a row that may have returned there."""
        if entry := self._entries.get(line):
            if back_to:
                self._lower(entry, back_to)
            self._make_due(entry)

    def run_ended(self, line: Line) -> None:
        """Makes due the lines that this line's run may have blocked, by its channel's limit or by its job."""
        for entry, reason in list(self._blocked.items()):
            is_same_owner = line.source != "" and entry.line.source == line.source
            if entry.line.channel == line.channel and (
                reason == "limit" or (reason == "rows" and is_same_owner)
            ):
                self._make_due(entry)

    def run_was_quick(self, entry: Entry, now_at: float) -> None:
        """If a spell begins, its first batch is part of the turn that the run had.

        Otherwise each of a thousand busy channels would lease one event before any of them ran a batch.
        """
        if entry.spells.run_was_quick(now_at) and self._entries.get(entry.line) is entry:
            self._make_due(entry)
            self._due[entry.rank].move_to_end(entry, last=False)
            entry.turn = _FIRST_TURN

    def guards_freed(self, line: Line) -> None:
        """After this line's spell, makes due a few of the lines that its guards may have blocked."""
        blocked = self._blocked.items()
        waiting = (each for each, reason in blocked if reason == "rows" or each.line.channel == line.channel)
        for entry in list(islice(waiting, SOURCES_IN_A_DEAL)):
            self._make_due(entry)

    def fire_timers(self, until_at: float) -> None:
        while self._timers and self._timers[0][0] <= until_at:
            at, _, entry = heapq.heappop(self._timers)
            if entry.timer_at == at:
                entry.timer_at = None
                self._make_due(entry)

    def deal(
        self, most_batches: int = 0, must_wait: Callable[[Entry], bool] = lambda _: False
    ) -> list[tuple[Entry, int]]:
        """Gives free slots to due lines. One that gets any stops being due, until an answer or a wake-up.

        A line keeps its turn while its next batch `must_wait`.
        """
        dealt: list[tuple[Entry, int]] = []
        for lane in {rank[0] for rank, entries in self._due.items() if entries}:
            entries = [
                entry
                for entry in sorted(self._first_in_turn(lane), key=lambda entry: entry.turn)
                if not entry.is_batch or (most_batches and not must_wait(entry))
            ]
            asks = [Ask(entry.share.source, entry.is_batch) for entry in entries]
            dealt += zip(entries, self._capacity.deal(lane, asks, most_batches), strict=True)
        dealt = [(entry, slots) for entry, slots in dealt if slots]
        for entry, _ in dealt:
            del self._due[entry.rank][entry]
        return dealt

    def want(self, entry: Entry, slots: int) -> Want:
        """What a poll asks of the line. The cursor is cleared, so that the answer can move it forward.

        A wake-up may set it before that answer comes, and then the earlier of the two positions is kept.
        """
        entry.asked_from, entry.cursor = entry.cursor or entry.asked_from, None
        is_resting = self._may_rest and self._clock.local_at < entry.next_search_at
        where = entry.asked_from, entry.search, is_resting
        slots = (
            min(slots, SLOTS_BETWEEN_SPELLS) if entry.spells.was_quick and not entry.line.source else slots
        )
        is_brief = self._has_company(entry.share.source)
        return Want(entry.line, entry.action_type, slots, *where, entry.prefetches, is_brief)

    def answered(self, entry: Entry, front: Front, clock: Clock | None = None) -> None:
        self._clock = clock or self._clock
        entry.search, entry.seen_at = front.search, self._clock.local_at
        if front.search:
            entry.fruitless_steps += not front.was_served
        elif entry.fruitless_steps:
            entry.next_search_at = entry.seen_at + SEARCH_REST_SECONDS * entry.fruitless_steps
            entry.fruitless_steps = 0
        self._lower(entry, front.cursor or recent_position(self._clock.server_us))
        self._blocked.pop(entry, None)
        entry.spells.has_backlog = entry.may_batch and (front.more or front.blocked_by in ("limit", "rows"))
        if front.was_served:
            entry.turn = next(self._numbers)
            self._served_at.pop(entry.share.source, None)
            self._served_at = dict([*self._served_at.items(), (entry.share.source, entry.seen_at)][-2:])
        if front.more:
            self._make_due(entry)
        elif front.blocked_by:
            self._blocked[entry] = front.blocked_by
        if front.next_us is not None:
            self._set_timer(entry, front.next_us)

    def forget_idle(self, now_at: float) -> None:
        for entry in list(self._entries.values()):
            if entry.seen_at < now_at - FORGET_SECONDS and entry not in self._due[entry.rank]:
                self._forget(entry)

    def due_soon(self, until_at: float) -> list[Entry]:
        return [entry for at, _, entry in self._timers if at == entry.timer_at and at <= until_at]

    @property
    def next_timer_at(self) -> float:
        return self._timers[0][0] if self._timers else float("inf")

    @property
    def due_count(self) -> int:
        return sum(map(len, self._due.values()))

    @property
    def has_due_jobs(self) -> bool:
        return any(entries for (_, is_channel, _, _), entries in self._due.items() if not is_channel)

    @property
    def has_due(self) -> bool:
        """Leaves out the lines of a lane that has no slots at all."""
        return any(entries and self._capacity.lanes[rank[0]].size for rank, entries in self._due.items())

    def has_blocked(self, besides: Line) -> bool:
        return any(entry.line != besides for entry in self._blocked)

    @property
    def is_throttled(self) -> bool:
        """Due rows wait for a rate limit, which will let more start within the horizon."""
        return any(reason == "rate" and entry.timer_at is not None for entry, reason in self._blocked.items())

    def _has_company(self, source: Source) -> bool:
        """Whether this is a workflow whose long claims would make another source's work late."""
        if source.kind != WORKFLOW:
            return False
        coming = [(entry.share.source, at) for at, _, entry in self._timers[:3]]  # The top of the heap.
        return any(
            other != source and abs(at - self._clock.local_at) < COMPANY_SECONDS
            for other, at in (*self._served_at.items(), *coming)
        )

    def _first_in_turn(self, lane: str) -> Iterator[Entry]:
        """The due lines of each rank, longest waiting first. It stops once they could use every free slot."""
        running = self._capacity.running[lane]
        for rank, entries in self._due.items():
            wanted = min(self._capacity.free[lane] + 1, SOURCES_IN_A_DEAL) if rank[0] == lane else 0
            for entry in entries:
                if wanted <= 0:
                    break
                yield entry
                wanted -= entry.share.source not in running

    def _entry_for(self, head: Head) -> Entry:
        """The line's entry. It is replaced if register_channel() has changed what the entry records."""
        facts = head.action_type, head.is_batch, head.needs_guards, self._share_of(head)
        entry = self._entries.get(head.line)
        if entry and (entry.action_type, entry.may_batch, entry.needs_guards, entry.share) == facts:
            return entry
        if entry:
            self._forget(entry)
        # It has never been served, so its turn comes before that of any line that has.
        turn = _FIRST_TURN + next(self._numbers)
        entry = self._entries[head.line] = Entry(head.line, *facts, None, turn=turn)
        return entry

    def _share_of(self, head: Head) -> Share:
        """A delivery counts against its channel even if it is a job's, as it waits for the same endpoint."""
        line, channel = head.line, Source(CHANNEL, head.line.channel, priority=head.priority)
        if head.action_type not in SESSION_LANE_TYPES and DELIVERY in self._capacity.lanes:
            return Share(DELIVERY, channel)
        lane = WORKFLOW_ROWS if line.channel == WORKFLOWS else DETACHED if line.detached else INLINE
        if line.server and lane != WORKFLOW_ROWS:
            lane = self._capacity.lane_on(line.server, lane)
        return Share(lane, Source.named(line.source) if line.source else channel)

    def _lower(self, entry: Entry, position: Position) -> None:
        entry.cursor = min(entry.cursor or position, position)

    def _make_due(self, entry: Entry) -> None:
        if self._entries.get(entry.line) is entry:
            self._blocked.pop(entry, None)
            self._due[entry.rank][entry] = None

    def _set_timer(self, entry: Entry, at_us: int) -> None:
        at = self._clock.local(at_us)
        if at < (self._clock.local_at + HORIZON_SECONDS if entry.timer_at is None else entry.timer_at):
            entry.timer_at = at
            heapq.heappush(self._timers, (at, next(self._numbers), entry))

    def _forget(self, entry: Entry) -> None:
        del self._entries[entry.line]
        self._due[entry.rank].pop(entry, None)
        self._blocked.pop(entry, None)
