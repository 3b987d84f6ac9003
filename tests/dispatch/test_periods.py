"""Which time a run covers, and what a step of the clock does to a job, with no database."""

import pytest

from pg_relay_server.dispatch.policy import clock, finish, launch
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.finish import Outcome
from pg_relay_server.dispatch.policy.rows import SECOND_US, Backfill, Period, Stranded
from pg_relay_server.dispatch.protocol import Result
from tests.dispatch.rows import MINUTE, EveryMinute, candidate, ended, event, job


def minutes(start, end, is_fixed=False):
    return Period(start * MINUTE, end * MINUTE, is_fixed)


def launched(row, at_minute):
    return launch.advance(candidate(row), at_minute * MINUTE + 5, EveryMinute, Changes())


def end(run, status):
    changes = Changes()
    finish.end_run(run, Outcome(Result(status)), EveryMinute, changes)
    return changes


def test_a_first_run_covers_the_time_since_the_occurrence_before():
    assert launched(job(run_at_us=5 * MINUTE), 5).period == minutes(4, 5)


def test_one_run_covers_a_whole_outage():
    started = launched(job(run_at_us=5 * MINUTE, span=minutes(3, 4)), 9)
    assert (started.period, started.next_us) == (minutes(4, 9), 10 * MINUTE)


def test_a_job_that_catches_up_takes_an_outage_one_occurrence_at_a_time():
    started = launched(job(run_at_us=5 * MINUTE, span=minutes(3, 4), options={"catch_up": True}), 9)
    assert (started.period, started.next_us, started.skipped_slots) == (minutes(4, 5, True), 6 * MINUTE, 0)


@pytest.mark.parametrize(
    ("status", "is_fixed", "moves_on"), [("ok", False, True), ("error", False, False), ("error", True, True)]
)
def test_a_failure_leaves_its_time_to_the_next_run_unless_its_period_is_fixed(status, is_fixed, moves_on):
    period = minutes(4, 5, is_fixed)
    changes = end(ended(job(run_at_us=6 * MINUTE, span=minutes(3, 4)), period=period), status)
    assert changes.updates[1].get("period") == (minutes(3, 5) if moves_on else None)
    assert {each.state for each in changes.coverage} == ({"gap"} if is_fixed else set())


def test_a_first_run_that_fails_still_fixes_where_periods_start():
    changes = end(ended(job(run_at_us=6 * MINUTE), period=minutes(4, 5)), "error")
    assert changes.updates[1]["period"] == minutes(4, 4)


def test_a_backfill_goes_on_past_a_failure_and_ends_with_its_range():
    def after(period):
        row = job(id=2, kind="extra_run", cause="manual", spec=None, period=period, span=minutes(7, 9))
        row = row._replace(backfill=Backfill("* * * * *", "UTC", 0, 2 * MINUTE))
        return end(ended(row, period=period), "error")

    assert after(minutes(0, 1, True)).updates[2]["period"] == minutes(1, 2, True)
    assert after(minutes(1, 2, True)).deleted == [2]


def brought_back(row, ahead_us, *, ran_early=False):
    changes = Changes()
    clock.bring_back(Stranded(row, MINUTE + ahead_us, ran_early), MINUTE + 5, EveryMinute, lambda: 9, changes)
    return changes


def test_an_event_that_was_sent_while_the_clock_was_ahead_is_due_at_once():
    update = brought_back(event(run_at_us=60 * MINUTE), 59 * MINUTE).updates[1]
    assert (update["run_at_us"], update["scheduled_us"]) == (MINUTE + 5, 60 * MINUTE)


def test_a_job_follows_the_new_time_only_if_it_would_sit_out_two_occurrences():
    assert brought_back(job(run_at_us=3 * MINUTE), 90 * SECOND_US).updates == {}
    changes = brought_back(job(run_at_us=4 * MINUTE), 150 * SECOND_US)
    assert changes.updates[1]["run_at_us"] == 2 * MINUTE
    assert [audit.result.status for audit in changes.audits] == ["skipped"]


def test_a_run_that_was_cut_short_is_still_owed_after_its_job_is_brought_back():
    changes = brought_back(job(run_at_us=60 * MINUTE, refire=True), 59 * MINUTE)
    assert [(run.run_at_us, run.scheduled_us) for run in changes.extra_runs] == [(MINUTE + 5, 60 * MINUTE)]
