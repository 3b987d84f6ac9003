"""English for runs through the day, such as "every 15 minutes between 9am and 5pm on weekdays".

It is a schedule value, which is read by putting it into one of the other forms.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Change, IntervalReader, Rule

# Without one of these, "every 15 minutes" is an interval.
_LIMITS = frozenset(("at", "between", "from", "on", "past", "weekdays", "weekends"))


def claims(spec: str, words: list[str]) -> bool:
    if len(words) < 3 or "*" in spec:  # Spares cron the work below.
        return False
    words = [word.lower().strip(",") for word in words]
    if _LIMITS.isdisjoint(words):
        return False
    return "hourly" in words or any(
        unit.lstrip("0123456789").startswith(("min", "hour", "hr", "half-hour"))
        for place, word in enumerate(words)
        if word in ("every", "each")
        for unit in words[place + 1 : place + 3]
    )


def parse(spec: str, read_interval: "IntervalReader") -> "Rule":
    from pg_relay_server.schedules.forms.repeating.text import read_rule

    return read_rule(spec)


def respell(spec: str, change: "Change") -> str:
    from pg_relay_server.schedules.forms.repeating.text import respell

    return respell(spec, change)
