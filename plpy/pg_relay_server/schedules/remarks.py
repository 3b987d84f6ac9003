"""What to tell someone who registers a spec that is valid but easily means something else."""

from pg_relay_server.schedules.cron import Cron
from pg_relay_server.schedules.describe import interval_length
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.schedules.interval import Interval


def remark(spec: str, rule: object) -> tuple[str, str, str] | None:
    """The level, the message and the hint."""
    words = spec.split()
    if isinstance(rule, Interval) and (words[-1].isdigit() or not any(map(str.isalpha, spec))):
        return (
            "notice",
            f"spec {quoted(spec)} leaves out a unit, and is read as an interval of " + interval_length(rule),
            'Name the unit, as in "5 minutes". For a time of day, use cron: "30 4 * * *" is 04:30.',
        )
    if isinstance(rule, Cron) and rule.either and "*" in (words[-3][0], words[-1][0]):
        both = " ".join([*words[:-1], "+" + words[-1]])
        return (
            "warning",
            f"cron spec {quoted(spec)} runs when either the day of month or the day of week "
            "matches; pg_cron would require both",
            f"To require both, write {quoted(both)}.",
        )
    return None
