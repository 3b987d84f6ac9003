"""What to tell someone who registers a spec that is valid but easily means something else."""

import re
from collections.abc import Iterator

from pg_relay_server.schedules.calendar import Calendar
from pg_relay_server.schedules.cron import Cron
from pg_relay_server.schedules.describe import interval_length
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.schedules.interval import Interval

Remark = tuple[str, str, str]
"""The level, the message and the hint."""

# Numbers that each have a unit. PostgreSQL's "dec" is a decade, which nobody who types it means.
_AMOUNTS = r"@? ?(?:[+-]? ?(?:\d+(?:\.\d*)?|\.\d+) ?(?!dec\b)[a-z]+,? ?)+"
_PLAIN_INTERVAL = re.compile(rf"p\S+|{_AMOUNTS}(?:[+-]?\d+:\d+(?::[\d.]+)?)?(?: ?ago)?")
_LAST_UNIT_MISSING = re.compile(rf"[^a-z]+|{_AMOUNTS}\d+")
_POSIX_OFFSET = re.compile(r"(?:UTC|GMT|Etc/GMT)?([+-])(\d+)(?::(\d+))?", re.IGNORECASE)


def remarks(spec: str, rule: object, zone: str) -> Iterator[Remark]:
    """`zone` is the one that came with the spec, or empty."""
    if isinstance(rule, Interval):
        yield from _on_interval(spec, rule)
    elif isinstance(rule, Cron):
        yield from _on_cron(spec, rule)
    elif isinstance(rule, Calendar):
        if zone and zone != rule.zone_name:
            yield (
                "warning",
                f"time zone {quoted(zone)} does not apply to a pgrelay.schedule value, "
                "which is in UTC or its own zone",
                "Give the value a zone with pgrelay.in_zone().",
            )
        zone = rule.zone_name
    yield from _on_zone(zone)


def _on_interval(spec: str, interval: Interval) -> Iterator[Remark]:
    text = " ".join(spec.lower().split())
    reading = f"is read as an interval of {interval_length(interval)}"
    if _PLAIN_INTERVAL.fullmatch(text):
        return
    if _LAST_UNIT_MISSING.fullmatch(text):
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


def _on_cron(spec: str, cron: Cron) -> Iterator[Remark]:
    words = spec.split()
    if cron.either and "*" in (words[-3][0], words[-1][0]):
        both = " ".join([*words[:-1], "+" + words[-1]])
        yield (
            "warning",
            f"cron spec {quoted(spec)} runs when either the day of month or the day of week "
            "matches; pg_cron would require both",
            f"To require both, write {quoted(both)}.",
        )


def _on_zone(zone: str) -> Iterator[Remark]:
    offset = _POSIX_OFFSET.fullmatch(zone)
    if offset and (amount := f"{int(offset[2])}:{offset[3] or '00'}") != "0:00":
        side, other, flipped = ("west", "east", "-") if offset[1] == "+" else ("east", "west", "+")
        yield (
            "warning",
            f"time zone {quoted(zone)} is {amount} {side} of Greenwich, as POSIX reads its sign",
            f'For {other}, write "UTC{flipped}{amount}", or better a name such as "Europe/Berlin".',
        )
