"""Where a claim looks, so that it costs the same however many lines and rows are waiting.

A sweep hops through the index of waiting rows, from the head of each line to the next. Usually one step
covers them all, and each claim takes that step. With many lines, or many dead rows that VACUUM may not remove
yet, a sweep is spread over claims and followed by a rest. Claims then probe the lines known to matter.
An index scan cannot stop partway through dead rows, so when they are very many a worker sweeps instead.

All of this is kept in a backend's memory and only says where to look. Losing it loses nothing.
"""

import heapq
from collections.abc import Iterable
from itertools import islice

from pg_relay_server.dispatch.policy.rows import ADHOC, SECOND_US, Line, LineKey
from pg_relay_server.dispatch.protocol import Sweep

TRACKS = ("inline", "detached", "keyed", "solo", "event")
FIRST_LINE: LineKey = ("", TRACKS[0])

LINES_IN_A_STEP = 64
LINES_IN_A_PROBE = 16
# A step that takes this much CPU is walking over dead rows.
SLOW_STEP_US = 5000
# What a poll costs besides its search.
POLL_US = 1000
# Transactions commit a little out of order, so a low-water mark stays this far behind the clock.
COMMIT_LAG_US = 250_000


def rest_us(cost_us: int) -> int:
    """The pause after a long search, which keeps such searches to a tenth of the time."""
    return max(SECOND_US // 2, 10 * cost_us)


def _stalls_polls(cost_us: int, lines: int) -> bool:
    """Whether a sweep of this many lines is slow enough to be moved to a worker."""
    return cost_us > 20_000 + 100 * lines


class Search:
    def __init__(self) -> None:
        self.position = FIRST_LINE
        """The sweep goes on after this line."""
        self._elsewhere_in_us: int | None = None
        self._rest_until_us = 0
        self._sweep_cost_us = 0
        self._has_dead_rows = self._met_dead_rows = self._is_planned = False
        self._low_water: dict[LineKey, int] = {}
        # The mark for lines that have none of their own: the last whole sweep found them empty.
        self._empty_until_us: int | None = None
        # Lines with due rows, in the order of their turns, and when each last had one.
        self._due: dict[LineKey, int] = {}
        self._recent: dict[LineKey, None] = {}
        # Lines with rows that will be due, as a heap and by line.
        self._timers: list[tuple[int, LineKey]] = []
        self._timer_of: dict[LineKey, int] = {}

    def is_resting(self, now_us: int) -> bool:
        return now_us < self._rest_until_us < now_us + rest_us(60 * SECOND_US)

    def stepped(self, last: LineKey | None, now_us: int, cost_us: int) -> bool:
        """A step has got as far as `last`, or with None to the end. True if it saw every line."""
        saw_all = self.position == FIRST_LINE and last is None
        self.position = last or FIRST_LINE
        self._sweep_cost_us += cost_us + POLL_US
        self._met_dead_rows |= cost_us > SLOW_STEP_US and self._is_planned
        if self._is_planned and _stalls_polls(cost_us, LINES_IN_A_STEP):
            self._elsewhere_in_us = rest_us(cost_us) // 2
        self._is_planned = True  # A backend's first step also pays for planning its statement.
        if last is None:
            self._has_dead_rows = self._met_dead_rows
            is_cheap = saw_all and not self._has_dead_rows
            self._rest_until_us = 0 if is_cheap else now_us + cost_us + rest_us(self._sweep_cost_us)
            self._sweep_cost_us, self._met_dead_rows = 0, False
        if saw_all:
            self._due, self._timers, self._timer_of = {}, [], {}
            self._empty_until_us = now_us - COMMIT_LAG_US
        return saw_all

    def swept_elsewhere(self, sweep: Sweep, now_us: int) -> None:
        """Each line is probed when its head is due. Claims sweep again once these stop coming."""
        for channel, track, head_us in sweep.heads:
            key = channel, track
            self._low_water[key] = min(self._low_water.get(key, sweep.began_us - COMMIT_LAG_US), head_us)
            self.expect(key, head_us)
        self._empty_until_us = sweep.began_us - COMMIT_LAG_US
        cost_us = sweep.ended_us - sweep.began_us
        if _stalls_polls(cost_us, len(sweep.heads)):
            self.position, self._has_dead_rows = FIRST_LINE, True
            self._elsewhere_in_us = rest_us(cost_us)
            self._rest_until_us = now_us + 3 * rest_us(cost_us)
        else:
            self._rest_until_us = 0

    def ask_for_sweep(self) -> int | None:
        """How soon the Processor should sweep on a worker, if it should. It is told once."""
        in_us, self._elsewhere_in_us = self._elsewhere_in_us, None
        return in_us

    def saw(self, line: Line, now_us: int, *, takes_turns: bool) -> None:
        key = line.key
        self._low_water[key] = min(line.head_us, now_us - COMMIT_LAG_US)
        if line.head_us <= now_us and takes_turns:
            self._due.setdefault(key, 0)
        if line.next_us is not None:
            self.expect(key, line.next_us)

    def expect(self, key: LineKey, at_us: int) -> None:
        if at_us < self._timer_of.get(key, at_us + 1):
            self._timer_of[key] = at_us
            heapq.heappush(self._timers, (at_us, key))

    def served(self, key: LineKey) -> None:
        """It is likely to have more soon, whether or not anybody says so."""
        self._recent.pop(key, None)
        self._recent[key] = None
        if len(self._recent) > LINES_IN_A_PROBE:
            del self._recent[next(iter(self._recent))]

    def to_probe(self, now_us: int, hints: Iterable[str]) -> dict[LineKey, int | None]:
        """The lines to look at now, each with the run_at to look from. Then call `probed`."""
        keys = [(channel, track) for channel in (ADHOC, *islice(hints, LINES_IN_A_PROBE)) for track in TRACKS]
        keys += [*self._recent, *islice(self._due, LINES_IN_A_PROBE)]
        for _ in range(LINES_IN_A_PROBE):
            if self._timers and self._timers[0][0] <= now_us:
                keys.append(heapq.heappop(self._timers)[1])
                self._timer_of.pop(keys[-1], None)
        if not self._has_dead_rows:
            return dict.fromkeys(keys)
        return {key: self._low_water.get(key, self._empty_until_us) for key in keys}

    def probed(self, keys: Iterable[LineKey], found: list[Line], due: list[Line], now_us: int) -> None:
        """Those that are still due go to the back of the turns."""
        for key in keys:
            self._due.pop(key, None)
            self._low_water[key] = now_us - COMMIT_LAG_US
        for line in found:
            self.saw(line, now_us, takes_turns=False)
        self._due |= {line.key: now_us for line in due}

    def has_more(self, now_us: int) -> bool:
        """Whether another claim, made at once, would look at something new."""
        next_turn_us = next(iter(self._due.values()), now_us)
        return self.position != FIRST_LINE or next_turn_us < now_us - rest_us(0)

    @property
    def has_due_lines(self) -> bool:
        return bool(self._due)

    @property
    def next_timer_us(self) -> int | None:
        return self._timers[0][0] if self._timers else None
