"""Where the cron part is not as pg_cron, it says so."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay import doctor
from pg_relay.cli.install import psycopg_client
from pg_relay.install import install, uninstall
from tests.jobs import YEARLY, call, column, make_due, notices_of, results, value
from tests.support import open_connection
from tests.upgrade.released import Release


def findings(dsn):
    return [each for each in doctor.examine(dsn) if each.check == "pg_cron"]


def test_doctor_names_old_jobs_that_lack_their_roles_settings(empty_dsn, role, processor, tmp_path):
    Release(tmp_path).install(empty_dsn, "core,cron")
    alice = role()
    add = f"""SELECT cron.schedule(%s, '{YEARLY}',
                  $$SELECT WHERE current_setting('transaction_isolation') = 'serializable'$$)"""
    with open_connection(empty_dsn) as db, open_connection(empty_dsn, user=alice) as hers:
        db.execute(f"""ALTER ROLE {alice} IN DATABASE {db.info.dbname}
                       SET default_transaction_isolation = 'serializable'""")
        stored = value(hers, add, "stored")
        install(psycopg_client(empty_dsn), "core")

        assert value(hers, add, "stored") == stored
        new = value(hers, add, "new")
        make_due(db, stored), make_due(db, new)
        processor(dsn=empty_dsn)
        assert [results(db, job)[0].command_tag for job in (stored, new)] == ["SELECT 0", "SELECT 1"]

        (finding,) = findings(make_conninfo(empty_dsn, user="pgrelay"))
        assert '"stored"' in finding.message and "default_transaction_isolation" in finding.message
        db.execute(finding.fix.partition(" run ")[2].rstrip("."))
        assert findings(empty_dsn) == []
        call(db, "run_job_now", "stored")
        assert results(db, stored, 2)[1].command_tag == "SELECT 1"


def test_doctor_names_guards_and_superusers_views(dsn, db, connect, role):
    assert findings(dsn) == []
    alice = connect(role())
    db.execute("""
        CREATE FUNCTION set_up() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            PERFORM FROM pg_extension WHERE extname = 'pg_cron'; END $$;
        CREATE VIEW everyones AS TABLE cron.job; GRANT SELECT ON everyones TO PUBLIC;
        SELECT cron.schedule('@daily', 'SELECT 1')""")
    guard, view = findings(dsn)
    assert "public.set_up()" in guard.message and "cron-stub" in guard.fix
    assert "public.everyones" in view.message and "pgrelay.cron_job," in view.fix

    said = notices_of(alice)
    assert column(alice, "TABLE everyones") == []
    assert [(level, "pgrelay.cron_job," in hint) for level, _, hint in said] == [("WARNING", True)]


def test_the_database_name_comes_and_goes_with_the_part(empty_dsn, role):
    def setting():
        with open_connection(empty_dsn, user=role()) as db:
            return value(db, "SELECT current_setting('cron.database_name', true) = current_database()")

    install(psycopg_client(empty_dsn), "core cron")
    assert setting() is True
    uninstall(psycopg_client(empty_dsn), "cron")
    assert setting() is None


def test_role_defaults_need_a_login(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="needs p_login"):
        call(db, "schedule_job", "job", YEARLY, "SELECT 1", role_defaults=True)


def test_what_a_view_cannot_do_is_an_error(db):
    for statement in (
        "TRUNCATE cron.job_run_details",
        "INSERT INTO cron.job (schedule, command) VALUES ('@daily', 'SELECT') ON CONFLICT (jobid) DO NOTHING",
        "SELECT FROM cron.job FOR UPDATE",
        "BEGIN; LOCK cron.job",
        "CREATE TABLE mine (jobid bigint REFERENCES cron.job)",
        "CREATE INDEX ON cron.job_run_details (end_time)",
        "CREATE POLICY mine ON cron.job USING (true)",
        "ALTER TABLE cron.job DISABLE ROW LEVEL SECURITY",
        "TABLE cron.runid_seq",
    ):
        with pytest.raises(psycopg.DatabaseError):
            db.execute(statement)
        db.rollback()
