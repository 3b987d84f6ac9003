"""Generate companion values, and spell each as the constructor calls that make it."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, time, timedelta
from random import Random

from verification.differential.cron_specs import any_case
from verification.differential.subjects import Invalid, as_given, ever_fires, literal, wall_clock_runs
from verification.differential.survey import Surveys, ZoneSurvey
from verification.reference.calendar_rules import (
    BusinessDay,
    CalendarRule,
    DayTimes,
    Fortnightly,
    Monthly,
    NthWeekday,
    Pattern,
    Weekly,
)

_NAMED_WEEKS = {(0, 1, 2, 3, 4, 5, 6): "daily", (0, 1, 2, 3, 4): "weekdays", (5, 6): "weekends"}
_DAY_NAMES = tuple(calendar.day_name)
_MONTH_NAMES = tuple(calendar.month_name)


@dataclass(frozen=True)
class CalendarValue:
    rule: CalendarRule
    spelling_seed: int

    form = "schedule value"

    @property
    def sql(self) -> str:
        random, rule = Random(self.spelling_seed), self.rule
        modifiers = [
            rule.zone and ("in_zone", literal(as_given(rule.zone))),
            rule.months and ("in_months", literal(_names(random, _MONTH_NAMES, rule.months))),
            rule.excepted and ("except_dates", _dates(rule.excepted)),
        ]
        random.shuffle(modifiers)
        name, *arguments = _constructor(random, rule.pattern)
        sql = f"pgrelay.{name}({', '.join(arguments)})"
        for name, argument in filter(None, modifiers):
            sql = f"pgrelay.{name}({sql}, {argument})"
        return sql

    def survey(self, surveys: Surveys, session_zone: str) -> ZoneSurvey:
        return surveys[self.rule.zone or "UTC"]

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        return wall_clock_runs(self.rule, survey, after, count)

    def simpler(self) -> Iterator["CalendarValue"]:
        rule = self.rule
        rules = [replace(rule, zone=None), *_shorter(rule)]
        rules += [replace(rule, pattern=pattern) for pattern in _shorter(rule.pattern)]
        if isinstance(rule.pattern, DayTimes):
            rules += [replace(rule, pattern=entry) for entry in rule.pattern.entries]
        yield from (replace(self, rule=other) for other in rules if other != rule and _can_fire(other))


def calendar_value(random: Random, target: datetime, zone: str | None) -> CalendarValue | Invalid:
    """A value that tends to fire at the wall-clock time `target`."""
    months = _some(random, target.month, range(1, 13), 5) if random.random() < 0.2 else ()
    excepted = _nearby_dates(random, target) if random.random() < 0.2 else ()
    rule = CalendarRule(_pattern(random, target), months, excepted, zone)
    value = CalendarValue(rule, random.getrandbits(32))
    return value if _can_fire(rule) else Invalid(value.sql)


def _can_fire(rule: CalendarRule) -> bool:
    """Lists of dates run out, so they cannot stop a rule for good."""
    pattern = replace(rule.pattern, holidays=()) if isinstance(rule.pattern, BusinessDay) else rule.pattern
    return ever_fires(CalendarRule(pattern, rule.months))


def _shorter(value: CalendarRule | Pattern) -> Iterator[CalendarRule | Pattern]:
    """Copies with one item gone from one of the lists, or with an optional list gone."""
    for field in fields(value):
        items = getattr(value, field.name)
        if isinstance(items, tuple) and items and field.default == ():
            yield replace(value, **{field.name: ()})
        if isinstance(items, tuple) and len(items) > 1:
            yield from (replace(value, **{field.name: items[:n] + items[n + 1 :]}) for n in range(len(items)))


def _pattern(random: Random, target: datetime) -> Pattern:
    weekday, times = target.weekday(), _times(random, target)
    from_end = target.day - calendar.monthrange(target.year, target.month)[1] - 1
    match random.randrange(9):
        case 0 | 1:
            return Weekly(random.choice(list(_NAMED_WEEKS)), times)
        case 2:
            return Weekly(_some(random, weekday, range(7), 4), times)
        case 3:
            days = _some(random, weekday, range(7), 3)
            return DayTimes(tuple(Weekly((day,), _times(random, target)) for day in days))
        case 4:
            near = target.date() + timedelta(days=random.randint(0, 400))
            far = date(1900, 1, 1) + timedelta(days=random.randrange(80_000))
            return Fortnightly(weekday, times, random.choice([None, near, far]))
        case 5:
            return Monthly((-1,), times)
        case 6:
            wanted = random.choice([target.day, from_end, 29, 30, 31, -31])
            return Monthly(_some(random, wanted, [*range(-31, 0), *range(1, 32)], 2), times)
        case 7:
            return NthWeekday(
                weekday, times, random.choice([(target.day + 6) // 7, -1, random.randint(1, 5)])
            )
        case _:
            n = random.choice([1, -1]) * random.choice([1, 1, 2, 3, random.randint(1, 23)])
            return BusinessDay(times, n, _nearby_dates(random, target) if random.random() < 0.6 else ())


def _some(random: Random, wanted: int, others: Sequence[int], most: int) -> tuple[int, ...]:
    return tuple(sorted({wanted, *random.sample(others, random.randint(0, most))}))


def _times(random: Random, target: datetime) -> tuple[time, ...]:
    def one() -> time:
        near = (target + timedelta(minutes=random.choice([0, 0, 0, -15, 15, -60, 60]))).time()
        anywhere = time(
            random.randrange(24), random.randrange(60), random.choice([0, 0, random.randrange(60)])
        )
        edge = random.choice([time(0), time(12), time(0, 30), time(12, 30), time(23, 59, 59)])
        return random.choices([near, near.replace(second=0), anywhere, edge], [1, 5, 3, 1])[0]

    return tuple(dict.fromkeys(one() for _ in range(random.choice([1, 1, 2, 3, 5]))))


def _nearby_dates(random: Random, target: datetime) -> tuple[date, ...]:
    reach = random.choice([3, 10, 60])
    days = (target + timedelta(days=random.randint(-2, reach)) for _ in range(random.randint(1, 8)))
    return tuple(dict.fromkeys(day.date() for day in days))


def _constructor(random: Random, pattern: Pattern) -> list[str]:
    """The constructor's name, then its arguments."""
    if isinstance(pattern, DayTimes):
        entries = [
            f"{_names(random, _DAY_NAMES, entry.weekdays)}={_time_list(random, entry.times)}"
            for entry in pattern.entries
        ]
        random.shuffle(entries)
        return ["on_day_times", *map(literal, entries)]
    times = literal(_time_list(random, pattern.times))
    match pattern:
        case Weekly(weekdays) if weekdays in _NAMED_WEEKS:
            return [_NAMED_WEEKS[weekdays], times]
        case Weekly(weekdays):
            return ["weekly", literal(_names(random, _DAY_NAMES, weekdays)), times]
        case Fortnightly(weekday, _, anchor):
            day = literal(any_case(random, _DAY_NAMES[weekday]))
            return ["fortnightly", day, times, *([f"'{anchor}'"] if anchor else [])]
        case Monthly((-1,)):
            return ["month_end", times]
        case Monthly(days):
            return ["monthly", literal(",".join(map(str, days))), times]
        case NthWeekday(weekday, _, n):
            return ["nth_dow", literal(any_case(random, _DAY_NAMES[weekday])), times, str(n)]
        case BusinessDay(_, n, holidays):
            return ["business_day", times, str(n), *([_dates(holidays)] if holidays else [])]


def _time_list(random: Random, times: tuple[time, ...]) -> str:
    def spell(at: time) -> str:
        if at.second:
            return f"{at:%H:%M:%S}"
        hour, half = at.hour % 12 or 12, "am" if at.hour < 12 else "pm"
        spellings = [f"{at.hour}:{at:%M}", f"{at:%H:%M}", f"{at:%H%M}", f"{hour}:{at:%M} {half.upper()}"]
        return random.choice(spellings if at.minute else [*spellings, f"{hour}{half}"])

    return random.choice([",", ", ", " , "]).join(map(spell, times))


def _names(random: Random, names: tuple[str, ...], numbers: tuple[int, ...]) -> str:
    """A list in any order, in which neighbours may be joined into ranges."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1 and random.random() < 0.7:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    random.shuffle(runs)
    return ",".join("-".join(any_case(random, names[number]) for number in run) for run in runs)


def _dates(dates: tuple[date, ...]) -> str:
    return "'{" + ",".join(map(str, dates)) + "}'"
