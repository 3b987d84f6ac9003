"""Reads the text of a schedule value. It is stored in users' tables: what parses once, always must.

The grammar is in docs/schedules.md.
"""

from pg_relay_server.schedules.civil import ALL_MONTHS
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.calendar import patterns
from pg_relay_server.schedules.forms.calendar.days import Weekly
from pg_relay_server.schedules.forms.calendar.phrases import read_dates, read_months
from pg_relay_server.schedules.forms.calendar.rule import Calendar
from pg_relay_server.schedules.forms.interface import check_value_size
from pg_relay_server.schedules.zone_names import read_zone

_KEYWORDS = frozenset(("every", "at", "in", "except", "with"))
_EXAMPLES = (
    'A schedule value reads like "every mon-fri at 04:30,17:00" or '
    '"every last day of the month at 23:00 in zone Europe/Berlin".'
)


def parse_value(text: str) -> Calendar:
    check_value_size(text)
    try:
        value = _read_as_typed(text)
        restricted = value.months != ALL_MONTHS or value.excepted.days
        if restricted and not isinstance(value.pattern, Weekly) and not value.ever_fires():
            raise SpecError(
                "it never matches a real date",
                "Choose a day that those months have; the last day of a month is -1.",
            )
    except SpecError as error:
        raise error.within("schedule", text) from None
    return value


def not_in_form() -> SpecError:
    return SpecError('it does not have the form "every DAYS at TIMES"', _EXAMPLES)


def _read_as_typed(text: str) -> Calendar:
    """The grammar comes first, so that freer English can never change what it means."""
    try:
        return read_grammar(text)
    except SpecError as error:
        from pg_relay_server.schedules.forms.calendar.free_text import in_grammar

        try:
            if rewritten := in_grammar(text):
                return read_grammar(rewritten)
        except SpecError:
            words = text.lower().split()
            if words[:1] != ["every"] or "at" not in words:
                raise
        raise error from None


def read_grammar(text: str) -> Calendar:
    clauses = _clauses(text)
    days_and_times = []
    while len(clauses) > 1 and clauses[-1][0] == "every" and clauses[-2][0] == "at":
        days, times = clauses.pop()[1], clauses.pop()[1]
        if clauses and clauses[-1][0] == "every" and times and times[-1].lower() == "and":
            times.pop()
        days_and_times.append((days, " ".join(times)))
    if not days_and_times:
        raise not_in_form()
    extras = _extras(clauses)
    value = _pattern(days_and_times, extras)
    if "with holidays" in extras:
        raise SpecError("only a business day has holidays", 'To leave dates out, write "except".')
    if not extras:
        return value
    return Calendar(
        value.pattern,
        value.times,
        read_months(extras["in"]) if "in" in extras else value.months,
        read_dates(extras["except"]) if "except" in extras else value.excepted,
        read_zone(extras["in zone"]) if "in zone" in extras else None,
    )


def _clauses(text: str) -> list[tuple[str, list[str]]]:
    """Each keyword with the words that follow it, the first clause last."""
    words: list[str] = []
    clauses = []
    for word in text.split():
        if (keyword := word.lower()) in _KEYWORDS:
            words = []
            clauses.append((keyword, words))
        elif clauses:
            words.append(word)
        else:
            break
    return clauses[::-1]


def _extras(clauses: list[tuple[str, list[str]]]) -> dict[str, str]:
    extras = {}
    for keyword, words in reversed(clauses):
        name, rest = keyword, words
        if words and (both := f"{keyword} {words[0].lower()}") in ("in zone", "with holidays"):
            name, rest = both, words[1:]
        elif keyword == "in" and len(words) == 1 and ("/" in words[0] or words[0].lower() == "utc"):
            name = "in zone"
        if name in extras or name in ("every", "at", "with"):
            raise SpecError(f"{quoted(' '.join([keyword, *words]))} is out of place", _EXAMPLES)
        extras[name] = " ".join(rest)
    return extras


def _pattern(days_and_times: list[tuple[list[str], str]], extras: dict[str, str]) -> Calendar:
    """Takes the holidays out of `extras` if it has a use for them."""
    words, times = days_and_times[0]
    lower = [word.lower() for word in words]
    if len(days_and_times) == 1 and lower[:1] == ["other"]:
        if len(words) == 2:
            return patterns.fortnightly(words[1], times, None)
        if lower[2:-1] not in (["counting", "from"], ["from"]):
            raise SpecError(
                f"{quoted(' '.join(words))} is not a day and a date",
                'Write it like "every other sun counting from 2027-01-03 at 01:30".',
            )
        return patterns.fortnightly(words[1], times, words[-1])
    if len(days_and_times) == 1 and len(words) > 3 and lower[-3:] == ["of", "the", "month"]:
        if lower[-5:-3] in (["business", "day"], ["working", "day"]):
            holidays = extras.pop("with holidays", None)
            return patterns.business_day(times, " ".join(words[:-5]), holidays)
        if lower[-4] == "day":
            return patterns.monthly(" ".join(words[:-4]), times)
        if words[-4][-1].isdigit() or lower[-4].endswith(("st", "nd", "rd", "th")):
            return patterns.monthly(" ".join(words[:-3]), times)
        return patterns.nth_weekday(words[-4], times, " ".join(words[:-4]))
    if {"month", "quarter", "week", "year", "hour"}.intersection(lower):
        raise SpecError(f"{quoted(' '.join(words))} does not say which days", _EXAMPLES)
    return patterns.weekly([(" ".join(days), times) for days, times in days_and_times])
