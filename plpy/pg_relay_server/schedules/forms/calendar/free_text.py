"""Rewrites English such as "last friday of the month at 5pm" in the grammar of a schedule value.

Only what is plain is rewritten. The rest is refused, here or in the grammar, and `dialects` explains it.
"""

import re

from pg_relay_server.schedules.civil import MONTH_NUMBERS, WEEKDAY_NUMBERS
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.calendar.phrases import read_ordinal
from pg_relay_server.schedules.forms.interface import MAX_SPEC_CHARS

WEEKDAY = rf"(?:{'|'.join(WEEKDAY_NUMBERS)})s?\b"
MONTH = rf"(?:{'|'.join(MONTH_NUMBERS)})\b"
ORDINAL = r"(?:\d\d?(?:st|nd|rd|th)|first|second|third|fourth|fifth|last)\b"
_TIME = r"(?:\d\d?(?:[:.]?\d\d){0,2} ?[ap]\.?m\b\.?|\d\d?(?::\d\d){1,2}|noon|midnight)"
_AFTER_AT = rf"(?:{_TIME}|\d\d?\.\d\d|\d{{3,4}})(?![\w:])"
_MORE = r"(?:,? and |, ?)"

_TIMES = re.compile(rf"\bat ({_AFTER_AT}(?:{_MORE}{_AFTER_AT})*)|(?<![\w:.])({_TIME}(?:{_MORE}{_TIME})*)")
_DATES = re.compile(r" (?:except|with holidays) \d{4}-[\d,\- ]*\d", re.I)
_NAMED_ZONE = re.compile(r" in (?:time ?)?zone (\S+)", re.I)
_LAST_ZONE = re.compile(rf",? (?:in )?\(?(utc|gmt|cet|eet|(?!{WEEKDAY}|{MONTH})[a-z]+/[\w/+-]+)\)?$", re.I)
_MONTHS = re.compile(rf"\b(?:(?:in|of) )?({MONTH}(?:(?:-|{_MORE}){MONTH})*)")
_MONTHLY = re.compile(r"\b(?:(?:of|in) )?month\b|\bmonthly\b")
_YEARLY = re.compile(r"\b(?:yearly|annually|year)\b")
_OF_PERIOD = re.compile(
    r"\b(?:of|in) (?:the |every |each )?(quarter|year)\b|\b(?:(?:every|each) )?(quarter)(?:ly)?\b"
)
# The months in which a period starts, and those in which it ends.
_PERIOD_MONTHS = {"quarter": ("jan,apr,jul,oct", "mar,jun,sep,dec"), "year": ("jan", "dec")}
_NUMBERED_DAYS = re.compile(rf"(?:(?:{ORDINAL}|-?\d\d?\b)(?:-|{_MORE}| )?)+")

# In this order, on the whole text.
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!\.m)\.$", ""),
        (r" ?& ?", " and "),
        (r" ?@ ?", " at "),
        (r"\bmidday\b|\b12 noon\b", "noon"),
        (r"\b(second|2nd|next)[ -]to[ -]last\b|\bsecond-last\b|\bpenultimate\b", "2nd last"),
        (r" (?:through|thru|to) | ?[\u2010-\u2015\u2212] ?| - ", "-"),
        (rf"(?<=[a-z]) ?/ ?(?={WEEKDAY}|{MONTH})", ","),
        (rf"({_TIME}) ?/ ?(?={_TIME})", r"\1,"),
        (r"\bfrom (?=(?:the )?\w+-)", ""),
        (r"\b(?:daily|nightly|everyday)\b", "every day"),
        (r"\b(?:week[ -]|work ?|working )days?\b", "weekday"),
        (r"\bbusiness days?\b", "weekday"),
        (r"\b(?:end of (?:the |every |each )?month|month[ -]end)\b", "last day of month"),
        (r"\bend of (?:the |every |each )?(quarter|year)\b", r"last day of \1"),
        (r"\b(quarter|year)[ -]end\b", r"last day of \1"),
        (r"\b(?:start|beginning) of (?:the |every |each )?(month|quarter|year)\b", r"first day of \1"),
        (r"\b(?:fortnightly|every (?:2|two|other) weeks?)(?: on)?\b", "other"),
    )
]
_FILLER = frozenset(("every", "each", "on", "the", "run", "runs"))

# What the rewriting would take for something else: "every 3 days in may" is not the 3rd of May.
_NOT_PLAIN = [
    (re.compile(pattern), fault, hint)
    for pattern, fault, hint in (
        (
            rf"{_TIME} ?(?:utc|gmt)?[-+]\d\S*",
            "is a range of times, or a time with an offset",
            'List the times with commas, or use cron for a range, as in "0 9-17 * * *". '
            "A zone goes last, by its name, such as Europe/Berlin.",
        ),
        (
            r"\bfrom (?:the )?\S+",
            "is a start, which a schedule in words does not have",
            "Leave it out, or write a rule with its first run, as in "
            '"DTSTART:20270104T090000Z RRULE:FREQ=DAILY".',
        ),
        (
            rf"(?:\b\d+|{ORDINAL}) (?:month|quarter|year)\b"
            rf"|(?<![-\d:.])\d\d? (?:monthly|(?:week)?days?\b|{WEEKDAY})"
            rf"|\b(?:every|each) (?!first|1st|last){ORDINAL} (?:(?:week)?day|{WEEKDAY}) in {MONTH}",
            "could be a step or a position in the month",
            'For a position, write it like "every 3rd day of the month at 09:00". For a step, '
            'write a rule with its first run, as in "DTSTART:20270104T090000Z RRULE:FREQ=DAILY;INTERVAL=3".',
        ),
    )
]


def in_grammar(text: str) -> str | None:
    text = " " + " ".join(text.split())
    ending = "".join(_DATES.findall(text))
    text = _DATES.sub("", text)
    if len(text) > MAX_SPEC_CHARS:
        return None
    if zone := _NAMED_ZONE.search(text) or _LAST_ZONE.search(text):
        ending += f" in zone {'UTC' if zone[1].lower() == 'utc' else zone[1]}"
        text = text[: zone.start()] + text[zone.end() :]
    text = text.lower().strip()
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    for pattern, fault, hint in _NOT_PLAIN:
        if found := pattern.search(text):
            raise SpecError(f"{quoted(found[0])} {fault}", hint)

    pieces = _TIMES.split(text)
    days = [piece.strip(" ,") for piece in pieces[::3]]
    times = [after_at or bare for after_at, bare in zip(pieces[1::3], pieces[2::3], strict=True)]
    if len(times) == 1:  # The days may come before the time, after it, or both.
        if all(re.search(rf"\b{WEEKDAY}", phrase) for phrase in days):  # As in "mon at 9am, 5pm fri".
            return None
        days = [f"{days[0]} {days[1]}"]
    elif not times or days.pop():
        return None
    if len(times) == 1 and (months := _MONTHS.search(days[0])):
        ending += f" in {months[1]}"
        rest = _YEARLY.sub("", days[0].replace(months[0], " "))
        days = [f"{rest} month" if re.search(rf"\d|{ORDINAL}", rest) else rest]
    elif len(times) == 1 and (period := _OF_PERIOD.search(days[0])):
        days = [days[0].replace(period[0], " ") + " month"]
        ending += f" in {_months_of(period[1] or period[2], days[0])}"
    rules = [_days(phrase.removeprefix("and ")) for phrase in days]
    if not all(rules):
        return None
    return " and ".join(f"every {rule} at {time}" for rule, time in zip(rules, times, strict=True)) + ending


def _months_of(period: str, days: str) -> str:
    """The months in which these days of a quarter or a year fall."""
    # Every month has four of each weekday, 28 days and, with a few holidays, 15 business days.
    most = 4 if re.search(rf"\b{WEEKDAY}", days) else 15 if "weekday" in days else 28
    counted = re.findall(rf"(?:{ORDINAL}|\d+)(?: last\b)?", days)
    numbers = [read_ordinal(each) or 0 for each in counted]
    if numbers and not re.search(r"(?<!\w)-\d|\bmonth.", days):
        if all(0 < number <= most for number in numbers):
            return _PERIOD_MONTHS[period][0]
        if all(0 < -number <= most for number in numbers):
            return _PERIOD_MONTHS[period][1]
    raise SpecError(
        f"it does not name days that are all in the first month of the {period}, or all in its last",
        'Name the months, as in "every 1st mon of the month at 09:00 in feb,may,aug,nov".',
    )


def _days(phrase: str) -> str | None:
    text = " ".join(word for word in phrase.split() if word not in _FILLER)
    text, monthly = _MONTHLY.subn("", text)
    text = " ".join(text.split()).strip(" ,")
    if not re.search(rf"\d|{ORDINAL}", text):
        return None if monthly else _weekly(text)
    # "Every second Monday" is as likely to mean every other one, and "every 3rd day" every three days.
    plain = re.fullmatch(rf"(?:first|1st|last)\b.*|\d\d?[a-z][a-z](?:{_MORE}{ORDINAL})*", text)
    if not (monthly or plain or re.match(r"(?:on )?the ", phrase)):
        return None
    if text.startswith(("day ", "days ")):
        text = text.partition(" ")[2]
    numbers = _NUMBERED_DAYS.match(text)
    if not numbers:
        return None
    unit = text[numbers.end() :].removesuffix("s") or "day"
    return f"{numbers[0].strip()} {'business day' if unit == 'weekday' else unit} of the month"


def _weekly(text: str) -> str | None:
    text = re.sub(rf"^(?:weekly|week|day) (?={WEEKDAY}|weekday|weekend)| weekly$", "", text)
    if re.fullmatch(rf"{WEEKDAY}(?:-{WEEKDAY}){{2,}}", text):  # No range has three ends.
        return text.replace("-", ",")
    return re.sub(rf"\b({WEEKDAY}) (?={WEEKDAY})", r"\1,", text) or None
