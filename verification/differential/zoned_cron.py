"""Generate cron that names its zone, with the modifiers of a schedule value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from random import Random

from verification.differential.cron_specs import CronSpec, cron_spec
from verification.differential.subjects import Invalid, as_given, literal, wall_clock_runs
from verification.differential.survey import Surveys, ZoneSurvey

_SPELLINGS = (
    "pgrelay.schedule({prefixed})",
    "pgrelay.to_schedule({prefixed})",
    "pgrelay.in_zone(pgrelay.to_schedule({plain}), {zone})",
)


@dataclass(frozen=True)
class ZonedCron:
    cron: CronSpec
    zone: str
    excepted: tuple[date, ...]
    spelling_seed: int

    form = "cron with a zone"

    @property
    def sql(self) -> str:
        random = Random(self.spelling_seed)
        zone = as_given(self.zone)
        prefixed = literal(f"{random.choice(['CRON_TZ', 'TZ', 'cron_tz'])}={zone} {self.cron.text}")
        sql = random.choice(_SPELLINGS).format(prefixed=prefixed, plain=self.cron.sql, zone=literal(zone))
        dates = ",".join(map(str, self.excepted))
        return f"pgrelay.except_dates({sql}, '{{{dates}}}')" if dates else sql

    @property
    def fixed_time(self) -> bool:
        return self.cron.rule.fixed_time

    def walls(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """croniter would step through every second of an excepted day, so it starts again after one."""
        for wall in self.cron.rule.walls(start, end):
            if wall.date() in self.excepted:
                yield from self.walls(wall.replace(hour=23, minute=59, second=59), end)
                return
            yield wall

    def survey(self, surveys: Surveys, session_zone: str) -> ZoneSurvey:
        return surveys[self.zone]

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        return wall_clock_runs(self, survey, after, count)

    def simpler(self) -> Iterator["ZonedCron"]:
        others = [replace(self, zone="UTC"), replace(self, excepted=())]
        others += [replace(self, cron=cron) for cron in self.cron.simpler()]
        yield from (other for other in others if other != self)


def zoned_cron(random: Random, target: datetime, zone: str) -> ZonedCron | Invalid:
    cron = cron_spec(random, target)
    if isinstance(cron, Invalid):
        return Invalid(f"pgrelay.to_schedule({literal(f'CRON_TZ={as_given(zone)} ')} || {cron.sql})")
    days = random.sample(range(-2, 8), random.choice([0, 0, 0, 1, 3]))
    return ZonedCron(cron, zone, tuple(target.date() + timedelta(n) for n in days), random.getrandbits(32))
