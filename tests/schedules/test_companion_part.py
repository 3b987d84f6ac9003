"""The companion as an optional part, and its values as stored data."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.install import install_script, uninstall_script
from tests.support import open_connection, wait_for

TABLE = """
    CREATE TABLE public.job (id integer PRIMARY KEY, s pgrelay.schedule NOT NULL);
    INSERT INTO public.job
    SELECT id, (ARRAY[pgrelay.weekdays('4:30,1700'), pgrelay.business_day('08:00', 1, '{2027-01-01}'),
                      pgrelay.in_zone(pgrelay.month_end('23:00'), 'Europe/Berlin')])[id % 3 + 1]
    FROM generate_series(1, 300) AS id;
    CREATE INDEX ON public.job (pgrelay.next_run(s, '2027-01-01 00:00Z'))"""
READ = "SELECT s, pgrelay.next_run(s, '2027-01-01 00:00Z'), pgrelay.describe(s) FROM job ORDER BY id"


def test_the_companion_works_without_core(empty_dsn):
    with open_connection(empty_dsn) as db:
        db.execute(install_script("schedule"))
        db.execute(TABLE + "; ALTER TABLE job ADD next_run_at timestamptz DEFAULT '2020-01-01'")
        assert (
            len(
                db.execute(
                    "SELECT pgrelay.claim_due(NULL::job, 7, 's', 'next_run_at', NULL, NULL)"
                ).fetchall()
            )
            == 7
        )
        assert db.execute("SELECT pgrelay.reschedule('job')").fetchone() == (300,)
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="core is not installed"):
            db.execute("SELECT pgrelay.relay_due('job', 'reports')")


def test_without_the_companion_a_value_says_how_to_install_it_and_other_specs_work(db):
    value = "SELECT pgrelay._next_run('every day at 04:30', '2027-01-01')"
    before = db.execute(value).fetchone()
    db.execute(uninstall_script("schedule"))
    for query in (
        value,
        "SELECT pgrelay.describe(' EVERY day AT 5pm')",
        "SELECT pgrelay.preview('every x at y')",
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="make install PARTS=schedule"):
            db.execute(query)
    for spec in ("0 3 * * *", "0 0 3 * * *", "90 minutes"):
        assert db.execute("SELECT pgrelay._next_run(%s) > now()", [spec]).fetchone() == (True,)
    db.execute(install_script("schedule"))
    assert db.execute(value).fetchone() == before


def test_removal_is_refused_while_a_column_has_the_type_and_reinstalling_keeps_it(db):
    db.execute(TABLE)
    before = db.execute(READ).fetchall()
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="column s of table public.job"):
        db.execute(uninstall_script("schedule"))
    db.execute("ROLLBACK")
    db.execute(install_script("schedule"))
    assert db.execute(READ).fetchall() == before


def test_values_are_checked_and_read_in_a_parallel_plan(db, connect):
    db.execute(TABLE)
    before = db.execute(READ).fetchall()
    parallel = connect()
    force = "debug_parallel_query" if db.info.server_version >= 160000 else "force_parallel_mode"
    parallel.execute(f"""SET {force} = on; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
                         SET min_parallel_table_scan_size = 0""")
    checked = "SELECT (s || %s::text)::pgrelay.schedule FROM job WHERE id > 0"
    assert "Gather" in str(parallel.execute(f"EXPLAIN {checked}", [" in jan"]).fetchall())
    assert len(parallel.execute(checked, [" in jan"]).fetchall()) == 300
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="Mars/Olympus"):
        parallel.execute(checked, [" in zone Mars/Olympus"])
    assert parallel.execute(READ).fetchall() == before


@pytest.mark.sandbox
def test_values_survive_a_parallel_restore(server, db, dsn, empty_dsn):
    db.execute(TABLE)
    dump = server.socket_dir / f"{db.info.dbname}.dump"
    server.run("pg_dump", "--format=custom", "--file", dump, db.info.dbname)
    server.run(
        "pg_restore", "--jobs=4", "--exit-on-error", "--dbname", conninfo_to_dict(empty_dsn)["dbname"], dump
    )
    with open_connection(empty_dsn) as restored:
        assert restored.execute(READ).fetchall() == db.execute(READ).fetchall()
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            restored.execute("INSERT INTO job VALUES (0, 'every day at 25:00')")


@pytest.mark.sandbox
def test_values_can_be_read_on_a_standby(server, db):
    db.execute(TABLE)
    with server.standby() as standby, open_connection(standby.dsn(db.info.dbname)) as reader:
        wait_for(lambda: reader.execute("SELECT to_regclass('job')").fetchone()[0])
        assert reader.execute(READ).fetchall() == db.execute(READ).fetchall()
        zoned = "SELECT pgrelay._next_run_in('1 day', now(), 'Asia/Tokyo') > now() AND pg_is_in_recovery()"
        assert reader.execute(zoned).fetchone() == (True,)
