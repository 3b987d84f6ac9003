"""The lines of the table, their targets, and the verdict that the samples give."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from verification.bench.results import Record

MET, MISSED, NOT_JUDGED = "met", "missed", "not judged"

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, ">": operator.gt, "<": operator.lt}


def p99(samples: Sequence[float]) -> float:
    """By nearest rank, so it is a value that was seen: the worst, with fewer than 100 samples."""
    return sorted(samples)[math.ceil(len(samples) * 99 / 100) - 1]


def figure(value: float) -> str:
    """Three significant digits, or a whole number."""
    places = 2 - int(f"{value:.2e}".partition("e")[2]) if value else 0
    return f"{value:,.{max(places, 0)}f}"


@dataclass(frozen=True)
class Ratio:
    """One subject's median over another's."""

    numerator: str
    denominator: str
    comparison: str
    bound: float


@dataclass(frozen=True)
class Limit:
    """A subject's median, p99 or max stays under a bound, in the line's unit."""

    subject: str
    statistic: str
    bound: float


@dataclass(frozen=True)
class Floor:
    """A subject's median reaches a bound, in the line's unit."""

    subject: str
    bound: float
    statistic = "median"


class Verdict(NamedTuple):
    target: str
    measured: str
    outcome: str


@dataclass(frozen=True)
class Line:
    key: str
    work: str
    unit: str
    targets: tuple[Ratio | Limit | Floor, ...] = ()
    peers: tuple[str, ...] = ()
    more_is_better: bool = False

    def best(self, record: Record, subject: str) -> str | None:
        """The subject's best set-up by median, or None if it has no samples."""
        samples = record.samples.get(self.key, {})
        names = [name for name in samples if name == subject or name.startswith(f"{subject} (")]
        pick = max if self.more_is_better else min
        return pick(names, key=lambda name: median(samples[name]), default=None)

    def samples(self, record: Record, subject: str) -> list[float]:
        name = self.best(record, subject)
        return record.samples[self.key][name] if name else []

    def judge(self, record: Record) -> list[Verdict]:
        return [self._judge(record, target) for target in self.targets]

    def _judge(self, record: Record, target: Ratio | Limit | Floor) -> Verdict:
        if isinstance(target, Ratio):
            subjects, comparison, unit = [target.numerator, target.denominator], target.comparison, ""
            text = f"{target.numerator} ÷ {target.denominator} {comparison} {target.bound:g}"
        else:
            subjects, unit = [target.subject], f" {self.unit}"
            comparison = "<" if isinstance(target, Limit) else "≥"
            text = f"{target.subject}: {target.statistic} {comparison} {target.bound:,g}{unit}"
        text = text.format(**record.sizes)
        series = [self.samples(record, subject) for subject in subjects]
        lacking = {subject for subject, samples in zip(subjects, series, strict=True) if not samples}
        if record.failure or lacking - set(self.peers):
            return Verdict(text, "failed", MISSED)
        if lacking:
            return Verdict(text, "no peer", NOT_JUDGED)

        if not isinstance(target, Ratio):
            value = {"median": median, "p99": p99, "max": max}[target.statistic](series[0])
        elif median(series[1]) > 0:
            value = median(series[0]) / median(series[1])
        else:
            return Verdict(text, "no ratio", MISSED)
        outcome = MET if _COMPARISONS[comparison](value, target.bound) else MISSED
        return Verdict(text, figure(value) + unit, outcome)
