"""retry() takes any id that a user has in hand, and never makes an occurrence run twice."""

from datetime import timedelta

import psycopg
import pytest

from pg_relay_server.dispatch.policy.finish import backoff_us
from tests.jobs import (
    call,
    claim,
    column,
    disconnect,
    due_job,
    finish,
    history,
    make_due,
    notices_of,
    notify,
    queue_row,
    schedule,
    statuses,
    value,
)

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


def retry_row(db):
    return value(db, "SELECT id FROM pgrelay.queue WHERE attempt > 1")


@pytest.mark.parametrize("purged", [False, True])
@pytest.mark.parametrize("first", ["failed", "interrupted"])
def test_a_run_that_was_made_up_for_is_refused_also_if_only_errors_are_logged(db, connect, first, purged):
    job, claimer = due_job(db, max_retries=1, log="errors"), connect()
    (run,) = claim(claimer)
    if first == "failed":
        finish(claimer, run, "error")
        make_due(db, retry_row(db))
    disconnect(db, claimer)
    finish(db, *claim(db))
    if purged:
        call(db, "purge_log", "0")
    for each in (run.run_id, job):
        with pytest.raises(psycopg.Error, match=r"has succeeded|did not fail|there is no run"):
            call(db, "retry", each)
    assert column(db, WAITING) == []


def test_a_jobs_id_means_its_latest_run_also_if_that_has_no_audit_row(db):
    job = due_job(db, log="errors")
    failed = fail(db)
    make_due(db, job)
    finish(db, *claim(db))
    with pytest.raises(
        psycopg.errors.ObjectNotInPrerequisiteState, match=f"latest run of {job} did not fail"
    ):
        call(db, "retry", job)
    call(db, "retry", failed.run_id)
    assert [run.scheduled_for for run in claim(db)] == [failed.scheduled_for]


@pytest.mark.parametrize("kind", ["event", "one-off"])
def test_a_failure_can_be_retried_when_its_audit_rows_are_gone(db, kind):
    if kind == "event":
        call(db, "register_channel", "chan", "sql", "SELECT 1")
        notify(db, "chan")
    else:
        call(db, "schedule_once", "job", "2020-01-01", "SELECT 1")
    failed = fail(db)
    db.execute("DELETE FROM pgrelay.log")
    call(db, "retry", failed.queue_id)
    assert [(run.scheduled_for, run.attempt) for run in claim(db)] == [(failed.scheduled_for, 2)]


@pytest.mark.parametrize("kind", ["recurring", "one-off"])
def test_a_retry_later_than_max_lateness_is_skipped_and_the_failure_is_told(db, kind):
    call(db, "register_channel", "dead", "sql", "SELECT 1")
    options = {"max_retries": 3, "max_lateness": "2 h", "on_failure": "dead"}
    if kind == "one-off":
        call(db, "schedule_once", "job", value(db, "SELECT now()"), "SELECT 1", **options)
    else:
        due_job(db, **options)
    job = fail(db).queue_id
    make_due(db, retry_row(db), ago="1 hour")
    fail(db)
    make_due(db, retry_row(db), ago="3 days")
    assert [run.channel for run in claim(db) + claim(db)] == ["dead"]
    assert statuses(db, job) == ["error", "error", "skipped"]
    assert (queue_row(db, job).resolution is None) == (kind == "recurring")
    assert column(db, "SELECT id FROM pgrelay.queue WHERE job_id IS NOT NULL") == []


@pytest.mark.parametrize("asked", ["retry", "run_job_now", "backfill"])
def test_max_lateness_does_not_skip_what_was_asked_for_by_hand(db, asked):
    due_job(db, spec="0 0 1 1 *", max_retries=3, max_lateness="2 h")
    if asked == "retry":
        failed = fail(db)
    else:
        finish(db, *claim(db))
        call(db, asked, "job", *(["2019-06-01", "2020-06-01"] if asked == "backfill" else []))
    if asked == "backfill":
        fail(db)
    make_due(db, value(db, "SELECT id FROM pgrelay.queue WHERE job_id IS NOT NULL"), ago="3 days")
    if asked == "retry":
        call(db, "retry", failed.run_id)
    assert len(claim(db)) == 1


HOOK = '{"url": "https://example.invalid/hook"}'


@pytest.mark.parametrize(
    ("action_type", "action", "delay"),
    [("webhook", HOOK, None), ("webhook", HOOK, "6 hours"), ("email", '{"to": "a@example.invalid"}', None)],
)
def test_webhooks_and_emails_are_retried_for_about_three_days(db, action_type, action, delay):
    call(db, "register_channel", "chan", action_type, action, retry_delay=delay)
    retries, delay = db.execute(
        "SELECT max_retries, retry_delay FROM pgrelay.channels WHERE name = 'chan'"
    ).fetchone()
    waits_us = [backoff_us(delay // timedelta(microseconds=1), failures + 1) for failures in range(retries)]
    assert timedelta(days=2.5) < timedelta(microseconds=sum(waits_us)) < timedelta(days=4)


def test_a_definition_names_its_retries_unless_they_are_the_default_of_its_type(db):
    call(db, "register_channel", "default", "webhook", HOOK)
    call(db, "register_channel", "none", "webhook", HOOK, max_retries=0)
    call(db, "register_channel", "sql", "sql", "SELECT 1")
    exported = """
        SELECT name, c.max_retries, jsonb_path_query_first(options, '$[*] ? (@.name == "max_retries").value')
        FROM pgrelay._definitions() JOIN pgrelay.channels AS c USING (name) ORDER BY name"""
    assert db.execute(exported).fetchall() == [("default", 72, None), ("none", 0, 0), ("sql", 0, None)]


@pytest.mark.parametrize(("own_retries", "waiting"), [(None, 100), (5, 101)])
def test_a_job_does_not_pile_up_the_retries_of_its_channel(db, own_retries, waiting):
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_retries=72, retry_delay="1 hour")
    job = schedule(db, channel="chan", max_retries=own_retries)
    for _ in range(101):
        make_due(db, job)
        fail(db)
    assert value(db, "SELECT count(*) FROM pgrelay.queue WHERE job_id = %s", job) == waiting
    assert ("is not retried" in (history(db, job)[-1].hint or "")) == (own_retries is None)
