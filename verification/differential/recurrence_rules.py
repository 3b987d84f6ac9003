"""Generate RFC 5545 rules that match a given wall-clock time, and spell them as calendars and Oracle do."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from random import Random

from dateutil.relativedelta import relativedelta

from verification.differential.subjects import as_given, literal
from verification.differential.survey import Surveys, ZoneSurvey, era_of
from verification.reference.recurrence import FREQUENCIES, Pattern, Recurrence, week_numbers

_UNITS = ("seconds", "minutes", "hours", "days", "weeks", "months", "years")
_UNIT = dict(zip(FREQUENCIES, _UNITS, strict=True))
_EARLIEST = datetime(1900, 1, 10)
_END_OF_TIME = datetime(9999, 12, 1)


@dataclass(frozen=True)
class RecurrenceValue:
    rule: Recurrence
    spelling_seed: int

    form = "recurrence rule"

    @property
    def sql(self) -> str:
        random = Random(self.spelling_seed)
        text = literal(_text(random, self.rule))
        return random.choice([f"pgrelay.to_schedule({text})", f"pgrelay.schedule({text})"])

    def survey(self, surveys: Surveys, session_zone: str) -> ZoneSurvey:
        return surveys[self.rule.zone or "UTC"]

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        return self.rule.occurrences(survey.zone, after, count, era_of(after)[1])

    def ends_with(self, survey: ZoneSurvey, last: datetime) -> bool:
        rule = self.rule
        has_end = rule.count or rule.until or rule.until_utc
        return bool(has_end) and not rule.occurrences(survey.zone, last, 1, _END_OF_TIME)

    def simpler(self) -> Iterator["RecurrenceValue"]:
        patterns = (replace(self.rule, pattern=pattern) for pattern in _without_a_part(self.rule.pattern))
        for rule in (*_without_a_part(self.rule), *patterns):
            if _is_valid(rule.pattern):
                yield replace(self, rule=rule)


def recurrence_value(
    random: Random, target: datetime, survey: ZoneSurvey, zone: str | None
) -> RecurrenceValue:
    pattern = _pattern(random, target)
    rule = Recurrence(pattern, zone)
    if random.random() < 0.55:
        rule = _with_dates(random, rule, target, survey)
    return RecurrenceValue(rule, random.getrandbits(32))


def _without_a_part(value: Recurrence | Pattern) -> Iterator[Recurrence | Pattern]:
    for field in fields(value):
        if field.default in ((), None, 0, 1) and getattr(value, field.name) != field.default:
            yield replace(value, **{field.name: field.default})


def _is_valid(pattern: Pattern) -> bool:
    others = [getattr(pattern, field.name) for field in fields(pattern) if field.name.startswith("by")][:-1]
    return not pattern.bysetpos or (any(others) and not pattern.has_edge_weeks)


def _pattern(random: Random, target: datetime) -> Pattern:
    """Every part lets `target` through, because dateutil searches for ever where nothing matches."""
    frequency = random.choices(FREQUENCIES, [1, 2, 3, 3, 4, 4, 5])[0]
    rank, week_start = FREQUENCIES.index(frequency), random.choice([0, 0, 6, random.randrange(7)])
    interval = random.choice([1, 1, 1, 2, 2, 3, random.randint(4, 12 if rank > 4 else 100)])
    # dateutil steps from DTSTART, so only some rules start long ago.
    periods = interval * random.choice([0, 1, 2, 5, random.randint(1, 12 if rank > 3 else 60)])
    start = target - relativedelta(**{_UNIT[frequency]: periods})
    if start < _EARLIEST:
        start = target
    parts = _times(random, target, rank) | _days(random, target, frequency, week_start)
    if rank > 4 and start.day != target.day and not parts.keys() & {"byday", "bymonthday", "byyearday"}:
        start = target
    if "byweekno" in parts and not parts.keys() & {"byday", "bymonthday", "byyearday"}:
        start = target
    if "byhour" in parts and rank > 2 and random.random() < 0.5:
        start = start.replace(hour=random.randint(0, start.hour))
    pattern = Pattern(frequency, start, interval, week_start, **parts)
    positions = _some(random, random.choice([1, -1]), [-4, -3, -2, 2, 3, 4, 10, 366], 2)
    picking = replace(pattern, bysetpos=positions)
    return picking if random.random() < 0.25 and _is_valid(picking) else pattern


def _times(random: Random, target: datetime, rank: int) -> dict[str, tuple]:
    """dateutil walks through every second or minute that BYHOUR leaves out, so those get none."""
    parts = {}
    for name, wanted, size, chance in (
        ("bysecond", target.second, 60, 0.2),
        ("byminute", target.minute, 60, 0.3 * (rank > 0)),
        ("byhour", target.hour, 24, 0.4 * (rank > 1) + 0.1 * (rank == 1)),
    ):
        if random.random() < chance:
            parts[name] = _some(random, wanted, range(size), 3)
    if rank == 1 and "byhour" in parts:
        parts.pop("byminute", None)
    return parts


def _days(random: Random, target: datetime, frequency: str, week_start: int) -> dict[str, tuple]:
    rank, parts = FREQUENCIES.index(frequency), {}
    day_of_year = target.timetuple().tm_yday
    in_month = target.day, target.day - calendar.monthrange(target.year, target.month)[1] - 1
    in_year = day_of_year, day_of_year - 366 - calendar.isleap(target.year)
    choices = (
        ("bymonth", rank > 2, 0.4, [target.month], range(1, 13)),
        ("bymonthday", frequency in ("HOURLY", "DAILY", "MONTHLY", "YEARLY"), 0.2, in_month, _signed(31)),
        ("byyearday", frequency == "YEARLY", 0.15, in_year, _signed(366)),
        ("byweekno", frequency == "YEARLY", 0.3, week_numbers(target.date(), week_start), _signed(53)),
    )
    for name, allowed, chance, wanted, others in choices:
        if allowed and random.random() < chance and len(parts) < 2:
            parts[name] = _some(random, random.choice(wanted), others, 4)
    if len(parts) < 1 + (rank > 4) + (rank == 4) and random.random() < (0.5 if rank > 3 else 0.25):
        parts["byday"] = tuple((day, 0) for day in _some(random, target.weekday(), range(7), 4))
        if rank > 4 and "byweekno" not in parts and random.random() < 0.6:
            yearly = frequency == "YEARLY" and "bymonth" not in parts
            ahead, behind = in_year if yearly else in_month
            number = random.choice([(ahead + 6) // 7, behind // 7])
            others = [(day, n) for day in range(7) for n in (0, *_signed(52 if yearly else 5))]
            parts["byday"] = _some(random, (target.weekday(), number), others, 2)
    return parts


def _with_dates(random: Random, rule: Recurrence, target: datetime, survey: ZoneSurvey) -> Recurrence:
    """An end, RDATE or EXDATE close to `target`. The first run always stands, so the rule is valid."""
    walls = []
    for wall in rule.pattern.walls():
        walls.append(wall)
        if (len(walls) > 6 and walls[-6] > target) or wall >= era_of(target)[1]:
            break
    near = [wall for wall in walls[1:][-9:] if wall < era_of(target)[1]]
    if not near:
        return rule

    def some() -> tuple[datetime, ...]:
        return tuple(sorted(random.sample(near, min(len(near), random.randint(1, 4)))))

    def beside(wall: datetime) -> datetime:
        return wall + timedelta(seconds=random.choice([0, 0, 0, -1, 1, 1800]))

    def utc(wall: datetime) -> datetime:
        return random.choice(survey.zone.instants(wall) or [survey.zone.gap_end(wall)])

    last = random.choice(near)
    ends = [
        {},
        {"count": walls.index(last) + 1},
        {"until": beside(last)},
        {"until_utc": beside(utc(last))},
    ]
    dates = {
        "added": tuple(map(beside, some())),
        "added_utc": tuple(beside(utc(wall)) for wall in some()),
        "removed": some(),
        "removed_utc": tuple(map(utc, some())),
        "removed_days": tuple({wall.date(): None for wall in some() if wall.date() != walls[0].date()}),
    }
    return replace(rule, **random.choice(ends), **{k: v for k, v in dates.items() if random.random() < 0.3})


def _signed(most: int) -> list[int]:
    return [*range(-most, 0), *range(1, most + 1)]


def _some(random: Random, wanted: object, others: Sequence, most: int) -> tuple:
    return tuple(dict.fromkeys([*random.sample(others, random.randint(0, most)), wanted]))


def _text(random: Random, rule: Recurrence) -> str:
    pattern, oracle = rule.pattern, random.random() < 0.2

    def weekday(day: int, n: int = 0) -> str:
        return f"{n or ''}{calendar.day_abbr[day][: 3 if oracle else 2].upper()}"

    def stamps(walls: Sequence[datetime], suffix: str = "") -> str:
        return ",".join(f"{wall:%Y%m%dT%H%M%S}{suffix}" for wall in walls)

    lists = {field.name: getattr(pattern, field.name) for field in fields(pattern) if field.name[:2] == "by"}
    lists["byday"] = [weekday(*day) for day in pattern.byday]
    values = {name.upper(): ",".join(map(str, items)) for name, items in lists.items()} | {
        "INTERVAL": pattern.interval if pattern.interval > 1 else random.choice([1, None]),
        "WKST": weekday(pattern.week_start) if pattern.week_start else None,
        "COUNT": rule.count,
        "UNTIL": stamps([rule.until]) if rule.until else rule.until_utc and stamps([rule.until_utc], "Z"),
    }
    parts = [f"{name}={value}" for name, value in values.items() if value]
    random.shuffle(parts)
    zone = f";TZID={as_given(rule.zone)}" if rule.zone else ""
    lines = {
        f"DTSTART{zone}:": stamps([pattern.start], "" if zone else random.choice(["", "Z"])),
        "RRULE:": ("; " if oracle else ";").join([f"FREQ={pattern.frequency}", *parts]),
        f"RDATE{zone};VALUE=DATE-TIME:": stamps(rule.added),
        "RDATE:": stamps(rule.added_utc, "Z"),
        f"EXDATE{zone};VALUE=DATE-TIME:": stamps(rule.removed),
        "EXDATE:": stamps(rule.removed_utc, "Z"),
        "EXDATE;VALUE=DATE:": ",".join(f"{day:%Y%m%d}" for day in rule.removed_days),
    }
    return random.choice([" ", "\n"]).join(name + value for name, value in lines.items() if value)
