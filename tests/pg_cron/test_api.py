"""Scripts written for pg_cron run unchanged on the cron part."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from psycopg import errors

from tests.jobs import YEARLY, listed, notices_of, schedule
from tests.support import wait_for


def one(db, query, *arguments):
    return db.execute(query, arguments or None).fetchone()[0]


def job(db, jobid):
    return db.execute("SELECT * FROM pgrelay.list_scheduled_jobs() WHERE job_id = %s", [jobid]).fetchone()


def row(db, jobid):
    return db.execute("SELECT * FROM cron.job WHERE jobid = %s", [jobid]).fetchone()


def runs(db, jobid):
    return db.execute(
        "SELECT * FROM cron.job_run_details WHERE jobid = %s ORDER BY runid", [jobid]
    ).fetchall()


def make_due(db, jobid, ago="0"):
    db.execute("UPDATE pgrelay.queue SET run_at = now() - %s::interval WHERE id = %s", [ago, jobid])


def test_signatures_and_columns_are_those_of_pg_cron_1_6(db):
    functions = db.execute("""
        SELECT format('%s(%s) %s', proname, pg_get_function_arguments(oid), prorettype::regtype)
        FROM pg_proc WHERE pronamespace = 'cron'::regnamespace AND proname !~ '^_'""")
    null = "DEFAULT NULL::text"
    assert {each for (each,) in functions} == {
        "schedule(schedule text, command text) bigint",
        "schedule(job_name text, schedule text, command text) bigint",
        "schedule_in_database(job_name text, schedule text, command text, database text, "
        f"username text {null}, active boolean DEFAULT true) bigint",
        f"alter_job(job_id bigint, schedule text {null}, command text {null}, database text {null}, "
        f"username text {null}, active boolean DEFAULT NULL::boolean) void",
        "unschedule(job_id bigint) boolean",
        "unschedule(job_name text) boolean",
    }
    columns = """SELECT string_agg(attname || ' ' || typname, ', ' ORDER BY attnum)
                 FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = %s::regclass"""
    assert one(db, columns, "cron.job") == (
        "jobid int8, schedule text, command text, nodename text, nodeport int4, database text, "
        "username text, active bool, jobname text"
    )
    assert one(db, columns, "cron.job_run_details") == (
        "jobid int8, runid int8, job_pid int4, database text, username text, command text, status text, "
        "return_message text, start_time timestamptz, end_time timestamptz"
    )


def test_a_job_keeps_pg_crons_meaning_and_shows_what_was_typed(db):
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.execute("SET TimeZone = 'America/Denver'")
    jobid = one(db, "SELECT cron.schedule('odd', '0  22-2 */2 * 1 *', 'SELECT 1')")

    ours = job(db, jobid)
    assert (ours.spec, ours.timezone, ours.max_lateness) == (
        "0 22-23,0-2 */2 * +1",
        "GMT",
        timedelta(hours=1),
    )
    assert (ours.login, ours.run_as, ours.detached, ours.timeout) == (True, db.info.user, True, None)
    assert row(db, jobid).schedule == "0  22-2 */2 * 1 *"
    assert ["reversed" in warnings[0], "ignores the trailing" in warnings[1], len(warnings)] == [
        True,
        True,
        2,
    ]

    db.execute("SELECT pgrelay.schedule_job('odd', '90 minutes', 'SELECT 1')")
    assert row(db, jobid).schedule == "90 minutes"


def test_settings_choose_the_zone_and_the_lateness(db):
    db.execute("SET cron.timezone = 'Asia/Tokyo'; SET pgrelay.cron_max_lateness = '5 min'")
    jobid = one(db, "SELECT cron.schedule('a', '0 9 * * *', 'SELECT 1')")
    db.execute("RESET ALL; SET TimeZone = 'UTC'")
    db.execute("SELECT cron.schedule('a', '0 10 * * *', 'SELECT 1')")
    assert (job(db, jobid).next_run_at.hour, job(db, jobid).max_lateness) == (1, timedelta(minutes=5))

    db.execute("SET pgrelay.cron_max_lateness = ' OFF'")
    assert job(db, one(db, "SELECT cron.schedule('@daily', 'SELECT 1')")).max_lateness is None
    db.execute("SET pgrelay.cron_max_lateness = 'soon'")
    with pytest.raises(errors.InvalidParameterValue, match='cron_max_lateness "soon"'):
        db.execute("SELECT cron.schedule('@daily', 'SELECT 1')")


def test_names_are_per_role_and_optional(db, connect, role):
    alice, bob = role(), role()
    as_alice, as_bob = connect(alice), connect(bob)
    schedule = "SELECT cron.schedule('vacuum', %s, 'VACUUM')"
    hers, his = one(as_alice, schedule, "0 1 * * *"), one(as_bob, schedule, "0 2 * * *")
    assert one(as_bob, schedule, "0 3 * * *") == his != hers
    assert (job(db, hers).name, job(db, his).name) == ("vacuum", f"vacuum@{bob}")
    assert (row(db, his).jobname, row(db, his).schedule) == ("vacuum", "0 3 * * *")

    # Not even a superuser's job of that name replaces theirs.
    assert one(db, schedule, "0 4 * * *") not in (hers, his)
    unnamed = {one(as_bob, "SELECT cron.schedule('@daily', 'VACUUM')") for _ in range(2)}
    assert [row(db, jobid).jobname for jobid in unnamed] == [None, None]

    assert one(as_bob, "SELECT cron.unschedule('vacuum')") is True
    assert (row(db, his), row(db, hers).schedule) == (None, "0 1 * * *")


@pytest.mark.parametrize("second", ["same role", "other user", "superuser"])
def test_two_transactions_schedule_one_name_at_once(db, connect, role, second):
    alice = role()
    first = connect(alice)
    other = connect({"same role": alice, "other user": role(), "superuser": None}[second])
    with ThreadPoolExecutor() as pool:
        with first.transaction():
            hers = one(first, "SELECT cron.schedule('x', '@daily', 'SELECT 1')")
            theirs = pool.submit(one, other, "SELECT cron.schedule('x', '@daily', 'SELECT 2')")
            wait_for(lambda: one(db, "SELECT pg_blocking_pids(%s)", other.info.backend_pid))
        assert (theirs.result() == hers) == (second == "same role")
    assert row(db, hers).username == alice
    assert row(db, hers).command == ("SELECT 2" if second == "same role" else "SELECT 1")


def test_alter_job_changes_only_what_is_given(db, role):
    jobid = one(db, "SELECT pgrelay.schedule_job('n', '2 hours', 'SELECT 1', p_max_retries := 3)")
    before = job(db, jobid)
    db.execute("SELECT cron.alter_job(%s, command := 'SELECT 2')", [jobid])
    assert job(db, jobid) == before._replace(payload="SELECT 2")

    alice = role()
    db.execute("SELECT cron.alter_job(%s, '0 5 * * *', NULL, 'template1', %s, false)", [jobid, alice])
    assert row(db, jobid)[1:] == (
        *("0 5 * * *", "SELECT 2", "localhost", int(one(db, "SHOW port"))),
        *("template1", alice, False, "n"),
    )
    assert (job(db, jobid).owner, job(db, jobid).max_retries) == (alice, 3)


def test_a_job_from_schedule_job_keeps_its_meaning_or_draws_a_warning(db):
    job = schedule(db, spec="*/5 * * * * *", timezone="Europe/Berlin")
    said = notices_of(db)
    db.execute("SET cron.timezone = 'UTC'; SELECT cron.alter_job(jobid, schedule, 'SELECT 2') FROM cron.job")
    assert (listed(db).spec, listed(db).timezone, said) == ("*/5 * * * * *", "Europe/Berlin", [])
    db.execute("SELECT cron.alter_job(%s, '0 10 * * *')", [job])
    assert ['from "Europe/Berlin" to time zone "UTC"' in message for _, message, _ in said] == [True]


def test_an_insert_returns_the_row_as_the_view_shows_it(db):
    insert = "INSERT INTO cron.job (schedule, command) VALUES ('@daily', 'SELECT 1') RETURNING *"
    assert db.execute(insert).fetchall() == db.execute("SELECT * FROM cron.job").fetchall()


def test_an_inactive_job_stays_so_and_does_not_catch_up(db):
    jobid = one(db, "SELECT cron.schedule_in_database('a', '@yearly', 'SELECT 1', NULL, active := false)")
    db.execute("SELECT cron.schedule('a', '@yearly', 'SELECT 2')")
    assert not row(db, jobid).active
    due = job(db, jobid).next_run_at
    make_due(db, jobid, "1 minute")
    db.execute("SELECT cron.alter_job(%s, active := true)", [jobid])
    assert (row(db, jobid).active, job(db, jobid).next_run_at) == (True, due)


def test_the_job_view_can_be_written_to(db):
    insert = (
        "INSERT INTO cron.job (schedule, command, jobname) VALUES ('@daily', 'VACUUM', %s) RETURNING jobid"
    )
    jobid, _ = one(db, insert, "a"), one(db, insert, "b")
    assert db.execute("UPDATE cron.job SET active = false, nodename = ''").rowcount == 2
    db.execute("UPDATE cron.job SET schedule = '@hourly', jobname = 'c' WHERE jobname = 'a'")
    assert (job(db, jobid).spec, job(db, jobid).state, row(db, jobid).jobname) == ("@hourly", "paused", "c")
    for statement, error in [
        (insert % "'b'", errors.UniqueViolation),
        ("UPDATE cron.job SET jobname = 'b'", errors.UniqueViolation),
        ("UPDATE cron.job SET nodename = 'elsewhere'", errors.InvalidParameterValue),
        ("UPDATE cron.job SET jobid = 99", errors.InvalidParameterValue),
        ("UPDATE cron.job SET command = NULL", errors.NotNullViolation),
    ]:
        with pytest.raises(error):
            db.execute(statement)
    assert db.execute("DELETE FROM cron.job WHERE jobname = 'b'").rowcount == 1
    db.execute("SELECT cron.unschedule(jobid) FROM cron.job")
    assert one(db, "SELECT count(*) FROM pgrelay.list_scheduled_jobs()") == 0


def test_bad_calls_fail_clearly_and_change_nothing(db):
    jobid = one(db, "SELECT cron.schedule('a', '@daily', 'SELECT 1')")
    db.execute("SELECT pgrelay.register_channel('c', 'sql', 'SELECT 1')")
    event = one(db, "SELECT pgrelay.notify('c')")
    before = row(db, jobid)
    for call, sqlstate, words in [
        ("schedule('a', '1 hour', 'SELECT 2')", "22023", "invalid schedule: 1 hour"),
        ("schedule('a', '@reboot', 'SELECT 2')", "22023", "nothing like @reboot"),
        ("schedule('a', '0 0 31 2 *', 'SELECT 2')", "22023", "never matches"),
        ("schedule('a', '@daily', '')", "22023", "nothing to run"),
        ("schedule(NULL, '@daily', 'SELECT 2')", "22023", "job_name is NULL"),
        ("schedule('a', NULL, 'SELECT 2')", "22023", "schedule is NULL"),
        ("schedule(repeat('n', 201), '@daily', 'SELECT 2')", "22023", "the limit is 200"),
        ("schedule_in_database('a', '@daily', 'SELECT 2', 'nowhere')", "3D000", '"nowhere" does not exist'),
        ("schedule_in_database('a', '@daily', 'SELECT 2', NULL, 'nobody')", "42704", '"nobody" does not'),
        (f"alter_job({jobid}, username := 'pgrelay_user')", "42501", "cannot log in"),
        (f"alter_job({jobid})", "22023", "nothing to change"),
        ("unschedule('A')", "XX000", "could not find valid entry for job 'A'"),
        (f"unschedule({event})", "XX000", f"could not find valid entry for job {event}"),
    ]:
        with pytest.raises(errors.Error, match=words) as failure:
            db.execute(f"SELECT cron.{call}")
        assert failure.value.sqlstate == sqlstate
        assert "Traceback" not in str(failure.value)
    assert db.execute("SELECT * FROM cron.job").fetchall() == [before]


def test_jobs_run_and_their_history_reads_and_cleans_as_in_pg_cron(db, processor, role):
    outsider = role(member_of=None)
    db.execute("CREATE TABLE seen (who text); GRANT INSERT ON seen TO PUBLIC")
    schedule = f"SELECT cron.schedule_in_database(%s, '{YEARLY}', %s, NULL, %s)"
    commands = {
        "INSERT INTO seen VALUES (session_user)": ("succeeded", "INSERT 0 1"),
        "SELECT 1": ("succeeded", "1 row"),
        "SELECT generate_series(1, 12)": ("succeeded", "12 rows"),
        "SELECT 1 / 0": ("failed", "ERROR:  division by zero\n"),
        "SELECT pg_sleep(600)": ("running", None),
    }
    ids = {command: one(db, schedule, command, command, outsider) for command in commands}
    missed = one(db, schedule, "missed", "INSERT INTO seen VALUES ('late')", None)
    make_due(db, missed, "61 minutes")
    for jobid in ids.values():
        make_due(db, jobid, "59 minutes")
    processor()

    history = "SELECT command, status, return_message FROM cron.job_run_details"
    wait_for(lambda: {r.command: r[1:] for r in db.execute(history)} == commands)
    wait_for(lambda: job(db, missed).last_status == "skipped")
    assert db.execute("TABLE seen").fetchall() == [(outsider,)]
    (run,) = runs(db, ids["SELECT 1"])
    assert (run.username, run.database) == (outsider, db.info.dbname)
    assert run.job_pid and run.start_time <= run.end_time

    db.execute("UPDATE pgrelay.log SET finished_at = now() - interval '8 days' WHERE status = 'ok'")
    clean_up = "DELETE FROM cron.job_run_details WHERE end_time < now() - interval '7 days'"
    cleaner = one(db, "SELECT cron.schedule('clean-up', '0 12 1 1 *', %s)", clean_up)
    make_due(db, cleaner)
    wait_for(lambda: [run.return_message for run in runs(db, cleaner)] == ["DELETE 3"])
    assert db.execute("DELETE FROM cron.job_run_details").rowcount == 2

    db.execute("SELECT pgrelay.stop_job('SELECT pg_sleep(600)')")
    db.execute("SELECT cron.unschedule(jobid) FROM cron.job")
    wait_for(lambda: db.execute(history).fetchall() == [("SELECT pg_sleep(600)", "failed", "job canceled")])
