"""Schedule values: which days, at what times, in which months and zone."""

from bisect import bisect_left, bisect_right

from pg_relay_server.schedules.civil import (
    ALL_MONTHS,
    DAY_S,
    END_DAY,
    FIRST_DAY,
    SECOND_US,
    days_on,
    month_of,
)
from pg_relay_server.schedules.rule import Rule
from pg_relay_server.schedules.zones import Zone

MONDAY_TO_FRIDAY = 0b011_1110
_YEARS_1901_TO_1928 = (-25_202, -14_975)  # They hold every layout that a year can have.


class Dates:
    """A set of days that can be cut out of any month in one step."""

    __slots__ = ("_by_month", "days")

    def __init__(self, days: list[int]) -> None:
        self.days = sorted(set(days))
        self._by_month: dict[int, int] = {}
        for day in self.days:
            first_day = month_of(day)[1]
            self._by_month[first_day] = self._by_month.get(first_day, 0) | 1 << day - first_day

    def remove_from(self, days: int, first_day: int) -> int:
        return days & ~self._by_month.get(first_day, 0)


NO_DATES = Dates([])


class Weekly:
    __slots__ = ("weekdays",)

    def __init__(self, weekdays: int) -> None:
        self.weekdays = weekdays

    def days_in(self, first_day: int, length: int) -> int:
        return days_on(self.weekdays, first_day, length)


class Fortnightly:
    """Counts days from one that it runs on, so week numbers and year ends play no part."""

    __slots__ = ("anchor_day",)

    def __init__(self, anchor_day: int) -> None:
        self.anchor_day = anchor_day

    def days_in(self, first_day: int, length: int) -> int:
        return (1 | 1 << 14 | 1 << 28) << (self.anchor_day - first_day) % 14 & (1 << length) - 1


class MonthDays:
    """Days by their number, which counts from the end of the month when negative."""

    __slots__ = ("numbers",)

    def __init__(self, numbers: list[int]) -> None:
        self.numbers = sorted(set(numbers), key=lambda number: (number < 0, number))

    def days_in(self, first_day: int, length: int) -> int:
        days = 0
        for number in self.numbers:
            if abs(number) <= length:
                days |= 1 << (number - 1 if number > 0 else length + number)
        return days


class NthDay:
    """The nth of a month's days that fall on given weekdays and are not holidays."""

    __slots__ = ("holidays", "n", "weekdays")

    def __init__(self, n: int, weekdays: int, holidays: Dates = NO_DATES) -> None:
        self.n = n
        self.weekdays = weekdays
        self.holidays = holidays

    def days_in(self, first_day: int, length: int) -> int:
        days = self.holidays.remove_from(days_on(self.weekdays, first_day, length), first_day)
        if abs(self.n) > days.bit_count():
            return 0
        if self.n == -1:
            return 1 << days.bit_length() - 1
        for _ in range(self.n - 1 if self.n > 0 else days.bit_count() + self.n):
            days &= days - 1
        return days & -days


Pattern = Weekly | Fortnightly | MonthDays | NthDay
Times = tuple[int, ...]  # Seconds of the day, ascending.


class Calendar(Rule):
    """`times` has an entry for each weekday; only a weekly pattern makes them differ."""

    __slots__ = ("excepted", "months", "named_zone", "pattern", "times", "zone_name")

    fixed_time = True
    zone_name: str

    def __init__(
        self,
        pattern: Pattern,
        times: list[Times],
        months: int = ALL_MONTHS,
        excepted: Dates = NO_DATES,
        named_zone: str | None = None,
    ) -> None:
        self.pattern = pattern
        self.times = times
        self.months = months
        self.excepted = excepted
        self.named_zone = named_zone
        self.zone_name = named_zone or "UTC"

    def days_in(self, month: int, first_day: int, length: int) -> int:
        if not self.months >> month & 1:
            return 0
        days = self.pattern.days_in(first_day, length)
        return days if self.excepted is NO_DATES else self.excepted.remove_from(days, first_day)

    def time_from(self, day: int, second: int) -> int | None:
        times = self.times[(day + 4) % 7]
        return times[bisect_left(times, second)] if second <= times[-1] else None

    def times_before(self, day: int, second: int) -> int:
        return bisect_left(self.times[(day + 4) % 7], second)

    def ever_fires(self) -> bool:
        holidays = self.pattern.holidays if isinstance(self.pattern, NthDay) else NO_DATES
        dated = self.excepted.days or holidays.days
        first_day, end_day = (FIRST_DAY, END_DAY) if dated else _YEARS_1901_TO_1928
        return self.first_from(first_day * DAY_S, end_day) is not None

    def last_before(self, before_us: int, zone: Zone) -> int | None:
        """The last occurrence strictly before an instant."""
        at = (before_us - 1) // SECOND_US
        _, _, offset, unseen = zone.span_at(at)
        day, second = divmod(min(max(at + offset, unseen - 1), END_DAY * DAY_S - 1), DAY_S)
        while day >= FIRST_DAY:
            month, first_day, length = month_of(day)
            days = self.days_in(month, first_day, length) & (2 << day - first_day) - 1
            if days >> day - first_day:
                times = self.times[(day + 4) % 7]
                if passed := bisect_right(times, second):
                    return zone.first_reaching(day * DAY_S + times[passed - 1]) * SECOND_US
                day -= 1
            else:
                day = first_day + days.bit_length() - 1
            second = DAY_S
        return None
