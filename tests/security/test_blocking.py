"""One role cannot hold up another's work, or the scheduler."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import call, claim, column, finish, make_due, notices_of, notify, schedule, value
from tests.security.attempts import DENIED, once, outcome, refused, says
from tests.support import open_connection, temporary_database


def names(runs):
    return sorted(run.job_name for run in runs)


def test_each_user_has_its_own_concurrency_keys(db, alice, bob, admin):
    once(bob, "bob 1", concurrency_key="books")
    assert names(claim(db)) == ["bob 1"]
    for role, name in ((bob, "bob 2"), (alice, "alice"), (admin, "admin 1"), (db, "admin 2")):
        once(role, name, concurrency_key="books")
    assert names(claim(db)) == ["admin 1", "alice"]


def test_a_name_stays_taken_while_its_unscheduled_job_is_running(db, alice, bob):
    """Runs of one name never overlap, so her job would wait for his, which she cannot stop."""
    once(bob, "close", detached=True)
    (run,) = claim(db)
    call(bob, "unschedule_job", "close")
    with refused(DENIED, "belongs to another role"):
        once(alice, "close")
    finish(db, run)
    once(alice, "close")
    assert names(claim(db)) == ["close"]


def test_an_admin_is_told_that_a_users_run_still_has_the_name(db, admin, bob):
    once(bob, "close", detached=True)
    claim(db)
    call(bob, "unschedule_job", "close")
    told = notices_of(admin)
    once(admin, "close")
    ((severity, message, hint),) = told
    assert severity == "WARNING"
    assert bob.info.user in message
    assert "stop_job" in hint


def test_a_finished_job_cannot_run_again_under_a_name_that_is_now_anothers(db, alice, bob):
    once(bob, "close", detached=True)
    (run,) = claim(db)
    finish(db, run, "error")
    hers = schedule(alice, "close")
    call(bob, "retry", run.run_id)
    assert claim(db) == []
    assert "belongs to another role" in value(db, "SELECT message FROM pgrelay.log ORDER BY id DESC")
    make_due(db, hers)
    assert [run.queue_id for run in claim(db)] == [hers]


def test_a_refused_call_leaves_no_lock_on_anothers_job(db, alice, bob):
    job = once(alice, "hers")
    with bob.transaction():
        assert call(bob, "cancel", job) == [(False,)]
        assert names(claim(db)) == ["hers"]


def test_a_user_cannot_lock_the_queue(bob):
    once(bob, "his")
    for table in ("queue", "log"):
        for sql in (f"SELECT FROM pgrelay.{table} FOR KEY SHARE", f"LOCK pgrelay.{table} IN SHARE MODE"):
            with refused(DENIED), bob.transaction():
                bob.execute(sql)


@pytest.mark.parametrize("holding", ["the job", "a manual run", "the lease"])
def test_a_users_open_transaction_holds_up_no_claim(db, alice, bob, holding):
    job = schedule(bob, "his", expire_at="9000-01-01")
    call(bob, "run_job_now", "his")
    if holding == "the lease":
        claim(db)
        db.execute("UPDATE pgrelay.lease SET claimer_pid = NULL")
    db.execute("UPDATE pgrelay.queue SET expire_at = now() WHERE id = %s", [job])
    make_due(db, job, "1 minute")
    once(alice, "hers")
    db.execute("SET lock_timeout = '1s'")
    with bob.transaction():
        if holding == "a manual run":
            assert value(bob, "SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE job_id = %s", job)
        else:
            call(bob, "stop_job", "his")
        assert names(claim(db)) == ["hers"]


def test_dispatch_takes_no_advisory_lock_that_a_user_could_take_first(db, alice):
    call(db, "register_channel", "limited", "sql", "SELECT 1", max_concurrency=1)
    notify(alice, "limited", concurrency_key="a")
    once(alice, "hers", concurrency_key="b")
    with db.transaction():
        schedule(db)
        assert [finish(db, run) for run in claim(db)] == [True, True]
        assert (
            column(db, "SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'")
            == []
        )


@pytest.mark.parametrize(
    ("detached", "keyed"), [(False, False), (True, True)], ids=["inline", "detached with keys"]
)
def test_one_user_cannot_take_every_worker(db, alice, bob, processor, gate, detached, keyed):
    for i in range(12):
        once(
            bob,
            f"his {i}",
            gate.WAIT,
            "2001-01-01",
            detached=detached,
            concurrency_key=f"{i}" if keyed else None,
        )
    processor("--workers", 4, "--detached-workers", 4)
    gate.reached(3)
    for lane in (False, True):
        hers = once(alice, f"hers {lane}", detached=lane, concurrency_key="key" if keyed else None)
        assert outcome(db, hers).status == "ok"
    assert len(gate.waiting()) == 3


def test_no_number_in_p_settings_breaks_the_claim(db, bob):
    settings = f'{{"app.long": 1e5000, "app.wide": {"9" * 400}.5, "app.exact": 0.10}}'
    once(bob, "his", settings=settings)
    assert value(db, "SELECT settings ->> 'app.exact' FROM pgrelay.claim()") == "0.10"


def test_a_duration_is_limited_by_its_real_length(bob):
    """PostgreSQL compares intervals as if a year had 360 days, so these pass for one second."""
    for option in ("timeout", "max_lateness"):
        with refused("22023", "out of range"):
            schedule(bob, **{option: "-5000000 years +1800000000 days +1 second"})
    with refused("22023", "12 hours"):
        schedule(bob, timeout="1000 years -360000 days +1 second")


@pytest.mark.parametrize("encoding", ["WIN1252", "SQL_ASCII"])
def test_text_that_is_not_unicode_is_refused_before_it_can_break_the_claim(server, bob, encoding):
    options = f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
    with temporary_database(server.dsn(), options) as dsn, open_connection(dsn, client_encoding="UTF8") as db:
        install(psycopg_client(dsn), ["core"])
        call(db, "register_channel", "open", "sql", "SELECT 1", max_concurrency=1)
        db.execute(f"SET ROLE {bob.info.user}")
        for attempt in (
            r"notify('open', E'\x81')",
            r"schedule_once('job', now(), E'\x81')",
            r"schedule_once(E'\x81', now(), 'SELECT 1')",
            r"schedule_once('job', now(), 'SELECT 1', p_settings := jsonb_build_object('a.b', E'\x81'))",
        ):
            with refused("22P05" if encoding == "WIN1252" else "22021"):
                db.execute(f"SELECT pgrelay.{attempt}")


def test_a_users_own_defaults_and_output_cannot_stop_the_processor(db, alice, bob, processor):
    me = bob.info.user
    bob.execute(f"""ALTER ROLE {me} SET search_path = "é", pg_temp, pg_catalog;
                    ALTER ROLE {me} SET client_encoding = LATIN1;
                    ALTER ROLE {me} SET client_min_messages = debug5""")
    his = [
        once(bob, "encoding", f"SET client_encoding = LATIN1; {says('chr(233)')}; SELECT chr(233)::integer"),
        once(bob, "sqlstate", "DO $$ BEGIN RAISE SQLSTATE 'RL002'; END $$"),
        once(bob, "notify", "SELECT pg_notify('pg_relay', 'no such channel' || chr(233))::text::integer"),
    ]
    bob.execute("NOTIFY pg_relay, 'pg_relay.adhoc'")
    running = processor()
    assert [outcome(db, job).status for job in his] == ["error"] * 3
    assert outcome(db, once(alice, "hers")).status == "ok"
    assert running.stop() == 0
