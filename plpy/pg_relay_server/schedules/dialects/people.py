"""English that is not a spec: it leaves something open, or says more than a value in words can hold."""

import re

from pg_relay_server.schedules.civil import members
from pg_relay_server.schedules.dialects.calendars import with_start
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.calendar.free_text import MONTH, ORDINAL, WEEKDAY
from pg_relay_server.schedules.forms.calendar.phrases import (
    read_months,
    read_ordinal,
    read_times,
    read_weekdays,
)
from pg_relay_server.schedules.forms.calendar.spelling import spell
from pg_relay_server.schedules.forms.calendar.text import parse_value
from pg_relay_server.schedules.forms.interval.text import NUMBER_WORDS, after_every
from pg_relay_server.schedules.forms.rrule.parts import WEEKDAY_CODES
from pg_relay_server.schedules.zone_labels import zones_called

_FREQUENCIES = {"second": "SECONDLY", "minute": "MINUTELY", "hour": "HOURLY", "day": "DAILY"}
_FREQUENCIES |= {"week": "WEEKLY", "month": "MONTHLY", "year": "YEARLY"}
_NUMBER = rf"(\d{{1,4}})(?:st|nd|rd|th)?|({'|'.join(NUMBER_WORDS)})"

_ABBREVIATION = re.compile(r"(.*?) (?:in (?:zone )?)?\(?([a-z]{2,8})\)?(?: time)?", re.I)
_BARE_HOUR = re.compile(r"(.*\bat) ([1-9]|1[0-2])(?: o'clock)?((?: \D.*)?)")
_NTH_OR_EVERY_NTH = re.compile(rf"(?:every |each )?({ORDINAL}) ({WEEKDAY}|day)(?: in (\S+))? (?:at )?(.*)")
_EVERY_NTH = re.compile(rf"every (?:{_NUMBER}) (day|week|month|year)s?(?: on (.*?))? at (.*)")
_TWO_WAYS = {
    "biweekly": ("every two weeks", "2 weeks", "twice a week", "every mon,thu at 09:00"),
    "bimonthly": (
        "every two months",
        "2 months",
        "twice a month",
        "every 1st,15th of the month at 09:00",
    ),
    "twice daily": ("every 12 hours", "12 hours", "two times of day", "every day at 09:00,17:00"),
}
_TWO_WAYS["twice a day"] = _TWO_WAYS["twice daily"]
_NO_DAY = {"week": "mon", "month": "1st day of the month", "year": "january 1st"}
_NO_DAY["quarter"] = "1st day of the quarter"


def explain(text: str, zone: str, error: SpecError) -> SpecError | None:
    text = " ".join(text.split())
    if zone:
        return None
    for reading in (_abbreviated_zone, _bare_hour, _two_ways, _every_nth, _no_day, _date, _no_time):
        try:
            if found := reading(text if reading is _abbreviated_zone else text.lower()):
                return found
        except SpecError:
            continue
    return None


def interval_as_value(words: list[str]) -> str | None:
    """The hint for an interval where a schedule value is needed."""
    length = after_every(words[1:] if words[0].lower() in ("every", "@every") else words)
    found = re.fullmatch(r"([1-9]\d{0,3}) ?([a-z]+)", length)
    units = [unit for unit in _FREQUENCIES if found and unit.startswith(found[2].removesuffix("s") or "s")]
    if not found or not units or found[2] == "ms":
        return None
    rule = f"FREQ={_FREQUENCIES[units[0]]};INTERVAL={found[1]}"
    lead = "An interval counts from a launch, which a value does not have."
    if units[0] in ("second", "minute") and not 60 % int(found[1]):
        return f'{lead} Write "{rule}".'
    return f"{lead} {with_start(rule)}"


def _canonical(text: str) -> str:
    return spell(parse_value(text))


def _either(message: str, first: str, as_first: str, second: str, as_second: str) -> SpecError:
    return SpecError(message, f'For {first}, write "{as_first}". For {second}, write "{as_second}".')


def _abbreviated_zone(text: str) -> SpecError | None:
    found = _ABBREVIATION.fullmatch(text)
    if not found or not (zones := zones_called(found[2])):
        return None
    spellings = " or ".join(f'"{_canonical(f"{found[1]} in zone {zone}")}"' for zone in zones)
    return SpecError(f"time zone {quoted(found[2])} is not the name of a zone", f"Write {spellings}.")


def _bare_hour(text: str) -> SpecError | None:
    found = _BARE_HOUR.fullmatch(text)
    if not found:
        return None
    morning, evening = (_canonical(f"{found[1]} {found[2]}{half}{found[3]}") for half in ("am", "pm"))
    return _either(f'time "{found[2]}" needs minutes, or am or pm', "am", morning, "pm", evening)


def _two_ways(text: str) -> SpecError | None:
    message = "it could mean two things"
    if ways := _TWO_WAYS.get(text.replace("bi-", "bi")):
        return _either(message, *ways)
    if day := re.fullmatch(r"every (\d\d?)(?:st|nd|rd|th) day", text):
        monthly = _canonical(f"{text} of the month at 00:00")
        return _either(message, "a day of the month", monthly, "an interval", f"{day[1]} days")
    found = _NTH_OR_EVERY_NTH.fullmatch(text)
    if not found or (n := read_ordinal(found[1]) or 0) < 2:
        return None
    nth, name, months, times = found.groups()
    monthly = _canonical(f"every {nth} {name} of the month at {times} in {months or 'jan-dec'}")
    if name == "day":
        spaced, unit = _rule("day", n, None, times, months), "days"
    else:
        spaced, unit = _rule("week", n, name, times, months), "weeks"
    return SpecError(message, f'For once a month, write "{monthly}". For every {n} {unit}, {_lower(spaced)}')


def _every_nth(text: str) -> SpecError | None:
    found = _EVERY_NTH.fullmatch(text)
    if not found:
        return None
    digits, word, unit, days, times = found.groups()
    hint = _rule(unit, int(digits) if digits else NUMBER_WORDS[word], days, times)
    return SpecError(f"it does not say from when to count the {unit}s", hint)


def _rule(unit: str, interval: int, days: str | None, times: str, months: str | None = None) -> str:
    seconds = read_times(times)
    hours, minutes = sorted({s // 3600 for s in seconds}), sorted({s % 3600 // 60 for s in seconds})
    if len(hours) * len(minutes) != len(seconds) or any(second % 60 for second in seconds):
        raise SpecError("a rule has the same minutes in each of its hours", "")
    rule = f"FREQ={_FREQUENCIES[unit]};INTERVAL={interval}"
    if months:
        rule += f";BYMONTH={','.join(map(str, members(read_months(months))))}"
    if days and unit == "month":
        rule += f";BYMONTHDAY={read_ordinal(days.removeprefix('the ').removesuffix(' day'))}"
    elif days and unit == "week":
        rule += ";BYDAY=" + ",".join(WEEKDAY_CODES[day] for day in members(read_weekdays(days)))
    elif days:
        raise SpecError("only weeks and months have days to choose", "")
    return with_start(f"{rule};BYHOUR={','.join(map(str, hours))};BYMINUTE={','.join(map(str, minutes))}")


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def _no_day(text: str) -> SpecError | None:
    found = re.fullmatch(r"(?:every )?(week|month|quarter|year)(?:ly)? at (.*)", text)
    if not found:
        return None
    example = _canonical(f"every {_NO_DAY[found[1]]} at {found[2]}")
    return SpecError(f'"{found[1]}" does not say which days', f'Name the day, as in "{example}".')


def _date(text: str) -> SpecError | None:
    if not re.match(rf"{MONTH} \d|\d\d?(?:st|nd|rd|th)? {MONTH}", text):
        return None
    return SpecError(
        "it does not say that it repeats", f'For each year, write "{_canonical(f"every {text}")}".'
    )


def _no_time(text: str) -> SpecError | None:
    if not re.search(rf"\b(?:{WEEKDAY}|{ORDINAL}|weekdays?\b|weekends?\b)", text):
        return None
    example = _canonical(f"{text} at 09:00")
    return SpecError("it does not have the form of days and a time", f'Add the time, as in "{example}".')
