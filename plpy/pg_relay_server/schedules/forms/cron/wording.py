"""A cron spec in English, and what is easily misread in one."""

from pg_relay_server.schedules.civil import ALL_WEEKDAYS, members
from pg_relay_server.schedules.english import in_months, listed, on_month_days, times_of_day, weekday_names
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.schedules.forms.cron.fields import LAST_DAY, Fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Remark

_ALL_MONTH_DAYS = (1 << 32) - 2


def describe(cron: Fields) -> str:
    times = times_of_day(members(cron.hours), members(cron.minutes), members(cron.seconds))
    days = _days(cron)
    if days:
        return f"{times} {days}{in_months(cron.months)}"
    return f"{times}{' every day' if times[3].isdigit() else ''}{in_months(cron.months)}"


def _days(cron: Fields) -> str:
    every_day = cron.days | LAST_DAY == _ALL_MONTH_DAYS | LAST_DAY
    every_weekday = cron.weekdays == ALL_WEEKDAYS
    if (every_day or every_weekday) if cron.either else (every_day and every_weekday):
        return ""
    days = on_month_days([n or -1 for n in members(cron.days)])
    if every_day:
        return f"on {weekday_names(cron.weekdays)}"
    if every_weekday:
        return days
    if cron.either:
        return f"{days} and on every {weekday_names(cron.weekdays)}"
    return f"{days} if it is a {weekday_names(cron.weekdays, 'or')}"


def _reads_as_one_day(cron: Fields) -> bool:
    """Three days in a row beside a weekday, as in "1-7 * 1", are how people try to say "the first Monday"."""
    days = cron.days >> 1
    return bool(days & days >> 1 & days >> 2)


def remarks(cron: Fields, spec: str) -> "list[Remark]":
    words = spec.split()
    if len(words) < 5:
        return []
    found = []
    minute, hour = words[-5:-3]
    if cron.either and "*" in (words[-3][0], words[-1][0]):
        message = "runs when either the day of month or the day of week matches; pg_cron would require both"
        found.append((message, f"To require both, write {quoted(' '.join([*words[:-1], '+' + words[-1]]))}."))
    elif cron.either and _reads_as_one_day(cron) and not words[-3].endswith("/1"):
        both = quoted(" ".join([*words[:-1], "+" + words[-1]]))
        either = quoted(" ".join([*words[:-3], words[-3] + "/1", *words[-2:]]))
        days = on_month_days([n or -1 for n in members(cron.days)])
        message = f"runs {days} and also on every {weekday_names(cron.weekdays)}, as either field may match"
        hint = f"For only the days that match both, write {both}."
        silences = "-" in words[-3].rpartition(",")[2] and "/" not in words[-3]
        found.append((message, hint + f" For either without this warning, {either}." * silences))
    if minute == "*" and cron.seconds == 1 and not cron.hours & cron.hours >> 1:
        once, each = (quoted(" ".join([*words[:-5], field, *words[-4:]])) for field in ("0", "*/1"))
        message = "runs 60 times in each of its hours, as its minute is *"
        found.append((message, f"For once, write {once}. For every minute without this warning, {each}."))
    for field, bits, size, unit in ((minute, cron.minutes, 60, "minute"), (hour, cron.hours, 24, "hour")):
        step = int(field[2:]) if field[:2] == "*/" and field[2:].isdigit() else 1
        if 0 < size % step < step / 2:
            at = listed([*map(str, members(bits))])
            message = f"runs at {unit}s {at} and then starts again, which is not every {step} {unit}s"
            found.append(
                (message, f'For even steps use the interval "{step} {unit}s"; else list the {unit}s.')
            )
    return [("warning", f"cron spec {quoted(spec)} {message}", hint) for message, hint in found]
