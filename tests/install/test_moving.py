"""A database that was dumped and restored, or taken through pg_upgrade, carries on.

PG_RELAY_TEST_UPGRADE_TO names the major version to move to; by default it is the same one.
"""

import os

import pytest

from pg_relay import doctor
from pg_relay.cli.install import psycopg_client
from pg_relay.install import install, uninstall
from pg_relay.sandbox import Server, find_postgres
from tests.install.catalog import catalog
from tests.support import Processor, open_connection, wait_for

pytestmark = pytest.mark.sandbox

# The job 'held' waits for a lock that only the old server's test connection holds.
WORKLOAD = """
    CREATE TABLE public.done (what text);
    GRANT INSERT ON public.done TO pgrelay;
    CREATE TABLE public.report (s pgrelay.schedule, next_run_at timestamptz);
    INSERT INTO public.report VALUES (pgrelay.weekdays('04:30'), '2030-01-01 04:30+00');
    SELECT pgrelay.register_channel('work', 'sql', 'INSERT INTO public.done VALUES ($1)');
    SELECT pgrelay.schedule_job('held', '0 3 1 1 *',
        $$SELECT pg_advisory_xact_lock(7); INSERT INTO public.done VALUES ('held')$$);
    SELECT pgrelay.schedule_job('history', pgrelay.month_end('18:00')::text, 'SELECT 1');
    SELECT pgrelay.pause_job('history'), pgrelay.run_job_now('history'), pgrelay.run_job_now('held');
"""


def once(server, log_path):
    return Processor(server.dsn("app", "pgrelay"), ["--once"], {}, log_path)


def value(db, query):
    return db.execute(query).fetchone()[0]


@pytest.fixture
def old(tmp_path):
    """A server with history, a waiting event, and the lease of a run whose Processor was killed."""
    server = Server()
    server.initdb("--data-checksums")
    with server:
        server.run("createdb", "app")
        install(psycopg_client(server.dsn("app")))
        with open_connection(server.dsn("app")) as db:
            db.execute("SELECT pg_advisory_lock(7);" + WORKLOAD)
            processor = once(server, tmp_path / "old.log")
            try:
                wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted"))
                wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'"))
            finally:
                processor.kill()
                processor.wait()
            db.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'pgrelay'"
            )
            db.execute("SELECT pgrelay.notify('work', 'event')")
        yield server


@pytest.fixture
def new():
    version = os.environ.get("PG_RELAY_TEST_UPGRADE_TO")
    server = Server(find_postgres(int(version) if version else None))
    try:
        server.initdb("--data-checksums")
        yield server
    finally:
        server.close()


def restore_plain(old, new):
    dump = old.socket_dir / "all.sql"
    new.run("pg_dumpall", "--dbname", old.dsn(), "--file", dump)
    dump.write_text(dump.read_text().replace("CREATE ROLE postgres;", ""))
    new.start()
    new.run("psql", "--set=ON_ERROR_STOP=1", "--file", dump)


def restore_custom(old, new):
    roles, dump = old.socket_dir / "roles.sql", old.socket_dir / "app.dump"
    new.run("pg_dumpall", "--roles-only", "--dbname", old.dsn(), "--file", roles)
    new.run("pg_dump", "--format=custom", "--file", dump, old.dsn("app"))
    new.start()
    new.run("psql", "--file", roles)
    new.run("pg_restore", "--exit-on-error", "--create", "--jobs=4", "--dbname=postgres", dump)


def pg_upgrade(old, new):
    old.stop()
    new.run(
        "pg_upgrade",
        *("--old-bindir", old.binaries.bindir, "--old-datadir", old.data_dir, "--old-port", str(old.port)),
        *("--new-bindir", new.binaries.bindir, "--new-datadir", new.data_dir, "--new-port", str(new.port)),
        *("--old-options", "-c fsync=off", "--new-options", "-c fsync=off", "--link"),
    )
    new.start()


@pytest.mark.parametrize("move", [restore_plain, restore_custom, pg_upgrade])
def test_everything_carries_on_after(move, old, new, tmp_path):
    move(old, new)
    with open_connection(new.dsn("app")) as db:
        # pg_upgrade keeps a database's OID only when it moves to version 15 or later, as any real one does.
        is_copy = move is not pg_upgrade or new.binaries.version < 15
        assert value(db, "SELECT count(*) FROM pgrelay.problems WHERE kind = 'paused'") == is_copy
        if is_copy:
            db.execute("SELECT pgrelay.resume_all()")

    processor = once(new, tmp_path / "new.log")
    try:
        assert processor.wait() == 0, processor.log_text()
    finally:
        processor.kill()
    with open_connection(new.dsn("app")) as db:
        assert value(db, "SELECT array_agg(what ORDER BY what) FROM public.done") == ["event", "held"]
        runs = "SELECT array_agg(status::text ORDER BY run_id) FROM pgrelay.scheduled_job_runs('{}')"
        assert sorted(value(db, runs.format("held"))) == ["interrupted", "ok"]
        assert value(db, runs.format("history")) == ["ok"]
        assert value(db, "SELECT pgrelay.next_run(s, next_run_at) - next_run_at FROM public.report").days == 1
        db.execute("DROP TABLE public.done, public.report")

    # The doctor and the installer still know what is pg_relay's.
    assert [each.level for each in doctor.examine(new.dsn("app")) if each.check == "grants"] == ["ok"]
    client = psycopg_client(new.dsn("app"))
    moved = catalog(new.dsn("app"), bodies=False)
    install(client)
    assert catalog(new.dsn("app"), bodies=False) == moved
    uninstall(client, force=True)
    assert catalog(new.dsn("app")) == []


@pytest.mark.parametrize("spelling", ["json", "pg_catalog.json"])
def test_a_function_is_known_however_the_former_server_spelt_its_types(toy, spelling):
    """PostgreSQL 15 writes pg_catalog.json where 18 writes json, and release 0.2.0 stored that."""
    toy.write(
        "sql/core/api/echo.sql", "CREATE OR REPLACE FUNCTION pgrelay.echo(json) RETURNS json RETURN $1;"
    )
    toy.install()
    stored = "UPDATE pgrelay._installed_object SET identity = %s WHERE identity LIKE 'pgrelay.echo(%%'"
    assert toy.db.execute(stored, [f"pgrelay.echo({spelling})"]).rowcount == 1
    toy.uninstall("core")
    assert catalog(toy.dsn) == []
