"""The server's clock is stepped. libfaketime does that to one server of the tests' own."""

import pytest

from tests.jobs import (
    Gate,
    call,
    claim,
    column,
    due_job,
    finish,
    notify,
    poll,
    results,
    schedule,
    statuses,
    value,
)
from tests.support import temporary_database, wait_for
from verification.stepping import Stepper

pytestmark = pytest.mark.sandbox

DAY = 86400


@pytest.fixture
def clock(own_server):
    if not own_server.clock:
        pytest.skip("needs libfaketime")
    return own_server.clock


@pytest.fixture
def dsn(own_server, clock):
    with temporary_database(own_server.dsn()) as new_dsn:
        yield new_dsn
        clock.set(0)


def run_what_is_due(db, status="ok"):
    runs = claim(db)
    for run in runs:
        finish(db, run, status)
    return runs


def seconds_until_due(db, row_id):
    return value(db, "SELECT date_part('epoch', run_at - now()) FROM pgrelay.queue WHERE id = %s", row_id)


def test_work_resumes_after_a_day_ahead_and_no_run_times_out_for_it(db, processor, clock):
    gate = Gate(db)
    long = due_job(db, "long", payload=Gate.WAIT)
    often, minutely = schedule(db, "often", "1 second"), schedule(db, "minutely", "* * * * *")
    processor()
    gate.reached()
    clock.set(DAY)
    wait_for(lambda: min(seconds_until_due(db, job) for job in (often, minutely)) > 0)
    results(db, often, len(statuses(db, often)) + 1)
    clock.set(0)

    notes = "SELECT message FROM pgrelay.log WHERE status = 'skipped'"
    for message in wait_for(lambda: len(found := column(db, notes)) == 2 and found):
        assert message.startswith("the server's clock went back by at least ")
    assert seconds_until_due(db, minutely) <= 60
    resumed = max(results(db, often, len(statuses(db, often)) + 1), key=lambda row: row.id)
    assert resumed.status == "ok"
    has_passed = (
        "SELECT (period).from_at < (period).to_at AND (period).to_at < now() FROM pgrelay.log WHERE id = %s"
    )
    assert value(db, has_passed, resumed.id)
    gate.open()
    assert [row.status for row in results(db, long)] == ["ok"]


def test_a_new_connection_brings_back_what_was_left_in_the_future(db, connect, clock):
    call(db, "register_channel", "chan", "sql", "SELECT 1", 1, "1 second")
    clock.set(DAY)
    failed, failed_job = notify(db, "chan"), due_job(db, "failed", max_retries=1)
    run_what_is_due(db, "error")
    cut_short, claimer = due_job(db, "cut short", "5 minutes"), connect()
    (owed,) = claim(claimer)
    claimer.close()
    wait_for(lambda: claim(db, 0) or statuses(db, cut_short))
    sent, named = notify(db, "chan"), notify(db, "chan", run_at="2999-01-01")
    never_ran = schedule(db, "never ran", "5 minutes")
    starts_later = schedule(db, "starts later", "5 minutes", start_at="2999-01-01")
    clock.set(0)

    poll(connect(), recover=True)
    runs = {run.queue_id: run for run in run_what_is_due(db)}
    assert runs.keys() == {failed, failed_job, cut_short, sent}
    assert runs[cut_short].scheduled_for == owed.scheduled_for
    assert max(seconds_until_due(db, job) for job in (cut_short, never_ran)) <= 300
    assert min(seconds_until_due(db, row) for row in (named, starts_later)) > DAY
    poll(connect(), recover=True)
    assert statuses(db, never_ran) == ["skipped"]


@pytest.mark.parametrize("log", ["all", "errors"])
def test_a_run_that_only_ended_while_the_clock_was_ahead_does_not_strand_its_job(db, clock, log):
    job = due_job(db, "often", "10 seconds", log=log)
    (run,) = claim(db)
    clock.set(DAY)
    finish(db, run)
    processor = Stepper(db)
    processor.tell(recover=True)
    assert 0 < seconds_until_due(db, job) <= 10
    clock.set(0)
    processor.tell(recover=True)
    assert seconds_until_due(db, job) <= 10


def test_a_small_step_back_repeats_no_occurrence(db, clock):
    clock.set(50)
    job = due_job(db, spec="* * * * * *")
    run_what_is_due(db)
    processor = Stepper(db)
    processor.tell(recover=True)
    clock.set(0)
    processor.tell(recover=True)
    assert (claim(db), statuses(db, job)) == ([], ["ok"])


@pytest.mark.parametrize("log", ["all", "errors"])
def test_a_frequent_job_is_not_brought_back_to_the_occurrence_that_it_ran_early(db, clock, log):
    on_the_minute = 60 - int(value(db, "SELECT date_part('epoch', now())")) % 60
    clock.set(on_the_minute)
    job = schedule(db, spec="*/30 * * * * *", log=log)
    clock.set(on_the_minute + DAY)
    (early,) = run_what_is_due(db)
    clock.set(on_the_minute)
    poll(db, recover=True)
    next_due = value(db, "SELECT run_at FROM pgrelay.queue WHERE id = %s", job)
    assert (next_due - early.scheduled_for).total_seconds() == 30


@pytest.mark.parametrize(
    ("spec", "ahead", "moved"),
    [("0 * * * *", 1200, False), ("*/5 * * * *", 1200, True), ("0 0 * * *", DAY, True)],
)
def test_only_a_large_step_repeats_a_lone_occurrence(db, clock, spec, ahead, moved):
    ten_to_midnight = DAY - 600 - int(value(db, "SELECT date_part('epoch', now())")) % DAY
    clock.set(ten_to_midnight)
    job = schedule(db, spec=spec, timezone="UTC")
    clock.set(ten_to_midnight + ahead)
    assert len(run_what_is_due(db)) == 1
    clock.set(ten_to_midnight)
    poll(db, recover=True)
    assert (seconds_until_due(db, job) <= 600) is moved
