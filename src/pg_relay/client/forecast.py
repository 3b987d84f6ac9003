"""When jobs will launch, as the server's own calculator has it. Both timelines draw this."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from pg_relay.client.database import Database, instant

_MINUTE = timedelta(minutes=1)

# Jobs with one schedule are walked once, and a walk takes at most one step in each slot. That step loses the
# phase of an interval only when it is shorter than a slot, and so launches in every slot anyway.
# Each launch is put off for as long as a pause of everything, a freeze or a window will hold it.
_LAUNCHES = """
    WITH schedule AS MATERIALIZED (
        SELECT array_agg(name) AS names, spec, coalesce(timezone, %(zone)s) AS zone,
               greatest(date_trunc('second', next_run_at), now(), (SELECT pgrelay._paused_until())) AS first,
               least(expire_at, %(until)s) AS until, coalesce(date_trunc('second', p.shift), '0') AS shift,
               p."window", p.frozen, spec IS NOT NULL AND pgrelay._describe_job(spec) IS NOT NULL AS recurs
        FROM pgrelay.jobs LEFT JOIN pgrelay._plans(%(names)s::text[]) AS p USING (name)
        WHERE name = ANY (%(names)s::text[]) AND next_run_at IS NOT NULL
        GROUP BY 2, 3, 4, 5, 6, 7, 8)
    SELECT s.names, ARRAY(
        WITH RECURSIVE launch (at) AS (
            SELECT pgrelay._start_of(s.first, s.spec, s.zone, s.shift, s."window", s.frozen)
            UNION ALL
            SELECT pgrelay._start_of(due.at, s.spec, s.zone, s.shift, s."window", s.frozen)
            FROM launch AS l,
                 LATERAL (SELECT pgrelay._next_run_in(s.spec, l.at - s.shift, s.zone) + s.shift
                          OFFSET 0) AS n (at),
                 LATERAL (SELECT date_bin(%(slot)s, l.at, %(start)s) + %(slot)s) AS slot (ends),
                 LATERAL (SELECT CASE WHEN n.at >= slot.ends THEN n.at ELSE s.shift + pgrelay._next_run_in(
                     s.spec, slot.ends - s.shift - interval '1 microsecond', s.zone) END OFFSET 0) AS due (at)
            WHERE l.at < s.until AND s.recurs)
        SELECT floor(extract(epoch FROM at - %(start)s) / extract(epoch FROM %(slot)s))::integer
        FROM launch WHERE at < s.until
    ) AS slots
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
    """Of every job, by the minute."""
    clock = db.row("SELECT now(), date_trunc('day', now()) AS midnight")
    start = instant(clock["midnight"])
    first_minute = (instant(clock["now"]) - start) // _MINUTE
    end_minute = first_minute + hours * 60 + 1
    until = start + end_minute * _MINUTE
    query = "SELECT pgrelay._find_jobs(NULL, 'coming', NULL, NULL, %(until)s) AS names"
    found = launches(db, db.row(query, until=until)["names"], default_zone, start, until, _MINUTE)
    groups = sorted((Group(*each) for each in found), key=lambda group: (group.minutes[0], group.names))
    return Forecast(start, first_minute, end_minute, groups)


def launches(
    db: Database, names: list[str], default_zone: str, start: datetime, until: datetime, slot: timedelta
) -> list[tuple[list[str], list[int]]]:
    """Jobs that launch together, each set with the slots in which it does, numbered from `start`.

    `default_zone` is for jobs without one of their own. A job that is overdue launches now.
    """
    rows = db.rows(_LAUNCHES, names=names, zone=default_zone, start=start, until=until, slot=slot)
    return [(sorted(row["names"]), row["slots"]) for row in rows if row["slots"]]


def local_times(db: Database, instants: list[datetime]) -> list[datetime]:
    """The same instants on the session's clock, which may change on the way."""
    query = "SELECT unnest(%(instants)s::timestamptz[]) AS at"
    return [instant(row["at"]) for row in db.rows(query, instants=instants)]
