"""Generate intervals in the spellings that PostgreSQL accepts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random

from verification.differential.subjects import InSessionZone, literal
from verification.differential.survey import ZoneSurvey, era_of
from verification.reference.intervals import Interval

# The largest amount to draw, then the spellings.
_UNITS = {
    "years": (2, "year", "years", "y"),
    "months": (14, "month", "months", "mon", "mons"),
    "weeks": (6, "week", "weeks", "w"),
    "days": (45, "day", "days", "d"),
    "hours": (50, "hour", "hours", "h", "hr"),
    "minutes": (200, "minute", "minutes", "min", "m"),
    "seconds": (4000, "second", "seconds", "sec", "s"),
    "milliseconds": (2500, "milliseconds", "ms"),
}
_ISO_LETTERS = ({"years": "Y", "months": "M", "days": "D"}, {"hours": "H", "minutes": "M", "seconds": "S"})


@dataclass(frozen=True)
class IntervalSpec(InSessionZone):
    text: str
    amounts: dict[str, float] = field(compare=False)

    form = "interval"

    @property
    def sql(self) -> str:
        return literal(self.text)

    @property
    def rule(self) -> Interval:
        rest = dict(self.amounts)
        months = 12 * rest.pop("years", 0) + rest.pop("months", 0)
        days = 7 * rest.pop("weeks", 0) + rest.pop("days", 0)
        return Interval(months, days, timedelta(**rest))

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        rule, end, found = self.rule, era_of(after)[1], []
        while len(found) < count and (after := rule.after(after, survey.zone)) < end:
            found.append(after)
        return found

    def simpler(self) -> Iterator["IntervalSpec"]:
        for unit, amount in self.amounts.items():
            if amount > 0:
                specs = (IntervalSpec(f"{less} {unit}", {unit: less}) for less in (1, amount))
                yield from (spec for spec in specs if spec != self)


def interval_spec(random: Random) -> IntervalSpec:
    style = random.choices(["words", "iso", "clock", "bare", "fraction", "minus"], [14, 2, 1, 1, 1, 1])[0]
    if style == "iso":
        amounts = _amounts(random, [unit for letters in _ISO_LETTERS for unit in letters])
        dates, times = (
            "".join(f"{amounts[unit]}{letter}" for unit, letter in letters.items() if unit in amounts)
            for letters in _ISO_LETTERS
        )
        return IntervalSpec(f"P{dates}T{times}".rstrip("T"), amounts)
    if style == "clock":
        hours, minutes = random.randint(0, 30), random.randint(1, 59)
        return IntervalSpec(f"{hours:02}:{minutes:02}", {"hours": hours, "minutes": minutes})
    if style == "bare":
        seconds = random.randint(1, 4000)
        return IntervalSpec(str(seconds), {"seconds": seconds})
    if style == "fraction":
        amounts = {random.choice(["hours", "minutes", "seconds"]): random.randint(1, 200) / 4}
    elif style == "minus":
        amounts = {"months": random.randint(1, 6), "days": -random.randint(1, 20)}
    else:
        amounts = _amounts(random, list(_UNITS))
    text = " ".join(f"{amount} {random.choice(_UNITS[unit][1:])}" for unit, amount in amounts.items())
    return IntervalSpec(random.choice([text] * 6 + [text.upper(), f"@ {text}", f" {text} "]), amounts)


def _amounts(random: Random, units: list[str]) -> dict[str, float]:
    chosen = random.sample(units, random.choice([1, 1, 1, 2, 2, 3]))
    return {unit: random.choice([1, random.randint(1, _UNITS[unit][0])]) for unit in units if unit in chosen}
