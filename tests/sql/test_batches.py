"""Batches beside claims and each other, stepped in a fixed order."""

import pytest

from pg_relay_server.dispatch.protocol import LostBatch, Result
from tests.jobs import call, claim, column, due_job, finish, notify, poll, statuses, value


@pytest.fixture(autouse=True)
def seen(db):
    db.execute("CREATE TABLE seen (what text, n serial); CREATE SEQUENCE starts")


def channel(db, name="chan", action="INSERT INTO seen VALUES ($1)", **options):
    call(db, "register_channel", name, "sql", action, **options)


def send(db, *payloads, name="chan"):
    """Each has its first letter as its key."""
    return [notify(db, name, payload, concurrency_key=payload[0]) for payload in payloads]


def fill(db, count, keys=None):
    query = """SELECT pgrelay.notify_many('chan', array_agg(n::text), NULL, array_agg(mod(n, %s::int)::text))
               FROM generate_series(1, %s) AS n"""
    return value(db, query, keys, count)


def batch(connection, size=480, track="keyed"):
    """How many it ran. It may stop early on a slow machine, so tests that need them all use `drain`."""
    connection.prepare_threshold = None  # A batch ends with DEALLOCATE ALL.
    return (call(connection, "_run_batch", "chan", size, track=track)[0][0] or {"ran": 0})["ran"]


def drain(connection, track="keyed"):
    while batch(connection, track=track):
        pass


def taken(connection, size=480, track="keyed"):
    """The payloads that a batch would run. In a transaction, it keeps their locks and guards."""
    rows = call(connection, "_take_events", "chan", size, None, track)
    return rows[0].payloads if rows[0].ids else []


def test_a_batch_takes_each_free_key_up_to_the_first_row_that_it_cannot_run(db, connect):
    channel(db), channel(db, "other")
    send(db, "l1")
    assert len(claim(db)) == 1
    send(db, "l2", "l3", "a1", "a2", "b1", "c1", "d1", "e1", "f1")
    send(db, "b2", "g1", name="other")
    notify(db, "chan", "c2", concurrency_key="c", merge_key="m")
    locked, *_ = send(db, "d2", "b3", "c3", "d3", "g2", "a3")
    notify(db, "chan", "e2", concurrency_key="e", run_at="2900-01-01")
    due_job(db, concurrency_key="f")
    send(db, "f3")
    connect(autocommit=False).execute("SELECT pgrelay.cancel(%s)", [locked])
    assert taken(db) == ["a1", "a2", "b1", "c1", "d1", "e1", "f1", "a3"]


def test_while_a_batch_has_a_key_not_even_an_older_row_starts_on_any_channel(db, connect):
    channel(db), call(db, "register_channel", "code", "worker", None)
    send(db, "a1", "a2", "b1")
    running = connect(autocommit=False)
    assert taken(running) == ["a1", "a2", "b1"]
    for name, key in ("chan", "a"), ("chan", "a"), ("code", "b"):
        notify(db, name, "late", concurrency_key=key, run_at="2020-01-01")
    send(db, "c1")

    def claimed():
        return [run.payload for name in ("chan", "code") for run in call(db, "claim", 9, 9, [name])]

    assert (taken(db), claimed()) == ([], ["c1"])
    running.rollback()
    assert claimed() == ["late", "late"]


def test_a_batch_passes_over_a_key_whose_claim_has_not_committed(db, connect):
    channel(db)
    send(db, "a1")
    assert len(claim(connect(autocommit=False))) == 1
    for payload in "a-1", "a0":
        notify(db, "chan", payload, concurrency_key="a", run_at="2020-01-01")
    send(db, "b1", "b2")
    assert taken(db) == ["b1", "b2"]


def test_the_server_soon_ends_a_batch_with_guards_if_its_processor_does_not(db, connect):
    channel(db)
    worker, timeouts = connect("pgrelay"), []
    for track in "event", "keyed":
        with worker.transaction():
            call(worker, "_limit_batch", "chan", track)
            timeouts.append(value(worker, "SHOW statement_timeout"))
    assert timeouts == ["300500ms", "5s"]


def test_a_key_behind_another_keys_backlog_is_in_the_next_batch(db):
    channel(db)
    fill(db, 1000, keys=1)
    send(db, "z1")
    assert "z1" in taken(db, 100)


def test_batches_and_leases_together_keep_to_a_limit(db, connect):
    channel(db, max_concurrency=3)
    fill(db, 20)
    (lease,) = claim(db, 1)
    first, second, third = (connect(autocommit=False) for _ in range(3))
    assert [len(taken(each, 2, "event")) for each in (first, second, third)] == [2, 2, 0]
    third.rollback()
    assert claim(db) == []
    finish(db, lease)
    assert (len(taken(third, 2, "event")), taken(db, 2, "event")) == (2, [])
    for each in first, second, third:
        each.rollback()
    assert (len(claim(db)), taken(db, 2, "event")) == (3, [])


@pytest.mark.parametrize("track", ["event", "keyed"])
def test_batches_and_leases_together_keep_to_a_rate_even_when_events_run_again(db, connect, track):
    channel(
        db, action="SELECT 1 / (nextval('starts') * sign($1::int % 3))", rate_limit=700, rate_period="1 hour"
    )
    fill(db, 1000, keys=5 if track == "keyed" else None)
    running = connect(autocommit=False)
    assert taken(running, 2, track)
    assert (taken(db, 2, track), claim(db)) == ([], [])
    running.rollback()
    for run in claim(db, 2):
        finish(db, run)
    drain(db, track)
    assert value(db, "SELECT last_value FROM starts") + 2 + len(claim(db)) == 700


def test_a_lost_batch_counts_against_the_rate(db, connect):
    channel(db, rate_limit=5, rate_period="1 hour")
    events = fill(db, 10)
    now_us = value(db, "SELECT pgrelay._to_micros(clock_timestamp())")
    lost = LostBatch(ids=events[:3], started_us=now_us, timeout_seconds=300, pid=1, result=Result("error"))
    poll(connect(), lost_batches=[lost])
    assert len(claim(db)) == 2


@pytest.mark.parametrize("keys", [None, 3])
def test_events_that_fail_in_a_large_batch_change_nothing_for_the_others(db, keys):
    failing = [1, 7, 8, 9, 100, 102, 480]
    channel(db, action=f"INSERT INTO seen SELECT $1 WHERE 1 / ($1::int <> ALL (ARRAY{failing}))::int = 1")
    events = fill(db, 480, keys)
    db.execute("UPDATE pgrelay.queue SET expire_at = '2020-01-01' WHERE payload = '101'")
    drain(db, "keyed" if keys else "event")
    for run in claim(db):  # A slow machine can leave a lone event, which no keyed batch takes.
        finish(db, run, "error")
    expected = ["error" if n in failing else "expired" if n == 101 else "ok" for n in range(1, 481)]
    assert column(db, "SELECT status FROM pgrelay.log ORDER BY queue_id") == expected
    done = [n for n, status in enumerate(expected, 1) if status == "ok"]
    assert column(db, "SELECT what::int FROM seen ORDER BY n") == done
    assert statuses(db, events[0]) == ["error"]
    overlaps = """SELECT count(*) FROM pgrelay.log AS a JOIN pgrelay.log AS b ON b.queue_id = a.queue_id + 1
                  WHERE b.started_at < a.finished_at"""
    assert value(db, overlaps) == 0


def test_an_action_that_is_planned_once_for_its_batch_does_and_says_what_it_would_alone(db):
    db.execute("""
        CREATE TABLE ruled (what text);
        CREATE RULE elsewhere AS ON INSERT TO ruled DO INSTEAD INSERT INTO seen VALUES (new.what);
        -- As a foreign table does that takes no RETURNING, it refuses the prepared form only when that runs.
        CREATE FUNCTION is_plain() RETURNS boolean LANGUAGE plpgsql AS $$
        DECLARE
            stack text;
        BEGIN
            GET DIAGNOSTICS stack = PG_CONTEXT;
            IF stack ~ 'pg_relay_action' THEN RAISE fdw_unable_to_create_execution; END IF;
            RETURN true;
        END $$;
        CREATE FUNCTION forget() RETURNS boolean LANGUAGE plpgsql
        AS $$ BEGIN EXECUTE 'DEALLOCATE ALL'; RETURN true; END $$""")
    payloads = ["", " '\\ é\n", *map(str, range(98))]
    for action, tag, extra in [
        ("INSERT INTO seen VALUES ($1) ;", "INSERT 0 1", []),
        ("INSERT INTO seen VALUES ($1)", "INSERT 0 1", [None]),
        ("insert into seen values ($1) returning n -- so", "INSERT 0 1", []),
        ("INSERT INTO seen SELECT $1 WHERE 'returning' <> '' -- so", "INSERT 0 1", []),
        ("INSERT INTO ruled VALUES ($1)", "INSERT 0 1", []),
        ("INSERT INTO seen SELECT $1 WHERE is_plain()", "INSERT 0 1", []),
        ("INSERT INTO seen VALUES ($1); SELECT", None, []),
    ]:
        channel(db, action=action)
        db.execute("TRUNCATE seen, pgrelay.log")
        db.execute("SELECT pgrelay.notify_many('chan', %s::text[])", [payloads + extra])
        drain(db, "event")
        assert column(db, "SELECT what FROM seen ORDER BY n") == payloads + extra, action
        assert column(db, "SELECT DISTINCT command_tag FROM pgrelay.log") == [tag], action
    channel(db, action="SELECT forget()")
    fill(db, 100)
    drain(db, "event")
    assert column(db, "SELECT DISTINCT status FROM pgrelay.log") == ["ok"]


def test_a_batch_follows_a_changed_table_function_and_search_path(db, connect):
    db.execute("""CREATE SCHEMA elsewhere; CREATE TABLE elsewhere.seen (what text);
                  CREATE FUNCTION tag() RETURNS text IMMUTABLE RETURN 'old'""")
    channel(db, action="INSERT INTO seen VALUES (public.tag() || left($1, 0))")
    worker = connect()
    for change in (
        "SELECT",
        "CREATE OR REPLACE FUNCTION tag() RETURNS text IMMUTABLE RETURN 'new'",
        "ALTER TABLE seen RENAME TO former; CREATE TABLE seen (what text)",
        f"ALTER DATABASE {db.info.dbname} SET search_path = elsewhere",
    ):
        db.execute(change)
        fill(db, 100)
        drain(connect() if "search_path" in change else worker, "event")
    counts = "SELECT what, count(*) FROM {} GROUP BY 1 ORDER BY 1"
    assert db.execute(counts.format("former")).fetchall() == [("new", 100), ("old", 100)]
    for table in "seen", "elsewhere.seen":
        assert db.execute(counts.format(table)).fetchall() == [("new", 100)]


def test_a_batch_says_when_its_events_have_run_and_it_turns_to_auditing_failures(db):
    """Its Processor then stops timing them."""
    channel(db, action="SELECT 1 / $1::int")
    said = []
    db.add_notice_handler(lambda notice: said.append(notice.sqlstate))
    for payload in "1", "0":
        notify(db, "chan", payload)
        drain(db, "event")
    assert [code for code in said if code != "RL001"] == ["RL003", "RL004"]


def test_no_payload_reaches_the_servers_log(db, connect):
    """At the level `log`, a client is sent what the server's log is."""
    db.execute(
        "CREATE FUNCTION warn() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE LOG ''; RETURN true; END $$"
    )
    channel(db, action="INSERT INTO seen SELECT $1 WHERE 1 / (length($1) - 9) IS NOT NULL AND warn()")
    db.execute("SELECT pgrelay.notify('chan', 'secret' || n) FROM generate_series(1, 120) AS n")
    worker, said = connect(options="-c client_min_messages=log -c log_statement=all"), []
    worker.add_notice_handler(lambda n: said.append(f"{n.message_primary} {n.message_detail} {n.context}"))
    drain(worker, "event")
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'error'") == 21
    assert "EXECUTE pg_relay_action" in str(said) and "secret" not in str(said)
