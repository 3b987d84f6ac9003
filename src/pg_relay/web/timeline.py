"""The coming day, in quarters of an hour, for one page of jobs."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from pg_relay.client.database import Database, Row, instant

COLUMNS = 25 * 4  # From the top of this hour, so that a full day ahead is always in view.

_START = "date_trunc('hour', now())"
_STARTS = f"""
    SELECT ARRAY(SELECT {_START} + n * interval '15 minutes'
                 FROM generate_series(0, {COLUMNS - 1}) AS n) AS at"""

# A walk takes at most one step in each column, and jobs with one schedule share theirs.
_LAUNCHES = f"""
    WITH schedule AS (
        SELECT array_agg(name) AS names, CASE WHEN description IS NOT NULL THEN spec END AS spec,
               coalesce(timezone, %(zone)s) AS zone,
               greatest(date_trunc('second', next_run_at), now()) AS first,
               least(expire_at, {_START} + interval '25 hours') AS until
        FROM pgrelay.jobs WHERE name = ANY (%(names)s::text[]) AND next_run_at IS NOT NULL
        GROUP BY 2, 3, 4, 5)
    SELECT s.names, ARRAY(
        WITH RECURSIVE launch (at) AS (
            SELECT s.first
            UNION ALL
            SELECT CASE WHEN n.at >= c.ends THEN n.at
                        ELSE pgrelay._next_run_in(s.spec, c.ends - interval '1 microsecond', s.zone) END
            FROM launch AS l,
                 LATERAL (SELECT pgrelay._next_run_in(s.spec, l.at, s.zone) OFFSET 0) AS n (at),
                 LATERAL (SELECT date_bin('15 minutes', l.at, {_START}) + interval '15 minutes') AS c (ends)
            WHERE l.at < s.until AND s.spec IS NOT NULL)
        SELECT floor(extract(epoch FROM at - {_START}) / 900)::integer FROM launch WHERE at < s.until
    ) AS columns
    FROM schedule AS s"""


@dataclass(frozen=True)
class Day:
    starts: list[str]
    """Of each column."""
    spans: dict[str, list[tuple[int, int]]]
    """For each job, its stretches of adjoining columns with a launch, as the first and their number."""
    load: Counter[int]
    """How many of the jobs launch in each column."""

    def hours(self) -> list[tuple[int, int]]:
        """The columns that start a third hour on the clock, each with that hour."""
        clock = enumerate(map(instant, self.starts))
        return [(column, at.hour) for column, at in clock if at.minute == 0 and at.hour % 3 == 0]


def coming_day(db: Database, jobs: list[Row], default_zone: str) -> Day:
    starts = db.row(_STARTS)["at"]
    spans: dict[str, list[tuple[int, int]]] = {}
    load: Counter[int] = Counter()
    for row in db.rows(_LAUNCHES, names=[job["name"] for job in jobs], zone=default_zone):
        load.update(dict.fromkeys(row["columns"], len(row["names"])))
        adjoining = groupby(enumerate(row["columns"]), lambda pair: pair[1] - pair[0])
        stretches = [[column for _, column in pairs] for _, pairs in adjoining]
        spans |= {name: [(each[0], len(each)) for each in stretches] for name in row["names"]}
    return Day(starts, spans, load)
