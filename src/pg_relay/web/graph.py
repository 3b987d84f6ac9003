"""Laying out a workflow's steps from top to bottom, in pixels.

A step goes one row below the lowest of those that it follows. An arrow that skips rows gets a narrow place of
its own in each, so that it never passes behind a step.
"""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from pg_relay.client.wording import shortened

MOST_STEPS = 200

_HEIGHT, _ROW_GAP, _GAP, _MARGIN = 46, 30, 14, 4
_PASSAGE = 4
_LETTER, _PADDING = 7.6, 24
_FEWEST_LETTERS, _MOST_LETTERS = 12, 22

# A step's name and a row: the step itself in its own row, and its arrows in those below.
_Place = tuple[str, int]


@dataclass(frozen=True)
class Node:
    name: str
    label: str
    x: int
    y: int
    width: int


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    arrows: list[str]
    """As SVG paths."""
    width: int
    height: int
    node_height: int = _HEIGHT


def lay_out(after: dict[str, list[str]]) -> Graph | None:
    """`after` has the steps that each step follows. None if there are too many to make out."""
    if not 0 < len(after) <= MOST_STEPS:
        return None
    row_of: dict[str, int] = {}
    for name in TopologicalSorter(after).static_order():
        row_of[name] = max((row_of[each] + 1 for each in after[name]), default=0)
    above: dict[_Place, list[_Place]] = {
        (name, row_of[name]): [(each, row_of[name] - 1) for each in after[name]] for name in after
    }
    for name, earlier in after.items():
        for each in earlier:
            above |= {(each, row): [(each, row - 1)] for row in range(row_of[each] + 1, row_of[name])}

    labels = {name: shortened(name, _MOST_LETTERS) for name in after}
    widths = dict.fromkeys(above, _PASSAGE) | {
        (name, row_of[name]): round(max(len(label), _FEWEST_LETTERS) * _LETTER + _PADDING)
        for name, label in labels.items()
    }
    centres = _centres(above, widths)
    half = round(max(abs(centres[place]) + widths[place] / 2 for place in above)) + _MARGIN

    def top(row: int) -> int:
        return _MARGIN + row * (_HEIGHT + _ROW_GAP)

    def arrow(start: _Place, end: _Place) -> str:
        x0, x1, y = round(half + centres[start]), round(half + centres[end]), top(end[1])
        onward = "m-4-5l4 5 4-5" if end[1] == row_of[end[0]] else f"v{_HEIGHT}"
        bend = y - _ROW_GAP * 0.6
        return f"M{x0} {y - _ROW_GAP}C{x0} {bend:g} {x1} {y - _ROW_GAP * 0.8:g} {x1} {y - 5}V{y}{onward}"

    def node(place: _Place) -> Node:
        left = round(half + centres[place] - widths[place] / 2)
        return Node(place[0], labels[place[0]], left, top(place[1]), widths[place])

    nodes = [node((name, row_of[name])) for name in after]
    arrows = [arrow(start, end) for end, starts in above.items() for start in starts]
    return Graph(nodes, arrows, 2 * half, top(max(row_of.values())) + _HEIGHT + _MARGIN)


def _centres(above: dict[_Place, list[_Place]], widths: dict[_Place, int]) -> dict[_Place, float]:
    """Each row is centred on 0, and in the order of what its places hang from, so that few arrows cross."""
    rows: dict[int, list[_Place]] = {}
    for place in above:
        rows.setdefault(place[1], []).append(place)
    centres: dict[_Place, float] = {}
    for _, places in sorted(rows.items()):
        places.sort(key=lambda place: fmean([centres[each] for each in above[place]] or [0]))
        left = -(sum(widths[place] + _GAP for place in places) - _GAP) / 2
        for place in places:
            centres[place] = left + widths[place] / 2
            left += widths[place] + _GAP
    return centres
