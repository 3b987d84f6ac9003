"""Work that stands still for longer than the thresholds must show in pgrelay.problems."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

import psycopg

from verification.faults.evidence import Evidence, History, Sighting
from verification.faults.rig import Client, Rig
from verification.faults.workload import family

# The view's thresholds, and time for the occurrence that starts the stall to come due.
JOB_SECONDS = 60 + 5
BACKLOG_SECONDS = 300 + 5
# An operator has paused this channel. Any other job or channel that stands still must be a problem.
_ONLY_A_WARNING = "stalled-paused"
_LOOK_SECONDS = 2
_STOPS_EVERYTHING = ("no_processor", "cannot_launch")


class Stall(NamedTuple):
    subject: str
    """The job or the channel. Empty for any event, whose stall any `backlog` row accounts for."""
    noticeable_at: float
    ended: float


@contextmanager
def watching(rig: Rig, history: History) -> Iterator[None]:
    """Reads the view every two seconds, as a monitor would."""
    stopped = threading.Event()

    def watch() -> None:
        with closing(Client(rig)) as sql:
            while not stopped.wait(_LOOK_SECONDS):
                try:
                    with suppress(psycopg.OperationalError):
                        at, rows = time.time(), sql("SELECT kind, subject, severity FROM pgrelay.problems")
                        history.sightings.append(Sighting(at, [tuple(row) for row in rows]))
                except psycopg.Error as error:
                    history.problems.append(f"pgrelay.problems failed: {error}")

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def witnessed(evidence: Evidence) -> list[Stall]:
    history = evidence.history
    done = {effect.run_id for effect in evidence.effects}
    finished = [run for run in evidence.runs if run.run_id in done and run.ended]
    stalls = []

    def between(subject: str, successes: list[tuple[float, float]], allowed: float) -> None:
        """From the end of one success to the start of the next."""
        bounds = [(at, at) for at in (history.began_at, history.calm_at)]
        for (_, ended), (started, _) in pairwise(sorted(successes + bounds)):
            stalls.append(Stall(subject, ended + allowed, started))

    for subject, beats in evidence.beats.items():
        between(subject, [(at, at) for at in beats], JOB_SECONDS)
    for job in evidence.jobs:
        if family(job.name) not in ("paused", "withdrawn"):
            # A run is slow at five times its usual length.
            runs = [(run.started, run.ended) for run in finished if run.name == job.name]
            between(job.name, runs, JOB_SECONDS + 5 * job.seconds)
    owed = evidence.owed
    stalls += [
        Stall("", run.due + BACKLOG_SECONDS, run.started) for run in finished if run.occurrence in owed
    ]
    return [stall for stall in stalls if stall.ended - stall.noticeable_at > 3 * _LOOK_SECONDS]


def unreported(evidence: Evidence) -> Iterator[str]:
    stalls = witnessed(evidence)
    for subject in evidence.beats.keys() - {stall.subject for stall in stalls}:
        yield f"{subject} was to be stalled, and was not"
    for stall in stalls:
        looks = [
            each for each in evidence.history.sightings if stall.noticeable_at < each.at < stall.ended - 1
        ]
        blind = [each for each in looks if not any(_accounts_for(stall, *row) for row in each.rows)]
        if blind or not looks:
            yield f"{stall.subject or 'an event'} stalled, unreported in {len(blind)} of {len(looks)} looks"


def _accounts_for(stall: Stall, kind: str, subject: str, severity: str) -> bool:
    if kind in _STOPS_EVERYTHING or (kind == "backlog" and not stall.subject):
        return True
    return subject == stall.subject and (severity == "problem" or subject == _ONLY_A_WARNING)
