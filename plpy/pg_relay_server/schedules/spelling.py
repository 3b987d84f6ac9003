"""Writes a schedule value in its canonical spelling."""

from pg_relay_server.schedules.calendar import (
    MONDAY_TO_FRIDAY,
    Calendar,
    Dates,
    Fortnightly,
    MonthDays,
    NthDay,
    Times,
)
from pg_relay_server.schedules.civil import (
    ALL_MONTHS,
    ALL_WEEKDAYS,
    MONTH_NAMES,
    WEEKDAY_NAMES,
    members,
    to_date,
    weekday_of,
)


def spell(value: Calendar) -> str:
    pattern = value.pattern
    at = _at(value.times[0])
    if isinstance(pattern, Fortnightly):
        day = _weekdays(1 << weekday_of(pattern.anchor_day))
        text = f"every other {day} counting from {to_date(pattern.anchor_day)} {at}"
    elif isinstance(pattern, MonthDays):
        counted_up = ranges([n for n in pattern.numbers if n > 0])
        days = ["-".join(map(ordinal, run)) for run in counted_up]
        days += [ordinal(n) for n in pattern.numbers if n < 0]
        text = f"every {','.join(days)} day of the month {at}"
    elif isinstance(pattern, NthDay):
        business = pattern.weekdays == MONDAY_TO_FRIDAY
        day = "business day" if business else _weekdays(pattern.weekdays)
        text = f"every {ordinal(pattern.n)} {day} of the month {at}"
        text += _dates("with holidays", pattern.holidays)
    else:
        groups = weekdays_by_times(value).items()
        text = " and ".join(f"every {_weekdays(days)} {_at(times)}" for times, days in groups)
    if value.months != ALL_MONTHS:
        text += " in " + _short_names(members(value.months), ("", *MONTH_NAMES))
    text += _dates("except", value.excepted)
    return f"{text} in zone {value.named_zone}" if value.named_zone else text


def weekdays_by_times(value: Calendar) -> dict[Times, int]:
    """The weekdays that share each list of times, from Monday on."""
    groups: dict[Times, int] = {}
    for weekday in (1, 2, 3, 4, 5, 6, 0):
        if times := value.times[weekday]:
            groups[times] = groups.get(times, 0) | 1 << weekday
    return groups


def from_monday(weekdays: int) -> list[int]:
    """The members of a set of weekdays, with Sunday last, as 7."""
    return sorted(weekday or 7 for weekday in members(weekdays))


def ranges(numbers: list[int]) -> list[tuple[int, ...]]:
    """Ascending numbers, with each run of three or more as (first, last) and the rest as (n,)."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    found: list[tuple[int, ...]] = []
    for run in runs:
        found += [(run[0], run[-1])] if len(run) > 2 else [(number,) for number in run]
    return found


def ordinal(n: int) -> str:
    if n < 0:
        return "last" if n == -1 else f"{ordinal(-n)} last"
    return f"{n}{'th' if 10 < n < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th')}"


def clock(second: int) -> str:
    text = f"{second // 3600:02}:{second // 60 % 60:02}"
    return f"{text}:{second % 60:02}" if second % 60 else text


def _at(times: Times) -> str:
    return "at " + ",".join(map(clock, times))


def _weekdays(weekdays: int) -> str:
    if weekdays == ALL_WEEKDAYS:
        return "day"
    return _short_names(from_monday(weekdays), WEEKDAY_NAMES * 2)


def _short_names(numbers: list[int], names: tuple[str, ...]) -> str:
    return ",".join("-".join(names[n][:3].lower() for n in run) for run in ranges(numbers))


def _dates(lead: str, dates: Dates) -> str:
    return f" {lead} {','.join(str(to_date(day)) for day in dates.days)}" if dates.days else ""
