"""Rules whose real evidence takes minutes to gather, shown evidence that is made up."""

import pytest

from verification.faults import stalls, steps
from verification.faults.evidence import Effect, Evidence, Fault, History, Run, Sighting
from verification.faults.workload import Job

JOB = Job("steady-short", "* * * * * *", 0.2)
FAILING = [("failing", JOB.name, "problem")]


def ran_at(starts, history, jobs=(JOB,), **more):
    runs = [Run(JOB.name, at, at, at, at + 0.2) for at in starts]
    effects = [Effect(JOB.name, at, at) for at in starts]
    return Evidence(history, jobs, runs, effects, set(), set(), [], {}, [], **more)


def watched(rows_at, seconds=100):
    return History(sightings=[Sighting(at, rows_at(at)) for at in range(0, seconds, 2)], calm_at=seconds)


@pytest.mark.parametrize(
    ("history", "violations"),
    [
        (watched(lambda at: FAILING if at > 60 else []), 0),
        (watched(lambda at: [("no_processor", "", "problem")]), 0),
        (watched(lambda at: []), 1),
        (watched(lambda at: FAILING if at > 80 else []), 1),
        (watched(lambda at: FAILING if at != 90 else []), 1),
        (watched(lambda at: [("failing", "another", "problem")]), 1),
        (watched(lambda at: [("slow", JOB.name, "warning")]), 1),
        (History(calm_at=100), 1),
    ],
    ids=[
        "in time",
        "as part of all",
        "never",
        "late",
        "not throughout",
        "another job",
        "a warning",
        "nobody looked",
    ],
)
def test_a_stall_must_show_at_every_look_after_the_threshold(history, violations):
    assert len(list(stalls.unreported(ran_at([1, 99], history)))) == violations
    assert not list(stalls.unreported(ran_at([1, 50, 99], history)))
    beating = ran_at([], history, jobs=(), beats={JOB.name: [1]})
    assert len(list(stalls.unreported(beating))) == violations


@pytest.mark.parametrize(("rows", "violations"), [([("backlog", "plain", "warning")], 0), (FAILING, 1)])
def test_an_event_that_waited_for_minutes_must_have_shown_as_a_backlog(rows, violations):
    evidence = ran_at([], watched(lambda at: rows, 400), jobs=())
    evidence.runs.append(Run("plain-1", 0, 1, 390, 391))
    evidence.effects.append(Effect("plain-1", 0, 1))
    evidence.owed.add(("plain-1", 0))
    assert len(list(stalls.unreported(evidence))) == violations


def test_a_stall_that_did_not_come_about_fails_the_run():
    evidence = ran_at([], watched(lambda at: []), jobs=(), beats={"stalled-locked": list(range(100))})
    assert list(stalls.unreported(evidence)) == ["stalled-locked was to be stalled, and was not"]


@pytest.mark.parametrize(("starts", "violations"), [([9, 11], 0), ([9], 1), ([9, 20], 1)])
def test_a_job_must_start_soon_after_the_clock_is_right_again(starts, violations):
    evidence = ran_at(starts, History([Fault("clock_ahead", 10)]))
    assert len(list(steps.not_resumed(evidence))) == violations
