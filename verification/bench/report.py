"""The table of results, for the terminal and for BENCHMARKS.md."""

from collections import Counter
from statistics import median

from rich.table import Table

from verification.bench.results import Record
from verification.bench.rows import ROWS
from verification.bench.targets import MET, MISSED, NOT_JUDGED, Line, figure
from verification.bench.turns import Row

_TITLE = """# Benchmarks

Written by `make bench ARGS=--publish`; do not edit. See [the method](docs/performance.md)."""
_HEADINGS = ("Work", "Median (range; samples)", "Target and result")


def _measurements(line: Line, record: Record) -> list[str]:
    cells = []
    for subject, samples in record.samples.get(line.key, {}).items():
        spread = f"{figure(min(samples))} to {figure(max(samples))}; " if len(samples) > 1 else ""
        cells.append(f"{subject.format(**record.sizes)}: {figure(median(samples))} ({spread}{len(samples)})")
    cells += [f"{peer}: {why}" for peer, why in record.absent.items() if peer.split(" (")[0] in line.peers]
    return [f"failed: {record.failure}"] if record.failure else cells


def _cells(line: Line, record: Record, marks: dict[str, str]) -> list[list[str]]:
    verdicts = [f"{target}: {measured}, {marks[outcome]}" for target, measured, outcome in line.judge(record)]
    return [[f"{line.work.format(**record.sizes)}, in {line.unit}"], _measurements(line, record), verdicts]


def tally(records: dict[Row, Record]) -> str:
    outcomes = Counter(
        verdict.outcome
        for row, record in records.items()
        for line in row.lines
        for verdict in line.judge(record)
    )
    unjudged = f", {outcomes[NOT_JUDGED]} {NOT_JUDGED}" if outcomes[NOT_JUDGED] else ""
    return f"Targets: {outcomes[MET]} {MET}, {outcomes[MISSED]} {MISSED}{unjudged}."


def terminal_table(records: dict[Row, Record]) -> Table:
    table = Table(*_HEADINGS, show_lines=True, caption=tally(records))
    for row, record in records.items():
        for line in row.lines:
            cells = _cells(line, record, {MET: MET, MISSED: MISSED.upper(), NOT_JUDGED: NOT_JUDGED})
            table.add_row(*("\n".join(cell).replace("`", "") for cell in cells))
    return table


def markdown(records: dict[str, Record], plot: str) -> str:
    records = {name: records[name] for name in ROWS if name in records}
    text = [_TITLE, "", tally({ROWS[name]: record for name, record in records.items()}), ""]
    text += [f"![Medians beside the peers, and the soaks over time]({plot})", ""]
    text += [f"| Row | {' | '.join(_HEADINGS)} |", "|---|---|---|---|"]
    for name, row in ROWS.items():
        if name not in records:
            text.append(f"| `{name}` | | not run | |")
            continue
        for line in row.lines:
            cells = _cells(line, records[name], {MET: MET, MISSED: f"**{MISSED}**", NOT_JUDGED: NOT_JUDGED})
            joined = ("<br>".join(cell).replace("|", "\\|").replace(" < ", " &lt; ") for cell in cells)
            text.append(f"| `{name}` | {' | '.join(joined)} |")

    runs: dict[str, list[str]] = {}
    for name, record in records.items():
        origin = (
            "`{command}` on {date}, at commit {commit}. {hardware}; load average {load} before the run. "
            "{software}."
        ).format(**record.origin)
        runs.setdefault(origin, []).append(f"`{name}`")
    text.append("")
    text += [
        f"- {', '.join(names) if len(runs) > 1 else 'Measured by'}: {run}" for run, names in runs.items()
    ]
    return "\n".join(text) + "\n"
