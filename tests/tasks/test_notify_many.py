"""notify_many() does what as many calls of notify() would."""

import psycopg
import pytest

from tests.jobs import call, column, notify, value

PAYLOADS = ["a", None, "c", "d", ""]
KEYS = [None, "k", "k", None, "j"]
MERGE_KEYS = [None, None, "m", "m", None]


def notify_many(db, *arguments, **options):
    return call(db, "notify_many", "chan", *arguments, **options)[0][0]


@pytest.fixture(autouse=True)
def chan(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", node_restricted=True)


@pytest.mark.parametrize("as_admin", [False, True])
def test_its_rows_are_those_of_notify_in_order(db, own, as_admin):
    sender, times = db if as_admin else own, {"run_at": "2090-01-01", "expire_at": "2091-01-01"}
    many = notify_many(sender, PAYLOADS, concurrency_keys=KEYS, merge_keys=MERGE_KEYS, **times)
    singly = [
        notify(sender, "chan", payload, concurrency_key=key, merge_key=merge_key, **times)
        for payload, key, merge_key in zip(PAYLOADS, KEYS, MERGE_KEYS, strict=True)
    ]
    row = """SELECT to_jsonb(q) - '{id,created_at}'::text[] || jsonb_build_object('sent_at', sent_at IS NULL)
             FROM pgrelay.queue AS q WHERE id = %s"""
    assert [value(db, row, each) for each in many] == [value(db, row, each) for each in singly]
    assert many == sorted(many) and notify_many(sender, []) == notify_many(sender, None) == []


def test_a_keys_events_keep_the_order_of_the_calls(db):
    with db.transaction():
        notify(db, "chan", "1", concurrency_key="k")
        notify_many(db, ["2", "3"], concurrency_keys=["k", "k"])
        notify(db, "chan", "4", concurrency_key="k")
    assert column(db, "SELECT payload FROM pgrelay.queue ORDER BY run_at, id") == ["1", "2", "3", "4"]


def test_it_wakes_each_line_once(db, connect):
    listener = connect()
    listener.execute("LISTEN pg_relay")
    db.execute("SET pgrelay.wake = on")
    notify_many(db, PAYLOADS, concurrency_keys=KEYS)
    db.execute("NOTIFY pg_relay, 'the end'")
    heard = sorted(each.payload for each in listener.notifies(timeout=30, stop_after=3))
    assert heard == ["event chan", "keyed chan", "the end"]


@pytest.mark.parametrize(
    ("payload", "options", "says"),
    [
        ("x" * (2**20 + 1), {}, "the limit is 1 MiB"),
        ("b", {"run_at": "infinity"}, "out of range"),
        ("b", {"concurrency_keys": ["k", " "]}, "the concurrency key is empty"),
        ("b", {"merge_keys": ["k"]}, "p_merge_keys has 1 keys for 2 payloads"),
    ],
    ids=["size", "time", "key", "count"],
)
def test_one_bad_event_refuses_them_all(db, payload, options, says):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=says):
        notify_many(db, ["a", payload], **options)
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 0
