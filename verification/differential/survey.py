"""Find where a server's zone data differs from pytz's, in plain SQL that never calls the engine.

pytz has no daylight saving after 2037 and rounds old offsets to the minute, and either side may have the
newer data. The server's rules are the ones that count, so there the reference is handed the server's
offsets. No case is left out, and the report lists every such period.
"""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise

import psycopg

from verification.differential.sessions import SESSIONS, Session
from verification.reference.zones import Correction, Zone

# Cases stay inside these periods, which hold the common years 1900 and 2100 and the leap years 2000 and 2400.
ERAS = (
    (datetime(1900, 1, 3), datetime(2110, 1, 1)),
    (datetime(2396, 1, 1), datetime(2405, 1, 1)),
    (datetime(9980, 1, 1), datetime(9990, 1, 1)),
)
_MARGIN = timedelta(days=4)

# Look at every midnight UTC, then halve each day that ends with another offset down to the second.
_OFFSETS = """
WITH RECURSIVE days AS (
    SELECT t, date_part('timezone', to_timestamp(t)) AS here
    FROM generate_series(%(start)s::bigint, %(end)s, 86400) t
), halves (early, late, old) AS (
    SELECT t, t + 86400, here FROM days WHERE here <> date_part('timezone', to_timestamp(t + 86400))
    UNION ALL
    SELECT CASE WHEN changed THEN early ELSE middle END, CASE WHEN changed THEN middle ELSE late END, old
    FROM halves,
         LATERAL (SELECT early + (late - early) / 2) m (middle),
         LATERAL (SELECT date_part('timezone', to_timestamp(middle)) <> old) c (changed)
    WHERE late - early > 1
)
SELECT t, date_part('timezone', to_timestamp(t))
FROM (SELECT late FROM halves WHERE late - early = 1 UNION SELECT %(start)s) changes (t)
ORDER BY t
"""
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class ZoneSurvey:
    name: str
    changes: tuple[datetime, ...]
    corrections: tuple[Correction, ...]

    @cached_property
    def zone(self) -> Zone:
        return Zone(self.name, self.corrections)

    @cached_property
    def changes_by_shape(self) -> list[list[datetime]]:
        """The changes, grouped by the offsets on either side."""
        groups: dict[tuple[timedelta, timedelta], list[datetime]] = {}
        for change in self.changes:
            groups.setdefault((self.zone.offset(change - _SECOND), self.zone.offset(change)), []).append(
                change
            )
        return list(groups.values())

    def changes_between(self, start: datetime, end: datetime) -> tuple[datetime, ...]:
        return self.changes[bisect_right(self.changes, start) : bisect_right(self.changes, end)]

    def corrected_between(self, start: datetime, end: datetime) -> bool:
        return any(correction.start <= end and start < correction.end for correction in self.corrections)


Surveys = dict[str, ZoneSurvey]


def survey_zones(dsn: str) -> Surveys:
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("SET jit = off")
        return {name: _survey(connection, name) for name in SESSIONS}


def _survey(connection: psycopg.Connection, name: str) -> ZoneSurvey:
    Session(name).apply(connection)
    uncorrected = Zone(name)
    changes, corrections = [], []
    for era_start, era_end in ERAS:
        start, end = era_start - _MARGIN, era_end + _MARGIN
        bounds = {"start": (start - _EPOCH) // _SECOND, "end": (end - _EPOCH) // _SECOND}
        rows = connection.execute(_OFFSETS, bounds)
        offsets = {_EPOCH + at * _SECOND: offset * _SECOND for at, offset in rows}
        changes += [at for at in offsets if era_start < at < era_end]
        edges = {*offsets, *(at for at in uncorrected.pytz_changes() if start < at < end), end}
        offset = offsets[start]
        for early, late in pairwise(sorted(edges)):
            offset = offsets.get(early, offset)
            if offset != uncorrected.offset(early):
                corrections.append(Correction(early, late, offset))
    return ZoneSurvey(name, tuple(changes), tuple(corrections))


def era_of(instant: datetime) -> tuple[datetime, datetime]:
    return next(era for era in ERAS if instant <= era[1])
