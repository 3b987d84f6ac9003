"""Importing from the real pg_cron."""

import json
import signal
import subprocess
import sys
from datetime import timedelta

import pytest
from click.testing import CliRunner
from psycopg import errors

from pg_relay import doctor
from pg_relay.cli import main
from pg_relay.cli.install import psycopg_client
from pg_relay.install import install, uninstall
from pg_relay.install.errors import InstallError
from tests.docs.pages import delegated
from tests.jobs import notices_of
from tests.support import open_connection, wait_for

pytestmark = pytest.mark.sandbox

# pg_cron never gets to launch it while a test runs.
SELDOM = "0 0 29 2 *"
RECORD = "INSERT INTO seen VALUES (current_setting('pgrelay.job_name'), session_user)"


def add(old, name, schedule=SELDOM, command="SELECT 1", database="postgres", user="postgres", active=True):
    return old.execute(
        "INSERT INTO cron.job (jobname, schedule, command, database, username, active, nodeport) "
        "VALUES (%s, %s, %s, %s, %s, %s, current_setting('port')::integer) RETURNING jobid",
        [name, schedule, command, database, user, active],
    ).fetchone()[0]


def apply(old, options=""):
    return old.execute(f"SELECT * FROM pgrelay.import_pg_cron(false {options})").fetchall()


def jobs(db):
    return {job.name: job for job in db.execute("SELECT * FROM pgrelay.list_scheduled_jobs()")}


def states(db):
    return {name: job.state for name, job in jobs(db).items()}


def active_originals(old):
    return [jobid for (jobid,) in old.execute("SELECT jobid FROM cron.job WHERE active ORDER BY jobid")]


def cli(*arguments):
    return CliRunner().invoke(main, ["import-cron", *arguments])


def test_every_kind_of_job_moves_and_runs(old, pg_cron_server, processor):
    add(old, "tidy", command=RECORD)
    add(old, None, command=RECORD)
    add(old, "dormant", command=RECORD, active=False)
    add(old, "elsewhere", command=RECORD, database="other")
    add(old, "tidy", command=RECORD, user="alice")
    boot = add(old, "boot", "@reboot")
    originals = old.execute("TABLE cron.job").fetchall()

    rehearsal = old.execute("SELECT * FROM pgrelay.import_pg_cron()").fetchall()
    assert [(row.name, row.status, row.run_as, row.database, row.active) for row in rehearsal] == [
        ("tidy", "ready", "postgres", "postgres", True),
        ("cron_2", "ready", "postgres", "postgres", True),
        ("dormant", "ready", "postgres", "postgres", False),
        ("elsewhere", "ready", "postgres", "other", True),
        ("tidy@alice", "ready", "alice", "postgres", True),
        (None, "not portable", "postgres", "postgres", True),
    ]
    assert "becomes a member of pgrelay_user" in rehearsal[4].notes[0]
    assert (jobs(old), old.execute("TABLE cron.job").fetchall()) == ({}, originals)
    assert old.execute("SELECT pg_has_role('alice', 'pgrelay_user', 'MEMBER')").fetchone() == (False,)

    report = apply(old)
    assert [row._replace(job_id=None, status=None) for row in report] == [
        row._replace(status=None) for row in rehearsal
    ]
    assert active_originals(old) == [boot]
    zone = old.execute("SELECT setting FROM pg_settings WHERE name = 'cron.timezone'").fetchone() or ["GMT"]
    for row in report[:5]:
        job = jobs(old)[row.name]
        assert (row.status, row.job_id, row.next_runs[0]) == ("imported", job.job_id, job.next_run_at)
        assert (job.owner, job.login, job.detached, job.timeout) == (row.run_as, True, True, None)
        assert (job.timezone, job.max_lateness, job.paused) == (zone[0], timedelta(hours=1), not row.active)

    with open_connection(pg_cron_server.dsn("other")) as other:
        for db in (old, other):
            db.execute("CREATE TABLE seen (job text, role text); GRANT INSERT ON seen TO PUBLIC")
        old.execute("UPDATE pgrelay.queue SET run_at = now()")
        assert processor("--once", dsn=pg_cron_server.dsn()).wait() == 0
        assert other.execute("TABLE seen").fetchall() == [("elsewhere", "postgres")]
    seen = [("cron_2", "postgres"), ("tidy", "postgres"), ("tidy@alice", "alice")]
    assert old.execute("TABLE seen ORDER BY job").fetchall() == seen


def test_the_cron_part_knows_imported_jobs_by_their_old_names(old, pg_cron_server):
    add(old, "tidy")
    add(old, "tidy", "0 0 29 2 */7", user="alice")
    add(old, None)
    shown = "SELECT jobname, schedule, command, database, username, active FROM cron.job ORDER BY jobid"
    before = old.execute(shown).fetchall()
    hers = apply(old)[1]
    client = psycopg_client(pg_cron_server.dsn())
    with pytest.raises(InstallError, match="replaces pg_cron, which is still in"):
        install(client, "cron")

    old.execute("DROP EXTENSION pg_cron")
    install(client, "cron")
    try:
        assert old.execute(shown).fetchall() == before
        with open_connection(pg_cron_server.dsn(user="alice")) as alice:
            assert alice.execute("SELECT cron.schedule('tidy', '@daily', 'VACUUM')").fetchone() == (
                hers.job_id,
            )
    finally:
        uninstall(client, "cron")


def test_repeating_an_import_undoes_nothing_done_since(old):
    for name in ("kept", "edited", "dropped", "redeployed", "reactivated"):
        add(old, name)
    apply(old)
    ids = {name: job.job_id for name, job in jobs(old).items()}
    old.execute("""
        SELECT pgrelay.schedule_job('edited', '@daily', 'SELECT 2'), pgrelay.unschedule_job('dropped');
        DELETE FROM cron.job WHERE jobname = 'redeployed';
        UPDATE cron.job SET active = true, command = 'SELECT 3' WHERE jobname = 'reactivated'""")
    add(old, "redeployed", command="SELECT 4")

    assert [row.status for row in apply(old)] == ["already imported"] * 3 + ["imported"] * 2
    assert {name: (job.job_id, job.payload, job.state) for name, job in jobs(old).items()} == {
        "kept": (ids["kept"], "SELECT 1", "scheduled"),
        "edited": (ids["edited"], "SELECT 2", "scheduled"),
        "reactivated": (ids["reactivated"], "SELECT 3", "scheduled"),
        "redeployed": (ids["redeployed"], "SELECT 4", "scheduled"),
    }
    assert active_originals(old) == []


def test_what_cannot_move_stays_active_and_says_why(old):
    old.execute("ALTER ROLE bob NOLOGIN; SELECT pgrelay.schedule_job('by hand', '@daily', 'SELECT 1')")
    reasons = {
        add(old, "a", "0 0 31 2 *"): "never matches",
        add(old, "b", "every day"): "invalid schedule",
        add(old, "c", database="gone"): '"gone" does not exist',
        add(old, "d", user="gone"): '"gone" does not exist',
        add(old, "e", user="bob"): "cannot log in",
        add(old, "f", command=""): "nothing to run",
        add(old, "by hand"): "may be the same work",
        add(old, "remote"): "another server",
    }
    old.execute("UPDATE cron.job SET nodename = 'db2.invalid' WHERE jobname = 'remote'")
    for row in apply(old):
        assert row.status == "not portable" and reasons[row.jobid] in row.notes[0]
    assert (active_originals(old), list(jobs(old))) == (list(reasons), ["by hand"])
    assert old.execute("SELECT pg_has_role('bob', 'pgrelay_user', 'MEMBER')").fetchone() == (False,)


def test_roles_and_lateness_can_be_chosen(old):
    add(old, "tidy")
    add(old, "tidy", user="alice", command="SELECT 2")
    for roles, error in [
        ('{"Postgres": "bob"}', "has no job in pg_cron"),
        ('{"postgres": "Bob"}', 'Did you mean "bob"'),
        ('["bob"]', "JSON object"),
        ('{"postgres": null}', "JSON object"),
    ]:
        with pytest.raises(errors.Error, match=error):
            apply(old, f", '{roles}'")
    for _ in range(2):
        apply(old, """, '{"postgres": "bob", "alice": "bob"}', '5 minutes'""")
    assert {name: (job.run_as, job.payload, job.max_lateness) for name, job in jobs(old).items()} == {
        "tidy": ("bob", "SELECT 1", timedelta(minutes=5)),
        "tidy@alice": ("bob", "SELECT 2", timedelta(minutes=5)),
    }


def test_an_occurrence_that_passes_before_the_commit_is_pg_crons(old):
    add(old, "often", "30 seconds")
    with old.transaction():
        apply(old)
        before_commit = old.execute("SELECT clock_timestamp()").fetchone()[0]
    assert jobs(old)["often"].next_run_at > before_commit + timedelta(seconds=30)


@pytest.mark.parametrize("way", ["function", "command"])
def test_a_job_that_pg_cron_is_running_waits_for_the_next_import(old, pg_cron_server, way):
    def statuses():
        if way == "function":
            return [row.status for row in apply(old)]
        return [
            row["status"]
            for row in json.loads(cli("--dsn", pg_cron_server.dsn(), "--apply", "--json").stdout)
        ]

    busy = add(old, "busy")
    add(old, "idle")
    # A real launch would take up to a minute to come.
    running = (
        "INSERT INTO cron.job_run_details (jobid, job_pid, status) VALUES (%s, pg_backend_pid(), 'running')"
    )
    old.execute(running, [busy])
    assert statuses() == ["waiting", "imported"]
    assert (active_originals(old), states(old)) == ([busy], {"busy": "paused", "idle": "scheduled"})

    old.execute("UPDATE cron.job_run_details SET status = 'succeeded'")
    assert statuses() == ["imported", "already imported"]
    assert (active_originals(old), states(old)) == ([], {"busy": "scheduled", "idle": "scheduled"})


def test_a_run_that_pg_cron_calls_succeeded_waits_while_its_backend_lives(old, pg_cron_server):
    old.execute("""CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$
                   BEGIN RAISE WARNING 'starting'; PERFORM pg_sleep(600); END $$""")
    add(old, "long", "@reboot", "SET work_mem = '8MB'; SELECT f()")  # To have it launched at once.
    pg_cron_server.restart()

    def status():
        return json.loads(cli("--dsn", pg_cron_server.dsn(), "--apply", "--json").stdout)[0]["status"]

    with open_connection(pg_cron_server.dsn()) as db:
        query = "SELECT job_pid FROM cron.job_run_details WHERE status = 'succeeded'"
        (pid,) = wait_for(lambda: db.execute(query).fetchone())
        db.execute("UPDATE cron.job SET schedule = %s", [SELDOM])
        assert (status(), states(db)) == ("waiting", {"long": "paused"})
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [pid])
        assert (status(), states(db)) == ("imported", {"long": "scheduled"})


def test_the_import_names_the_functions_that_test_for_pg_cron(old, pg_cron_server):
    old.execute("""CREATE FUNCTION has_cron() RETURNS boolean
                   RETURN EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron')""")
    said = notices_of(old)
    apply(old)
    assert any("public.has_cron()" in message and "cron-stub" in hint for _, message, hint in said)
    assert "public.has_cron()" in cli("--dsn", pg_cron_server.dsn()).output


def test_the_command_reports_as_the_function_does_and_keeps_text_inert(old, pg_cron_server):
    add(old, "[bold]\x1b[2J", "0 0 29 2 * *", user="alice")
    add(old, "boot", "@reboot")
    dsn = pg_cron_server.dsn()
    old.execute("SELECT set_config('TimeZone', min(timezone), false) FROM pgrelay.import_pg_cron()")
    rows = old.execute("SELECT to_json(r) FROM pgrelay.import_pg_cron() AS r").fetchall()
    assert json.loads(cli("--dsn", dsn, "--json").stdout) == [row for (row,) in rows]

    result = cli("--from", dsn, "--dsn", dsn, "--role", " alice = bob")
    assert result.exit_code == 0 and "\x1b" not in result.output
    for words in (
        *(r'job 1 "[bold]\x1b[2J": ready', "0 0 29 2 * *  ->  0 0 29 2 *", "bob, in database postgres"),
        *("ignores the trailing", "1 ready, 1 not portable", "dry run", "no Processor is connected"),
    ):
        assert words in result.output
    assert jobs(old) == {}
    assert cli("--dsn", dsn, "--apply", "--max-lateness", "Off").exit_code == 1
    assert [job.max_lateness for job in jobs(old).values()] == [None]


def test_the_command_names_what_is_wrong(old, pg_cron_server):
    old.execute("GRANT USAGE ON SCHEMA cron TO alice")
    good, empty, alice = pg_cron_server.dsn(), pg_cron_server.dsn("other"), pg_cron_server.dsn(user="alice")
    for source, target, more, words in [
        (empty, good, [], 'pg_cron is not in database "other"'),
        (good, empty, [], 'pg_relay is missing from database "other"'),
        (good, alice, [], "takes a superuser"),
        (alice, good, [], "sees only its own jobs"),
        ("password=hunter2 oops", good, [], "--from: the DSN is malformed"),
        (good, good, ["--role", "alice"], "OLD=NEW"),
        (good, good, ["--max-lateness", "soon"], '"soon"'),
    ]:
        result = cli("--from", source, "--dsn", target, *more)
        assert result.exit_code == 2 and words in result.output and "hunter2" not in result.output


def test_between_servers_an_interrupted_import_runs_nothing_twice(old, pg_cron_server, db, dsn):
    original = add(old, "tidy")
    add(old, "dormant", active=False)
    arguments = ["--from", pg_cron_server.dsn(), "--dsn", dsn, "--apply"]
    waiting = """SELECT pid FROM pg_stat_activity
                 WHERE application_name = 'pg_relay import-cron' AND wait_event_type = 'Lock'"""

    # Each step is held up by a row lock; the second is then let through, and the third never.
    with open_connection(pg_cron_server.dsn()) as source_lock, open_connection(dsn) as target_lock:
        source_lock.execute("BEGIN; SELECT FROM cron.job FOR UPDATE")
        with subprocess.Popen([sys.executable, "-m", "pg_relay", "import-cron", *arguments]) as command:
            try:
                wait_for(lambda: old.execute(waiting).fetchone())
                assert (active_originals(old), states(db)["tidy"]) == ([original], "paused")
                target_lock.execute("BEGIN; SELECT FROM pgrelay.queue FOR UPDATE")
                source_lock.execute("ROLLBACK")
                wait_for(lambda: db.execute(waiting).fetchone())
            finally:
                command.send_signal(signal.SIGKILL)
        target_lock.execute("ROLLBACK")
    wait_for(lambda: not db.execute(waiting).fetchone())
    assert (active_originals(old), states(db)["tidy"]) == ([], "paused")
    (finding,) = [each for each in doctor.examine(dsn) if each.check == "pg_cron"]
    assert 'import of job "tidy" is unfinished' in finding.message

    result = cli(*arguments)
    assert result.exit_code == 0 and "of this server, not of pg_cron's" in result.output
    assert states(db) == {"tidy": "scheduled", "dormant": "paused"}
    assert "pg_cron" not in [each.check for each in doctor.examine(dsn)]


def test_a_managed_servers_jobs_are_scheduled_here_and_still_run_there(
    old, pg_cron_server, db, dsn, server, processor
):
    old.execute("""
        GRANT USAGE ON SCHEMA cron TO alice; GRANT EXECUTE ON FUNCTION cron.alter_job TO alice;
        GRANT pg_read_all_settings TO alice;
        CREATE TABLE seen (job text, role text); GRANT INSERT ON seen TO alice""")
    add(old, "tidy", command=RECORD, user="alice")
    bobs = add(old, "other", user="bob")
    alice = pg_cron_server.dsn(user="alice")
    db.execute("SELECT pgrelay.schedule_job('tidy', 'manual', 'SELECT 1')")
    for registration in ("far", alice), ("near", dsn):
        db.execute("SELECT pgrelay.register_server(%s, %s)", registration)
    for name, words in ("Far", 'Did you mean "far"'), ("near", 'is not on server "near"'):
        assert words in cli("--from", alice, "--dsn", dsn, "--server", name, "--apply").output
    report = cli("--from", pg_cron_server.dsn(), "--dsn", dsn, "--server", "far", "--json").stdout
    assert [row["status"] for row in json.loads(report)] == ["ready", "not portable"]

    result = cli("--from", alice, "--dsn", dsn, "--server", "far", "--apply")
    assert result.exit_code == 0 and "sees only its own jobs" in result.output, result.output
    assert (active_originals(old), states(db)["tidy@far"]) == ([bobs], "scheduled")
    assert db.execute("SELECT jobname FROM cron.job").fetchall() == [("tidy",)]
    db.execute("SELECT pgrelay.run_job_now('tidy@far')")
    assert processor("--once").wait() == 0
    assert old.execute("TABLE seen").fetchall() == [("tidy@far", "alice")]


def test_the_examples_of_the_manual(old):
    add(old, "tidy")
    for example in delegated("docs/pg_cron.md", __file__):
        old.execute(example)
    assert (jobs(old)["tidy"].run_as, active_originals(old)) == ("maintenance", [])


def test_importing_a_job_does_not_walk_the_names_of_the_others(old):
    names_read = "SELECT pg_stat_get_xact_tuples_returned('pgrelay.queue_job_name'::regclass)"
    for _ in range(40):
        add(old, None)
    old.execute("VACUUM ANALYZE pgrelay.queue")
    with old.transaction():
        (before,) = old.execute(names_read).fetchone()
        report = old.execute("SELECT status FROM pgrelay.import_pg_cron()").fetchall()
        (after,) = old.execute(names_read).fetchone()
    assert report == [("ready",)] * 40
    assert after - before < 40 * 15
