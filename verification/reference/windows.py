"""When a window is open, found by watching a wall clock minute by minute."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from verification.reference.zones import Zone

_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Stretch:
    weekdays: frozenset[int]
    """On which it opens, as datetime numbers them."""
    opens: time
    closes: time
    """On the next day, unless it is later than `opens`."""

    def holds(self, wall: datetime) -> bool:
        today, yesterday = wall.weekday() in self.weekdays, (wall - _DAY).weekday() in self.weekdays
        if self.opens < self.closes:
            return today and self.opens <= wall.time() < self.closes
        return (today and wall.time() >= self.opens) or (yesterday and wall.time() < self.closes)


def minutes(stretches: list[Stretch], zone: Zone, start: datetime) -> Iterator[tuple[datetime, bool]]:
    """Each minute from `start` on, and whether the window is open. Time that a clock repeats stands still."""
    instant, latest = start - timedelta(hours=3), datetime.min
    while True:
        latest = max(latest, zone.wall(instant))
        if instant >= start:
            yield instant, any(stretch.holds(latest) for stretch in stretches)
        instant += _MINUTE
