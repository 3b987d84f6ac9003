"""Generate cron specs, in every accepted spelling, that tend to match a given wall-clock time."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from random import Random

from verification.differential.subjects import InSessionZone, Invalid, ever_fires, literal, wall_clock_runs
from verification.differential.survey import ZoneSurvey
from verification.reference.cron import MACROS, Cron


@dataclass(frozen=True)
class Field:
    low: int
    high: int
    star_chance: float
    names: tuple[str, ...] = ()


SECOND = Field(0, 59, 0.03)
MINUTE = Field(0, 59, 0.08)
HOUR = Field(0, 23, 0.25)
DAY = Field(1, 31, 0.55)
MONTH = Field(1, 12, 0.7, tuple(calendar.month_name)[1:])
WEEKDAY = Field(0, 7, 0.55, ("Sunday", *calendar.day_name))
FIELDS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)


@dataclass(frozen=True)
class CronSpec(InSessionZone):
    text: str

    @property
    def form(self) -> str:
        return "cron, 6 fields" if len(self.text.split()) == 6 else "cron, 5 fields"

    @property
    def sql(self) -> str:
        return literal(self.text)

    @cached_property
    def rule(self) -> Cron:
        return Cron(self.text)

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        return wall_clock_runs(self.rule, survey, after, count)

    def simpler(self) -> Iterator["CronSpec"]:
        fields = self.text.split()
        if len(fields) == 1:
            return
        candidates = [fields, fields[-5:]]
        for index, text in enumerate(fields):
            items = text.split(",")
            shorter = [
                "0" if index < len(fields) - 3 else "*",
                *items,
                text.split("/")[0],
                text.split("-")[0],
            ]
            if text != "*":
                candidates += [[*fields[:index], other, *fields[index + 1 :]] for other in shorter]
        specs = (CronSpec(" ".join(candidate)) for candidate in candidates)
        yield from (spec for spec in specs if spec != self and ever_fires(spec.rule))


def cron_spec(random: Random, target: datetime) -> CronSpec | Invalid:
    if random.random() < 0.01:
        return CronSpec(random.choice(list(MACROS)))
    separator = random.choice([" "] * 12 + ["  ", "\t", " \n "])
    text = random.choice([""] * 12 + [" "]) + separator.join(cron_fields(random, target))
    spec = CronSpec(text + random.choice([""] * 12 + [" ", "\n"]))
    return spec if ever_fires(spec.rule) else Invalid(spec.sql)


def cron_fields(random: Random, target: datetime) -> list[str]:
    wanted = (target.second, target.minute, target.hour, target.day, target.month, target.isoweekday())
    fields = [_field(random, field, value) for field, value in zip(FIELDS, wanted, strict=True)]
    if fields[-1] != "*" and random.random() < 0.25:
        fields[-1] = "+" + fields[-1]
    return fields if random.random() < 0.4 else fields[1:]


def any_case(random: Random, name: str) -> str:
    """A month's or day's name, short or full."""
    return random.choice([str.lower, str.upper, str.title])(random.choice([name[:3], name]))


def _field(random: Random, field: Field, wanted: int) -> str:
    if random.random() < field.star_chance:
        return "*"
    values = [wanted if random.random() < 0.85 else random.randint(field.low, field.high)]
    values += [random.randint(field.low, field.high) for _ in range(random.choice([0, 0, 0, 0, 1, 1, 2, 4]))]
    random.shuffle(values)
    return ",".join(_item(random, field, value) for value in values)


def _item(random: Random, field: Field, value: int) -> str:
    if field is DAY and random.random() < 0.15:
        return random.choice(["L", "$", "l", "29", "30", "31"])
    reach = random.choice([2, 2, 6, field.high])
    first = _number(random, field, random.randint(max(field.low, value - reach), value), ends_range=False)
    last = _number(random, field, random.randint(value, min(field.high, value + reach)), ends_range=True)
    step = random.randint(1, field.high)
    if random.random() < 0.5:
        step = random.choice([5, 10, 15, 20, 30] if field.high == 59 else [1, 2, 2, 3, 4])
    shapes = [f"{first}-{last}", f"*/{step}", f"{first}-{last}/{step}", f"{first}/{step}"]
    single = _number(random, field, value, ends_range=True)
    return random.choices([single, *shapes], [9, 3, 3, 2, 1])[0]


def _number(random: Random, field: Field, value: int, ends_range: bool) -> str:
    if field is WEEKDAY and value == 7:
        # Sunday is the field's start when it starts a range, and `0-0` is Sunday alone.
        value = random.choice([0, 7]) if ends_range else 0
    if field.names and random.random() < 0.3:
        return any_case(random, field.names[value - field.low]) if value != 7 or field is MONTH else "7"
    return f"{value:02}" if random.random() < 0.1 else str(value)
