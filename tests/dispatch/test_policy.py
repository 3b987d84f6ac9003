"""Dispatch's decisions, with no database: times are passed in, and changes come out."""

import json

import pytest

from pg_relay_server.dispatch import protocol, wire
from pg_relay_server.dispatch.policy import finish, launch, recover
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.finish import Outcome
from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.dispatch.policy.sessions import IdleSessions, start_of
from pg_relay_server.dispatch.protocol import Backend, Poll, Report, Result
from tests.dispatch.rows import MINUTE, EveryMinute, candidate, ended, event, job, suspect

FAILED = Outcome(Result("error", "boom"))
LOST = Outcome(Result("interrupted", "lost"))


def end(run, outcome):
    changes = Changes()
    finish.end_run(run, outcome, EveryMinute, changes)
    return changes


def audited(changes):
    return [audit.result.status for audit in changes.audits]


def test_a_late_launch_fires_once_and_counts_what_it_skipped():
    started = launch.advance(candidate(job(run_at_us=MINUTE)), 4 * MINUTE + 5, EveryMinute, Changes())
    assert (started.scheduled_us, started.next_us, started.skipped_slots) == (MINUTE, 5 * MINUTE, 3)


@pytest.mark.parametrize(("refire", "expected"), [(False, ["skipped"]), (True, [])])
def test_max_lateness_never_drops_a_run_that_was_cut_short(refire, expected):
    changes, late = Changes(), candidate(job(run_at_us=MINUTE, refire=refire), max_lateness_us=SECOND_US)
    started = launch.advance(late, MINUTE + 30 * SECOND_US, EveryMinute, changes)
    assert (audited(changes), started is not None) == (expected, refire)


def test_only_trusted_runs_are_queued_behind_one_another():
    due = [candidate(job(id=n, history_id=n, refire=n == 3)) for n in range(1, 6)]
    ready = list(map(start_of, launch.advance_all(due, MINUTE, EveryMinute, Changes())))
    starts = IdleSessions([Backend(7, 0)], prefetch=3).assign(ready, slots=1)
    assert [(each.row_id, each.prefetched) for each in starts] == [(1, False), (2, True), (4, True)]


def test_an_interrupted_job_is_due_again_as_it_was():
    changes = end(ended(job(run_at_us=2 * MINUTE)), LOST)
    update = changes.updates[1]
    assert (update["run_at_us"], update["uncount"], update["interruptions"]) == (MINUTE, True, 1)


def test_the_third_interruption_is_an_error_unless_it_is_blameless():
    run = ended(job(run_at_us=2 * MINUTE, interruptions=2))
    assert audited(end(run, LOST)) == ["error"]
    assert audited(end(run, LOST._replace(blameless=True))) == ["interrupted"]
    assert audited(end(run, finish.UNSTARTED)) == []


def test_on_failure_waits_for_the_last_retry():
    row = job(run_at_us=2 * MINUTE, max_retries=1, on_failure="ops")
    first, last = end(ended(row), FAILED), end(ended(row, attempt=2), FAILED)
    assert ([run.attempt for run in first.extra_runs], first.notifications) == ([2], [])
    assert (last.extra_runs, [each.channel for each in last.notifications]) == ([], ["ops"])


def test_a_failed_event_stays_and_a_good_one_goes():
    assert end(ended(event()), FAILED).updates[1]["resolution"] == "failed"
    assert end(ended(event()), Outcome(Result("ok"))).deleted == [1]


def test_an_overrun_moves_the_job_past_its_end():
    changes = end(ended(job(run_at_us=2 * MINUTE), finished_us=3 * MINUTE + 1), Outcome(Result("ok")))
    assert (changes.updates[1]["run_at_us"], changes.audits[0].run.skipped_slots) == (4 * MINUTE, 2)


def test_back_off_doubles_up_to_an_hour():
    for failures, least in [(1, 10), (4, 80), (1000, 3600)]:
        assert least <= finish.backoff_us(10 * SECOND_US, failures) / SECOND_US <= least * 1.25


@pytest.mark.parametrize(
    ("end", "status", "started"),
    [
        ("lost", "interrupted", True),
        ("committed", "ok", True),
        ("unstarted", "interrupted", False),
        ("timeout", "error", True),
        ("stop", "cancelled", True),
    ],
)
def test_recovery_gives_each_end_its_outcome(end, status, started):
    outcome = recover.outcome_of(suspect(how_it_ended=end))
    assert (outcome.result.status, outcome.started) == (status, started)


def test_a_poll_reads_back_as_it_was_written_and_ignores_what_it_does_not_know():
    results = Result("error", "boom", final=True), protocol.OK, Result("ok", output="null")
    poll = Poll("id", reports=[Report(1, result) for result in results])
    assert wire.read_poll(wire.write(poll) | {"newer": 1}).reports == poll.reports


@pytest.mark.parametrize("count", [0, 1, 3])
def test_runs_read_back_as_they_were_written_whatever_they_share(count):
    runs = [
        protocol.Run(number, 7, "chan", "adhoc", 1, payload=payload, settings={"app.flag": flag})
        for number, (payload, flag) in enumerate([("a", 1), (None, True), ("a", 1.0)][:count])
    ]
    answer = wire.read_answer(json.loads(json.dumps(wire.write(protocol.Answer(0, runs)))))
    assert repr(answer.runs) == repr(runs)
