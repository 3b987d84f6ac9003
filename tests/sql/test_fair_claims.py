"""No row and no backlog keeps a claim from the rest of the queue."""

import pytest

from tests.jobs import call, claim, column, due_job, finish, notify, schedule, value


def channel(db, name, **options):
    call(db, "register_channel", name, "sql", "SELECT 1", **options)


def backlog(db, name, count, key="NULL"):
    db.execute(f"""
        SELECT pgrelay.notify('{name}', 'backlog', p_concurrency_key := {key})
        FROM generate_series(1, {count}) AS n""")


def one_by_one(db, count):
    """The payloads that a single worker runs."""
    payloads = []
    for _ in range(count):
        (run,) = call(db, "claim", 1, 0)
        finish(db, run)
        payloads.append(run.payload)
    return payloads


@pytest.mark.parametrize("key", ["NULL", "'busy'"])
def test_an_older_backlog_takes_turns_with_jobs_and_other_channels(db, key):
    channel(db, "busy")
    channel(db, "quiet")
    backlog(db, "busy", 20, key)
    notify(db, "quiet", "event")
    due_job(db, payload="SELECT 'job'")
    assert one_by_one(db, 4) == ["SELECT 'job'", "backlog", "event", "backlog"]


def test_a_keys_backlog_shares_a_limited_channel(db):
    channel(db, "limited", max_concurrency=1)
    backlog(db, "limited", 20, "'busy'")
    notify(db, "limited", "event")
    due_job(db, payload="job", channel="limited")
    assert one_by_one(db, 4) == ["job", "backlog", "event", "backlog"]


@pytest.mark.parametrize("analyzed", [False, True])
def test_a_claim_does_not_walk_over_the_keys_of_other_channels(db, analyzed):
    channel(db, "paused")
    channel(db, "busy")
    call(db, "pause_channel", "paused")
    backlog(db, "paused", 1000, "n::text")
    if analyzed:
        db.execute("ANALYZE pgrelay.queue")
    backlog(db, "busy", 250, "'busy'")
    entries_read = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
                      WHERE indrelid = 'pgrelay.queue'::regclass"""
    with db.transaction():
        before = value(db, entries_read)
        assert [run.channel for run in claim(db)] == ["busy"]
        assert value(db, entries_read) - before < 500


def test_a_row_moved_to_infinity_by_hand_stops_no_claim(db):
    channel(db, "chan")
    db.execute("UPDATE pgrelay.queue SET run_at = 'infinity' WHERE id = %s", [schedule(db, "parked")])
    db.execute("UPDATE pgrelay.queue SET run_at = '-infinity' WHERE id = %s", [notify(db, "chan", "first")])
    assert column(db, "SELECT payload FROM pgrelay.claim(10, 10)") == ["first"]


def test_the_largest_limit_is_no_error(db):
    for name in "ab":
        channel(db, name)
        notify(db, name, concurrency_key=name)
    db.execute("SET statement_timeout = '30s'")
    assert len(call(db, "claim", 2**31 - 1, 0)) == 2


@pytest.mark.parametrize("key", ["NULL", "'k' || n"])
def test_events_on_their_last_chance_start_one_at_a_time_and_hide_no_others(db, key):
    call(db, "register_channel", "chan", "worker", None)
    backlog(db, "chan", 4, key)
    db.execute("UPDATE pgrelay.queue SET interruptions = 2")
    backlog(db, "chan", 200, key.replace("n", "1"))
    db.execute(
        f"SELECT pgrelay.notify('chan', 'behind', p_concurrency_key := {key}) FROM generate_series(5, 200) n"
    )
    db.execute("SET statement_timeout = '30s'")
    assert len(call(db, "claim", 4, 0, "{chan}")) == 4
    assert value(db, "SELECT count(*) FROM pgrelay.queue WHERE interruptions = 2 AND run_id IS NOT NULL") == 1
