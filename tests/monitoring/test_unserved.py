"""The problem `unserved`, with connections that stand in for Processors."""

import json

from tests.jobs import call, disconnect, make_due, notify
from tests.monitoring.support import problems, summary


def test_unserved_says_what_is_missing_until_one_processor_has_it_all(db, connect, present):
    def announce(*abilities):
        connection = connect(user="pgrelay")
        connection.execute("SELECT pgrelay._announce(%s)", [list(abilities)])
        return connection

    def cause():
        (row,) = problems(db)
        return row.message.partition(": ")[2]

    call(db, "register_channel", "chat", "webhook", json.dumps({"url": "${URL}", "secret": "${KEY}"}))
    event = notify(db, "chat")
    make_due(db, event, "50 seconds")
    assert summary(db) == []
    make_due(db, event, "70 seconds")
    assert summary(db) == [("unserved", "chat", "problem")]
    assert cause() == "no live Processor can make an HTTP request for it."
    announce("webhook", "secret:URL")
    assert cause() == "no live Processor has PG_RELAY_SECRET_KEY."
    announce("webhook", "secret:KEY")
    assert cause() == "no live Processor has PG_RELAY_SECRET_KEY and PG_RELAY_SECRET_URL."
    complete = announce("webhook", "secret:KEY", "secret:URL")
    assert summary(db) == [("backlog", "chat", "problem")]  # It could send the event, and does not.

    disconnect(db, complete)
    make_due(db, event, "6 minutes")
    assert [(row.kind, "PG_RELAY_SECRET_KEY" in row.hint) for row in problems(db)] == [
        ("unserved", True),
        ("backlog", True),
    ]
    call(db, "pause_channel", "chat")
    assert summary(db) == [("paused", "chat", "warning")]


def test_a_user_is_told_that_its_event_is_stuck_behind_those_of_others(db, login, present):
    alice, bob = login("pgrelay_user"), login("pgrelay_user")
    call(db, "register_channel", "code", "worker", None)
    make_due(db, notify(db, "code"), "1 hour")
    hers = notify(alice, "code")
    assert summary(alice) == []
    make_due(db, hers, "6 minutes")
    assert summary(alice) == [("unserved", "code", "problem"), ("backlog", "code", "warning")]
    assert "due for 6m0" in problems(alice)[0].message
    call(db, "pause_channel", "code")
    assert (summary(alice), summary(bob)) == ([("paused", "code", "warning")], [])
    disconnect(db, present)
    assert [row.kind for row in problems(bob)] == ["no_processor"]
