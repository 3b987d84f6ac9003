"""No load keeps a real Processor from other work, or makes it harm a neighbour."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.processor.executors import long_sql
from pg_relay.processor.poll_times import PollTimes
from pg_relay.processor.postgres.connecting import connect_to
from pg_relay_server.dispatch.protocol import Answer
from tests.jobs import Gate, call, column, due_job, notify, results, value
from tests.support import DEADLINE_SECONDS, wait_for

WAITING = "SELECT count(*) FROM pgrelay.queue WHERE resolved_at IS NULL AND job_name IS NULL"
WORKERS = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'pgrelay' AND datname = current_database()"


def fill(db, name, action, count, **options):
    call(db, "register_channel", name, "sql", action, **options)
    db.execute("SELECT pgrelay.notify(%s, n::text) FROM generate_series(1, %s) AS n", [name, count])


def counters(db, rows):
    db.execute(f"""CREATE TABLE counter AS SELECT id, 0 AS hits FROM generate_series(0, {rows - 1}) AS id;
                   ALTER TABLE counter ADD PRIMARY KEY (id), OWNER TO pgrelay""")


def test_a_quarter_of_the_lane_is_within_reach_of_admins_jobs_however_many_channels_hang(db, processor, gate):
    for n in range(10):
        fill(db, f"hung {n}", Gate.WAIT, 3)
    processor("--workers", 8)
    assert len(gate.reached(7)) == 7
    for name in "ab":
        due_job(db, name, payload=Gate.WAIT)
    assert len(gate.reached(9)) == 9


def test_mail_that_hangs_takes_no_worker(db, processor):
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        for n in range(3):
            call(
                db,
                "register_channel",
                f"mail {n}",
                "notify",
                '{"to": "a@example.com", "from": "b@example.com"}',
            )
            db.execute("SELECT pgrelay.notify(%s, 'x') FROM generate_series(1, 5)", [f"mail {n}"])
        processor("--workers", 1, "--smtp-url", f"smtp://127.0.0.1:{silent.getsockname()[1]}")
        wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.lease") == 15)
        assert results(db, due_job(db))[0].status == "ok"


def test_batches_that_meet_each_others_locks_give_way_and_interrupt_nothing(db, processor):
    counters(db, 20)
    fill(db, "hits", "UPDATE counter SET hits = hits + 1 WHERE id = abs(hashtext($1) % 20)", 2000)
    processor(), processor()
    wait_for(lambda: not value(db, WAITING), interval=0.1)
    assert value(db, "SELECT sum(hits) FROM counter") == 2000
    assert column(db, "SELECT DISTINCT status FROM pgrelay.log") == ["ok"]


def test_a_batch_gives_way_to_an_application_even_if_its_action_swallows_errors(db, connect, processor):
    counters(db, 100)
    db.execute("""
        CREATE FUNCTION hit(p_id integer) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            UPDATE counter SET hits = hits + 1 WHERE id = p_id;
        EXCEPTION WHEN OTHERS THEN NULL;
        END $$""")
    application = connect(autocommit=False)
    application.execute("SET deadlock_timeout = '1h'; UPDATE counter SET hits = hits + 10 WHERE id = 40")
    fill(db, "hits", "SELECT hit($1::integer)", 60)
    processor("--workers", 2)
    wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"), interval=0.002)
    with ThreadPoolExecutor() as threads:
        threads.submit(application.execute, "UPDATE counter SET hits = hits + 10 WHERE id = 39").result(30)
    application.commit()
    wait_for(lambda: not value(db, WAITING))
    assert value(db, "SELECT sum(hits) FROM counter") == 80
    assert column(db, "SELECT DISTINCT status FROM pgrelay.log") == ["ok"]


def test_a_batch_gives_way_while_a_poll_is_stalled(db, connect, processor, gate):
    counters(db, 100)
    db.execute(f"""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN EXECUTE $sql${Gate.WAIT}$sql$; RETURN NEW; END $$;
        CREATE TRIGGER stall BEFORE INSERT ON pgrelay.lease FOR EACH ROW EXECUTE FUNCTION stall();
        CREATE FUNCTION unnest(integer[]) RETURNS integer LANGUAGE sql RETURN 0  -- It must not be called.
        """)
    starter, application = connect(autocommit=False), connect(autocommit=False)
    starter.execute("UPDATE counter SET hits = 0 WHERE id = 1")
    application.execute("UPDATE counter SET hits = 0 WHERE id = 40")
    fill(db, "hits", "UPDATE counter SET hits = hits + 1 WHERE id = $1::integer", 60)
    processor("--workers", 2)
    wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    due_job(db)
    wait_for(gate.waiting)
    starter.commit()
    wait_for(lambda: value(db, "SELECT hits FROM counter WHERE id = 39"))
    assert gate.waiting()
    assert column(db, "SELECT DISTINCT status FROM pgrelay.log") == ["ok"]  # An eviction would be audited.


def test_events_that_wait_rather_than_compute_fill_their_share_of_the_lane(db, processor):
    fill(db, "sleepy", "SELECT pg_sleep(0.02)", 5000)
    processor("--workers", 16)
    sleeping = f"{WORKERS} AND wait_event = 'PgSleep'"
    wait_for(lambda: value(db, sleeping) >= 10, interval=0.005)


def test_failing_events_open_no_more_backends_than_the_lane_has(db, processor):
    fill(db, "doomed", "SELECT 1 / 0", 1000, max_retries=1, retry_delay="0")
    assert processor("--once", "--workers", 4).wait() == 0
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'error'") == 2000
    assert value(db, "SELECT count(DISTINCT backend_pid) FROM pgrelay.log") <= 8


def test_a_cold_channel_is_served_at_once_among_many_that_are_due_later(db, processor):
    db.execute("""SELECT pgrelay.register_channel('c' || n, 'sql', 'SELECT 1'),
                         pgrelay.notify('c' || n, p_run_at := now() + '7 days')
                  FROM generate_series(1, 200) AS n""")
    processor()
    results(db, due_job(db))
    soon = value(db, "SELECT pgrelay.notify('c150', p_run_at := now() + '0.3 s')")
    events = [soon, notify(db, "c77", concurrency_key="k"), notify(db, "c99")]
    assert [results(db, event)[0].status for event in events] == ["ok"] * 3


def test_long_sql_is_scanned_beside_the_loop_while_its_session_is_pinged(dsn, monkeypatch):
    monkeypatch.setattr(long_sql, "_PING_SECONDS", 0.01)
    pings = threading.Semaphore(0)

    def scanner(sql):
        return all(pings.acquire(timeout=DEADLINE_SECONDS) for _ in range(3))

    async def scan():
        session, _ = await connect_to(conninfo_to_dict(dsn), {}, "test")
        session.on_result = lambda _: pings.release()
        try:
            return await long_sql.scan(scanner, "x" * 10_000, session)
        finally:
            session.close()

    assert asyncio.run(scan())


def test_a_poll_that_ran_out_of_time_is_not_repeated_unchanged():
    times, limits = PollTimes(), []
    for _ in range(4):
        limits.append(times.limit)
        times.timed_out()
    assert all(before != after <= 1 for before, after in pairwise(limits))
    for _ in range(7):
        times.answered(Answer(0), recovered=False)
    assert times.limit > 1000


@pytest.mark.parametrize("batch", [False, True])
def test_a_higher_priority_goes_first_and_the_lower_still_gets_one_turn_in_ten(db, processor, batch):
    """Each event outlasts a batch's time, and a leased run's, so that it has a turn to itself."""
    for name, priority in ("low", 0), ("high", 5):
        fill(db, name, "SELECT pg_sleep(0.06)", 18 if priority else 3, priority=priority, batch=batch)
    assert processor("--once", "--workers", 1).wait() == 0
    order = column(db, "SELECT channel FROM pgrelay.log ORDER BY finished_at")
    assert order == ["high"] * 9 + ["low"] + ["high"] * 9 + ["low"] * 2


def test_a_scheduled_run_waits_for_one_run_of_its_backfill_at_most(db, processor):
    call(db, "schedule_job", "job", "* * * * * *", "SELECT pg_sleep(0.27)")
    db.execute("SELECT pgrelay.backfill('job', now() - interval '1 hour', now() - interval '58 minutes')")
    processor()
    wait_for(lambda: value(db, "SELECT count(*) >= 12 FROM pgrelay.log"))
    # Four fit in a second, and a fifth may have begun as the occurrence came due.
    assert "b" * 6 not in value(
        db, "SELECT string_agg(left(cause, 1), '' ORDER BY started_at) FROM pgrelay.log"
    )
