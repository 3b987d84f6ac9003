"""The picture above the table: six comparisons, and the soaks over time."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verification.bench.peers import NAMES
from verification.bench.results import Record
from verification.bench.rows import ROWS
from verification.bench.targets import Line, figure

_OURS, _THEIRS, _WARNING = "#1f5fa8", "#b4b9c0", "#d9730d"

# The row, the line and a short title.
_COMPARISONS = (
    ("burst", "burst", "{jobs:,} jobs due at once"),
    ("lateness", "lateness", "One job's lateness"),
    ("events", "events", "{events:,} queued events"),
    ("wake", "wake", "notify() to action"),
    ("next_run", "own_instants", "Next runs in an UPDATE"),
    ("first_call", "first_call", "First call on a connection"),
)
_TRACES = {"rate": "events a second", "queue": "queue on disk, MB", "memory": "memory, MB"}
_SOAKS = {"soak": ("job that commits", _OURS), "snapshot": ("job that holds a snapshot", _WARNING)}

_STYLE = {"font.size": 8.5, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False}


def draw(records: dict[str, Record], path: Path) -> None:
    sound = {name: record for name, record in records.items() if not record.failure}
    with rc_context(_STYLE):
        picture = Figure(figsize=(10, 6.2), layout="constrained")
        top, bottom = picture.subfigures(2, 1, height_ratios=(2, 1.2))
        for panel, (name, key, title) in zip(top.subplots(2, 3).flat, _COMPARISONS, strict=True):
            if name in sound:
                line = next(line for line in ROWS[name].lines if line.key == key)
                _bars(panel, line, sound[name], title)
            else:
                panel.set_axis_off()
        panels = bottom.subplots(1, 3)
        for panel, (key, title) in zip(panels, _TRACES.items(), strict=True):
            _trace(panel, sound, key, title)
        if sound.keys() & _SOAKS:
            handles = panels[0].get_lines()
            bottom.legend(handles=handles, frameon=False, loc="outside lower center", ncols=len(handles))
        picture.savefig(path, dpi=110, metadata={"Software": None})


def _bars(panel: Axes, line: Line, record: Record, title: str) -> None:
    """A bar is the median of a subject's best set-up."""
    subjects = list(dict.fromkeys(name.split(" (")[0] for name in record.samples[line.key]))
    series = [line.samples(record, subject) for subject in subjects]
    medians = [median(samples) for samples in series]
    colours = [_THEIRS if subject in (*NAMES, "plain UPDATE") else _OURS for subject in subjects]
    bars = panel.barh([subject.replace("`", "") for subject in subjects], medians, 0.65, color=colours)
    panel.bar_label(bars, [figure(value) for value in medians], padding=3)
    better = "more" if line.more_is_better else "less"
    panel.set_title(f"{title.format(**record.sizes)}\n{line.unit}; {better} is better", loc="left")
    panel.set(xlim=(0, max(medians) * 1.35), ylim=(max(len(subjects), 3) - 0.5, -0.5), xticks=[])
    panel.tick_params(left=False)
    panel.spines["bottom"].set_visible(False)


def _trace(panel: Axes, records: dict[str, Record], key: str, title: str) -> None:
    peak = 0.0
    for name, (label, colour) in _SOAKS.items():
        if name in records:
            trace, seconds = records[name].traces[key], records[name].sizes["seconds"]
            minutes = [(position + 1) / len(trace) * seconds / 60 for position in range(len(trace))]
            panel.plot(minutes, trace, color=colour, linewidth=1.4, label=f"beside a {label}")
            peak = max(peak, *trace)
    if peak:
        panel.set(ylim=(0, peak * 1.15), xlim=(0, None), xlabel="minutes")
        panel.set_title(f"Soak: {title}", loc="left")
    else:
        panel.set_axis_off()
