"""Plain English for every form of spec, worded from what was parsed rather than what was typed."""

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
from pg_relay_server.schedules.cron import LAST_DAY, Cron
from pg_relay_server.schedules.interval import Interval
from pg_relay_server.schedules.rule import Rule
from pg_relay_server.schedules.spelling import (
    clock,
    from_monday,
    ordinal,
    ranges,
    weekdays_by_times,
)

_MOST_LISTED = 6
_ALL_MONTH_DAYS = (1 << 32) - 2


def describe(rule: Rule | Interval) -> str:
    if isinstance(rule, Interval):
        length = interval_length(rule)
        text = "every " + (length.removeprefix("1 ") if length.count(" ") == 1 else length)
    elif isinstance(rule, Cron):
        text = _cron(rule)
    else:
        assert isinstance(rule, Calendar)
        text = _calendar(rule)
    return text[0].upper() + text[1:]


def interval_length(interval: Interval) -> str:
    parts = _split(interval.months, year=12, month=1) + _split(interval.days, day=1)
    parts += _split(interval.time_us, hour=3600 * 10**6, minute=60 * 10**6)
    if seconds_us := abs(interval.time_us) % (60 * 10**6):
        seconds = f"{seconds_us / 10**6:f}".rstrip("0").rstrip(".")
        parts.append(_counted(seconds, "second", interval.time_us))
    return " ".join(parts)


def _split(total: int, **units: int) -> list[str]:
    parts, rest = [], abs(total)
    for unit, size in units.items():
        count, rest = divmod(rest, size)
        if count:
            parts.append(_counted(str(count), unit, total))
    return parts


def _counted(count: str, unit: str, sign: int) -> str:
    return f"{'minus ' if sign < 0 else ''}{count} {unit}{'' if count == '1' else 's'}"


def _cron(cron: Cron) -> str:
    times, days = _cron_times(cron), _cron_days(cron)
    if days:
        return f"{times} {days}{_in_months(cron.months)}"
    return f"{times}{' every day' if times[3].isdigit() else ''}{_in_months(cron.months)}"


def _cron_times(cron: Cron) -> str:
    hours, minutes, seconds = members(cron.hours), members(cron.minutes), members(cron.seconds)
    if len(hours) * len(minutes) * len(seconds) <= _MOST_LISTED:
        return _at(tuple(h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds))
    if seconds == minutes == [0] and (step := _even_step(hours, 24)):
        return "every hour, on the hour" if step == 1 else f"every {step} hours, on the hour"
    fields = [] if seconds == [0] else [_field(seconds, 60, "second", leads=True)]
    fields += [_field(minutes, 60, "minute", leads=not fields), _field(hours, 24, "hour")]
    # "Every 10 seconds" needs no "of every minute of every hour".
    while fields[-1] in ("every hour", "every minute") and len(fields) > 1:
        if not fields[-2].startswith("every"):
            break
        fields.pop()
    text = " of ".join(fields)
    return text if text.startswith("every") else f"at {text}"


def _field(numbers: list[int], size: int, unit: str, leads: bool = False) -> str:
    if len(numbers) == size:
        return f"every {unit}"
    if step := _even_step(numbers, size):
        return f"every {step} {unit}s" if leads else f"every {ordinal(step)} {unit}"
    listed = _listed([" to ".join(map(str, run)) for run in ranges(numbers)])
    return f"{unit}{'s' if len(numbers) > 1 else ''} {listed}"


def _even_step(numbers: list[int], size: int) -> int | None:
    """The step, only if it also holds across the end of the field: */7 is not every 7 minutes."""
    step = size // len(numbers)
    return step if len(numbers) > 1 and not size % step and numbers == [*range(0, size, step)] else None


def _cron_days(cron: Cron) -> str:
    every_day = cron.days | LAST_DAY == _ALL_MONTH_DAYS | LAST_DAY
    every_weekday = cron.weekdays == ALL_WEEKDAYS
    if (every_day or every_weekday) if cron.either else (every_day and every_weekday):
        return ""
    days = _month_days([n or -1 for n in members(cron.days)])
    if every_day:
        return f"on {_weekdays(cron.weekdays)}"
    if every_weekday:
        return days
    if cron.either:
        return f"{days} and on every {_weekdays(cron.weekdays)}"
    return f"{days} if it is a {_weekdays(cron.weekdays, 'or')}"


def _calendar(value: Calendar) -> str:
    pattern, at = value.pattern, _at(value.times[0] or (0,))
    if isinstance(pattern, Fortnightly):
        day = WEEKDAY_NAMES[weekday_of(pattern.anchor_day)]
        text = f"{at} on every other {day}, counting from {to_date(pattern.anchor_day)}"
    elif isinstance(pattern, MonthDays):
        text = f"{at} {_month_days(pattern.numbers)}"
    elif isinstance(pattern, NthDay):
        business = pattern.weekdays == MONDAY_TO_FRIDAY
        day = "business day" if business else _weekdays(pattern.weekdays)
        text = f"{at} on the {ordinal(pattern.n)} {day} of the month"
    else:
        text = "; ".join(
            f"{_at(times)} {'every day' if days == ALL_WEEKDAYS else 'on ' + _weekdays(days)}"
            for times, days in weekdays_by_times(value).items()
        )
    text += _in_months(value.months)
    if isinstance(pattern, NthDay):
        text += _dates(", with holidays on", pattern.holidays)
    return f"{text}{_dates(', except on', value.excepted)} ({value.zone_name})"


def _at(times: Times) -> str:
    return f"at {_listed([clock(time) for time in times])}"


def _month_days(numbers: list[int]) -> str:
    days = [" to ".join(map(ordinal, run)) for run in ranges([n for n in numbers if n > 0])]
    days += [ordinal(n) for n in numbers if n < 0]
    return f"on the {_listed(days)} day of the month"


def _weekdays(weekdays: int, conjunction: str = "and") -> str:
    return _names(from_monday(weekdays), WEEKDAY_NAMES * 2, conjunction)


def _in_months(months: int) -> str:
    return "" if months == ALL_MONTHS else f", in {_names(members(months), ('', *MONTH_NAMES))}"


def _names(numbers: list[int], names: tuple[str, ...], conjunction: str = "and") -> str:
    return _listed([" to ".join(names[n] for n in run) for run in ranges(numbers)], conjunction)


def _dates(lead: str, dates: Dates) -> str:
    if len(dates.days) > _MOST_LISTED:
        first, last = to_date(dates.days[0]), to_date(dates.days[-1])
        return f"{lead} {len(dates.days)} dates from {first} to {last}"
    return f"{lead} {_listed([str(to_date(day)) for day in dates.days])}" if dates.days else ""


def _listed(items: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]
