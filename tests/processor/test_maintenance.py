"""Maintenance that PostgreSQL skips with a warning, and DDL that would wait for a lock."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from tests.jobs import call, column, due_job, history, make_due, notify, results, value
from tests.support import open_connection, wait_for

WORK = "INSERT INTO seen VALUES ('work')"
NOTE_LOCK_TIMEOUT = "INSERT INTO seen VALUES (current_setting('lock_timeout'))"


@pytest.fixture(autouse=True)
def others_table(db, app):
    db.execute("""
        CREATE TABLE "Big ""one" (id integer PRIMARY KEY);
        CLUSTER "Big ""one" USING "Big ""one_pkey";
        CREATE FUNCTION load() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO seen VALUES ('work'); ANALYZE "Big ""one"; END $$""")


def run(db, processor, *payloads, **options):
    jobs = [due_job(db, f"job {n}", payload=payload, **options) for n, payload in enumerate(payloads)]
    assert processor("--once", "--workers", 1).wait() == 0
    return [row for job in jobs for row in history(db, job)]


def test_a_table_that_is_skipped_for_lack_of_rights_is_an_error_whose_fix_works(db, processor, role):
    db.execute(f'ALTER TABLE "Big ""one" OWNER TO {role}; ALTER TABLE seen OWNER TO {role}')
    named = ['VACUUM "Big ""one"', 'ANALYZE "Big ""one"', 'DO $$ BEGIN ANALYZE "Big ""one"; END $$']
    commands = [*named, "VACUUM (ANALYZE)", "ANALYZE", "CLUSTER", "cluster verbose; -- all of them"]
    for row in run(db, processor, *commands):
        assert (row.status, row.sqlstate) == ("error", "42501")
        assert f'public."Big ""one" (owned by {role})' in row.message and "p_run_as" in row.hint
        assert "pg_catalog" not in row.message and "pgrelay." not in row.message
    db.execute(f"GRANT {role} TO pgrelay")
    mended = run(db, processor, *commands, run_as=role)[1::2]
    assert [(row.status, row.message) for row in mended] == [("ok", None)] * len(commands)
    assert not [line for row in mended for line in row.notices or () if "skipping" in line]


def test_skipped_system_tables_are_not_even_a_warning(db, processor, role):
    db.execute(f"""ALTER DATABASE {db.info.dbname} OWNER TO {role}; GRANT {role} TO pgrelay;
                   CREATE TEMP TABLE anothers ()""")
    commands = "VACUUM", "VACUUM pg_catalog.pg_authid", f"REINDEX DATABASE CONCURRENTLY {db.info.dbname}"
    rows = run(db, processor, *commands, run_as=role)
    assert [(row.status, row.message, row.notices) for row in rows] == [("ok", None, None)] * 3


def test_a_users_table_is_told_from_ours_of_the_same_name(db, processor):
    db.execute('DROP TABLE "Big ""one"; CREATE TABLE public.log (); ALTER TABLE public.log OWNER TO pgrelay')
    db.execute("CREATE TABLE public.queue ()")
    everything, ours = run(db, processor, "ANALYZE", "VACUUM pgrelay.lease")
    assert "maintain public.queue (owned by postgres), so" in everything.message
    assert "maintain pgrelay.lease" in ours.message


def test_reindex_and_cluster_of_a_named_table_fail_by_themselves(db, processor):
    rows = run(db, processor, 'REINDEX TABLE "Big ""one"', "REINDEX SCHEMA public", 'CLUSTER "Big ""one"')
    assert [(row.status, row.sqlstate) for row in rows] == [("error", "42501")] * 3


def test_a_skipped_analyze_rolls_back_the_work_beside_it(db, processor):
    sql = f'{WORK}; ANALYZE "Big ""one"'
    call(db, "register_channel", "chan", "sql", sql)
    event, atomic = notify(db, "chan"), due_job(db, payload="SELECT 1; SELECT load()", atomic=True)
    rows = run(db, processor, sql) + history(db, event) + history(db, atomic)
    assert [(row.status, row.sqlstate) for row in rows] == [("error", "42501")] * 3
    assert column(db, "SELECT what FROM seen") == []


def test_work_that_committed_beside_a_skipped_analyze_is_not_done_again(db, processor):
    job = due_job(db, payload="SELECT load()", max_retries=3)
    processor()
    results(db, job)
    assert value(db, "SELECT next_retry_at FROM pgrelay.jobs") is None
    make_due(db, job)
    first, second = results(db, job, 2)
    assert [(row.status, row.attempt) for row in (first, second)] == [("error", 1)] * 2
    assert "has been committed" in first.detail
    # The second period starts where the first ended.
    assert second.period.strip("()").split(",")[0] == first.period.split(",")[1]


@pytest.mark.sandbox
def test_a_skipped_table_is_an_error_in_any_language(processor):
    server = Server(settings={"lc_messages": "C.UTF-8"})
    server.environment["LANGUAGE"] = "de"
    with server, open_connection(server.dsn()) as db:
        if "does not exist" in db.pgconn.exec_(b"TABLE missing").error_message.decode():
            pytest.skip("this server has no translations")
        install(psycopg_client(server.dsn()), "core")
        db.execute("CREATE TABLE orders ()")
        jobs = [due_job(db, sql, payload=sql) for sql in ("VACUUM orders", "VACUUM pg_class")]
        assert processor("--once", dsn=server.dsn()).wait() == 0
        assert [(row.status, row.notices) for job in jobs for row in history(db, job)] == [
            ("error", None),
            ("ok", None),
        ]


def test_ddl_gives_up_at_the_databases_lock_timeout(db, connect, processor):
    connect(autocommit=False).execute("TABLE seen")
    db.execute(f"ALTER DATABASE {db.info.dbname} SET lock_timeout = '50ms'")
    db.execute("""SELECT pgrelay.schedule_workflow('flow', 'manual', ARRAY[
                      pgrelay.step('widen', 'ALTER TABLE seen ADD more text')]);
                  SELECT pgrelay.start_workflow('flow')""")
    (row,) = run(db, processor, "ALTER TABLE seen ADD more text")
    assert (row.status, row.sqlstate) == ("error", "55P03")
    assert "lock timeout" in value(db, "SELECT message FROM pgrelay.workflow_steps")


def test_a_job_has_the_lock_timeout_that_psql_would_unless_it_sets_its_own(db, empty_dsn, processor, role):
    other = conninfo_to_dict(empty_dsn)["dbname"]
    db.execute(f"""
        CREATE ROLE {role}_plain; GRANT {role}, {role}_plain TO pgrelay;
        ALTER DATABASE {db.info.dbname} SET lock_timeout = '11s';
        ALTER ROLE {role} SET lock_timeout = '12s';
        ALTER ROLE {role} IN DATABASE {db.info.dbname} SET lock_timeout = '13s';
        ALTER DATABASE {other} SET lock_timeout = '14s'""")
    sql = "DO $$ BEGIN RAISE NOTICE '%', current_setting('lock_timeout'); END $$"
    call(db, "register_channel", "chan", "sql", sql)
    cases = [
        ("11s", {}),
        ("11s", {"channel": "chan"}),
        ("11s", {"run_as": f"{role}_plain"}),
        ("13s", {"run_as": role}),
        ("13s", {"run_as": role, "login": True}),
        ("14s", {"database": other}),
        ("12s", {"database": other, "run_as": role}),
        ("0", {"run_as": role, "settings": '{"lock_timeout": 0}'}),
    ]
    rows = [due_job(db, str(n), payload=sql, **options) for n, (_, options) in enumerate(cases)]
    event = notify(db, "chan", concurrency_key="k")
    assert processor("--once", "--workers", 1).wait() == 0
    assert [history(db, row)[0].notices for row in rows] == [[f"NOTICE: {seen}"] for seen, _ in cases]
    assert history(db, event)[0].notices == ["NOTICE: 0"]


def test_a_changed_lock_timeout_reaches_a_running_processor(db, processor):
    due_job(db, spec="0.2 s", payload=NOTE_LOCK_TIMEOUT)
    processor()
    wait_for(lambda: "0" in column(db, "SELECT what FROM seen"))
    db.execute(f"ALTER ROLE pgrelay IN DATABASE {db.info.dbname} SET lock_timeout = '7s'")
    wait_for(lambda: "7s" in column(db, "SELECT what FROM seen"))
