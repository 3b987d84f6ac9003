"""The lines that one claim finds. policy/search.py says where it looks."""

from functools import lru_cache

from pg_relay_server.dispatch.policy.rows import SECOND_US, Claimer, Line
from pg_relay_server.dispatch.policy.search import FIRST_LINE, LINES_IN_A_STEP, Search
from pg_relay_server.dispatch.policy.workers import MAX_LEAD_US
from pg_relay_server.dispatch.store import lines
from pg_relay_server.dispatch.store.statement import cpu_us


@lru_cache(maxsize=8)
def _search_of(*claimer: object) -> Search:
    """This backend's memory, for each kind of claimer that it has served."""
    return Search()


class Survey:
    def __init__(self, claimer: Claimer) -> None:
        self._claimer = claimer
        channels = None if claimer.channels is None else tuple(claimer.channels)
        self._search = _search_of(tuple(claimer.abilities), channels, claimer.thorough)
        self.now_us = lines.now_us()
        if claimer.as_of_us and 0 < claimer.as_of_us - self.now_us <= 2 * MAX_LEAD_US:
            self.now_us = claimer.as_of_us
        self.lines: list[Line] = []
        self.batch_channels: list[str] = []
        self.saw_all = False

    def due_lines(self) -> list[Line]:
        """A bounded number of lines whose heads are due and need leases."""
        search, claimer, now_us = self._search, self._claimer, self.now_us
        if claimer.swept:
            search.swept_elsewhere(claimer.swept, now_us)
        if claimer.thorough or not search.is_resting(now_us):
            began_us = cpu_us()
            self.lines, last = lines.sweep(claimer, now_us, search.position, LINES_IN_A_STEP)
            # A thorough claimer may not step over anything, so dead rows make no difference to it.
            cost_us = 0 if claimer.thorough else cpu_us() - began_us
            self.saw_all = search.stepped(last, now_us, cost_us)
            for line in self.lines:
                search.saw(line, now_us, takes_turns=not self._is_for_batches(line))
            due = self._sort_out(self.lines)
            if self.saw_all:
                return due
        probes = search.to_probe(now_us, claimer.hints)
        self.lines = lines.probe(claimer, now_us, probes)
        due = self._sort_out(self.lines)
        search.probed(probes, self.lines, due, now_us)
        return due

    def every_due_line(self) -> list[Line]:
        self.lines, _ = lines.sweep(self._claimer, self.now_us, FIRST_LINE, None)
        self.saw_all = True
        return self._sort_out(self.lines)

    def _is_for_batches(self, line: Line) -> bool:
        return line.track == "event" and line.batched and self._claimer.runs_batches

    def _sort_out(self, found: list[Line]) -> list[Line]:
        due = [line for line in found if line.head_us <= self.now_us]
        for line in filter(self._is_for_batches, due):
            self.batch_channels.append(line.channel)
            self.served(line)
        return [line for line in due if not self._is_for_batches(line)]

    def served(self, line: Line) -> None:
        self._search.served(line.key)

    def expect(self, line: Line, at_us: int) -> None:
        self._search.expect(line.key, at_us)

    @property
    def has_due_lines(self) -> bool:
        return self._search.has_due_lines

    @property
    def has_more(self) -> bool:
        return not self.saw_all and self._search.has_more(self.now_us)

    def ask_for_sweep(self) -> float | None:
        """In seconds from now. A claimer that names its channels may not see the lines of others."""
        in_us = self._search.ask_for_sweep()
        return None if in_us is None or self._claimer.channels is not None else in_us / SECOND_US

    @property
    def next_due_us(self) -> int | None:
        return self._search.next_timer_us
