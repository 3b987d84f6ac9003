"""Keyed and limited events in batches, under real Processors."""

from tests.jobs import Gate, call, column, due_job, results, value
from tests.support import wait_for

KEYS = 5
FILL = """SELECT pgrelay.notify_many(%s, array_agg(n::text), NULL, array_agg(%s || mod(n, %s::int)))
          FROM generate_series(1, %s) AS n"""
OUT_OF_ORDER = """
    SELECT count(*) FROM (
        SELECT what::int < lag(what::int) OVER (PARTITION BY mod(what::int, %s) ORDER BY began)
        FROM seen) AS s (overtaken) WHERE overtaken"""


def fill(db, name, count, keys=None):
    return value(db, FILL, name, name, keys, count)


def count_of(db, rows):
    return value(db, f"SELECT count(*) FROM {rows}")


def test_every_kind_of_backlog_shares_transactions_unless_it_opts_out(db, processor):
    db.execute(
        "CREATE TABLE ran (kind text, n int, xact bigint DEFAULT txid_current()); GRANT ALL ON ran TO pgrelay"
    )
    kinds = {
        "keyed": (1000, KEYS, {}),
        "limited": (1000, None, {"max_concurrency": 2}),
        "rated": (1000, None, {"rate_limit": 100_000}),
        "all": (1000, 1, {"max_concurrency": 1, "rate_limit": 100_000}),
        "apart": (40, KEYS, {"batch": False}),
    }
    for name, (count, keys, options) in kinds.items():
        call(db, "register_channel", name, "sql", f"INSERT INTO ran VALUES ('{name}', $1::int)", **options)
        fill(db, name, count, keys)
    processor()
    assert processor("--once").wait() == 0
    wait_for(lambda: not count_of(db, "pgrelay.queue"), interval=0.1)
    found = db.execute(
        "SELECT kind, count(*), count(DISTINCT n) n, count(DISTINCT xact) x FROM ran GROUP BY 1"
    )
    assert {kind: (rows, numbers, xacts < rows) for kind, rows, numbers, xacts in found} == {
        name: (count, count, name != "apart") for name, (count, _, _) in kinds.items()
    }


def test_a_slow_or_failing_event_holds_up_only_its_key_and_notices_reach_their_own_rows(db, processor, gate):
    db.execute(f"""
        CREATE FUNCTION act(n int) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            IF n % 100 = 2 THEN RAISE WARNING '%', n; END IF;
            IF n % 100 = 3 THEN RAISE 'no'; END IF;
            IF n = 1000 THEN EXECUTE '{Gate.WAIT}'; END IF;
            WHILE n = 1501 AND NOT EXISTS (TABLE released) LOOP PERFORM pg_sleep(0.02); END LOOP;
            INSERT INTO seen (what) VALUES (n);
        END $$;
        CREATE TABLE released (); GRANT ALL ON released TO pgrelay""")
    call(db, "register_channel", "chan", "sql", "SELECT act($1::int)")
    events = fill(db, "chan", 2000, KEYS)
    processor()
    good = [n for n in range(1, 2001) if n % 100 != 3]
    free = [n for n in good if n < {0: 1000, 1: 1501}.get(n % KEYS, 9999)]
    effects = "SELECT what::int FROM seen ORDER BY 1"
    wait_for(lambda: column(db, effects) == free, interval=0.1)
    gate.open()
    db.execute("INSERT INTO released DEFAULT VALUES")
    wait_for(lambda: column(db, effects) == good, interval=0.1)
    assert value(db, OUT_OF_ORDER, KEYS) == 0
    notices = "SELECT queue_id, notices FROM pgrelay.log WHERE notices <> '{}' AND status = 'ok' ORDER BY 1"
    expected = [(events[n - 1], [f"WARNING: {n}"]) for n in range(2, 2001, 100)]
    wait_for(lambda: db.execute(notices).fetchall() == expected)


def test_a_keyed_batch_that_cannot_commit_fails_one_event_and_keeps_the_order(db, processor):
    db.execute(
        "ALTER TABLE seen ADD UNIQUE (what) DEFERRABLE INITIALLY DEFERRED; INSERT INTO seen VALUES ('40')"
    )
    call(db, "register_channel", "chan", "sql", "INSERT INTO seen (what) VALUES ($1)")
    events = fill(db, "chan", 100, KEYS)
    processor()
    wait_for(lambda: not count_of(db, "pgrelay.queue WHERE resolved_at IS NULL"))
    assert column(db, "SELECT id FROM pgrelay.queue") == [events[39]]
    db.execute("DELETE FROM seen WHERE what = '40'")
    assert (count_of(db, "seen"), value(db, OUT_OF_ORDER, KEYS)) == (99, 0)


def test_an_endless_backlog_of_batches_lets_a_job_on_its_limited_channel_start(db, processor):
    call(
        db,
        "register_channel",
        "chan",
        "sql",
        "SELECT pgrelay.notify('chan', $1) WHERE $1 <> 'job'",
        max_concurrency=2,
    )
    fill(db, "chan", 500)
    processor()
    wait_for(lambda: count_of(db, "pgrelay.log") > 1000)
    assert results(db, due_job(db, payload="job", channel="chan"))[0].status == "ok"
