"""The waits that are known ahead: freezes and windows. The claim and the timelines both ask here."""

from collections.abc import Sequence
from typing import NamedTuple

from pg_relay_server import calculator
from pg_relay_server.schedules import windows
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError

# A forecast follows this many waits, one after another, and then gives the time that it has reached.
_MOST_WAITS = 100


class Freeze(NamedTuple):
    from_us: int
    to_us: int
    """END_US if it has no end."""
    name: str = ""
    version: str = ""


class Plan(NamedTuple):
    """What decides when one job's runs may start. A manual run has neither `spec` nor `window`."""

    spec: str | None
    zone: str
    offset_us: int
    window: str | None
    freezes: Sequence[Freeze]

    def opening_at(self, at_us: int) -> windows.Opening:
        if self.window is None or at_us >= END_US:
            return windows.Opening(at_us, END_US)
        own_zone = self.spec and calculator.rule_for(self.spec).own_zone
        return windows.parse(self.window).opening_at(at_us, calculator.zone_named(own_zone or self.zone))

    def freeze_over(self, due_us: int, now_us: int) -> Freeze | None:
        """The last to end, of those in force when the row came due or now."""
        found = [f for f in self.freezes if f.from_us <= due_us < f.to_us or f.from_us <= now_us < f.to_us]
        return max(found, key=lambda freeze: freeze.to_us, default=None)

    def first_after_thaw(self, due_us: int, thaw_us: int) -> int:
        """The job's first occurrence from `thaw_us` on, or that instant if it has none."""
        if self.spec is None or thaw_us >= END_US:
            return thaw_us
        try:
            since_us, until_us = due_us - self.offset_us, thaw_us - self.offset_us - 1
            next_us = calculator.skip_past(self.spec, since_us, until_us, self.zone)[0]
        except SpecError:
            return thaw_us  # The job's launch will report that.
        return thaw_us if next_us is None else next_us + self.offset_us

    def start_of(self, due_us: int) -> int:
        """When a run will start, if nothing changes. END_US if it never will."""
        at_us = due_us
        for _ in range(_MOST_WAITS):
            freeze = self.freeze_over(due_us, at_us)
            thawed_us = self.first_after_thaw(due_us, freeze.to_us) if freeze else at_us
            later_us = thawed_us if thawed_us > at_us else self.opening_at(at_us).opens_us
            if later_us == at_us:
                break
            at_us = later_us
        return at_us
