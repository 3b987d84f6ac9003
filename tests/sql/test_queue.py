"""Channels, events, concurrency control, purging and health, with no Processor."""

import json

import psycopg
import pytest

from tests.jobs import (
    call,
    claim,
    due_job,
    finish,
    history,
    listed,
    make_due,
    notices_of,
    notify,
    poll,
    queue_row,
    schedule,
    statuses,
    value,
)


@pytest.fixture
def chan(db):
    call(db, "register_channel", "chan", " SQL ", "SELECT 1")
    return "chan"


def payloads(runs):
    return sorted(run.payload for run in runs)


def test_notify_is_part_of_the_callers_transaction(db, chan):
    with db.transaction(force_rollback=True):
        notify(db, chan, "rolled back")
    event = notify(db, chan, "kept")
    notify(db, chan, "later", run_at="2100-01-01")
    (run,) = claim(db)
    finish(db, run)
    assert (run.payload, queue_row(db, event), statuses(db, event)) == ("kept", None, ["ok"])


@pytest.mark.sandbox
def test_a_transaction_that_notifies_can_be_prepared(db, chan):
    db.execute("BEGIN; SELECT pgrelay.notify('chan', 'x'); PREPARE TRANSACTION 'two_phase'")
    db.execute("COMMIT PREPARED 'two_phase'")
    assert payloads(claim(db)) == ["x"]


def test_only_a_row_that_a_poll_could_be_late_for_sends_a_wake_up(db, connect, chan):
    listener = connect()
    listener.execute("LISTEN pg_relay")
    db.execute("SET pgrelay.wake = on")
    notify(db, chan, run_at="2100-01-01")
    schedule(db, start_at="2100-01-01")
    notify(db, chan)
    assert [each.payload for each in listener.notifies(timeout=60, stop_after=1)] == [f"event {chan}"]


def test_bad_events_are_refused(db, chan):
    for arguments, options, words in [
        (["nowhere"], {}, 'no channel "nowhere"'),
        ([None], {}, "name is empty"),
        (["pg_relay.adhoc", "SELECT 1"], {}, "schedule_job"),
        ([chan, "x" * (2**20 + 1)], {}, "1 MiB"),
        ([chan], {"run_at": "infinity"}, "p_run_at"),
        ([chan], {"concurrency_key": "k" * 201}, "limit is 200"),
    ]:
        with pytest.raises(psycopg.Error, match=words):
            notify(db, *arguments, **options)
    notify(db, chan, "x" * 2**20)
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 1


def test_bad_channels_are_refused(db):
    def email(**settings):
        return "mail", "notify", json.dumps(settings)

    for arguments, words in [
        (("chan", "webhook", "x"), "webhook"),
        (("chan", "sql", " "), "no action"),
        (("pg_relay.health", "sql", "SELECT 1"), "reserved"),
        (("chan", "sql", "SELECT 1", -1), "p_max_retries"),
        (("chan", "sql", "SELECT 1", 0, "1 s", 0), "p_max_concurrency"),
        (("mail", "notify", "ops@example.com"), "not JSON"),
        (email(subject="x"), 'no "to"'),
        (email(to=[]), 'no "to"'),
        (email(to="ops"), "not an address"),
        (email(to="a@example.com; b@example.com"), "not an address"),
        (email(to="a@example..com"), "not an address"),
        (email(to="a@example.com."), "not an address"),
        (email(to="a@example.com", copy="b@example.com"), '"copy"'),
        (email(to="a@example.com\nBcc: b@example.com"), "one line"),
        (email(to="a@example.com", subject="x\r\nBcc: b@example.com"), "one line"),
        (email(to=[1]), "one line"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=words):
            call(db, "register_channel", *arguments)
    call(
        db, "register_channel", *email(to=['"Lee, Ann" <a@example.com>', "b@example.com, Cy <c@example.com>"])
    )
    assert [row.name for row in call(db, "list_channels")] == ["mail", "pg_relay.adhoc", "pg_relay.health"]


def test_cancel_is_stamped_and_audited_once(db, chan):
    event = notify(db, chan)
    assert call(db, "cancel", event) + call(db, "cancel", event) == [(True,), (False,)]
    assert (claim(db), statuses(db, event), queue_row(db, event).resolution) == (
        [],
        ["cancelled"],
        "cancelled",
    )


def test_an_event_cancelled_while_running_is_not_retried(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", 5, "0")
    event = notify(db, "chan")
    (run,) = claim(db)
    call(db, "cancel", event)
    finish(db, run, "error")
    assert claim(db) == []


def test_an_expired_event_is_audited_and_deleted(db, chan):
    event = notify(db, chan, expire_at="2020-01-01")
    assert (claim(db), queue_row(db, event), statuses(db, event)) == ([], None, ["expired"])


def test_a_failed_event_is_retried_by_policy_and_then_by_hand(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", 1, "1 hour")
    event = notify(db, "chan", "work")
    finish(db, *claim(db), "error")
    assert claim(db) == []
    make_due(db, event)
    finish(db, *claim(db), "error")
    assert queue_row(db, event).resolution == "failed"

    failed = history(db, event)[-1].id
    assert call(db, "retry", failed) == call(db, "retry", failed) == [(event,)]
    (run,) = claim(db)
    finish(db, run)
    assert (run.payload, run.attempt, statuses(db, event)) == ("work", 3, ["error", "error", "ok"])
    for run_id, words in [(failed, "no longer queued"), (run.run_id, "did not fail"), (0, "no run 0")]:
        with pytest.raises(psycopg.Error, match=words):
            call(db, "retry", run_id)


def test_a_jobs_run_can_be_retried_by_hand(db):
    job = due_job(db)
    (failed,) = claim(db)
    finish(db, failed, "error")
    call(db, "retry", failed.run_id)
    (again,) = claim(db)
    assert (again.queue_id, again.scheduled_for, again.attempt) == (job, failed.scheduled_for, 2)


def test_a_paused_channel_holds_its_events_and_jobs(db, chan):
    call(db, "pause_channel", chan)
    notify(db, chan, "event")
    due_job(db, payload="job", channel=chan)
    call(db, "register_channel", chan, "sql", "SELECT 2")
    assert claim(db) == []
    call(db, "resume_channel", chan)
    assert {(run.payload, run.action) for run in claim(db)} == {("event", "SELECT 2"), ("job", "SELECT 2")}


def test_a_channel_in_use_cannot_be_dropped(db, chan):
    schedule(db, "nightly", on_failure=chan)
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="nightly"):
        call(db, "drop_channel", chan)
    call(db, "unschedule_job", "nightly")
    call(db, "drop_channel", chan)
    with pytest.raises(psycopg.errors.UndefinedObject):
        notify(db, chan)


def test_an_event_that_commits_after_its_channel_is_dropped_still_runs(db, connect, chan):
    with db.transaction():
        notify(db, chan, "late")
        call(connect(), "drop_channel", chan)
    assert payloads(claim(db)) == ["late"]


def test_max_concurrency_counts_claims_that_have_not_committed(db, connect):
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_concurrency=2)
    db.execute("SELECT pgrelay.notify('chan') FROM generate_series(1, 5)")
    other = connect()
    with db.transaction():
        runs = claim(db)
        assert (len(runs), claim(other)) == (2, [])
    assert claim(other) == []
    finish(db, runs[0])
    assert len(claim(other)) == 1


def test_a_key_runs_one_row_at_a_time_oldest_first_across_channels_and_jobs(db, connect, chan):
    call(db, "register_channel", "other", "sql", "SELECT 1")
    notify(db, chan, "3", concurrency_key="k", run_at="2020-03-01")
    notify(db, "other", "2", concurrency_key="k", run_at="2020-02-01")
    notify(db, chan, "1", concurrency_key="k", run_at="2020-01-01")
    due_job(db, payload="4", concurrency_key="k", detached=True)
    other, order = connect(), []
    for _ in range(4):
        with db.transaction():
            (run,) = claim(db)
            assert claim(other) == []
        assert claim(other) == []
        finish(db, run)
        order.append(run.payload)
    assert order == ["1", "2", "3", "4"]


def test_a_backlog_on_one_key_hides_no_other(db, chan):
    db.execute(
        "SELECT pgrelay.notify('chan', 'busy', p_concurrency_key := 'busy') FROM generate_series(1, 1000)"
    )
    for key in "abc":
        notify(db, chan, key, concurrency_key=key)
    assert payloads(claim(db)) == ["a", "b", "busy", "c"]


def test_purging_keeps_live_rows_and_each_jobs_last_result(db, chan):
    job = schedule(db)
    for _ in range(3):
        make_due(db, job)
        finish(db, *claim(db))
    last = history(db, job)[-1]
    waiting, cancelled = notify(db, chan), notify(db, chan)
    call(db, "cancel", cancelled)

    assert call(db, "purge_queue") + call(db, "purge_log") == [(0,), (0,)]
    assert call(db, "purge_queue", "0") + call(db, "purge_log", "0") == [(1,), (3,)]
    assert (history(db, job), listed(db).last_status) == ([last], "ok")
    assert queue_row(db, waiting) is not None


def test_health_counts_what_is_due_overdue_and_failing(db, chan):
    due_job(db, "failing")
    finish(db, *claim(db), "error")
    due_job(db, "running")
    claim(db)
    make_due(db, schedule(db, "overdue"), "1 hour")
    notify(db, chan)
    (health,) = call(db, "health")
    assert (health.healthy, health.processors, health.due_depth, health.running) == (False, 0, 2, 1)
    assert (health.overdue_jobs, health.failing_jobs) == (1, 1)
    assert health.oldest_due_age.total_seconds() >= 3600


def test_a_lost_batch_that_is_reported_twice_is_audited_once(db, chan):
    event = notify(db, "chan")
    report = {"ids": [event], "result": {"status": "lost", "message": "its worker was lost"}, "pid": 1}
    report["timeout_seconds"] = 300
    report["started_us"] = value(db, "SELECT pgrelay._to_micros(clock_timestamp())")
    for _ in range(2):
        poll(db, lost_batches=[report])
    assert (statuses(db, event), queue_row(db, event).interruptions) == (["interrupted"], 1)


def test_a_retention_that_lost_its_unit_draws_a_warning(db):
    said = notices_of(db)
    call(db, "set_retention", "90 days", "90")
    assert [message.startswith("p_log is 90 seconds") for _, message, _ in said] == [True]


def test_a_batch_starts_at_the_cursor_that_it_is_given(db, chan):
    events = [notify(db, "chan", run_at=f"2020-01-0{day}") for day in (1, 2, 3)]
    said = notices_of(db)
    with db.transaction(force_rollback=True):
        db.execute("SELECT pgrelay._run_batch('chan', 1)")
    cursor = json.loads(said[0][1])["next_us"], 0
    db.execute("SELECT pgrelay._run_batch('chan', 9, %s)", [json.dumps(cursor)])
    assert [statuses(db, event) for event in events] == [[], ["ok"], ["ok"]]
