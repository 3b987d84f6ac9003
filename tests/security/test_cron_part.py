"""pg_cron's API keeps roles apart as pg_relay's own does."""

from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import claim, column, finish, make_due, notices_of, value
from tests.security.attempts import DENIED, refused
from tests.support import temporary_database

VIEWS = ("cron.job", "cron.job_run_details")


@pytest.fixture(scope="module")
def cron_template(server, template):
    with temporary_database(server.dsn(), f"TEMPLATE {template}") as dsn:
        install(psycopg_client(dsn), ["core", "schedule", "cron"])
        yield conninfo_to_dict(dsn)["dbname"]


@pytest.fixture
def dsn(server, cron_template):
    with temporary_database(server.dsn(), f"TEMPLATE {cron_template}") as new_dsn:
        yield new_dsn


@pytest.fixture
def hers(db, alice):
    """Alice's job, which has run once."""
    job = value(alice, "SELECT cron.schedule('nightly', '0 3 1 1 *', 'SELECT 1')")
    make_due(db, job)
    finish(db, *claim(db))
    return job


def test_a_user_cannot_see_or_change_anothers_job(db, alice, bob, hers):
    for role, count in ((alice, 1), (bob, 0)):
        shown = notices_of(role)
        role.execute("""CREATE FUNCTION pg_temp.show(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
                        AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
        for view in VIEWS:
            assert value(role, f"SELECT count(*) FROM {view} WHERE pg_temp.show(command)") == count
        assert len(shown) == 2 * count

    for sql in ("UPDATE cron.job SET active = false", *(f"DELETE FROM {view}" for view in VIEWS)):
        assert bob.execute(sql).rowcount == 0
    for call in (f"unschedule({hers})", "unschedule('nightly')", f"alter_job({hers}, active := false)"):
        with refused("XX000", "could not find valid entry"):
            bob.execute(f"SELECT cron.{call}")
    assert value(bob, "SELECT cron.schedule('nightly', '0 4 * * *', 'SELECT 2')") != hers
    assert column(alice, "SELECT command FROM cron.job WHERE active") == ["SELECT 1"]


@pytest.mark.parametrize("group", ["pgrelay_user", "pgrelay_admin"])
def test_nobody_writes_a_job_for_a_role_it_does_not_hold(db, alice, login, group):
    role = login("writer", group)
    own = value(role, "SELECT cron.schedule('0 3 * * *', 'SELECT 1')")
    for victim in (alice.info.user, db.info.user):
        for sql in (
            f"SELECT cron.schedule_in_database('x', '0 3 * * *', 'SELECT 1', current_database(), '{victim}')",
            f"SELECT cron.alter_job({own}, username := '{victim}')",
            f"UPDATE cron.job SET username = '{victim}'",
            f"INSERT INTO cron.job (schedule, command, username) VALUES ('@daily', 'SELECT 1', '{victim}')",
        ):
            with refused(DENIED, "may not write jobs for"):
                role.execute(sql)


def test_an_admin_cannot_rewrite_a_superusers_job(db, admin):
    job = value(db, "SELECT cron.schedule('0 3 * * *', 'SELECT 1')")
    for sql in (
        f"SELECT cron.alter_job({job}, command := 'SELECT 2')",
        "UPDATE cron.job SET command = 'SELECT 2'",
    ):
        with refused(DENIED, "may not write jobs for"):
            admin.execute(sql)


@pytest.mark.parametrize("view", VIEWS)
def test_a_user_cannot_lock_the_queue_through_a_view(db, bob, hers, view):
    """The right to delete from a view is the right to LOCK it, and that locks the tables beneath."""
    make_due(db, hers)
    db.execute("SET lock_timeout = '1s'")
    with bob.transaction():
        for sql in (f"LOCK {view}", f"LOCK {view} IN SHARE MODE", f"SELECT FROM {view} FOR UPDATE"):
            with suppress(psycopg.DatabaseError), bob.transaction():
                bob.execute(sql)
        assert finish(db, *claim(db))
