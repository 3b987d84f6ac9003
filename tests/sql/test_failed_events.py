"""The view `events`, and what can be done about an event whose retries are spent."""

import json
import uuid

import psycopg
import pytest

from tests.jobs import call, claim, column, disconnect, due_job, finish, history, make_due, notify, value
from verification.backlogs import copy_row


@pytest.fixture
def db(db):
    call(db, "register_channel", "dead", "sql", "SELECT 1", senders="{}")
    call(db, "pause_channel", "dead")
    call(db, "register_channel", "chan", "sql", "SELECT 1", on_failure="dead")
    return db


@pytest.fixture
def member(db, connect):
    def member(group):
        name = f"member_{uuid.uuid4().hex[:8]}"
        db.execute(f"CREATE ROLE {name} IN ROLE {group}")
        return connect(options=f"-c role={name}")

    return member


def failed(db, sender=None, payload="p", **options):
    event = notify(sender or db, "chan", payload, **options)
    (run,) = claim(db)
    finish(db, run, "error", message=f"cannot do {payload[:10]}", sqlstate="22012")
    return event


def events(db, columns="id, state"):
    return db.execute(f"SELECT {columns} FROM pgrelay.events WHERE channel = 'chan' ORDER BY id").fetchall()


def told(db):
    return [
        json.loads(text) for text in column(db, "SELECT payload FROM pgrelay.events WHERE channel = 'dead'")
    ]


def test_the_view_shows_each_state_and_no_job(db, connect):
    broken, running, claimer = failed(db), notify(db, "chan"), connect()
    claim(claimer)
    waiting, cancelled = notify(db, "chan"), notify(db, "chan")
    call(db, "cancel", cancelled)
    due_job(db, channel="chan")
    call(db, "run_job_now", "job")
    assert events(db, "id, state, last_error") == [
        (broken, "failed", "cannot do p"),
        (running, "running", None),
        (waiting, "waiting", None),
        (cancelled, "cancelled", None),
    ]
    disconnect(db, claimer)
    assert events(db)[1] == (running, "waiting")


def test_a_user_has_its_own_events_and_a_monitor_sees_no_text(db, member):
    alice, bob, monitor = member("pgrelay_user"), member("pgrelay_user"), member("pgrelay_monitor")
    hers, his = failed(db, alice, "a", concurrency_key="k"), failed(db, bob, "b")
    text = "id, payload, concurrency_key, last_error"
    assert events(alice, text) == [(hers, "a", "k", "cannot do a")]
    assert events(monitor, text) == [(hers, None, None, None), (his, None, None, None)]
    assert call(alice, "cancel", his) == [(False,)]
    assert call(alice, "retry_events", "chan") == [(1,)]
    assert events(db) == [(hers, "waiting"), (his, "failed")]
    assert (len(told(db)), told(alice)) == (2, [])
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(alice, "retry_events", "dead")


def test_retry_events_takes_those_that_failed_after_the_time_and_were_not_dismissed(db):
    old, then = failed(db), value(db, "SELECT clock_timestamp()")
    new, dismissed = failed(db), failed(db)
    assert call(db, "cancel", dismissed) + call(db, "cancel", dismissed) == [(True,), (False,)]
    assert history(db, dismissed)[-1].message.startswith("dismissed by")
    assert value(db, "SELECT failed FROM pgrelay.channels WHERE name = 'chan'") == 2

    assert call(db, "retry_events", "chan", then) == [(1,)]
    assert [(run.queue_id, run.attempt, run.payload) for run in claim(db)] == [(new, 2, "p")]
    assert call(db, "retry_events", "chan") + call(db, "retry_events", "chan") == [(1,), (0,)]
    assert events(db) == [(old, "waiting"), (new, "running"), (dismissed, "cancelled")]


def test_retry_events_leaves_an_expired_event_failed(db):
    event = failed(db, expire_at="9999-01-01")
    db.execute("UPDATE pgrelay.queue SET expire_at = now() WHERE id = %s", [event])
    assert (call(db, "retry_events", "chan"), events(db)) == ([(0,)], [(event, "failed")])


def test_a_channel_is_told_once_the_retries_are_spent(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_retries=1, on_failure="dead")
    event = failed(db, payload='"é"')
    assert told(db) == []
    make_due(db, event)
    (run,) = claim(db)
    finish(db, run, "error", message="again")
    (notice,) = told(db)
    assert notice.pop("scheduled_for")
    assert notice == {
        "channel": "chan",
        "event_id": event,
        "payload": '"é"',
        "run_id": run.run_id,
        "attempts": 2,
        "message": "again",
    }


def a_year_later(db):
    """Ages whatever has ended, lets housekeeping finish, and returns the failures that are left."""
    year = "- interval '1 year'"
    db.execute(f"""
        UPDATE pgrelay.queue SET resolved_at = resolved_at {year}, told_at = told_at {year},
                                 last_run_at = last_run_at {year};
        UPDATE pgrelay.log SET finished_at = finished_at {year}""")
    while value(db, "SELECT pgrelay._tidy()"):
        pass
    return failures(db)


def failures(db):
    query = "SELECT subject, severity, message FROM pgrelay.problems WHERE kind ~ 'fail|missed'"
    return db.execute(query).fetchall()


def test_a_failure_that_a_channel_was_told_of_is_a_warning_and_is_purged(db):
    failed(db)
    call(db, "schedule_once", "migrate", "now", "SELECT 1", on_failure="dead")
    finish(db, claim(db)[0], "error")
    assert [(row.subject, row.severity) for row in failures(db)] == [
        ("chan", "warning"),
        ("migrate", "warning"),
    ]
    assert (a_year_later(db), events(db)) == ([], [])


def test_an_event_whose_payload_was_too_large_to_tell_is_kept(db):
    failed(db, payload="p" * 70_000)
    assert ["payload" in notice for notice in told(db)] == [False]
    assert [row.severity for row in a_year_later(db)] == ["problem"]
    assert events(db, "length(payload)") == [(70_000,)]


@pytest.mark.parametrize("remedy", ["retry", "cancel"])
def test_any_other_failed_event_is_a_problem_and_is_kept_until_it_is_retried_or_dismissed(db, remedy):
    event = failed(db)
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    call(db, "retry", event)  # What was told of its first failure does not cover its second.
    finish(db, claim(db)[0], "error", message="again")
    call(db, "register_channel", "chan", "sql", "SELECT 1", on_failure="dead")  # Too late.
    assert a_year_later(db) == [
        ("chan", "problem", '1 event of channel "chan" failed for good, one with: again')
    ]
    assert events(db, "payload, last_error") == [("p", "again")]
    call(db, remedy, event)
    for run in claim(db):
        finish(db, run)
    assert (failures(db), a_year_later(db), events(db), history(db, event)) == ([], [], [], [])


def test_jobs_that_ended_with_their_work_undone_are_kept_until_they_are_dismissed(db):
    for name in ("fails", "skipped", "skipped, then fails"):
        job = call(db, "schedule_once", name, "now", "SELECT 1", max_lateness="1 minute")[0][0]
        make_due(db, job, "0" if name == "fails" else "1 hour")
    db.execute("UPDATE pgrelay.queue SET spec = '0 25 * * *' WHERE id = %s", [due_job(db, "broken")])
    finish(db, claim(db)[0], "error", message="no ledger")
    call(db, "retry", job)
    finish(db, claim(db)[0], "error", message="no ledger")
    before = failures(db)
    assert {(row.subject, row.severity) for row in before} == {
        (name, "problem") for name in ("fails", "skipped", "skipped, then fails", "broken")
    }
    assert sorted(a_year_later(db)) == sorted(before)
    db.execute("SELECT pgrelay.cancel(id) FROM pgrelay.queue")
    assert (a_year_later(db), value(db, "SELECT count(*) FROM pgrelay.queue")) == ([], 0)


def test_purge_queue_removes_failures_by_hand_and_keeps_them_as_a_job(db, processor):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    event = failed(db)
    purge = due_job(db, payload="SELECT pgrelay.purge_queue('0')")
    assert processor("--once").wait() == 0
    assert (history(db, purge)[0].status, events(db)) == ("ok", [(event, "failed")])
    assert (call(db, "purge_queue", "0"), events(db)) == ([(1,)], [])


def test_housekeeping_passes_the_failures_that_stay_and_does_not_read_them_again(db):
    told_of = failed(db)
    copy_row(
        db,
        "pgrelay.queue",
        f"id = {told_of}",
        range(1, 2501),
        told_at="NULL",
        resolved_at="resolved_at - i * interval '1 second'",
    )
    a_year_later(db)
    assert (
        value(db, "SELECT (count(*), min(id) > %s)::text FROM pgrelay.events WHERE state = 'failed'", told_of)
        == "(2500,t)"
    )
    fetched = "SELECT pg_stat_get_xact_tuples_returned('pgrelay.queue_resolved'::regclass)"
    with db.transaction():
        before = value(db, fetched)
        db.execute("SELECT pgrelay._tidy()")
        assert 0 < value(db, fetched) - before < 1500


def test_a_large_payload_is_left_out_of_what_is_told(db):
    event = failed(db, payload="\x01" * 1_000_000)
    assert [(notice["event_id"], notice.get("payload")) for notice in told(db)] == [(event, None)]


def test_an_event_that_fails_in_a_batch_is_told_of(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1 / $1::integer", on_failure="dead")
    notify(db, "chan", "1"), notify(db, "chan", "0")
    call(db, "_run_batch", "chan", 10)
    assert [(notice["payload"], notice["sqlstate"]) for notice in told(db)] == [("0", "22012")]


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("chan", {"on_failure": "chan"}, "leads back"),
        ("dead", {"on_failure": "chan"}, "leads back"),
        ("chan", {"on_failure": "Dead"}, "no channel"),
        ("chan", {"rate_limit": 0}, "p_rate_limit 0 is out of range"),
        ("chan", {"rate_limit": 1, "rate_period": "0"}, "p_rate_period .* is out of range"),
        ("chan", {"rate_period": "1 minute"}, "without p_rate_limit"),
        ("chan", {"workers": "{pgrelay}"}, "has no p_workers"),
    ],
)
def test_options_that_make_no_sense_are_refused(db, name, options, complaint):
    with pytest.raises(psycopg.DatabaseError, match=complaint):
        call(db, "register_channel", name, "sql", "SELECT 1", **options)


def test_a_channel_that_is_told_of_failures_cannot_be_dropped(db):
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match='of channel "chan"'):
        call(db, "drop_channel", "dead")
    call(db, "drop_channel", "chan")
    call(db, "drop_channel", "dead")
