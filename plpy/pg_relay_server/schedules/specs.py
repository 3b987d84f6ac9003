"""Tells the forms of a spec apart by their shape, and loads only the parser that it needs."""

from pg_relay_server.schedules.errors import SpecError, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pg_relay_server.schedules.interval import Interval
    from pg_relay_server.schedules.rule import Rule

    # Gives the months, days and microseconds that PostgreSQL reads in a text, if it can.
    IntervalReader = Callable[[str], tuple[int, int, int] | None]

MAX_SPEC_CHARS = 1000
MAX_VALUE_BYTES = 64 * 1024

_FORMS = (
    'A spec is a cron expression such as "0 3 * * *", an interval such as "90 minutes", '
    'or a schedule value such as "every mon-fri at 04:30".'
)
# How PostgreSQL's interval units begin, but for "mon", "dec" and "w", which cron specs also hold.
_UNIT_STARTS = ("ms", "mi", "us", "sec", "h", "day", "week", "mons", "mont", "y", "deca", "decs", "c")


def is_companion_value(spec: str) -> bool:
    words = spec[: MAX_VALUE_BYTES + 1].lower().split()
    return words[:1] == ["every"] and ("at" in words or len(spec) > MAX_VALUE_BYTES)


def parse(spec: str, read_interval: "IntervalReader") -> "Rule | Interval":
    words = spec[: MAX_SPEC_CHARS + 1].split()
    if not words or words[0][0] in "eE":
        if is_companion_value(spec):
            from pg_relay_server.schedules.calendar_text import parse_value

            return parse_value(spec)
        if len(spec) <= MAX_SPEC_CHARS:
            raise _no_form(spec, words)
    if len(spec) > MAX_SPEC_CHARS:
        raise SpecError(
            f"spec {quoted(spec)} is longer than the limit of 1,000 characters",
            "Shorten its lists with ranges and steps, or split it into two jobs.",
        )
    if "*" in spec or _is_cron(spec, words):
        from pg_relay_server.schedules.cron import parse_cron

        return parse_cron(spec)
    return _parse_interval(spec, words, read_interval)


def _is_cron(spec: str, words: list[str]) -> bool:
    """PostgreSQL skips punctuation in an interval, so it must not see what was meant as cron."""
    if any(mark in spec for mark in "/?#$") or (words[0][0] == "@" and words[0][1:2].isalpha()):
        return True
    # An interval of four words or more names a unit; no cron spec has a letter in its first two.
    return (
        len(words) >= 4
        and not any(c.isalpha() or c in "@:" for c in words[0] + words[1])
        and not any(word.lstrip("0123456789").lower().startswith(_UNIT_STARTS) for word in words)
    )


def _parse_interval(spec: str, words: list[str], read_interval: "IntervalReader") -> "Interval":
    from pg_relay_server.schedules.interval import Interval

    text = " ".join(words)
    plausible = any(map(str.isalpha, text)) or not text.strip("0123456789 +-.:@")
    parts = read_interval(text) if plausible else None
    if parts is None:
        raise _no_form(spec, words)
    try:
        return Interval(*parts)
    except SpecError as error:
        raise error.within("interval", spec) from None


def _no_form(spec: str, words: list[str]) -> SpecError:
    if not words:
        return SpecError(f"invalid spec {quoted(spec)}: it is empty", _FORMS)
    if words[0].lower() == "every":
        return SpecError(
            f'invalid spec {quoted(spec)}: "every" starts a schedule value, which needs "at" and a time',
            'For an interval, leave "every" out, as in "5 minutes". '
            'A schedule value reads like "every mon-fri at 04:30".',
        )
    return SpecError(
        f"invalid spec {quoted(spec)}: it is not a cron expression, an interval or a schedule value",
        _FORMS,
    )
