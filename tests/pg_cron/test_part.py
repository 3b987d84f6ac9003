"""The cron part comes and goes cleanly."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install, uninstall
from pg_relay.install.errors import InstallError
from tests.install.catalog import catalog
from tests.support import open_connection


def test_removing_the_part_leaves_core_and_the_jobs_as_they_were(empty_dsn):
    client = psycopg_client(empty_dsn)
    install(client, "core")
    before = catalog(empty_dsn)
    with open_connection(empty_dsn) as db:
        db.execute("CREATE SCHEMA cron")
        with pytest.raises(InstallError, match='"cron", which is taken'):
            install(client, "cron")
        db.execute("DROP SCHEMA cron")

        install(client, "cron")
        db.execute("SELECT cron.schedule('a', '@daily', 'SELECT 1')")
        uninstall(client, "cron")
        assert catalog(empty_dsn) == before
        assert db.execute("SELECT name FROM pgrelay.list_scheduled_jobs()").fetchall() == [("a",)]


@pytest.mark.sandbox
def test_a_dump_restores_the_part_and_what_was_typed(server, db, dsn, empty_dsn, connect, role):
    alice = role()
    jobid = connect(alice).execute("SELECT cron.schedule('a', '0 0 */2 * 1', 'SELECT 1')").fetchone()[0]
    archive = f"{db.info.dbname}.dump"
    server.run("pg_dump", "--format=custom", "--file", archive, dsn)
    server.run("pg_restore", "--exit-on-error", "--jobs=2", "--dbname", empty_dsn, archive)
    assert catalog(empty_dsn) == catalog(dsn)
    install(psycopg_client(empty_dsn), "core cron")
    assert catalog(empty_dsn) == catalog(dsn)

    with open_connection(empty_dsn, user=alice) as copy:
        jobs = copy.execute("SELECT jobid, schedule, database FROM cron.job").fetchall()
        assert jobs == [(jobid, "0 0 */2 * 1", copy.info.dbname)]
        assert copy.execute("DELETE FROM cron.job").rowcount == 1
