"""Notices text that PostgreSQL reads as an interval, though its author may not have meant that one."""

import re
from collections.abc import Iterator

from pg_relay_server.schedules.errors import quoted
from pg_relay_server.schedules.forms.interval.text import AMOUNTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Remark

_PLAIN_INTERVAL = re.compile(rf"@?every .*|p\S+|{AMOUNTS}(?:[+-]?\d+:\d+(?::[\d.]+)?)?(?: ?ago)?")
_LAST_UNIT_MISSING = re.compile(rf"[^a-z]+|{AMOUNTS}\d+")
# PostgreSQL itself writes the seconds, too.
_DAYS_AND_TIME = re.compile(r".*[\d ](?:d|days?|w|weeks?|mons?|months?|y|years?),? (?:at )?\d+:\d+")
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)|(0\d)([0-5]\d)")
# M is months to Java, Moment and ISO 8601, and so is m after years. Beside hours or seconds it is plain.
_MINUTES_OR_MONTHS = re.compile(r"(?i:@?every |@ ?)?(?:(\d+) ?M|(\d+) ?[yY] ?(\d+) ?[mM])((?: ?\d+ ?[dD])?)")


def remarks(spec: str, length: str) -> "Iterator[Remark]":
    text = " ".join(spec.lower().split())
    reading = f"is read as an interval of {length}"
    if _DAYS_AND_TIME.fullmatch(text):
        yield (
            "warning",
            f"spec {quoted(spec)} {reading}, and not as a time of day",
            'For a time of day, write "every day at 09:00". For this interval, name its hours and minutes.',
        )
    elif time := _TIME_OF_DAY.fullmatch(text):
        hour, minute = (int(number) for number in time.groups() if number)
        yield (
            "warning",
            f"spec {quoted(spec)} {reading}, and not as the time of day {hour:02}:{minute:02}",
            f'For that time each day, write "{minute} {hour} * * *". For the interval, write "{length}".',
        )
    elif found := _MINUTES_OR_MONTHS.fullmatch(" ".join(spec.split())):
        years = f"{found[2]} years " if found[2] else ""
        months = f"{years}{found[1] or found[3]} months {found[4].strip()}".strip()
        yield (
            "warning",
            f"spec {quoted(spec)} {reading}, as its M is minutes and not months",
            f'For months, write "{months}". For minutes, write "{length}".',
        )
    elif _PLAIN_INTERVAL.fullmatch(text):
        return
    elif _LAST_UNIT_MISSING.fullmatch(text):
        yield (
            "notice",
            f"spec {quoted(spec)} leaves out a unit, and {reading}",
            'Name the unit, as in "5 minutes". For a time of day, use cron: "30 4 * * *" is 04:30.',
        )
    else:
        yield (
            "warning",
            f"spec {quoted(spec)} {reading}",
            'An interval is numbers with units, as in "1.5 hours". '
            'For a day or a date, use cron: "0 9 * * mon" is Mondays at 09:00.',
        )
