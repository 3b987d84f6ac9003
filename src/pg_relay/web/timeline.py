"""The coming day, in quarters of an hour, for one page of jobs."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

from pg_relay.client.database import Database, Row, instant
from pg_relay.client.forecast import launches

COLUMNS = 25 * 4  # From the top of this hour, so that a full day ahead is always in view.
_COLUMN = timedelta(minutes=15)

_STARTS = f"""
    SELECT ARRAY(SELECT date_trunc('hour', now()) + n * %(column)s
                 FROM generate_series(0, {COLUMNS - 1}) AS n) AS at"""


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
    starts = db.row(_STARTS, column=_COLUMN)["at"]
    start, listed = instant(starts[0]), [job["name"] for job in jobs]
    spans: dict[str, list[tuple[int, int]]] = {}
    load: Counter[int] = Counter()
    for names, columns in launches(db, listed, default_zone, start, start + COLUMNS * _COLUMN, _COLUMN):
        load.update(dict.fromkeys(columns, len(names)))
        adjoining = groupby(enumerate(columns), lambda pair: pair[1] - pair[0])
        stretches = [[column for _, column in pairs] for _, pairs in adjoining]
        spans |= {name: [(each[0], len(each)) for each in stretches] for name in names}
    return Day(starts, spans, load)
