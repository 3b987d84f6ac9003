"""Cron specs, matched by croniter on a clock that never changes."""

import calendar
import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from croniter import CroniterBadDateError, croniter

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_DAY = timedelta(days=1)
_SECOND = timedelta(seconds=1)
_MONTH_NUMBERS = {name.lower(): number for number, name in enumerate(calendar.month_abbr)}
_DAY_NUMBERS = {name.lower(): (number + 1) % 7 for number, name in enumerate(calendar.day_abbr)}


class Cron:
    """A well-formed cron spec.

    croniter is asked about the day of the month and the day of the week apart, because it has its own ideas
    of when a day field counts as a star.
    """

    def __init__(self, spec: str) -> None:
        fields = MACROS.get(spec.strip().lower(), spec).lower().split()
        second, minute, hour, day, month, weekday = fields if len(fields) == 6 else ["0", *fields]
        self.fixed_time = not minute.startswith("*") and not hour.startswith("*")
        self._either_day = day != "*" and weekday != "*" and not weekday.startswith("+")
        month = _plain(_numbered(month, _MONTH_NUMBERS))
        self._times = f"{_plain(minute)} {_plain(hour)} * * * {_plain(second)}"
        self._by_day = f"0 0 {_plain(day.replace('$', 'l'))} {month} *"
        self._by_weekday = f"0 0 * {month} {_plain(_weekdays_to_seven(weekday.removeprefix('+')))}"

    def walls(self, start: datetime, end: datetime) -> Iterator[datetime]:
        start = start.replace(microsecond=0)
        for midnight in self._midnights(start.replace(hour=0, minute=0, second=0), end):
            yield from _matches(self._times, max(start, midnight - _SECOND), midnight + _DAY)

    def _midnights(self, first: datetime, end: datetime) -> Iterator[datetime]:
        by_day = _matches(self._by_day, first - _SECOND, end)
        by_weekday = _matches(self._by_weekday, first - _SECOND, end)
        day, weekday = next(by_day, end), next(by_weekday, end)
        while (earlier := min(day, weekday)) < end:
            if self._either_day or day == weekday:
                yield earlier
            if day == earlier:
                day = next(by_day, end)
            if weekday == earlier:
                weekday = next(by_weekday, end)


def _matches(expression: str, after: datetime, end: datetime) -> Iterator[datetime]:
    steps = croniter(expression, after)
    try:
        while (wall := steps.get_next(datetime)) < end:
            yield wall
    except CroniterBadDateError:  # 30 February
        return


def _numbered(field: str, numbers: dict[str, int]) -> str:
    return re.sub(r"[a-z]+", lambda name: str(numbers[name[0][:3]]), field)


def _plain(field: str) -> str:
    """croniter reads `5-5` as the whole cycle."""
    return re.sub(r"\b0*(\d+)-0*\1\b(/\d+)?", r"\1", field)


def _weekdays_to_seven(field: str) -> str:
    """Our weekday field runs to 7 where croniter's stops at 6, so spell out the ends that are Sunday."""
    items = _numbered(field, _DAY_NUMBERS).split(",")
    items = [re.sub(r"^(\d+)/", r"\1-7/", item) for item in items]
    return ",".join(re.sub(r"^(0*[1-7])-0+\b", r"\1-7", item) for item in items)
