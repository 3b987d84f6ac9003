"""Running rows one trial at a time.

pg_cron can start a job only at the top of a minute. Rather than sleep between its trials, rows take turns:
each is a generator that says, before a step, about how many seconds the step needs. No two steps overlap,
and none keeps a connection for the next, because the server may be restarted in between.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psycopg

from verification.bench.results import Record, TrialFailed
from verification.bench.stage import Stage
from verification.bench.targets import Line

Steps = Iterator[float]

TOP_OF_MINUTE = -1.0
"""Yielded in place of seconds by a step that needs the next top of a minute."""

_LEAST_NOTICE_SECONDS = 3
_SPARE_SECONDS = 3


@dataclass(frozen=True)
class Row:
    name: str
    lines: tuple[Line, ...]
    run: Callable[[Stage, Record], Steps]

    @property
    def peers(self) -> set[str]:
        return {peer for line in self.lines for peer in line.peers}


def take_turns(stage: Stage, rows: dict[Row, Record]) -> Iterator[Row]:
    """Yields each row as it finishes."""
    steps = {row: row.run(stage, record) for row, record in rows.items()}
    needs = dict.fromkeys(rows, 0.0)
    while needs:
        row = _whose_turn(needs)
        started = time.monotonic()
        try:
            need = next(steps[row], None)
        except (TrialFailed, psycopg.Error) as error:
            rows[row].failure, need = " ".join(str(error).split()), None
        stage.checkpoint()
        if (seconds := time.monotonic() - started) >= 1:
            print(f"{time.strftime('%H:%M:%S')} {row.name}: a step of {seconds:.0f} s", file=sys.stderr)
        if need is None:
            del needs[row]
            yield row
        else:
            needs[row] = need


def _whose_turn(needs: dict[Row, float]) -> Row:
    waiting = [row for row, need in needs.items() if need == TOP_OF_MINUTE]
    if not waiting:
        return next(iter(needs))
    gap = -(time.time() + _LEAST_NOTICE_SECONDS) % 60 - _SPARE_SECONDS
    return next((row for row, need in needs.items() if 0 <= need <= gap), waiting[0])
