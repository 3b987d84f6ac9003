"""Geometry for the plots. Positions across are percentages, so text keeps its size at any width."""

from dataclasses import dataclass
from html import escape

from markupsafe import Markup

from pg_relay.client.database import Row
from pg_relay.client.wording import duration

# Seconds that make a round step on an axis.
_STEPS = (
    *(size * 10**power for power in range(-3, 1) for size in (1, 2, 5)),
    *(10, 15, 30),
    *(60 * size for size in (1, 2, 5, 10, 15, 30)),
    *(3600 * size for size in (1, 2, 3, 6, 12)),
    *(86400 * 10**power for power in range(5)),
)
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1), ("ms", 0.001))
_MOST_TICKS = 4
_FEWEST_SLOTS = 30


@dataclass(frozen=True)
class Bar:
    run: Row
    x: float
    height: float
    """From 0 to 1."""


@dataclass(frozen=True)
class Durations:
    bars: list[Bar]
    slot: float
    """The width that each bar has to itself."""
    ticks: list[tuple[float, str]]
    """Heights, with their labels."""


def durations(runs: list[Row]) -> Durations:
    """A bar for each run, from left to right, on an axis that starts at zero."""
    longest = max(run["seconds"] for run in runs)
    step = next((each for each in _STEPS if each * _MOST_TICKS >= longest), _STEPS[-1])
    steps = max(-int(-longest // step), 1)
    slot = 100 / max(len(runs), _FEWEST_SLOTS)
    bars = [
        Bar(run, round(number * slot, 3), max(run["seconds"], 0) / (steps * step))
        for number, run in enumerate(runs)
    ]
    unit, size = next((unit, size) for unit, size in _UNITS if step >= size / 2)
    ticks = [(n / steps, f"{n * step / size:g}{unit}" if n else "0") for n in range(steps + 1)]
    return Durations(bars, slot, ticks)


def strip(runs: list[Row], slots: int, zone: str) -> Markup:
    """The bars of a job's latest runs, 7 pixels apart and ending in the last slot.

    A good run's height is its duration. Any other is full height and notched, so it needs no colour.
    A page has a thousand bars, and a template took 0.1 ms over each.
    """
    longest = max(*(run["seconds"] for run in runs), 0.001)
    bars = []
    for slot, run in enumerate(runs, slots - len(runs)):
        status, seconds = escape(run["status"]), max(run["seconds"], 0)
        height = 5 + round(12 * seconds / longest)
        shape = f"{22 - height}h5v{height}h-5z" if status == "ok" else "0h5v15h-5zm0 17h5v5h-5z"
        title = escape(f"{duration(seconds)}, {run['started_at'][:19].replace('T', ' ')} {zone}")
        bars.append(
            f'<a href="/run?id={run["run_id"]:d}" tabindex="-1" class="{status}">'
            f'<title>{status} in {title}</title><path d="M{7 * slot} {shape}"/></a>'
        )
    return Markup("".join(bars))
