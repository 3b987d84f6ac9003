"""Between instants and wall-clock times."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytz

_DAY = timedelta(days=1)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Correction:
    """From `start` up to `end`, the offset is this one and not pytz's."""

    start: datetime
    end: datetime
    offset: timedelta


class Zone:
    """A zone according to pytz, except during its corrections, which are in order and do not overlap."""

    def __init__(self, name: str, corrections: tuple[Correction, ...] = ()) -> None:
        self.name = name
        self.corrections = corrections
        self._starts = [correction.start for correction in corrections]
        posix = re.fullmatch(r"UTC([+-]\d+)", name)  # POSIX counts hours westwards.
        self._pytz = pytz.FixedOffset(-60 * int(posix[1])) if posix else pytz.timezone(name)

    def pytz_changes(self) -> list[datetime]:
        return getattr(self._pytz, "_utc_transition_times", [])

    def offset(self, instant: datetime) -> timedelta:
        index = bisect_right(self._starts, instant) - 1
        if index >= 0 and instant < self.corrections[index].end:
            return self.corrections[index].offset
        return self._pytz.fromutc(instant.replace(tzinfo=self._pytz)).utcoffset()

    def wall(self, instant: datetime) -> datetime:
        return instant + self.offset(instant)

    def instants(self, wall: datetime) -> list[datetime]:
        """When the clock shows `wall`: once, twice in a repeated hour, never in a gap."""
        guesses = {wall - self.offset(wall - _DAY), wall - self.offset(wall + _DAY)}
        return sorted(guess for guess in guesses if self.wall(guess) == wall)

    def gap_end(self, wall: datetime) -> datetime:
        """The instant at which the clock jumps over `wall`."""
        early, late = wall - _DAY, wall + _DAY
        while late - early > _SECOND:
            middle = early + (late - early) // _SECOND // 2 * _SECOND
            early, late = (early, middle) if self.wall(middle) > wall else (middle, late)
        return late
