"""Turn a seed into cases.

The reference is slow, so it works out one short chain of consecutive occurrences for each spec. That settles
the answer for any instant the chain spans, and the engine is asked about those on, beside and between them.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from random import Random
from typing import NamedTuple

from verification.differential.calendar_values import CalendarValue, calendar_value
from verification.differential.cron_specs import cron_spec
from verification.differential.interval_specs import IntervalSpec, interval_spec
from verification.differential.invalid_specs import invalid_spec
from verification.differential.recurrence_rules import RecurrenceValue, recurrence_value
from verification.differential.subjects import Invalid, Subject
from verification.differential.survey import Surveys, ZoneSurvey, era_of
from verification.differential.zoned_cron import ZonedCron, zoned_cron

_KINDS = {"cron": 36, "value": 20, "rule": 18, "zoned cron": 8, "interval": 7, "invalid": 11}
_LENGTH = 7
_LONG_LENGTH = 150
_TICK = timedelta(microseconds=1)
_HOUR = timedelta(hours=1)


class Probe(NamedTuple):
    """One evaluation. `preview` and `runs_between` must give the whole chain; `refusal` must be refused.

    Those with an `until` are what dispatch asks about the window from `at` to then. `skip_past` must give the
    count of its occurrences and the first after it, `last_within` its last, and `period` the count and the
    start of the first one's period.
    """

    call: str
    at: datetime
    expected: datetime | None
    until: datetime | None = None
    count: int | None = None


@dataclass(frozen=True)
class Chain:
    subject: Subject | Invalid
    occurrences: list[datetime]
    probes: list[Probe]
    spans_clock_change: bool = False
    uses_server_offsets: bool = False


def make_chain(seed: int, session_zone: str, index: int, surveys: Surveys) -> Chain:
    """Each chain has a seed of its own, so any one can be made again without the others."""
    random = Random(f"{seed}/{session_zone}/{index}")
    kind = random.choices(list(_KINDS), list(_KINDS.values()))[0]
    named_zone = random.choice([None, session_zone, session_zone, random.choice(list(surveys))])
    survey = surveys[(named_zone or "UTC") if kind in ("value", "rule", "zoned cron") else session_zone]
    focus, target = _focus(random, survey)
    if kind == "cron":
        subject = cron_spec(random, target)
    elif kind == "value":
        subject = calendar_value(random, target, named_zone)
    elif kind == "rule":
        subject = recurrence_value(random, target, survey, named_zone)
    elif kind == "zoned cron":
        subject = zoned_cron(random, target, survey.name)
    else:
        subject = interval_spec(random) if kind == "interval" else invalid_spec(random, target)
    if isinstance(subject, Invalid):
        return Chain(subject, [], [Probe("refusal", focus, None)])

    start = _start(random, subject, survey, focus)
    occurrences = subject.runs(survey, start, _LENGTH)
    if not occurrences:
        return Chain(subject, [], [])
    changes = survey.changes_between(start, occurrences[-1])
    nearest = sorted(changes, key=lambda change: abs(change - focus))[:2]
    instants = _instants(random, [start, *occurrences], nearest)
    probes = [Probe("preview", start, None)]
    if isinstance(subject, IntervalSpec):
        probes += [Probe("_next_run", at, run) for at in instants for run in subject.runs(survey, at, 1)]
    elif isinstance(subject, CalendarValue | RecurrenceValue | ZonedCron):
        probes += [Probe("runs_between", start, None), *_value_probes(random, instants, occurrences)]
    else:
        probes += [Probe("_next_run", at, occurrences[bisect_right(occurrences, at)]) for at in instants]
    probes += _dispatch_probes(random, subject, survey, start, occurrences, instants)
    if isinstance(subject, RecurrenceValue) and subject.ends_with(survey, occurrences[-1]):
        later = occurrences[-1] + _HOUR * random.choice([0, 1, 10_000])
        probes += [
            Probe("next_run", later, None),
            Probe("prev_run", later + _TICK, occurrences[-1]),
            Probe("skip_past", start, None, later, len(occurrences)),
        ]
    # Out of order, so that an engine which remembers its last answer gains nothing.
    random.shuffle(probes)
    last = max(occurrences[-1], *(probe.expected or start for probe in probes))
    return Chain(subject, occurrences, probes, bool(changes), survey.corrected_between(start, last))


def _focus(random: Random, survey: ZoneSurvey) -> tuple[datetime, datetime]:
    """An instant for the chain to cross, and a wall-clock time close to it for the spec to aim at."""
    if survey.changes and random.random() < 0.55:
        # Half are drawn by shape, or a zone's one odd change would drown in the yearly ones.
        change = random.choice(survey.changes)
        if random.random() < 0.5:
            change = random.choice(random.choice(survey.changes_by_shape))
        early, late = sorted([survey.zone.wall(change - _TICK) + _TICK, survey.zone.wall(change)])
        inside = early + (late - early) * random.choice([0, 0.25, 0.5, 0.5, 1, random.random()])
        return change, inside.replace(microsecond=0)
    low, high = random.choices([(2020, 2036), (1901, 2104), (2397, 2401), (9981, 9985)], [10, 8, 1, 1])[0]
    year = random.randint(low, high)
    edges = [
        datetime(year, 1, 1),
        datetime(year, random.randint(1, 12), 1),
        datetime(random.choice([year - year % 4, year - year % 4, 1900, 2000, 2100, 2400]), 3, 1),
    ]
    anywhere = datetime(year, 1, 1) + timedelta(seconds=random.randrange(365 * 86400))
    before_edge = timedelta(seconds=random.choice([0, 1, 60, random.randrange(86400), 86400]))
    wall = random.choice([anywhere, *(edge - before_edge for edge in edges)])
    return wall - survey.zone.offset(wall), wall


def _start(random: Random, subject: Subject, survey: ZoneSurvey, focus: datetime) -> datetime:
    """A few occurrences before the focus, however dense or sparse the spec is."""
    ahead = subject.runs(survey, focus, 2)
    pace = (ahead[-1] - focus) / len(ahead) if ahead else _HOUR
    if isinstance(subject, IntervalSpec):
        lead = pace * random.randint(1, 2) + min(pace, _HOUR) * random.uniform(-1, 1)
    else:
        lead = pace * random.uniform(0, 4)
    return max(focus - lead, era_of(focus)[0])


def _instants(random: Random, points: list[datetime], changes: list[datetime]) -> list[datetime]:
    instants = set()
    for early, late in pairwise(points):
        between = early + (late - early) * random.random()
        beside = random.choice([early + _TICK, late - timedelta(seconds=1), between.replace(microsecond=0)])
        instants |= {early, late - _TICK, between, beside}
    for change in changes:
        instants |= {
            change - _TICK,
            change,
            change - _HOUR * random.random(),
            change + _HOUR * random.random(),
        }
    return sorted(at for at in instants if points[0] <= at < points[-1])


def _dispatch_probes(
    random: Random,
    subject: Subject,
    survey: ZoneSurvey,
    start: datetime,
    runs: list[datetime],
    instants: list[datetime],
) -> list[Probe]:
    if isinstance(subject, IntervalSpec):
        # What an interval has missed are its whole multiples, which need not be the steps of its chain.
        times = random.choice([1, 2, random.randint(3, 4 if subject.rule.months > 3 else 20)])
        last, following = (subject.rule.times(n).after(start, survey.zone) for n in (times, times + 1))
        if not last < following < era_of(start)[1]:
            return []
        return [Probe("skip_past", start, following, random.choice([last, following - _TICK]), times)]
    windows = [sorted(random.choices(instants, k=2)) for _ in range(3 * bool(instants))]
    if random.random() < 0.03 and runs[-1] - start < timedelta(days=100):
        runs = subject.runs(survey, start, _LONG_LENGTH)
        windows = [(at, random.choice(runs[len(runs) // 2 :]) - _TICK) for at, _ in windows]
    probes = []
    for at, until in windows:
        first, end = bisect_right(runs, at), bisect_right(runs, until)
        if at <= until:
            probes.append(Probe("skip_past", at, runs[end], until, end - first))
            probes.append(Probe("last_within", at, runs[end - 1] if end > first else None, until))
        if 0 < first < end:
            probes.append(Probe("whole_periods", at, runs[first - 1], until, end - first))
    return probes


def _value_probes(random: Random, instants: list[datetime], occurrences: list[datetime]) -> list[Probe]:
    probes = []
    for at in instants:
        call = random.choice(["next_run", "_next_run"])
        probes.append(Probe(call, at, occurrences[bisect_right(occurrences, at)]))
        if at > occurrences[0] and random.random() < 0.5:
            probes.append(Probe("prev_run", at, occurrences[bisect_left(occurrences, at) - 1]))
    return probes
