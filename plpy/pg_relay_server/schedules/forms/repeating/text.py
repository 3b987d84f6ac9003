"""Reads the step, the minutes and the hours. The rest, the days and the zone, is a schedule in words."""

import re

from pg_relay_server.schedules.civil import ALL_MONTHS, ALL_WEEKDAYS, DAY_S, members
from pg_relay_server.schedules.english import ranges
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.calendar.days import Weekly
from pg_relay_server.schedules.forms.calendar.phrases import read_time
from pg_relay_server.schedules.forms.calendar.rule import Calendar
from pg_relay_server.schedules.forms.calendar.spelling import spell_changed
from pg_relay_server.schedules.forms.calendar.text import parse_value
from pg_relay_server.schedules.forms.interface import Change, check_value_size
from pg_relay_server.schedules.forms.interval.text import after_every
from pg_relay_server.schedules.forms.zoned_cron.rule import ZonedCron
from pg_relay_server.schedules.forms.zoned_cron.rule import spell_changed as spell_cron

_EXAMPLES = 'Write it like "every hour at :15" or "every 15 minutes between 9am and 5pm on weekdays".'
_NOON_S = 12 * 3600
_FLAGS = re.I | re.A
_TIME = r"(?:\d\d?(?::\d\d)?(?: ?[ap]\.?m\b\.?)?|noon|midnight)"
_MINUTE = r"(?:(?:xx)?:\d\d|minutes? \d\d?|(?:\d\d?(?: min\w*)?|(?:a )?quarter|half) past(?: the hour)?)"

_STEP = re.compile(r" (?:hourly|(?:every|each) ((?:\w{1,9}[ -]?)?(?:min(?:ute)?|hour|hr)s?)),?(?= )", _FLAGS)
_HOURS = re.compile(
    rf" (?:between |from |(?=\S+ ?-))({_TIME})(?: (?:and|to|until|till) | ?- ?)({_TIME}),?(?= )", _FLAGS
)
_MINUTES = re.compile(rf" (?:on the hour|(?:at )?({_MINUTE}(?:(?:,? and |, ?){_MINUTE})*)),?(?= )", _FLAGS)


def read_rule(spec: str) -> Calendar | ZonedCron:
    """Cron wherever it can say the same, as cron goes on through a repeated hour and describes a step."""
    check_value_size(spec)
    try:
        days, times = _read(f" {' '.join(spec.split())} ".replace("\u2013", "-"))
    except SpecError as error:
        raise error.within("schedule", spec) from None
    hours, minutes = sorted({time // 3600 for time in times}), sorted({time // 60 % 60 for time in times})
    if not isinstance(days.pattern, Weekly) or len(hours) * len(minutes) != len(times):
        by_weekday = [tuple(times) if these else () for these in days.times]
        return Calendar(days.pattern, by_weekday, days.months, days.excepted, days.named_zone)
    months = "*" if days.months == ALL_MONTHS else _listed(members(days.months))
    weekdays = "*" if days.pattern.weekdays == ALL_WEEKDAYS else _listed(members(days.pattern.weekdays))
    every_hour = "*" if len(hours) == 24 else _stepped(hours, 24)
    return ZonedCron(days.own_zone, [_stepped(minutes, 60), every_hour, "*", months, weekdays], days.excepted)


def respell(spec: str, change: Change) -> str:
    rule = read_rule(spec)
    return spell_changed(rule, change) if isinstance(rule, Calendar) else spell_cron(rule, change)


def _read(text: str) -> tuple[Calendar, list[int]]:
    """The days, as a value that runs at midnight, and the seconds of the day."""
    step, hours, minutes = _STEP.search(text), _HOURS.search(text), _MINUTES.search(text)
    if not step:
        raise SpecError("its step is not a whole number of minutes or hours", _EXAMPLES)
    for found in filter(None, (step, hours, minutes)):
        text = text.replace(found[0], "", 1)
    days = _days(text.strip())
    step_s, in_hours = _step(step[1] or "hour")
    if minutes and step_s % 3600:
        raise SpecError(f"{quoted(minutes[0].strip())} needs a step of whole hours", _EXAMPLES)
    if hours:
        first_s, end_s = _window(hours[1], hours[2], days)
        last_s = end_s if in_hours and end_s != DAY_S else end_s - 1
    elif DAY_S % step_s:
        raise SpecError("its step does not divide a day, so it needs a first and a last time", _EXAMPLES)
    else:
        first_s, last_s = 0, DAY_S - 1
    starts = range(first_s - first_s % 3600 if minutes else first_s, last_s + 1, step_s)
    past_s = [60 * _minute(item) for item in re.findall(_MINUTE, minutes[1] or "", _FLAGS)] if minutes else []
    times = {start + past for start in starts for past in past_s or [0]}
    times = {time % DAY_S for time in times if first_s <= time <= last_s}
    if not times:
        raise SpecError("it has no run between those times", _EXAMPLES)
    return days, sorted(times)


def _days(rest: str) -> Calendar:
    for text in (f"at 00:00 {rest}", f"daily at 00:00 {rest}"):
        try:
            days = parse_value(text)
        except SpecError:
            continue
        if set(days.times) <= {(), (0,)} and not re.search(r"\bmidnight\b|\b(?:12am|0?0:00)\b", rest, re.I):
            return days
    raise SpecError(f"{quoted(rest)} is not minutes past the hour, two times, days or a zone", _EXAMPLES)


def _step(text: str) -> tuple[int, bool]:
    """Its seconds, and whether it was given in hours."""
    found = re.fullmatch(r"(\d{1,4}) ?([mh])[a-z]*", after_every(text.split()))
    step_s = int(found[1]) * (3600 if found[2] == "h" else 60) if found else 0
    if not found or not 0 < step_s < DAY_S:
        raise SpecError(f"{quoted(text)} is not a step of minutes or hours within a day", _EXAMPLES)
    return step_s, found[2] == "h"


def _window(first: str, last: str, days: Calendar) -> tuple[int, int]:
    """Its start and end in seconds of the day. An end on the next day is above DAY_S."""
    first_s, end_s = read_time(first), read_time(last) or DAY_S
    is_bare = [text[0] != "0" and text[-1].isdigit() for text in (first, last)]
    first_could_be_pm = is_bare[0] and last[-1] in "mM." and first_s + _NOON_S < end_s < DAY_S
    last_could_be_pm = is_bare[1] and end_s <= first_s < end_s + _NOON_S < DAY_S
    if first_could_be_pm or last_could_be_pm:
        raise SpecError(f"{quoted(first)} to {quoted(last)} needs am or pm for both", _EXAMPLES)
    if first_s < end_s:
        return first_s, end_s
    every_day = isinstance(days.pattern, Weekly) and days.pattern.weekdays == ALL_WEEKDAYS
    if not every_day or days.months != ALL_MONTHS or days.excepted.days:
        raise SpecError(
            "its hours pass midnight, so its days could be those on which they start or end",
            "Write two schedules: one until midnight, and one from midnight.",
        )
    return first_s, end_s + DAY_S


def _minute(text: str) -> int:
    digits = "".join(filter(str.isdigit, text))
    minute = int(digits) if digits else 30 if "half" in text.lower() else 15
    if minute > 59:
        raise SpecError(f"minute {minute} is outside 0-59", _EXAMPLES)
    return minute


def _stepped(numbers: list[int], size: int) -> str:
    step = size // len(numbers)
    return f"*/{step}" if step < size and numbers == [*range(0, size, step)] else _listed(numbers)


def _listed(numbers: list[int]) -> str:
    return ",".join("-".join(map(str, run)) for run in ranges(numbers))
