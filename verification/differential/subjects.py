"""What a case is about: a spec as a user would type it, with the rule it should mean."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from verification.differential.survey import Surveys, ZoneSurvey, era_of
from verification.reference.occurrences import WallClockRule, occurrences

# Every arrangement of weekdays and month lengths occurs in 28 years.
_CYCLE = datetime(2000, 1, 1), datetime(2028, 1, 2)


class Subject(Protocol):
    form: str

    @property
    def sql(self) -> str:
        """An expression that gives the spec or the schedule value."""

    def survey(self, surveys: Surveys, session_zone: str) -> ZoneSurvey:
        """The zone it is evaluated in."""

    def runs(self, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
        """Its next occurrences according to the reference, stopping where the era does."""

    def simpler(self) -> Iterator["Subject"]:
        """Valid subjects that are one step simpler."""


class InSessionZone:
    def survey(self, surveys: Surveys, session_zone: str) -> ZoneSurvey:
        return surveys[session_zone]


@dataclass(frozen=True)
class Invalid:
    """Must be refused."""

    sql: str
    form: str = field(default="invalid", init=False)


def as_given(zone: str) -> str:
    """How a value names a zone. UTC+3 is honoured as a session's zone, and refused anywhere else."""
    return "<-03>+03" if zone == "UTC+3" else zone


def wall_clock_runs(rule: WallClockRule, survey: ZoneSurvey, after: datetime, count: int) -> list[datetime]:
    return occurrences(rule, survey.zone, after, count, era_of(after)[1])


def ever_fires(rule: WallClockRule) -> bool:
    return next(rule.walls(*_CYCLE), None) is not None


def literal(text: str) -> str:
    """As an SQL constant on one line."""
    quoted = "'" + text.replace("'", "''") + "'"
    escaped = quoted.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n")
    return quoted if escaped == quoted else "E" + escaped
