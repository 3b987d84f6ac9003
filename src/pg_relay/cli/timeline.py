"""`pg_relay timeline`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import groupby, pairwise

import click
from rich.cells import cell_len, set_cell_size

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, Span, database, inert
from pg_relay.client import holds, jobs, state
from pg_relay.client.database import Database
from pg_relay.client.forecast import Forecast, forecast, local_times
from pg_relay.client.wording import counted, some_of

_COLUMN_MINUTES = (10, 15, 20, 30, 60, 120, 180, 240, 360, 720)
_LABEL_HOURS = (1, 2, 3, 4, 6, 12, 24)
_LABEL_COLUMNS = 6
_PIPED_WIDTH = 120
_LOAD_LABEL = "at once"
_MOST_PILE_UPS = 5


@click.command()
@options.dsn_and_json("timeline")
@options.timezone("timeline")
@options.option("--week", command="timeline", is_flag=True, help="Show seven days instead of 24 hours.")
def timeline(dsn: str | None, as_json: bool, timezone: str | None, week: bool) -> None:
    """Draw which jobs launch when, so that pile-ups show."""
    output = Output()
    with database(dsn) as db:
        default_zone = jobs.default_zone(db)
        db.use_zone(timezone)
        coming = forecast(db, 24 * (7 if week else 1), default_zone)
        period = "the next 7 days" if week else "the next 24 hours"
        if as_json:
            output.json(_as_json(coming))
        elif coming.groups:
            _draw(output, db, coming, period)
        else:
            output.line(f"No job launches in {period}.")
        if not as_json:
            output.notes(holds.pauses_and_freezes(db))


def _as_json(coming: Forecast) -> dict[str, object]:
    stamps = [coming.at(minute).astimezone(timezone.utc).isoformat() for minute in range(coming.end_minute)]
    return {
        "jobs": [
            {"name": name, "minutes": [stamps[minute] for minute in group.minutes]}
            for group in coming.groups
            for name in group.names
        ],
        "pile_ups": [
            {"jobs": names, "minutes": [stamps[minute] for minute in minutes]}
            for minutes, names in coming.pile_ups(_MOST_PILE_UPS)
        ],
    }


@dataclass(frozen=True)
class _Grid:
    name_width: int
    step: int
    """Minutes in a column."""
    columns: range
    """Numbered from the forecast's start."""

    @classmethod
    def fitted(cls, coming: Forecast, width: int) -> "_Grid":
        longest = max(cell_len(inert(name)) for group in coming.groups for name in group.names)
        name_width = max(min(longest, width // 3), len(_LOAD_LABEL))
        for step in _COLUMN_MINUTES:
            columns = range(coming.first_minute // step, (coming.end_minute - 1) // step + 1)
            if name_width + 2 + len(columns) <= width:
                break
        return cls(name_width, step, columns)

    def name(self, name: str) -> str:
        """Long names tend to differ at the end, so it is the middle that goes."""
        name = inert(name)
        if cell_len(name) > self.name_width:
            tail = name[-(self.name_width // 3) :]
            name = set_cell_size(name, self.name_width - cell_len(tail) - 2) + ".." + tail
        return set_cell_size(name, self.name_width + 2)


def _draw(output: Output, db: Database, coming: Forecast, period: str) -> None:
    session = state.session(db)
    grid = _Grid.fitted(coming, output.width if output.is_terminal else _PIPED_WIDTH)
    once, repeatedly, nothing, rule = "●━·┊" if output.draws else "o=.:"
    column_length = counted(*((grid.step // 60, "hour") if grid.step >= 60 else (grid.step, "minute")))
    output.line((f"Launches in {period}", "bold"), f", {session['timezone']}")
    output.line((f"A column is {column_length}: {once} launches once in it, {repeatedly} more often", "dim"))
    output.line()

    edges = local_times(
        db, [coming.at(column * grid.step) for column in range(grid.columns[0] - 1, grid.columns.stop)]
    )
    labels = dict(_labels(edges, grid.step))
    axis = ""
    for index, label in labels.items():
        if len(axis) <= index <= len(grid.columns) - len(label):
            axis = axis.ljust(index) + label + " "
    output.line(grid.name(""), (axis, "bold"))

    blank = [(rule if index in labels else nothing, "dim") for index in range(len(grid.columns))]
    for group in coming.groups:
        cells = list(blank)
        for column, minutes in groupby(group.minutes, lambda minute: minute // grid.step):
            cells[column - grid.columns[0]] = (once if len(list(minutes)) == 1 else repeatedly, "cyan")
        for name in group.names:
            output.line(grid.name(name), *_joined(cells))
    output.line()
    _draw_load(output, coming, grid)
    _list_pile_ups(output, db, coming)


def _labels(edges: list[datetime], step: int) -> Iterator[tuple[int, str]]:
    """`edges` are the columns' local starts, after that of the column before the first."""
    hours = next((each for each in _LABEL_HOURS if each * 60 >= step * _LABEL_COLUMNS), 24)
    for index, (before, start) in enumerate(pairwise(edges)):
        if start.day != before.day:
            yield index, f"{start:%a}"
        elif start.hour // hours != before.hour // hours:
            yield index, f"{start:%H:%M}"


def _draw_load(output: Output, coming: Forecast, grid: _Grid) -> None:
    """For each column, the most jobs that launch in any one of its minutes: as digits while those will do."""
    load = coming.load()
    peaks = [max(load[column * grid.step + minute] for minute in range(grid.step)) for column in grid.columns]
    usual, worst = sorted(peaks)[len(peaks) // 2], max(peaks)
    cells = [str(peak or " ") for peak in peaks]
    if worst > 9:
        bars = " ▁▂▃▄▅▆▇█" if output.draws else " _.-=+*%#"
        cells = [bars[math.ceil(peak * 8 / worst)] for peak in peaks]
    styles = ["dim" if peak <= max(usual, 1) else "bold red" if peak == worst else "yellow" for peak in peaks]
    output.line((grid.name(_LOAD_LABEL), "bold"), *_joined(list(zip(cells, styles, strict=True))))


def _joined(cells: list[tuple[str, str]]) -> list[Span]:
    return [("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1])]


def _list_pile_ups(output: Output, db: Database, coming: Forecast) -> None:
    pile_ups = coming.pile_ups(_MOST_PILE_UPS)
    output.line()
    if not pile_ups:
        output.line("No two jobs launch in the same minute.")
        return
    output.line(("Busiest minutes", "bold"))
    firsts = local_times(db, [coming.at(minutes[0]) for minutes, _ in pile_ups])
    for at, (minutes, names) in zip(firsts, pile_ups, strict=True):
        again = f" (and {counted(len(minutes) - 1, 'more time')})" if minutes[1:] else ""
        output.paragraph(
            f"  {at:%a %H:%M}  ", (f"{len(names):,} jobs", "bold"), f": {some_of(names, 8)}", (again, "dim")
        )
