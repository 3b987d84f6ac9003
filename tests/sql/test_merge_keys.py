"""An event that starts takes the place of the others with its merge key."""

import json
import uuid

import pytest

from tests.jobs import (
    call,
    claim,
    column,
    disconnect,
    finish,
    history,
    make_due,
    notify,
    queue_row,
    value,
)

LATER = "2999-01-01"


@pytest.fixture
def db(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_retries=1)
    return db


def send(db, payload=None, key="k", channel="chan", **options):
    return notify(db, channel, payload, merge_key=key, **options)


def waiting(db):
    return column(db, "SELECT id FROM pgrelay.events WHERE state = 'waiting' ORDER BY id")


def test_it_runs_with_the_newest_payload_of_its_channel_owner_and_key(db, connect):
    call(db, "register_channel", "other", "sql", "SELECT 1")
    role = f"sender_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {role} IN ROLE pgrelay_admin")
    first, _, _, cancelled = send(db, "first"), send(db, "due"), send(db, "new", run_at=LATER), send(db)
    call(db, "cancel", cancelled)
    unrelated = [
        send(db, key="K", run_at=LATER),
        send(db, channel="other", run_at=LATER),
        send(connect(options=f"-c role={role}"), run_at=LATER),
        notify(db, "chan", concurrency_key="k", run_at=LATER),
    ]
    (run,) = claim(db)
    finish(db, run)
    assert (run.queue_id, run.payload, waiting(db)) == (first, "new", unrelated)
    assert [(audit.status, audit.merged) for audit in history(db, first)] == [("ok", 2)]
    assert queue_row(db, cancelled).resolution == "cancelled"


def test_a_change_that_commits_during_the_run_gets_a_run_after_it(db, connect):
    slow, quick = connect(autocommit=False), connect()
    uncommitted = send(slow)
    first = send(quick)  # It does not wait for the other sender.
    (run,) = claim(db)
    slow.commit()
    send(db)
    assert (run.queue_id, claim(db)) == (first, [])
    finish(db, run)
    assert [run.queue_id for run in claim(db)] == [uncommitted]
    assert waiting(db) == []


def test_a_failure_stands_for_them_all_and_expires_with_the_last(db, connect):
    first = send(db, expire_at="2900-01-01")
    send(db, expire_at="2901-01-01")
    crashing = connect()
    claim(crashing)
    disconnect(db, crashing)
    finish(db, *claim(db), "error")
    assert queue_row(db, first).expire_at.year == 2901

    send(db, run_at=LATER)
    make_due(db, first)
    finish(db, *claim(db), "error")
    assert [audit.merged for audit in history(db, first)] == [1, 1, 2]
    failed = db.execute("SELECT id, state, merge_key, merged, expire_at FROM pgrelay.events").fetchall()
    assert failed == [(first, "failed", "k", 2, None)]


def test_a_new_event_takes_over_a_waiting_retry_with_its_count(db):
    send(db), send(db)
    finish(db, *claim(db), "error")
    new = send(db)
    finish(db, *claim(db))
    assert (history(db, new)[0].merged, waiting(db)) == (2, [])


def test_the_newest_payload_is_that_of_the_last_call_whatever_is_due_or_commits_first(db, connect):
    slow = connect(autocommit=False)
    send(slow, "older")
    event = send(db, "old")
    send(db, "newest", run_at=LATER)
    finish(db, *claim(db), "error")
    slow.commit()
    (run,) = claim(db)
    assert (run.queue_id < event, run.payload) == (True, "newest")


def test_a_payload_that_has_expired_does_not_run(db):
    send(db, "lasting"), send(db, "expired", expire_at="2020-01-01")
    assert [run.payload for run in claim(db)] == ["lasting"]


def test_the_attempts_of_a_key_that_always_fails_add_up(db):
    call(db, "register_channel", "dead", "sql", "SELECT 1")
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_retries=2, on_failure="dead")
    for number in (1, 2, 3):
        event = send(db, str(number))
        (run,) = claim(db)
        assert (run.attempt, run.payload) == (number, str(number))
        finish(db, run, "error")
    assert [(audit.attempt, audit.cause, audit.merged) for audit in history(db, event)] == [(3, "retry", 2)]
    assert queue_row(db, event).resolution == "failed"
    assert [json.loads(run.payload)["attempts"] for run in claim(db)] == [3]


def test_a_claim_that_is_rolled_back_merges_nothing(db):
    events = [send(db), send(db)]
    with db.transaction(force_rollback=True):
        claim(db)
    assert waiting(db) == events


def test_both_keys_of_an_event_hold(db):
    first, _ = send(db, concurrency_key="a"), send(db, concurrency_key="b")
    (run,) = claim(db)
    same_merge_key, same_concurrency_key = (
        send(db, concurrency_key="c"),
        send(db, key="j", concurrency_key="a"),
    )
    free = send(db, key="i", concurrency_key="d")
    assert [each.queue_id for each in (run, *claim(db, 1))] == [first, free]
    assert claim(db) == []
    finish(db, run)
    assert [each.queue_id for each in claim(db)] == [same_merge_key, same_concurrency_key]


def test_a_backlog_too_long_for_one_claim_runs_once_with_its_newest_payload(db, processor):
    db.execute("CREATE TABLE ran (payload text); GRANT INSERT ON ran TO pgrelay")
    call(db, "register_channel", "chan", "sql", "INSERT INTO ran VALUES ($1)")
    db.execute("SELECT pgrelay.notify('chan', n::text, p_merge_key := 'k') FROM generate_series(1, 5500) n")
    assert processor("--once").wait() == 0
    assert (column(db, "TABLE ran"), waiting(db)) == (["5500"], [])
    assert value(db, "SELECT merged FROM pgrelay.log") == 5499


def test_a_claim_counts_the_payloads_that_merging_brings_in(db):
    send = "SELECT pgrelay.notify('chan', %s, p_merge_key := n::text) FROM generate_series(1, 9) AS n"
    for size in 1, 300_000:
        db.execute(send, ["x" * size])
    assert [len(run.payload) for run in call(db, "claim", 9, 0)] == [300_000] * 2
