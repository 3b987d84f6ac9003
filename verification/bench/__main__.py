"""`python -m verification.bench`, which is `make bench`."""

import shlex
import shutil
import signal
import sys
from pathlib import Path

import click
from rich.console import Console

from pg_relay.sandbox import Server
from verification.bench import origin, peers, report, results
from verification.bench.loads import LOADS
from verification.bench.results import Record
from verification.bench.rows import ROWS, isolation
from verification.bench.stage import ROOT, SETTINGS, Plan, Stage
from verification.bench.turns import take_turns

_POSITIVE = click.FloatRange(0, min_open=True)
_FILE = click.Path(dir_okay=False, path_type=Path)
_PAGE, _PLOT = "BENCHMARKS.md", "docs/performance.png"


@click.command(
    context_settings={"show_default": True}, epilog=f"Rows: {', '.join(ROWS)}.\n\nLoads: {', '.join(LOADS)}."
)
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS), False), metavar="[ROW]...")
@click.option(
    "--skip", multiple=True, type=click.Choice(list(ROWS), False), metavar="ROW", help="Not this row."
)
@click.option(
    "--peer", multiple=True, type=click.Choice([*peers.NAMES, "none"], False), help="Only this peer."
)
@click.option(
    "--load",
    "loads",
    multiple=True,
    type=click.Choice(list(LOADS)),
    metavar="LOAD",
    help="Only this load of the row isolation. Its figures are shown, and not kept.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Trials of each subject.")
@click.option("--scale", type=_POSITIVE, default=1.0, help="Multiplies every count and duration.")
@click.option(
    "--soak-seconds",
    type=_POSITIVE,
    help="For soak; snapshot takes three times that.  [default: 600]",
)
@click.option("--soak-rate", type=click.IntRange(1), default=2000, help="Events a second in the soaks.")
@click.option("--processor-flags", default="", help="More flags for pg_relay run.")
@click.option(
    "--results", "path", type=_FILE, default=ROOT / "build/bench.json", help="Rows merge into this."
)
@click.option("--publish", is_flag=True, help=f"Measure nothing: write {_PAGE} and its plot.")
def main(
    rows: tuple[str, ...],
    skip: tuple[str, ...],
    peer: tuple[str, ...],
    loads: tuple[str, ...],
    repeats: int,
    scale: float,
    soak_seconds: float | None,
    soak_rate: int,
    processor_flags: str,
    path: Path,
    publish: bool,
) -> None:
    """Measure pg_relay beside its peers: the rows named, or all of them.

    The exit status is 1 if pg_relay failed to do the work of a trial. A missed target is only reported.
    """
    if publish:
        if rows or loads:
            raise click.UsageError("--publish measures nothing. Run the rows first, then --publish alone.")
        _publish(path)
        return
    if loads and set(rows) - {"isolation"}:
        raise click.UsageError("--load is for the row isolation alone.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = Plan(repeats, scale, soak_seconds or 600 * scale, soak_rate, shlex.split(processor_flags))
    chosen = [row for name, row in ROWS.items() if name in (rows or ROWS) and name not in skip]
    if loads:
        chosen = [isolation.row(list(dict.fromkeys(loads)))]
    with Server(settings=SETTINGS) as server:
        stage = Stage(server, plan)
        versions = peers.installed_versions(server.binaries)
        absent = {name: "not run" for name in peers.NAMES if peer and name not in peer}
        absent |= {name: "missing" for name in peers.NAMES if name not in versions}
        source = origin.describe(stage, shlex.join(sys.argv[1:]), versions)
        records = {
            row: Record(source, absent={name: why for name, why in absent.items() if name in row.peers})
            for row in chosen
        }
        for row in take_turns(stage, records):
            if not loads:
                results.merge(path, row.name, records[row])

    console = Console(width=shutil.get_terminal_size((170, 24)).columns, markup=False)
    console.print(report.terminal_table(records))
    sys.exit(any(record.failure for record in records.values()))


def _publish(path: Path) -> None:
    from verification.bench import plot

    records = {name: record for name, record in results.load(path).items() if name in ROWS}
    if not records:
        raise click.ClickException(f"{path} holds no results. Run make bench first.")
    (ROOT / _PAGE).write_text(report.markdown(records, _PLOT))
    plot.draw(records, ROOT / _PLOT)
    click.echo(f"Wrote {_PAGE} and {_PLOT}.")


if __name__ == "__main__":
    main()
