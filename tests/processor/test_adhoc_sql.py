"""What ad-hoc SQL can do, as whom, and how it is ended."""

import re
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.jobs import (
    STUBBORN,
    Gate,
    backend_is_gone,
    call,
    column,
    due_job,
    history,
    listed,
    make_due,
    notices_of,
    results,
    schedule,
    statuses,
    value,
)
from tests.support import open_connection, temporary_database, wait_for


def run_each(db, processor, *payloads, **options):
    """Runs them in order on one worker, and returns their audit rows."""
    jobs = [due_job(db, f"job {n}", payload=payload, **options) for n, payload in enumerate(payloads)]
    assert processor("--once", "--workers", 1).wait() == 0
    return [row for job in jobs for row in history(db, job)]


def test_nothing_of_one_job_reaches_the_next(db, processor, role):
    db.execute(f"GRANT {role} TO pgrelay")
    state = """SELECT work(concat_ws(' ', current_user, current_setting('work_mem'), to_regclass('scratch'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())), 0)"""
    mess = f"CREATE TEMP TABLE scratch (); SELECT pg_advisory_lock(1); SET work_mem = '77MB'; SET ROLE {role}"
    rows = run_each(db, processor, state, mess, state)
    assert [row.status for row in rows] == ["ok"] * 3
    assert column(db, "SELECT DISTINCT what FROM seen") == [f"pgrelay {value(db, 'SHOW work_mem')} 0"]


def test_an_unclosed_transaction_is_an_error_and_rolled_back(db, processor):
    rows = run_each(
        db, processor, "BEGIN; SELECT work('open', 0)", "BEGIN; SELECT 1/0", "SELECT work('next', 0)"
    )
    assert [(row.status, row.sqlstate) for row in rows] == [
        ("error", "25001"),
        ("error", "22012"),
        ("ok", None),
    ]
    assert column(db, "SELECT what FROM seen") == ["next"]


def test_a_lone_statement_fails_at_commit_or_setup_and_leaves_nothing_behind(db, processor, role):
    db.execute(f"ALTER TABLE seen ADD UNIQUE (what) DEFERRABLE INITIALLY DEFERRED; GRANT {role} TO pgrelay")
    revoked = due_job(db, "revoked", payload="SELECT work('as pgrelay', 0)", run_as=role)
    db.execute(f"REVOKE {role} FROM pgrelay")
    rows = run_each(
        db,
        processor,
        "INSERT INTO seen VALUES ('twice'), ('twice')",
        "SELECT set_config('work_mem', '77MB', false)",
        "SELECT work(current_setting('work_mem'), 0);",
    )
    assert [row.sqlstate for row in history(db, revoked) + rows] == ["42501", "23505", None, None]
    assert column(db, "SELECT what FROM seen") == [value(db, "SHOW work_mem")]


def test_copy_and_large_results_end(db, processor):
    rows = run_each(
        db,
        processor,
        "COPY (SELECT generate_series(1, 50000)) TO STDOUT",
        "COPY seen FROM STDIN",
        "SELECT generate_series(1, 50000)",
        "-- nothing but a comment",
    )
    assert [row.command_tag for row in rows] == ["COPY 50000", None, "SELECT 50000", None]
    assert [row.status for row in rows] == ["ok", "error", "ok", "ok"]


def test_the_audit_row_has_the_error_and_capped_notices(db, processor):
    failed, warned = run_each(
        db,
        processor,
        """DO $$ BEGIN FOR i IN 1..500 LOOP RAISE NOTICE 'n%', i; END LOOP;
           RAISE 'déjà' USING ERRCODE = 'P0099', DETAIL = 'd', HINT = 'h'; END $$""",
        "DO $$ BEGIN RAISE WARNING 'mind'; END $$",
    )
    assert (failed.sqlstate, failed.message, failed.detail, failed.hint) == ("P0099", "déjà", "d", "h")
    assert (failed.notices[0], failed.notices[-1], len(failed.notices)) == ("NOTICE: n1", "(450 more)", 51)
    assert (warned.status, warned.message) == ("ok", "WARNING: mind")


def test_neither_payload_nor_message_reaches_the_processors_log(db, processor):
    due_job(db, "line\nbreak", payload="SELECT 'hunter2'::integer")
    process = processor("--once", "--log-level", "debug")
    process.wait()
    assert "hunter2" not in process.log_text()
    assert r'job="line\nbreak"' in process.log_text()


def test_unqualified_names_never_find_our_tables(db, processor):
    db.execute("CREATE TABLE public.log (n integer); GRANT ALL ON public.log TO pgrelay")
    run_each(db, processor, "INSERT INTO log VALUES (1)", "RESET ALL; INSERT INTO log VALUES (2)")
    assert column(db, "SELECT n FROM public.log ORDER BY n") == [1, 2]


def test_settings_and_the_runs_identity_are_readable(db, processor):
    names = ("work_mem", "enable_seqscan", "app.tenant", "pgrelay.job_name", "pgrelay.run_id")
    sql = "SELECT work(concat_ws('|', " + ", ".join(f"current_setting('{name}')" for name in names) + "), 0)"
    (row,) = run_each(
        db, processor, sql, settings='{"work_mem": "9MB", "enable_seqscan": false, "app.tenant": 7}'
    )
    assert column(db, "SELECT what FROM seen") == [f"9MB|off|7|job 0|{row.id}"]


@pytest.mark.parametrize("login", [False, True])
def test_run_as_switches_role_or_logs_in(db, processor, role, login):
    db.execute(f"CREATE SCHEMA {role} AUTHORIZATION {role}")
    if not login:
        db.execute(f"GRANT {role} TO pgrelay")
    sql = "SELECT work(concat_ws(' ', current_user, session_user, current_schema), 0)"
    run_each(db, processor, sql, run_as=role, login=login)
    assert column(db, "SELECT what FROM seen") == [f"{role} {role if login else 'pgrelay'} {role}"]


def test_a_login_whose_sessions_start_as_another_role_runs_its_job(db, processor, role):
    db.execute(f"CREATE ROLE {role}_owner ROLE {role}; ALTER ROLE {role} SET role = {role}_owner")
    run_each(db, processor, "SELECT work(current_user, 0)", run_as=role, login=True)
    assert column(db, "SELECT what FROM seen") == [f"{role}_owner"]


def test_a_job_runs_in_another_database_and_fails_alone_once_that_is_dropped(db, dsn, processor):
    processor()
    with temporary_database(dsn) as other_dsn, open_connection(other_dsn) as other:
        other.execute("CREATE TABLE there (n integer); GRANT ALL ON there TO pgrelay")
        name = conninfo_to_dict(other_dsn)["dbname"]
        job = due_job(db, payload="INSERT INTO there VALUES (1)", database=name)
        results(db, job)
        assert column(other, "TABLE there") == [1]
    call(db, "run_job_now", "job")
    assert name in results(db, job, 2)[1].message
    assert results(db, due_job(db, "other"))[0].status == "ok"


def test_a_dropped_role_fails_that_job_alone(db, processor, role):
    job, other = due_job(db, run_as=role, login=True), due_job(db, "other")
    db.execute(f"DROP ROLE {role}")
    assert processor("--once").wait() == 0
    assert [(row.status, row.message) for row in history(db, job)] == [
        ("error", f'role "{role}" no longer exists')
    ]
    assert (statuses(db, other), listed(db).state) == (["ok"], "scheduled")


@pytest.mark.parametrize("how", ["adhoc", "channel", "superuser login"])
def test_a_timeout_and_stop_job_end_sql_that_resists(db, processor, gate, how):
    call(db, "register_channel", "chan", "sql", STUBBORN)
    options = {"adhoc": {}, "channel": {"channel": "chan"}, "superuser login": {"login": True}}[how]
    processor()
    stopped = due_job(db, "stopped", payload=STUBBORN, max_retries=3, **options)
    (backend,) = gate.reached()
    call(db, "stop_job", "stopped")
    (row,) = results(db, stopped)
    assert (row.status, row.message, backend_is_gone(db, backend)) == (
        "cancelled",
        "stopped by postgres",
        True,
    )
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 1

    (row,) = results(db, due_job(db, "timed", payload=STUBBORN, timeout="0.5 s", **options))
    assert (row.status, row.sqlstate, gate.waiting()) == ("error", "57014", [])


def test_a_job_can_stop_itself(db, processor, gate):
    job = due_job(db, payload=f"BEGIN; SELECT pgrelay.stop_job('job'); COMMIT; {Gate.WAIT}")
    processor()
    assert [row.status for row in results(db, job)] == ["cancelled"]


def test_a_run_that_kills_its_worker_cannot_loop(db, processor):
    rows = run_each(db, processor, "SELECT pg_terminate_backend(pg_backend_pid())")
    assert [row.status for row in rows] == ["interrupted", "interrupted", "error"]


def test_schedule_job_warns_when_a_processor_is_in_another_zone(db, processor):
    processor(env={"PGTZ": "Asia/Tokyo"})
    wait_for(lambda: call(db, "health")[0].processors)
    seen = notices_of(db)
    db.execute("SET TimeZone = 'Europe/Paris'")
    schedule(db, timezone="Europe/Paris")
    assert seen == []
    schedule(db)
    assert [("Asia/Tokyo" in message, "p_timezone" in hint) for _, message, hint in seen] == [(True, True)]


def test_a_processor_refuses_with_the_next_step(db, dsn, empty_dsn, processor, role, tmp_path):
    refusals = {
        "pg_relay install": processor(dsn=empty_dsn),
        "user=pgrelay": processor(dsn=make_conninfo(dsn, user=role)),
        "server is up": processor("--once", dsn=make_conninfo(dsn, host=str(tmp_path), password="hunter2")),
        "smtps://": processor(env={"PG_RELAY_SMTP_URL": "mail://me:hunter2@localhost"}),
    }
    for words, process in refusals.items():
        assert process.wait() != 0
        said = process.log_text()
        assert words in said and "Traceback" not in said and "hunter2" not in said


def test_a_running_processor_stops_when_the_schema_outgrows_it(db, processor):
    process = processor()
    wait_for(lambda: call(db, "health")[0].processors)
    check = value(db, "SELECT pg_get_functiondef('pgrelay._require_protocol'::regproc)")
    db.execute(check.replace("integer := ", "integer := 1 + "))
    assert process.wait() == 1
    assert "too old" in process.log_text()


def test_a_roles_connection_limit_is_that_jobs_error(db, processor, role):
    db.execute(f"ALTER ROLE {role} CONNECTION LIMIT 0")
    (row,) = run_each(db, processor, "SELECT 1", run_as=role, login=True)
    assert (row.status, "too many connections" in row.message) == ("error", True)


def test_a_job_that_gets_no_connection_counts_as_overdue(db, server, processor):
    processor()
    wait_for(lambda: call(db, "health")[0].processors)
    with open_connection(server.dsn()) as admin:
        admin.execute(f"ALTER DATABASE {db.info.dbname} CONNECTION LIMIT 0")
    with db.transaction():
        make_due(db, schedule(db, database=db.info.dbname), "2 minutes")
    wait_for(lambda: [(health.running, health.overdue_jobs) for health in call(db, "health")] == [(1, 1)])


def test_jobs_share_a_worker_if_a_reset_undoes_their_settings(db, processor):
    sql = "SELECT work(concat_ws('|', current_setting('work_mem'), current_setting('app.tenant', true)), 0)"
    for n, settings in enumerate(['{"work_mem": "9MB"}', None, '{"app.tenant": 7}', None] * 4):
        due_job(db, str(n), payload=sql, settings=settings)
    assert processor("--once", "--workers", 1).wait() == 0
    usual = value(db, "SHOW work_mem")
    assert sorted(column(db, "SELECT what FROM seen")) == sorted(["9MB", usual, f"{usual}|7", usual] * 4)
    pids = column(db, "SELECT backend_pid FROM pgrelay.log ORDER BY job_name::integer")
    assert set(pids[0::4]) & set(pids[1::2])
    assert [pids.count(pid) for pid in pids[2::4]] == [1] * 4


def test_a_function_is_planned_under_the_settings_of_the_run_that_calls_it(db, processor):
    """A plan keeps what its literals meant when it was made."""
    db.execute("""
        CREATE FUNCTION midnight() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO seen (what) VALUES ('1970-01-01'::timestamptz = '1970-01-01'::date);
        END $$""")
    call(db, "register_channel", "chan", "sql", "SELECT midnight()")
    processor("--workers", 1)
    for n, zone in enumerate(["Pacific/Chatham", "America/Lima", None, "Asia/Kabul"]):
        settings = zone and f'{{"timezone": "{zone}"}}'
        job = schedule(db, str(n), payload="SELECT midnight()", settings=settings)
        call(db, "run_job_now", str(n))
        results(db, job)
    results(db, call(db, "notify", "chan")[0][0])
    assert column(db, "SELECT what FROM seen") == ["true"] * 5


def test_state_that_no_reset_clears_outlives_neither_a_failure_nor_a_jobs_settings(db, processor):
    jobs = [
        due_job(db, "temporary", payload="CREATE TEMP TABLE scratch AS SELECT 1"),
        due_job(db, "settings", settings='{"temp_buffers": "64MB"}'),
        due_job(db, "failure", payload="SELECT 1 / 0"),
        due_job(db, "next"),
    ]
    assert processor("--once", "--workers", 1).wait() == 0
    rows = [row for job in jobs for row in history(db, job)]
    assert [row.status for row in rows] == ["ok", "ok", "error", "ok"]
    assert rows[3].backend_pid not in (rows[1].backend_pid, rows[2].backend_pid)


def test_a_changed_default_reaches_a_running_processor(db, processor):
    schedule(db, spec="0.2 s", payload="SELECT public.work(current_schema || current_setting('work_mem'), 0)")
    processor()
    wait_for(lambda: column(db, "SELECT what FROM seen"))
    db.execute(f"""CREATE SCHEMA app AUTHORIZATION pgrelay;
                   ALTER DATABASE {db.info.dbname} SET search_path = app, public;
                   ALTER ROLE pgrelay IN DATABASE {db.info.dbname} SET work_mem = '77MB'""")
    wait_for(lambda: "app77MB" in column(db, "SELECT what FROM seen"))


def test_a_warning_is_audited_although_the_database_hides_them(db, processor):
    db.execute(f"ALTER DATABASE {db.info.dbname} SET client_min_messages = error")
    (row,) = run_each(db, processor, "DO $$ BEGIN RAISE WARNING 'mind'; END $$")
    assert row.message == "WARNING: mind"


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads a process's memory from /proc")
@pytest.mark.parametrize(
    ("level", "channel"), [("EXCEPTION", None), ("WARNING", None), ("EXCEPTION", "chan")]
)
def test_a_huge_message_is_cut_and_its_memory_is_given_back(db, processor, level, channel):
    def megabytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000

    db.execute(f"ALTER DATABASE {db.info.dbname} SET log_min_messages = panic")
    sql = f"DO $$ BEGIN RAISE {level} '%', repeat('x', 40000000); END $$"
    call(db, "register_channel", "chan", "sql", sql)
    process = processor()
    results(db, due_job(db, "warm-up"))
    before = megabytes("VmHWM")
    (row,) = results(db, due_job(db, payload=sql, channel=channel))
    assert row.message.removeprefix("WARNING: ") == "x" * 10_000
    # libpq cannot take in a message with fewer than three copies.
    assert megabytes("VmHWM") - before < 3.3 * 40
    wait_for(lambda: megabytes("VmRSS") - before < 20)
