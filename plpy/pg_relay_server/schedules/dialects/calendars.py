"""Recurrence rules as calendars and Oracle give them: inside a whole event, or with the start kept apart."""

import re

from pg_relay_server.schedules.civil import DAY_S, to_day
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.rrule.checks import NoStartError
from pg_relay_server.schedules.forms.rrule.rule import parse_recurrence
from pg_relay_server.schedules.forms.rrule.spelling import spell, started
from pg_relay_server.schedules.misread_zones import better_spelling, misreading

# The engine reads no clock, so a hint's start is an example: 09:00 on a Monday.
EXAMPLE_START_S = to_day(2027, 1, 4) * DAY_S + 9 * 3600

_OTHER_PROPERTY = re.compile(r"(?:^|\s)(BEGIN|DTEND|DURATION|SUMMARY|UID|DTSTAMP)[:;]", re.I)
_OUR_LINE = re.compile(r"(?:^|\s)((?:DTSTART|RRULE|EXDATE|RDATE)[:;]\S*)", re.I)
_FOLD = re.compile(r"\r?\n[ \t](?![A-Z]+:|[A-Z]+;[A-Z]+=[^;]*:)")
_ZONE_DEFINITION = re.compile(r"BEGIN:VTIMEZONE.*?END:VTIMEZONE", re.I | re.S)
_TZID = re.compile(r'TZID="?([^"\n;]{1,100}?)"?:\d{8}', re.I)
_OUTLOOK_LABEL = re.compile(r"\((?:UTC|GMT)[-+]\d\d?[:.]\d\d\)(?: ?[a-z][a-z ]*[a-z])?", re.I)


def zone_label(spec: str) -> SpecError | None:
    """A zone with spaces or an unquoted colon breaks the spec around it, which hides the real fault."""
    if tzid := _TZID.search(_ZONE_DEFINITION.sub("", spec)):
        return misreading(tzid[1])
    if label := _OUTLOOK_LABEL.search(spec):
        return SpecError(f"{quoted(label[0])} is not the name of a zone", better_spelling(label[0]))
    return None


def explain(text: str, zone: str, error: SpecError) -> SpecError | None:
    if isinstance(error, NoStartError):
        return SpecError(error.message, with_start(text))
    other = _OTHER_PROPERTY.search(text)
    if not other:
        return None
    message = f"{other[1].upper()} belongs to a calendar's event, and not to its recurrence"
    hint = "Keep only the DTSTART, RRULE, RDATE and EXDATE lines"
    lines = _OUR_LINE.findall(_ZONE_DEFINITION.sub("", _FOLD.sub("", text)))
    try:
        return SpecError(message, f'{hint}: "{spell(parse_recurrence(" ".join(lines)).parts)}".')
    except SpecError:
        return SpecError(message, f"{hint}.")


def with_start(rule: str) -> str:
    whole = started(rule, EXAMPLE_START_S)
    parse_recurrence(whole)
    return f'Give the date and time of the first run, as in "{whole}".'
