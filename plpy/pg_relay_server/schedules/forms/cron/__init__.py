"""Cron specs of five or six fields, and the macros such as @daily."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import IntervalReader, Rule

# How PostgreSQL's interval units begin, but for "mon", "dec" and "w", which cron specs also hold.
_UNIT_STARTS = ("ms", "mi", "us", "sec", "h", "day", "week", "mons", "mont", "y", "deca", "decs", "c")
_MACROS = ("hourly", "daily", "weekly", "monthly", "yearly", "annually", "midnight")


def claims(spec: str, words: list[str]) -> bool:
    """PostgreSQL skips punctuation in an interval, so it must not see what was meant as cron."""
    if words[0].lower() in ("every", "@every"):  # "every */5 minutes" is faulty English, not faulty cron.
        return False
    if len(words) == 1 and words[0].lower() in _MACROS:
        return True
    if "*" in spec or any(sign in spec for sign in "/?#$"):
        return True
    if words[0][0] == "@" and words[0][1:2].isalpha():
        return True
    # An interval of four words or more names a unit; no cron spec has a letter in its first two.
    return (
        len(words) >= 4
        and not any(c.isalpha() or c in "@:" for c in words[0] + words[1])
        and not any(word.lstrip("0123456789").lower().startswith(_UNIT_STARTS) for word in words)
    )


def parse(spec: str, read_interval: "IntervalReader") -> "Rule":
    from pg_relay_server.schedules.forms.cron.rule import parse_cron

    return parse_cron(spec)
