"""What is easily misread in a recurrence rule, or is read otherwise by other tools."""

from collections.abc import Iterator
from copy import copy

from pg_relay_server.schedules.civil import DAY_S, month_length
from pg_relay_server.schedules.english import ordinal
from pg_relay_server.schedules.forms.rrule.parts import DAILY, MONTHLY, YEARLY, Parts, stamp
from pg_relay_server.schedules.forms.rrule.pattern import Pattern

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Remark


def remarks(parts: Parts, first_s: int | None) -> "Iterator[Remark]":
    """`first_s` is the first local time that the rule matches."""
    by = parts.completed().by
    if parts.start is not None and first_s not in (None, parts.start) and _start_may_be_a_run(parts):
        yield (
            "warning",
            f"DTSTART {stamp(parts.start)} does not match the rule, "
            f"so the first run is {stamp(first_s or 0)}, though some calendars count DTSTART as the first",
            f"Start at the first run, {stamp(first_s or 0)}. To run at both, add an RDATE.",
        )
    if parts.frequency >= MONTHLY and not parts.names_days and "BYMONTHDAY" in by:
        day = by["BYMONTHDAY"][0]
        if any(month_length(2001, month) < day for month in by.get("BYMONTH", range(1, 13))):
            yield (
                "warning",
                f"the rule takes its day from DTSTART, and does not run in a month with no {ordinal(day)}",
                f"For the last day of the month add BYMONTHDAY=-1. To keep this day, add BYMONTHDAY={day}.",
            )
    narrowed = by.keys() & {"BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYSETPOS"}
    if parts.frequency == YEARLY and "BYMONTHDAY" in by and not narrowed:
        yield (
            "warning",
            "FREQ=YEARLY with BYMONTHDAY and no BYMONTH runs in every month, not once a year",
            "For once a year add BYMONTH. For every month use FREQ=MONTHLY.",
        )
    times = len(by.get("BYHOUR", [0])) * len(by.get("BYMINUTE", [0])) * len(by.get("BYSECOND", [0]))
    if parts.frequency > DAILY and len(by.get("BYSETPOS", range(times))) < times:
        yield (
            "warning",
            f"BYSETPOS picks single runs, not days, and each day has {times} runs to pick from",
            "For both times of the last day, as in BYHOUR=9,17, list both positions: BYSETPOS=-2,-1.",
        )


def exdate_misses(local_s: int) -> "Remark":
    return (
        "warning",
        f"EXDATE {stamp(local_s)} is not the time of a run, so the rule still runs on that day",
        f"Give the run's own time and zone. For the whole day, write EXDATE;VALUE=DATE:{stamp(local_s)[:8]}.",
    )


def _start_may_be_a_run(parts: Parts) -> bool:
    """Nobody expects one that is listed in EXDATE, or that in_months() may have taken out."""
    day = parts.start_s // DAY_S
    listed = (parts.start_s, None) in parts.removed + parts.added or day in parts.removed_days
    return bool(parts.count) or not (listed or _only_its_month_is_left_out(parts))


def _only_its_month_is_left_out(parts: Parts) -> bool:
    """A yearly rule's months are what it is about, and not a filter."""
    if parts.frequency == YEARLY or "BYMONTH" not in parts.by:
        return False
    in_all_months = copy(parts)
    in_all_months.by = parts.by | {"BYMONTH": [*range(1, 13)]}
    return Pattern(in_all_months).first_s == parts.start
