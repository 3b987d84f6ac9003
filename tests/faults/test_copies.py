"""A database is copied: beside the original, under a Processor, or without its sequence."""

from contextlib import contextmanager

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.jobs import Gate, call, claim, due_job, finish, history, notify, poll, results, statuses, value
from tests.support import open_connection, temporary_database, wait_for


@pytest.fixture(params=["restore", "template"])
def copy_of(request, server, dump):
    """Copies a database that nobody is connected to, and yields the copy's DSN."""

    @contextmanager
    def copy_of(dsn):
        name = conninfo_to_dict(dsn)["dbname"]
        is_restore = request.param == "restore"
        with temporary_database(server.dsn(), "" if is_restore else f"TEMPLATE {name}") as copy:
            if is_restore:
                dump(name)(conninfo_to_dict(copy)["dbname"])
            yield copy

    return copy_of


def execute(dsn, statement):
    with open_connection(dsn) as db:
        db.execute(statement)


@pytest.fixture
def launches(processor):
    """Whether a Processor runs a new job in that database. If it does not, `problems` must say why."""

    def launches(dsn):
        with open_connection(dsn) as db:
            job = due_job(db, f"in {db.info.dbname}")
            before = len(history(db, job))
            assert processor("--once", dsn=dsn).wait() == 0
            ran = len(history(db, job)) > before
            paused = "SELECT array_agg(severity) FROM pgrelay.problems WHERE kind = 'paused'"
            assert value(db, paused) == (None if ran else ["problem"])
            return ran

    return launches


@pytest.mark.sandbox
def test_a_copy_is_paused_until_it_is_resumed_and_then_so_are_its_own(dsn, copy_of, launches):
    assert launches(dsn)
    with copy_of(dsn) as copy:
        assert not launches(copy)
        execute(copy, "BEGIN; SAVEPOINT as_an_orm_does; SELECT pgrelay.resume_all(); COMMIT")
        assert launches(copy)
        with copy_of(copy) as second:
            assert not launches(second)
    execute(dsn, "VACUUM (FULL, FREEZE) pgrelay._original")
    assert launches(dsn)


@pytest.mark.sandbox
def test_a_copy_is_paused_even_if_the_original_has_no_history_left(dsn, copy_of, launches, processor):
    execute(dsn, "SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1'); SELECT pgrelay.notify('work')")
    assert processor("--once").wait() == 0
    assert processor("--once").wait() == 0
    execute(dsn, "TRUNCATE pgrelay.log")
    with copy_of(dsn) as copy:
        assert not launches(copy)


@pytest.mark.sandbox
def test_a_copy_of_a_database_that_never_launched_runs_and_goes_on_running(dsn, copy_of, launches, processor):
    execute(dsn, "SELECT pgrelay.cancel(pgrelay.schedule_once('dropped', now(), 'SELECT 1'))")
    assert processor("--once").wait() == 0
    with copy_of(dsn) as copy:
        assert launches(copy) and launches(copy)
    with copy_of(dsn) as copy, open_connection(copy) as db:
        for name in ("first", "second"):
            due_job(db, name)
            assert finish(db, *claim(db))


@pytest.mark.sandbox
def test_copies_run_once_the_original_has_opted_out(dsn, copy_of, launches):
    execute(dsn, "SELECT pgrelay.pause_copies(false)")
    assert launches(dsn)
    with copy_of(dsn) as copy:
        assert launches(copy)
        execute(copy, "SELECT pgrelay.pause_copies(true)")
        assert launches(copy)
        with copy_of(copy) as second:
            assert not launches(second)


@pytest.mark.sandbox
@pytest.mark.parametrize("made_by", ["this release", "release 0.1"])
def test_a_copy_neither_trusts_nor_signals_the_originals_backends(db, dump, empty_dsn, processor, made_by):
    gate = Gate(db)
    jobs = [
        due_job(db, "here", payload=Gate.WAIT),
        due_job(db, "named", payload=Gate.WAIT, database=db.info.dbname),
    ]
    processor()
    workers = gate.reached(2)
    restore = dump(db.info.dbname)
    with open_connection(empty_dsn) as copy:
        restore(copy.info.dbname)
        if made_by == "release 0.1":
            copy.execute("UPDATE pgrelay.lease SET origin = NULL")
        assert copy.execute("SELECT processors, running FROM pgrelay.health()").fetchone() == (0, 0)
        call(copy, "stop_job", "here")
        copy.execute("UPDATE pgrelay.lease SET deadline_at = launched_at")
        poll(copy, recover=True)
        assert [statuses(copy, job) for job in jobs] == [["cancelled"], ["interrupted"]]
    assert sorted(gate.waiting()) == sorted(workers)
    gate.open()
    assert [[row.status for row in results(db, job)] for job in jobs] == [["ok"], ["ok"]]


@pytest.mark.sandbox
def test_a_processor_waits_while_its_database_is_dropped_and_restored(server, dsn, db, dump, processor):
    name = db.info.dbname
    waiting = processor()
    wait_for(lambda: call(db, "health")[0].processors)
    restore = dump(name)
    with open_connection(server.dsn()) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"CREATE DATABASE {name}")
    wait_for(lambda: "waiting for its restore" in waiting.log_text())
    restore(name)
    with open_connection(dsn) as restored:
        assert [row.status for row in results(restored, due_job(restored))] == ["ok"]
    assert waiting.stop() == 0


def fall_behind(db):
    """Leaves the sequence as logical replication does. Returns a job that has run."""
    job = due_job(db)
    for _ in range(3):
        call(db, "run_job_now", "job")
        finish(db, *claim(db))
    db.execute("ALTER SEQUENCE pgrelay.log_id_seq RESTART")
    return job


def test_a_processor_moves_a_sequence_that_is_behind_the_tables(db, processor):
    job = fall_behind(db)
    highest = history(db, job)[-1].id
    assert processor("--once").wait() == 0
    assert [row.status for row in history(db, job) if row.id > highest] == ["ok"]
    assert notify(db, "pg_relay.health") > highest


def test_a_run_that_drew_an_id_already_in_use_is_audited(db):
    job = fall_behind(db)
    taken = history(db, job)[0].id
    value(db, "SELECT setval('pgrelay.log_id_seq', %s)", taken - 1)
    (run,) = claim(db)
    assert (run.run_id, finish(db, run), statuses(db, job)) == (taken, True, ["ok"] * 4)
    assert notify(db, "pg_relay.health") > history(db, job)[-1].id
