"""retry() takes any id that a user has in hand, and never makes an occurrence run twice."""

import psycopg
import pytest

from tests.jobs import call, claim, column, disconnect, due_job, finish, history, notices_of, notify, statuses

WAITING = "SELECT id FROM pgrelay.queue WHERE resolution IS NULL AND run_at < now() + interval '1 day'"


def fail(db):
    (run,) = claim(db)
    finish(db, run, "error")
    return run


@pytest.mark.parametrize("kind", ["recurring", "one-off", "manual run", "paused"])
def test_retry_brings_the_waiting_retry_forward(db, kind):
    if kind == "one-off":
        call(db, "schedule_once", "job", "2020-01-01", "SELECT 1", max_retries=3)
    elif kind == "manual run":
        call(db, "schedule_job", "job", "manual", "SELECT 1", max_retries=3)
        call(db, "run_job_now", "job")
    else:
        due_job(db, max_retries=3)
    failed = fail(db)
    if kind == "paused":
        call(db, "pause_job", "job")
    assert call(db, "retry", failed.run_id) == call(db, "retry", failed.queue_id) == [(failed.queue_id,)]
    (run,) = claim(db)
    assert (run.scheduled_for, run.attempt) == (failed.scheduled_for, 2)
    with pytest.raises(psycopg.errors.ObjectInUse, match="being retried now"):
        call(db, "retry", failed.run_id)
    finish(db, run)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="has succeeded"):
        call(db, "retry", failed.run_id)
    assert column(db, WAITING) == []


def test_a_one_off_job_that_failed_for_good_is_well_once_a_retry_succeeds(db):
    call(db, "schedule_once", "job", "2020-01-01", "SELECT 1")
    failed_jobs = "SELECT subject FROM pgrelay.problems WHERE kind = 'failed'"
    failed = fail(db)
    assert column(db, failed_jobs) == ["job"]
    call(db, "retry", failed.run_id)
    finish(db, *claim(db))
    assert (column(db, failed_jobs), column(db, WAITING)) == ([], [])
    assert statuses(db, failed.queue_id) == ["error", "ok"]


def test_retry_adds_nothing_to_an_interrupted_run_that_is_due_again(db, connect):
    job, claimer = due_job(db), connect()
    (cut_short,) = claim(claimer)
    disconnect(db, claimer)
    claim(db, 0)
    call(db, "retry", cut_short.run_id)
    finish(db, *claim(db))
    assert (claim(db), statuses(db, job)) == ([], ["interrupted", "ok"])


def test_retry_takes_an_events_id_which_is_never_a_runs(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    events = [notify(db, "chan") for _ in range(5)]
    runs = claim(db)
    for run in reversed(runs):
        finish(db, run, "error")
    assert not set(events) & {run.run_id for run in runs}
    for event in events:
        assert call(db, "retry", event) == [(event,)]
        assert [run.queue_id for run in claim(db)] == [event]


def test_an_old_id_that_names_both_is_the_runs_unless_that_succeeded(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    first = notify(db, "chan")
    run = fail(db)
    second = notify(db, "chan")
    fail(db)
    db.execute("UPDATE pgrelay.log SET id = %s WHERE id = %s", [second, run.run_id])
    seen = notices_of(db)
    assert call(db, "retry", second) == [(first,)]
    assert seen[0][2] == f"To retry that event, use its run's id, {history(db, second)[0].id}."
    db.execute("UPDATE pgrelay.log SET status = 'ok' WHERE id = %s", [second])
    assert call(db, "retry", second) == [(second,)]
