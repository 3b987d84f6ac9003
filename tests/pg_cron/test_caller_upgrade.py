"""Release 0.1.0 took the session's role for the caller. No definer function gains rights unasked."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import InstallError, install
from tests.jobs import column, value
from tests.support import open_connection
from tests.upgrade.released import Release

UNRELATED = """
    CREATE FUNCTION unrelated() RETURNS integer SECURITY DEFINER RETURN 1;
    CREATE FUNCTION invoker() RETURNS bigint RETURN cron.schedule('@daily', 'SELECT 1');
    CREATE AGGREGATE total(integer) (sfunc = int4pl, stype = integer)"""
DEFINERS = """
    CREATE FUNCTION direct() RETURNS bigint SECURITY DEFINER RETURN (SELECT count(*) FROM cron.job);
    CREATE FUNCTION by_function() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT INVOKER()';
    CREATE FUNCTION by_path() RETURNS bigint SECURITY DEFINER SET search_path = cron
        LANGUAGE sql AS 'SELECT count(*) FROM job';
    CREATE VIEW "My Jobs" AS TABLE cron.job;
    CREATE FUNCTION by_view() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM "My Jobs"';
    CREATE TABLE wish ();
    CREATE FUNCTION fulfil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM invoker(); RETURN NULL; END';
    CREATE TRIGGER fulfil AFTER INSERT ON wish EXECUTE FUNCTION fulfil();
    CREATE FUNCTION by_trigger() RETURNS void SECURITY DEFINER LANGUAGE sql
        AS 'INSERT INTO wish DEFAULT VALUES'"""


@pytest.fixture
def first(empty_dsn, tmp_path):
    """A superuser's connection to an install of release 0.1.0."""
    Release(tmp_path).install(empty_dsn, "core,cron")
    with open_connection(empty_dsn) as db:
        db.execute(UNRELATED)
        yield db


def refusal(dsn):
    with pytest.raises(InstallError, match="SECURITY DEFINER") as refused:
        install(psycopg_client(dsn), "core")
    return refused.value


@pytest.mark.parametrize(("version", "opt_in"), [("0.1.0", "ALTER DATABASE"), ("0.2.0", "configure_cron")])
def test_the_upgrade_names_the_functions_and_waits_for_the_opt_in(
    first, empty_dsn, role, tmp_path_factory, version, opt_in
):
    Release(tmp_path_factory.mktemp("release"), version).install(empty_dsn, "core,cron")
    first.execute(f"{DEFINERS}; SELECT invoker()")
    with open_connection(empty_dsn, user=role()) as hers:
        refused = refusal(empty_dsn)
        named = refused.message.rpartition(": ")[2].replace("public.", "")
        assert named == "by_function(), by_path(), by_trigger(), by_view(), direct()"
        assert value(hers, "SELECT direct()") == 0

        assert opt_in in refused.hint
        first.execute(refused.hint.partition(" run ")[2].partition(";")[0])
        install(psycopg_client(empty_dsn), "core")
        assert value(hers, "SELECT direct()") == 1
    settings = column(first, "SELECT unnest(setconfig) FROM pg_db_role_setting")
    assert not [each for each in settings if "cron_caller" in each]


def test_a_search_path_that_has_cron_counts_as_naming_it(first, empty_dsn):
    first.execute(f"""
        ALTER DATABASE {first.info.dbname} SET search_path = public, cron;
        SET search_path = public, cron;
        CREATE FUNCTION bare() RETURNS boolean SECURITY DEFINER LANGUAGE sql AS 'SELECT unschedule(1)'""")
    assert refusal(empty_dsn).message.endswith(": public.bare()")


def test_without_such_functions_the_upgrade_goes_through(first, empty_dsn, role):
    install(psycopg_client(empty_dsn), "core")
    first.execute(f"{DEFINERS}; SELECT invoker()")
    with open_connection(empty_dsn, user=role()) as hers:
        assert value(hers, "SELECT direct()") == 1


def test_a_part_that_began_with_current_user_needs_no_opt_in(empty_dsn, role, tmp_path):
    Release(tmp_path, "0.2.0").install(empty_dsn, "core,cron")
    with open_connection(empty_dsn) as db, open_connection(empty_dsn, user=role()) as hers:
        db.execute(f"{UNRELATED}; {DEFINERS}; SELECT invoker()")
        install(psycopg_client(empty_dsn), "core")
        assert value(hers, "SELECT direct()") == 1
