"""A flood of wake-ups is muted, and no event is the later for it."""

import asyncio

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.processor import floods
from pg_relay.processor.postgres.connecting import open_control
from tests.jobs import call, notify, value
from tests.support import wait_for

INSERT = "INSERT INTO seen VALUES ($1)"
MUTED = """SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
           WHERE locktype = 'advisory' AND usename = 'pgrelay' AND datname = current_database()"""


class Clock:
    now = 100.0
    monotonic = classmethod(lambda cls: cls.now)


def heard(listener):
    listener.execute("SELECT")
    return [each.payload for each in listener.notifies(timeout=0)]


def test_a_muted_wake_up_is_not_sent_and_others_are(db, connect):
    listener, holder = connect(), connect("pgrelay")
    for name in "a", "b":
        call(db, "register_channel", name, "sql", INSERT)
    listener.execute("LISTEN pg_relay")
    assert value(holder, "SELECT pgrelay._mute('event a', true)")
    notify(db, "a"), notify(db, "b"), notify(db, "a", concurrency_key="k")
    assert heard(listener) == ["event b", "keyed a"]
    holder.close()
    wait_for(lambda: not value(db, MUTED))
    notify(db, "a")
    assert heard(listener) == ["event a"]
    assert (
        value(db, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()") == 0
    )


@pytest.mark.parametrize("key", [None, "k"])
def test_a_processor_mutes_a_flood_runs_it_all_and_unmutes(db, connect, processor, key):
    call(db, "register_channel", "work", "sql", INSERT)
    processor()
    notify(db, "work", concurrency_key=key)
    wait_for(lambda: value(db, "SELECT count(*) FROM seen"))
    flood = f"BEGIN; NOTIFY pg_relay, '{'keyed' if key else 'event'} work'; COMMIT;"
    wait_for(lambda: db.execute(flood * 50) and value(db, MUTED))
    late = connect()
    late.execute("SET pgrelay.wake = on")
    with late.transaction():
        notify(late, "work", concurrency_key=key)
        notify(db, "work", concurrency_key=key)
        wait_for(lambda: not value(db, MUTED))
    wait_for(lambda: value(db, "SELECT count(*) FROM seen") == 3)


def test_looks_go_on_after_the_muting_and_fade(dsn, monkeypatch):
    Clock.now = 100.0

    async def look_times():
        control, _ = await open_control(make_conninfo(dsn, user="pgrelay"))
        each, looks = floods.Floods(), []
        for _ in range(floods.FLOOD_SIZE):
            each.heard("work")
        while each.due_at < float("inf"):
            Clock.now = max(Clock.now, each.due_at)
            await each.attend(control, lambda _: looks.append(Clock.now - 100))
        control.close()
        return looks

    monkeypatch.setattr(floods, "time", Clock)
    looks = asyncio.run(look_times())
    for sent_at, open_for in (0.2, 0.001), (0.99, 0.05), (0.5, 1), (0.99, 3):
        committed_at = sent_at + open_for
        wait = min(at for at in looks if at >= committed_at) - committed_at
        assert wait <= max(0.02, open_for / 4)
    assert len(looks) < 150


def test_a_flood_that_goes_on_while_it_is_being_muted_is_muted_once(db, dsn, monkeypatch):
    """Advisory locks stack, so a second muting would outlast the unmuting."""

    def flood(each):
        for _ in range(floods.FLOOD_SIZE):
            each.heard("work")
        Clock.now += 2 * floods.FLOOD_SECONDS

    async def locks_afterwards():
        control, _ = await open_control(make_conninfo(dsn, user="pgrelay"))
        each = floods.Floods()
        flood(each)
        asyncio.get_running_loop().call_soon(flood, each)
        while each.due_at < float("inf"):
            Clock.now = max(Clock.now, each.due_at)
            await each.attend(control, lambda _: None)
        locks = value(db, MUTED)
        control.close()
        return locks

    monkeypatch.setattr(floods, "time", Clock)
    assert asyncio.run(locks_afterwards()) == 0
