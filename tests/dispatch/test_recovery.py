"""Who is blamed when runs are cut short, and when they go again, with no database."""

import pytest

from pg_relay_server.dispatch.policy import finish, recover
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.rows import Crashed
from pg_relay_server.dispatch.protocol import LostBatch, Result
from tests.dispatch.rows import MINUTE, EveryMinute, ended, event, job, make, suspect


@pytest.mark.parametrize(
    ("lease", "ending"),
    [
        (suspect(claimer_alive=False, orphaned_seconds=9), None),
        (suspect(claimer_alive=False, orphaned_seconds=11), "lost"),
        (suspect(claimer_alive=True, overdue=True), "timeout"),
        (suspect(claimer_alive=True, overdue=True, ending="stop"), "stop"),
    ],
)
def test_a_live_session_is_ended_only_for_a_reason(lease, ending):
    assert (recover.ending_of(lease) or [None])[0] == ending


@pytest.mark.parametrize(("interruptions", "seconds"), [(0, 1), (1, 4), (2, 16)])
def test_a_run_waits_four_times_as_long_after_each_crash(interruptions, seconds):
    assert recover.delayed_after_crash([Crashed(1, interruptions, seconds - 0.1, False)]) == [1]
    assert recover.delayed_after_crash([Crashed(1, interruptions, seconds, False)]) == []


def test_after_a_crash_runs_go_one_at_a_time_the_latest_first_for_a_minute():
    def held(seconds, repeat_in_progress):
        return recover.delayed_after_crash([Crashed(n, 0, seconds, repeat_in_progress) for n in (1, 2, 3)])

    assert (held(5, False), held(5, True), held(60, True)) == ([1, 2], [1, 2, 3], [])


@pytest.mark.parametrize(("ids", "is_blamed"), [([1], True), ([1, 2], False)])
def test_a_lost_batch_blames_only_a_lone_event_and_each_then_runs_alone(ids, is_blamed):
    outcome, changes = finish.of_lost_batch(make(LostBatch, ids=ids, result=Result("lost"))), Changes()
    finish.end_batched_event(ended(event()), outcome, EveryMinute, changes)
    assert (changes.updates[1]["alone"], changes.updates[1]["interruptions"]) == (True, is_blamed)


def test_an_interrupted_run_is_still_owed_when_its_job_was_rescheduled_meanwhile():
    changes, run = Changes(), ended(job(run_at_us=9 * MINUTE), rescheduled=True)
    finish.end_run(run, finish.Outcome(Result("interrupted")), EveryMinute, changes)
    assert "run_at_us" not in changes.updates[1]
    assert [(owed.run_at_us, owed.attempt) for owed in changes.extra_runs] == [(MINUTE, 1)]


def test_a_run_that_is_stopped_before_it_starts_is_cancelled_and_not_put_back():
    changes = Changes()
    finish.end_run(ended(event(), stopped="by me"), finish.UNSTARTED, EveryMinute, changes)
    assert changes.updates[1]["resolution"] == "cancelled"
