"""The minutes in which each job will launch, as the server's own calculator has it."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from pg_relay.client import state
from pg_relay.client.database import Database, instant

# Jobs with one schedule are walked once, and a walk takes at most one step a minute. That step loses the
# phase of an interval only when it is shorter than a minute, and so launches in every minute anyway.
_LAUNCHES = """
    WITH schedule AS (
        SELECT array_agg(name) AS names, CASE WHEN description IS NOT NULL THEN spec END AS spec,
               coalesce(timezone, %(zone)s) AS zone,
               greatest(date_trunc('second', next_run_at), %(now)s::timestamptz) AS first,
               least(expire_at, %(until)s::timestamptz) AS until
        FROM pgrelay.list_scheduled_jobs()
        WHERE NOT paused AND next_run_at IS NOT NULL
          AND coalesce(channel, 'pg_relay.adhoc') NOT IN (
              SELECT name FROM pgrelay.list_channels() WHERE paused)
        GROUP BY 2, 3, 4, 5)
    SELECT s.names, ARRAY(
        WITH RECURSIVE launch (at) AS (
            SELECT s.first
            UNION ALL
            SELECT CASE WHEN n.at >= m.ends THEN n.at
                        ELSE pgrelay._next_run_in(s.spec, m.ends - interval '1 microsecond', s.zone) END
            FROM launch AS l,
                 LATERAL (SELECT pgrelay._next_run_in(s.spec, l.at, s.zone) OFFSET 0) AS n (at),
                 LATERAL (SELECT date_bin('1 minute', l.at, 'epoch') + interval '1 minute') AS m (ends)
            WHERE l.at < s.until AND s.spec IS NOT NULL)
        SELECT floor(extract(epoch FROM at - %(start)s::timestamptz) / 60)::integer
        FROM launch WHERE at < s.until
    ) AS minutes
    FROM schedule AS s"""


@dataclass(frozen=True)
class Group:
    """Jobs that launch at the same times."""

    names: list[str]
    minutes: list[int]
    """Counted from the forecast's start, in order."""


@dataclass(frozen=True)
class Forecast:
    start: datetime
    """The last local midnight."""
    first_minute: int
    end_minute: int
    groups: list[Group]

    def at(self, minute: int) -> datetime:
        return self.start + timedelta(minutes=minute)

    def load(self) -> Counter[int]:
        """How many jobs launch in each minute."""
        load: Counter[int] = Counter()
        for group in self.groups:
            load.update(dict.fromkeys(group.minutes, len(group.names)))
        return load

    def pile_ups(self, most: int) -> list[tuple[list[int], list[str]]]:
        """The largest sets of jobs that launch in the same minute, each with the minutes in which it does."""
        groups_at: dict[int, list[int]] = {}
        for index, group in enumerate(self.groups):
            for minute in group.minutes:
                groups_at.setdefault(minute, []).append(index)
        minutes_of: dict[tuple[int, ...], list[int]] = {}
        load = self.load()
        for minute in sorted(load, key=lambda minute: (-load[minute], minute)):
            if load[minute] > 1:
                minutes_of.setdefault(tuple(groups_at[minute]), []).append(minute)
        # Rare jobs are named first: they are the ones that can be moved.
        rarest_first = [
            (minutes, sorted((self.groups[index] for index in together), key=lambda g: len(g.minutes)))
            for together, minutes in list(minutes_of.items())[:most]
        ]
        return [(minutes, [name for g in groups for name in g.names]) for minutes, groups in rarest_first]


def forecast(db: Database, hours: int, default_zone: str) -> Forecast:
    """`default_zone` is for jobs without one of their own. A job that is overdue launches now."""
    now = state.session(db)["now"]
    start = instant(db.row("SELECT date_trunc('day', %(now)s::timestamptz) AS at", now=now)["at"])
    first_minute = (instant(now) - start) // timedelta(minutes=1)
    end_minute = first_minute + hours * 60 + 1
    until = start + timedelta(minutes=end_minute)
    rows = db.rows(_LAUNCHES, zone=default_zone, now=now, start=start.isoformat(), until=until.isoformat())
    groups = [Group(sorted(row["names"]), row["minutes"]) for row in rows if row["minutes"]]
    return Forecast(start, first_minute, end_minute, sorted(groups, key=lambda g: (g.minutes[0], g.names)))


def local_times(db: Database, instants: list[datetime]) -> list[datetime]:
    """The same instants on the session's clock, which may change on the way."""
    query = "SELECT unnest(%(instants)s::timestamptz[]) AS at"
    return [instant(row["at"]) for row in db.rows(query, instants=instants)]
