"""Schedule values in words, such as "every 2nd tue of the month at 09:00"."""

from pg_relay_server.schedules.forms.interface import MAX_VALUE_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Change, IntervalReader, Rule

# PostgreSQL reads none of these words in an interval, as it does "mon", "day", "second" and "at".
_DAY_WORDS = (
    *("every", "each", "daily", "nightly", "weekly", "fortnightly", "monthly", "yearly", "annually"),
    *("monday", "tue", "wed", "thu", "fri", "sat", "sun", "weekday", "weekend", "business", "work"),
    *("first", "last", "1st", "2nd", "3rd", "the", "of", "quarter", "end"),
)
_SIGNS_OF_A_TIME = (":", "am", "pm", "a.m", "p.m", "noon", "midnight", " at ")


def claims(spec: str, words: list[str]) -> bool:
    if words and words[0][0] in "*@":  # Spares most other specs the work below.
        return False
    words = spec[: MAX_VALUE_BYTES + 1].lower().split()
    if words[:1] == ["every"] and ("at" in words or len(spec) > MAX_VALUE_BYTES):
        return True
    text = " " + " ".join(words)
    if "*" in text or ".." in text or not any(sign in text for sign in _SIGNS_OF_A_TIME):
        return False
    words = "".join(c if c.isalnum() else " " for c in text[:200]).split()
    if words[:1] == ["mon"] and ("at" in words or any(word.endswith(("am", "pm")) for word in words)):
        return True
    return any(word.startswith(_DAY_WORDS) for word in words)


def parse(spec: str, read_interval: "IntervalReader") -> "Rule":
    from pg_relay_server.schedules.forms.calendar.text import parse_value

    return parse_value(spec)


def respell(spec: str, change: "Change") -> str:
    from pg_relay_server.schedules.forms.calendar.spelling import spell_changed
    from pg_relay_server.schedules.forms.calendar.text import parse_value

    return spell_changed(parse_value(spec), change)
