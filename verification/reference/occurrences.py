"""The clock-change rule: which instants a rule's wall-clock times stand for."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Protocol

from verification.reference.zones import Zone

# No zone under test turns its clocks back by this much.
_LONGEST_REPEAT = timedelta(hours=3)


class WallClockRule(Protocol):
    fixed_time: bool

    def walls(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The matching wall-clock times after `start`, on dates before that of `end`, in order."""


def occurrences(
    rule: WallClockRule, zone: Zone, after: datetime, count: int, end: datetime
) -> list[datetime]:
    """The first `count` occurrences strictly after `after`; fewer if the calendar reaches `end` first."""
    # Around a repeated hour, wall-clock order is not the order of instants: start early and stop late.
    start = after + min(zone.offset(after), zone.offset(after + _LONGEST_REPEAT))
    stop = None
    found = set()
    for wall in rule.walls(start, end):
        if stop and wall > stop:
            break
        found.update(instant for instant in _firings(rule, zone, wall) if instant > after)
        if not stop and len(found) >= count:
            last = max(found)
            stop = last + max(zone.offset(last), zone.offset(last - _LONGEST_REPEAT))
    return sorted(found)[:count]


def _firings(rule: WallClockRule, zone: Zone, wall: datetime) -> list[datetime]:
    passes = zone.instants(wall)
    if not rule.fixed_time:
        return passes
    return passes[:1] or [zone.gap_end(wall)]
