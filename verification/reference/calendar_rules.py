"""Companion values: ask every date in turn at what times it fires. Weekdays count from Monday = 0."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Weekly:
    weekdays: tuple[int, ...]
    times: tuple[time, ...]

    def times_on(self, day: date) -> tuple[time, ...]:
        return self.times if day.weekday() in self.weekdays else ()


@dataclass(frozen=True)
class DayTimes:
    entries: tuple[Weekly, ...]

    def times_on(self, day: date) -> tuple[time, ...]:
        return tuple(at for entry in self.entries for at in entry.times_on(day))


@dataclass(frozen=True)
class Fortnightly:
    weekday: int
    times: tuple[time, ...]
    anchor: date | None = None

    def times_on(self, day: date) -> tuple[time, ...]:
        first = self.anchor or date(2001, 1, 1)
        while first.weekday() != self.weekday:
            first += _DAY
        return self.times if (day - first).days % 14 == 0 else ()


@dataclass(frozen=True)
class Monthly:
    days: tuple[int, ...]
    times: tuple[time, ...]

    def times_on(self, day: date) -> tuple[time, ...]:
        month = _dates_of(day.year, day.month)
        return self.times if any(_nth(month, n) == day for n in self.days) else ()


@dataclass(frozen=True)
class NthWeekday:
    weekday: int
    times: tuple[time, ...]
    n: int

    def times_on(self, day: date) -> tuple[time, ...]:
        alike = [other for other in _dates_of(day.year, day.month) if other.weekday() == self.weekday]
        return self.times if _nth(alike, self.n) == day else ()


@dataclass(frozen=True)
class BusinessDay:
    times: tuple[time, ...]
    n: int
    holidays: tuple[date, ...] = ()

    def times_on(self, day: date) -> tuple[time, ...]:
        month = _dates_of(day.year, day.month)
        working = [other for other in month if other.weekday() < 5 and other not in self.holidays]
        return self.times if _nth(working, self.n) == day else ()


Pattern = Weekly | DayTimes | Fortnightly | Monthly | NthWeekday | BusinessDay


@dataclass(frozen=True)
class CalendarRule:
    pattern: Pattern
    months: tuple[int, ...] = ()
    excepted: tuple[date, ...] = ()
    zone: str | None = None

    fixed_time = True

    def walls(self, start: datetime, end: datetime) -> Iterator[datetime]:
        day = start.date()
        while day < end.date():
            if (not self.months or day.month in self.months) and day not in self.excepted:
                walls = (datetime.combine(day, at) for at in sorted(self.pattern.times_on(day)))
                yield from (wall for wall in walls if wall > start)
            day += _DAY


@lru_cache
def _dates_of(year: int, month: int) -> list[date]:
    following = (date(year, month, 1) + days * _DAY for days in range(31))
    return [day for day in following if day.month == month]


def _nth(dates: list[date], n: int) -> date | None:
    if abs(n) > len(dates):
        return None
    return dates[n - 1] if n > 0 else dates[n]
