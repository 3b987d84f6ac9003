"""Events of `sql` channels under real Processors."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs import (
    STUBBORN,
    Gate,
    call,
    column,
    due_job,
    history,
    listed,
    notify,
    queue_row,
    results,
    schedule,
    statuses,
    value,
)
from tests.support import wait_for

RECORD = "INSERT INTO seen (what) VALUES ($1)"
# If the machine stalls for a second, a batch interrupts one of its events and runs it again alone.
RESULTS = "pgrelay.log WHERE status <> 'interrupted'"


def channel(db, action=RECORD, name="chan", **options):
    call(db, "register_channel", name, "sql", action, **options)


def fill(db, count, name="chan"):
    """Events 1 to `count`, in order. By the 30th, batches have grown."""
    return column(db, "SELECT pgrelay.notify(%s, n::text) FROM generate_series(1, %s) AS n", name, count)


def drained(db):
    return not value(db, "SELECT count(*) FROM pgrelay.queue WHERE resolved_at IS NULL AND job_name IS NULL")


def effects(db):
    return column(db, "SELECT what::integer FROM seen ORDER BY 1")


def everyone_but(odd, count=60):
    return [n for n in range(1, count + 1) if n != odd]


def test_20000_events_under_three_processors_take_effect_exactly_once(db, processor):
    channel(db)
    processor(), processor(), processor()
    wait_for(lambda: call(db, "health")[0].processors == 3)
    events = fill(db, 20_000)
    wait_for(lambda: drained(db), interval=0.2)
    assert effects(db) == list(range(1, 20_001))
    assert column(db, f"SELECT queue_id FROM {RESULTS} ORDER BY 1") == events


@pytest.mark.parametrize("key", [None, "leased"])
def test_the_payload_is_bound_and_may_go_unused(db, processor, key):
    channel(db, f"{RECORD}; INSERT INTO seen (what) VALUES (current_setting('pgrelay.run_id')) -- done")
    channel(db, "INSERT INTO seen (what) VALUES ('unused')", "deaf")
    event = notify(db, "chan", "'); DROP TABLE seen; --", concurrency_key=key)
    unused = notify(db, "deaf", "x", concurrency_key=key)
    assert processor("--once").wait() == 0
    assert set(column(db, "SELECT what FROM seen")) == {
        "'); DROP TABLE seen; --",
        str(history(db, event)[0].id),
        "unused",
    }
    assert history(db, unused)[0].command_tag == "INSERT 0 1"


def test_a_failing_event_harms_no_other_and_is_retried(db, processor):
    channel(db, f"{RECORD}; SELECT 1 / ($1::integer - 30)", max_retries=1, retry_delay="0")
    events = fill(db, 60)
    assert processor("--once").wait() == 0
    assert effects(db) == everyone_but(30)
    ended = [row for row in history(db, events[29]) if row.status != "interrupted"]
    assert [(row.status, row.sqlstate, row.cause) for row in ended] == [
        ("error", "22012", "event"),
        ("error", "22012", "retry"),
    ]
    assert queue_row(db, events[29]).resolution == "failed"


def test_a_deferred_constraint_fails_only_its_own_event(db, processor):
    db.execute(
        "ALTER TABLE seen ADD UNIQUE (what) DEFERRABLE INITIALLY DEFERRED; INSERT INTO seen VALUES ('30')"
    )
    channel(db)
    events = fill(db, 60)
    assert processor("--once").wait() == 0
    assert effects(db) == list(range(1, 61))
    assert db.execute(f"SELECT queue_id, sqlstate FROM {RESULTS} AND status <> 'ok'").fetchall() == [
        (events[29], "23505")
    ]


@pytest.mark.parametrize("slow", [Gate.WAIT, STUBBORN], ids=["slow", "deaf to cancel"])
def test_a_slow_event_holds_up_no_other(db, processor, gate, slow):
    db.execute(
        f"CREATE FUNCTION slow() RETURNS void LANGUAGE plpgsql AS $f$ BEGIN EXECUTE $s${slow}$s$; END $f$"
    )
    channel(db, f"SELECT slow() WHERE $1 = '30'; {RECORD}")
    events = fill(db, 60)
    processor()
    wait_for(lambda: effects(db) == everyone_but(30))
    gate.open()
    wait_for(lambda: drained(db))
    assert (effects(db), statuses(db, events[29])[-1]) == (list(range(1, 61)), "ok")


@pytest.mark.parametrize("slow", [Gate.WAIT, STUBBORN], ids=["slow", "deaf to cancel"])
def test_a_channels_timeout_ends_a_lone_event(db, processor, gate, slow):
    channel(db, slow, timeout="0.3 s")
    event = notify(db, "chan")
    assert processor("--once").wait() == 0
    assert [(row.status, row.message) for row in history(db, event)] == [("error", "timed out after 0.3 s")]
    assert gate.waiting() == []


def test_a_cancel_that_was_timed_from_the_start_of_the_batch_counts_as_a_timeout(db, connect, gate):
    channel(db, Gate.WAIT, timeout="1 s")
    event = notify(db, "chan")
    worker = connect("pgrelay")
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(worker.execute, "SELECT pg_sleep(1); SELECT pgrelay._run_batch('chan', 1)")
        db.execute("SELECT pg_cancel_backend(%s)", gate.reached())
        batch.result()
    assert [(row.status, row.message) for row in history(db, event)] == [("error", "timed out after 1 s")]


def test_an_event_that_kills_its_worker_harms_no_other(db, processor):
    channel(db, f"{RECORD}; SELECT pg_terminate_backend(pg_backend_pid()) WHERE $1 = '30'")
    events = fill(db, 60)
    processor()
    wait_for(lambda: drained(db))
    assert (effects(db), statuses(db, events[29])[-1]) == (everyone_but(30), "error")


def test_one_events_settings_role_and_temporary_tables_do_not_reach_the_next(db, processor, role):
    db.execute(f"GRANT {role} TO pgrelay")
    channel(
        db,
        f"""INSERT INTO seen (what) VALUES (current_user || ' ' || current_setting('work_mem'));
            CREATE TEMP TABLE scratch (); SET work_mem = '77MB'; SET search_path = ''; SET ROLE {role}""",
    )
    fill(db, 30)
    assert processor("--once").wait() == 0
    assert column(db, "SELECT what FROM seen") == [f"pgrelay {value(db, 'SHOW work_mem')}"] * 30


@pytest.mark.parametrize("litter", ["DECLARE c CURSOR FOR SELECT 1", "PREPARE p AS SELECT 1"])
def test_one_events_cursor_or_prepared_statement_fails_no_other(db, processor, litter):
    channel(db, f"{RECORD}; {litter}")
    fill(db, 30)
    assert processor("--once").wait() == 0
    assert effects(db) == list(range(1, 31))
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'error'") == 0


@pytest.mark.parametrize("action", ["SELECT pg_notify('out', 'same')", "NOTIFY out"])
def test_each_event_sends_its_own_notification(db, connect, processor, action):
    channel(db, action)
    fill(db, 30)
    listener, heard = connect(), []
    listener.add_notify_handler(heard.append)
    listener.execute("LISTEN out")
    assert processor("--once").wait() == 0
    wait_for(lambda: listener.execute("SELECT") and len(heard) == 30)


def test_notices_reach_the_audit_row_of_their_own_event(db, processor):
    db.execute(
        """CREATE FUNCTION warn(text) RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN RAISE WARNING '%', $1; END $$"""
    )
    channel(db, "SELECT warn($1) WHERE $1 IN ('30', 'leased')")
    events, leased = fill(db, 60), notify(db, "chan", "leased", concurrency_key="k")
    assert processor("--once").wait() == 0
    assert db.execute(
        "SELECT queue_id, message FROM pgrelay.log WHERE notices <> '{}' ORDER BY 1"
    ).fetchall() == [
        (events[29], "WARNING: 30"),
        (leased, "WARNING: leased"),
    ]


def test_an_event_cancelled_by_an_earlier_one_of_its_batch_does_not_run(db, processor):
    channel(db, f"{RECORD}; SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE payload = '31' AND $1 = '30'")
    fill(db, 60)
    assert processor("--once", "--workers", 1).wait() == 0
    assert effects(db) == everyone_but(31)


def test_an_event_that_cancels_itself_or_an_earlier_one_still_ends_ok(db, processor):
    channel(
        db,
        f"{RECORD}; SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE payload IN ('29', '30') AND $1 = '30'",
    )
    events = fill(db, 60)
    assert processor("--once", "--workers", 1).wait() == 0
    assert effects(db) == list(range(1, 61))
    assert column(db, "SELECT queue_id FROM pgrelay.log WHERE status = 'ok' ORDER BY 1") == events
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 0


def test_once_runs_an_event_that_commits_behind_a_backlogs_progress(db, processor):
    channel(db, f"{RECORD}; SELECT pgrelay.notify('chan', '0', '2020-01-01') WHERE $1 = '499'")
    db.execute(f"ALTER DATABASE {db.info.dbname} SET pgrelay.wake = off")
    fill(db, 500)
    assert processor("--once").wait() == 0
    assert effects(db) == list(range(501))


def test_an_expired_event_in_a_batch_is_discarded(db, processor):
    channel(db)
    event = notify(db, "chan", "1", expire_at="2020-01-01")
    assert processor("--once").wait() == 0
    assert (effects(db), statuses(db, event), queue_row(db, event)) == ([], ["expired"], None)


def test_limits_and_keys_hold_across_processors(db, processor):
    channel(db, "SELECT work('limited', 0.03)", "limited", max_concurrency=3)
    channel(db, "SELECT work(left($1, 1), 0.01); INSERT INTO turns VALUES ($1)", "keyed")
    db.execute("CREATE TABLE turns (what text, n serial); ALTER TABLE turns OWNER TO pgrelay")
    processor(), processor()
    wait_for(lambda: call(db, "health")[0].processors == 2)
    fill(db, 60, "limited")
    db.execute("""SELECT pgrelay.notify('keyed', k || n, p_concurrency_key := k)
                  FROM generate_series(10, 39) AS n, unnest('{a,b,c}'::text[]) AS k ORDER BY n""")
    wait_for(lambda: drained(db))
    most = dict(db.execute("SELECT what, max(running) FROM crowd GROUP BY what"))
    assert most.pop("limited") in (2, 3)
    assert most == {"a": 1, "b": 1, "c": 1}
    assert column(db, "SELECT what FROM turns WHERE what LIKE 'a%' ORDER BY n") == [
        f"a{n}" for n in range(10, 40)
    ]


@pytest.mark.parametrize("held_by", ["max_concurrency", "pause", "workers"])
def test_100000_waiting_events_delay_no_job_and_no_other_channel(db, processor, gate, held_by):
    channel(db, Gate.WAIT, "flooded", max_concurrency=1 if held_by == "max_concurrency" else None)
    channel(db)
    if held_by == "pause":
        call(db, "pause_channel", "flooded")
    notify(db, "flooded")
    db.execute("""INSERT INTO pgrelay.queue (run_at, track, node_id, by_admin, channel, owner)
                  SELECT run_at, track, node_id, by_admin, channel, owner
                  FROM pgrelay.queue, generate_series(2, 100000)""")
    processor("--workers", 4)
    if held_by != "pause":
        gate.reached(1 if held_by == "max_concurrency" else 3)
    job, event = due_job(db), notify(db, "chan", "1")
    assert [results(db, each)[0].status for each in (job, event)] == ["ok", "ok"]


def test_events_that_commit_below_the_floor_still_run(db, connect, processor):
    channel(db)
    old_snapshot = connect()
    old_snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("""INSERT INTO pgrelay.queue (run_at, track, node_id, by_admin, channel, owner)
                  SELECT now(), 'event', 0, true, 'chan', 'postgres' FROM generate_series(1, 150000);
                  DELETE FROM pgrelay.queue""")
    processor()
    for payload, run_at in enumerate(["now", "now", "2020-01-01", "now", "2010-01-01"]):
        results(db, notify(db, "chan", str(payload), run_at=run_at))
    assert effects(db) == [0, 1, 2, 3, 4]


def test_every_action_type_can_be_scheduled_and_the_watermark_feeds_the_queue(db, processor):
    channel(db, name="refresh_chan")
    db.execute("""
        SELECT pgrelay.schedule_job('twice_daily', pgrelay.weekdays('04:30,17:00')::text, 'sales',
                                    p_channel := 'refresh_chan');
        SELECT pgrelay.run_job_now('twice_daily');
        CREATE TABLE job (job_id integer PRIMARY KEY,
                          s pgrelay.schedule NOT NULL DEFAULT pgrelay.daily('4:30'),
                          enabled boolean DEFAULT true, last_run_at timestamptz, next_run_at timestamptz);
        GRANT ALL ON job TO pgrelay;
        INSERT INTO job (job_id, next_run_at) VALUES (1, now()), (2, now());
        UPDATE job SET next_run_at = pgrelay.next_run(s, now()) WHERE job_id = 1
        RETURNING pgrelay.notify('refresh_chan', job_id::text);
        SELECT pgrelay.notify('pg_relay.health');
    """)
    due_job(db, "relay", payload="SELECT pgrelay.relay_due('job', 'refresh_chan')")
    due_job(db, "health", payload=None, channel="pg_relay.health", detached=True)
    assert processor("--once").wait() == 0
    assert sorted(column(db, "SELECT what FROM seen")) == ["1", "2", "sales"]
    assert column(db, "SELECT processors FROM pgrelay.health_snapshot") == [1, 1]


def test_processors_purge_by_themselves_and_keep_a_rare_jobs_last_result(db, processor):
    channel(db, "SELECT 1 / ($1::integer % 2)")
    call(db, "set_retention", "0.2 s", "0.2 s", "0.2 s")
    monthly = due_job(db, "monthly", "1 month")
    schedule(db, "busy", "0.1 seconds", None, channel="pg_relay.health")
    processor()
    events = fill(db, 3000)
    first_snapshot = wait_for(lambda: value(db, "SELECT min(id) FROM pgrelay.health_snapshot"))
    wait_for(lambda: drained(db), interval=0.2)
    db.execute("SELECT pgrelay.cancel(id) FROM pgrelay.events WHERE state = 'failed'")
    left = """SELECT (SELECT count(*) FROM pgrelay.queue WHERE id = ANY (%(ids)s))
                   + (SELECT count(*) FROM pgrelay.log WHERE queue_id = ANY (%(ids)s))
                   + (SELECT count(*) FROM pgrelay.health_snapshot WHERE id = %(snapshot)s)"""
    wait_for(
        lambda: db.execute(left, {"ids": events, "snapshot": first_snapshot}).fetchone() == (0,), interval=0.3
    )
    assert (statuses(db, monthly), listed(db, "monthly").last_status) == (["ok"], "ok")


def test_once_drains_many_channels_of_both_kinds(db, processor):
    db.execute(f"""
        SELECT pgrelay.register_channel('c' || n, 'sql', '{RECORD}', p_max_concurrency := nullif(n % 2, 0))
        FROM generate_series(1, 200) AS n;
        SELECT pgrelay.notify('c' || n, n::text) FROM generate_series(1, 200) AS n""")
    assert processor("--once").wait() == 0
    assert effects(db) == list(range(1, 201))


def test_a_batch_that_finds_nothing_gives_its_worker_to_what_is_due(db, connect, processor):
    channel(db)
    locked = notify(db, "chan")
    connect(autocommit=False).execute("SELECT pgrelay.cancel(%s)", [locked])
    jobs = [due_job(db, name) for name in "abc"]
    assert processor("--once", "--workers", 1).wait() == 0
    assert [statuses(db, job) for job in jobs] == [["ok"]] * 3


def test_a_backlog_goes_on_running_while_a_poll_is_held_up(db, connect, processor):
    call(db, "register_channel", "slow", "sql", "SELECT pg_sleep(0.01)")
    db.execute("SELECT pgrelay.notify('slow') FROM generate_series(1, 10000)")
    processor()
    done = "SELECT count(*) FROM pgrelay.log"
    wait_for(lambda: value(db, done) > 100)
    connect(autocommit=False).execute("LOCK pgrelay.lease IN EXCLUSIVE MODE")
    wait_for(
        lambda: value(
            db, "SELECT count(*) FROM pg_locks WHERE relation = 'pgrelay.lease'::regclass AND NOT granted"
        )
    )
    held_up_at = value(db, done)
    # A batch stops after 100 ms, so those that were running cannot account for so many.
    wait_for(lambda: value(db, done) > held_up_at + 150)
