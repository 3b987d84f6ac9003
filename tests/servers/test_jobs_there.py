"""A job on another server has the guarantees of one that runs here."""

import json
import signal
import subprocess
import sys

import pytest

from tests.jobs import (
    STUBBORN,
    YEARLY,
    Gate,
    backend_is_gone,
    call,
    column,
    due_job,
    make_due,
    results,
    statuses,
    value,
)
from tests.support import open_connection, wait_for
from tests.workflow.helpers import register, step
from verification.faults.proxy import Proxy
from verification.managed import ENVIRONMENT, PASSWORD, ROLE, dsn_of

pytestmark = pytest.mark.sandbox

AT_THE_GATE = "INSERT INTO effect SELECT 'done' FROM pg_advisory_xact_lock_shared(42)"
GATE_IN_COMMIT = """
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN PERFORM pg_advisory_xact_lock_shared(42); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON effect INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION gate()"""


def there(db, name="job", payload="INSERT INTO effect VALUES ('done')", **options):
    return due_job(db, name, payload=payload, **{"server": "far"} | options)


def test_jobs_run_there_as_they_would_here_and_the_password_is_kept_nowhere(
    db, dsn, server, far, processor, tmp_path
):
    with open_connection(far.server.dsn()) as owner:
        owner.execute("CREATE TABLE not_ours ()")
    by_file = far.registered_dsn.replace("password=${FAR}", "").replace("sslmode=verify-full", "")
    call(db, "register_server", "by file", by_file)
    call(db, "register_server", "wrong", far.registered_dsn.replace("FAR", "WRONG"))
    call(db, "register_server", "unset", far.registered_dsn.replace("FAR", "UNSET"))
    passwords = tmp_path / "pgpass"
    passwords.write_text(f"127.0.0.1:{far.proxy.port}:*:{ROLE}:{PASSWORD}\n")
    passwords.chmod(0o600)
    facts = """DO $$ BEGIN RAISE NOTICE '% % % % %', current_user, current_setting('work_mem'),
        current_setting('pgrelay.job_name'), (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()),
        current_setting('pgrelay.period_from')::timestamptz
            < current_setting('pgrelay.period_to')::timestamptz;
        END $$"""
    jobs = {
        "facts": there(db, "facts", facts, settings='{"work_mem": "7MB"}'),
        "file": there(db, "file", server="by file"),
        "database": there(
            db, "database", "SELECT 1 / (current_database() = 'postgres')::int", database="postgres"
        ),
        "vacuum": there(db, "vacuum", "VACUUM effect", detached=True),
        "skipped": there(db, "skipped", "VACUUM not_ours", database="postgres"),
        "fails": there(db, "fails", "INSERT INTO effect VALUES ('undone'); SELECT 1 / 0", atomic=True),
        "wrong": there(db, "wrong", server="wrong"),
        "unset": there(db, "unset", server="unset"),
    }
    assert call(db, "claim", 10, 10) == []  # Its caller would run them here.

    # PGPASSWORD, PGOPTIONS and PGSSLMODE are for our own server.
    environment = ENVIRONMENT | {"PG_RELAY_SECRET_WRONG": PASSWORD + "x", "PGPASSFILE": str(passwords)}
    environment |= {"PGPASSWORD": "ours", "PGOPTIONS": "-c search_path=nowhere", "PGSSLMODE": "disable"}
    process = processor("--once", "--log-level", "debug", env=environment)
    assert process.wait() == 0
    ran = {name: results(db, job_id)[0] for name, job_id in jobs.items()}
    assert {name for name, run in ran.items() if run.status == "ok"} == {
        "facts",
        "file",
        "database",
        "vacuum",
    }
    assert f"NOTICE: {ROLE} 7MB facts t t" in ran["facts"].notices and ran["facts"].backend_pid > 0
    assert (far.effects(), ran["file"].command_tag, ran["fails"].sqlstate) == (
        ["done"],
        "INSERT 0 1",
        "22012",
    )
    assert f'role "{ROLE}" lacks the right to maintain public.not_ours' in ran["skipped"].message
    assert 'server "wrong"' in ran["wrong"].message and "password authentication" in ran["wrong"].message
    assert "PG_RELAY_SECRET_UNSET is not set" in ran["unset"].message

    command = [sys.executable, "-m", "pg_relay", "doctor", "--json", "--dsn", dsn]
    doctor = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = [each for each in json.loads(doctor.stdout) if each["check"] == "servers"]
    assert [each["level"] for each in found] == ["ok", "ok", "problem", "problem"]
    assert "over TLS" in found[0]["message"] and 'server "wrong"' in found[3]["message"]

    dump = server.run("pg_dump", "--data-only", dsn)
    assert "${FAR}" in dump
    logs = process.log_text(), *(each.log_path.read_text(errors="replace") for each in (server, far.server))
    assert not any("battery" in text for text in (dump, doctor.stdout, doctor.stderr, *logs))


def test_a_thousand_jobs_take_effect_once_while_processors_are_killed(db, far, start):
    call(db, "register_server", "far", dsn_of(far.server, far.name))
    db.execute("""SELECT pgrelay.schedule_once(n::text, now(), format('INSERT INTO effect VALUES (%s)', n),
                                               p_server := 'far') FROM generate_series(1, 1000) AS n""")
    for count in (100, 400):  # A third kill could be the last straw for one run.
        process = start()
        wait_for(lambda count=count: value(far.db, "SELECT count(*) FROM effect") >= count, interval=0.005)
        process.kill()
    start()
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'") >= 1000, interval=0.1)
    assert far.effects() == sorted(map(str, range(1, 1001)))
    assert set(column(db, "SELECT status FROM pgrelay.log")) <= {"ok", "interrupted"}


def test_a_timeout_or_a_stop_ends_the_backend_there_and_its_blocker_is_named(db, far, start):
    gate = Gate(far.db)
    start()
    stopped = there(db, "stopped", STUBBORN)
    (pid,) = gate.reached()
    run = wait_for(
        lambda: db.execute("SELECT * FROM pgrelay.running WHERE blocked_by IS NOT NULL").fetchone()
    )
    assert (run.server, run.backend_pid, run.blocked_by) == ("far", pid, [far.db.info.backend_pid])

    # The run's time is moved rather than waited for.
    timed = there(db, "timed", STUBBORN, timeout="1 hour")
    wait_for(lambda: value(db, "SELECT count(blocked_by) FROM pgrelay.running") == 2)
    db.execute("UPDATE pgrelay.lease SET deadline_at = launched_at + '1 ms' WHERE job_name = 'timed'")
    call(db, "stop_job", "stopped")
    (timeout,), (stop,) = results(db, timed), results(db, stopped)
    assert (stop.status, stop.backend_pid, timeout.sqlstate) == ("cancelled", pid, "57014")
    assert f'held by pid {far.db.info.backend_pid} (role "postgres")' in timeout.detail
    assert gate.waiting() == []


def test_a_run_is_stopped_although_its_role_starts_as_another_and_the_dsns_database_is_missing(
    db, far, start
):
    far.db.execute(f"""CREATE ROLE {far.name} ROLE {ROLE};
                       ALTER ROLE {ROLE} IN DATABASE {far.name} SET role = {far.name}""")
    call(db, "register_server", "far", dsn_of(far.server, "missing"))
    gate = Gate(far.db)
    role = there(db, "role", "SELECT 1 / (current_user <> session_user)::int", database=far.name)
    job = there(db, payload=STUBBORN, database=far.name)
    start()
    (pid,) = gate.reached()
    call(db, "stop_job", "job")
    assert [results(db, each)[0].status for each in (role, job)] == ["ok", "cancelled"]
    assert backend_is_gone(far.db, pid)


def test_both_servers_wait_for_their_disks_even_where_commits_are_asynchronous(db, far, processor):
    """Or a crash here would repeat a run that has committed there, and a crash there would undo one."""
    db.execute("""
        CREATE TABLE commits (setting text); GRANT ALL ON commits TO PUBLIC;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON pgrelay.lease INITIALLY DEFERRED
        FOR EACH ROW WHEN (OLD.remote IS NULL AND NEW.remote IS NOT NULL) EXECUTE FUNCTION note()""")
    for each in (db, far.db):
        each.execute(f"ALTER DATABASE {each.info.dbname} SET synchronous_commit = off")
    there(db, payload="INSERT INTO effect VALUES (current_setting('synchronous_commit'))")
    assert processor("--once", env=ENVIRONMENT).wait() == 0
    assert (set(column(db, "TABLE commits")), far.effects()) == ({"local"}, ["local"])


def test_sql_that_a_dead_processor_left_running_is_ended_before_its_job_runs_again(db, far, start):
    gate, first = Gate(far.db), start()
    # As on PostgreSQL 13, the backend does not notice that its client has gone.
    job = there(db, payload=AT_THE_GATE, settings='{"client_connection_check_interval": 0}')
    (orphan,) = gate.reached()
    first.kill()
    start()
    wait_for(lambda: value(db, "SELECT orphaned_at FROM pgrelay.lease"))
    db.execute("UPDATE pgrelay.lease SET orphaned_at = orphaned_at - interval '1 minute'")
    at_the_gate = wait_for(lambda: (pids := gate.waiting()) and pids != [orphan] and pids)
    assert orphan not in at_the_gate and backend_is_gone(far.db, orphan)
    gate.open()
    results(db, job, 2)
    assert (statuses(db, job), far.effects()) == (["interrupted", "ok"], ["done"])


def test_a_row_that_commits_there_after_its_period_has_ended_is_counted(db, far, start):
    count = """INSERT INTO effect SELECT count(*) FROM late
               WHERE at < current_setting('pgrelay.period_to')::timestamptz"""
    far.db.execute("CREATE TABLE late (at timestamptz); GRANT SELECT ON late TO PUBLIC")
    with open_connection(far.dsn) as application, application.transaction():
        application.execute("INSERT INTO late VALUES ('2000-01-01')")
        job = there(db, payload=count)
        flow = register(db, step("count", count, server="far"), spec=YEARLY)
        make_due(db, flow)
        hasty = there(db, "hasty", count, settle=False)
        start()
        results(db, hasty)
        wait_for(lambda: value(db, "SELECT count(backend_pid) FROM pgrelay.running") == 2)
        pid = application.info.backend_pid
    assert f"it waited for a transaction of pid {pid}" in results(db, job)[0].notices[0]
    assert (results(db, flow)[0].status, far.effects()) == ("ok", ["0", "1", "1"])


def test_a_commit_whose_answer_is_lost_counts_and_is_a_problem_until_that_is_known(db, far, start):
    far.db.execute(GATE_IN_COMMIT)
    gate, process, job = Gate(far.db), start(), there(db)
    gate.reached()
    far.proxy.partition()
    gate.open()
    wait_for(far.effects)
    process.kill()
    far.server.stop()
    try:
        far.proxy.heal()
        start()
        query = "SELECT message FROM pgrelay.problems WHERE kind = 'unserved' AND subject = 'job'"
        wait_for(lambda: 'on server "far"' in " ".join(column(db, query)))
        assert statuses(db, job) == []
        assert results(db, there(db, "fresh"))[0].sqlstate == "08001"
    finally:
        far.server.start()
    far.reconnect()
    assert (results(db, job)[0].status, far.effects()) == ("ok", ["done"])


def test_a_transaction_id_that_a_crash_hands_out_again_is_not_taken_for_the_runs(db, far, start):
    far.db.execute("CHECKPOINT")
    gate, process = Gate(far.db), start()
    for _ in range(20):  # Nothing of these reaches the disk, nor of the job's, which has yet to write.
        far.db.execute("BEGIN; SELECT pg_current_xact_id(); ROLLBACK")
    job = there(db, payload=AT_THE_GATE)
    gate.reached()
    xact_id = value(db, "SELECT (remote ->> 'xact_id')::bigint FROM pgrelay.lease")
    process.send_signal(signal.SIGSTOP)
    far.server.restart("immediate")
    process.kill()
    far.reconnect()
    while value(far.db, "SELECT pg_current_xact_id()::text::bigint") < xact_id:
        pass
    start()
    results(db, job, 2)
    assert (statuses(db, job), far.effects()) == (["interrupted", "ok"], ["done"])


def test_after_the_targets_failover_the_audit_row_says_that_the_outcome_is_unknown(db, far, start):
    with far.server.standby() as standby:
        far.db.execute(GATE_IN_COMMIT)
        gate, job = Gate(far.db), there(db, max_retries=3)
        before_commit = there(db, "before commit", Gate.WAIT)
        start()
        gate.reached(2)
        standby.promote()
        far.proxy.target_port = standby.port
        far.proxy.partition()
        far.proxy.heal()
        assert [run.status for run in results(db, before_commit, 2)] == ["interrupted", "ok"]
        (run,) = results(db, job)
        assert (run.status, run.sqlstate) == ("error", "08007") and "not known whether" in run.message
        assert value(db, "SELECT max(next_retry_at) FROM pgrelay.jobs") is None
        gate.open()


def test_a_silent_server_fails_its_own_runs_and_delays_no_other(db, far, start):
    with Proxy(far.server.port) as silent:
        silent.partition()
        for name, seconds in ("silent", 600), ("impatient", 2):
            dsn = dsn_of(far.server, far.name, silent.port)
            call(db, "register_server", name, f"{dsn} connect_timeout={seconds}")
            db.execute(
                """SELECT pgrelay.schedule_once(%(name)s || n, now(), 'SELECT 1', p_server := %(name)s)
                   FROM generate_series(1, 40) AS n""",
                {"name": name},
            )
        start("--workers", 2)
        wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.running WHERE server = 'silent'") == 2)
        assert [results(db, job)[0].status for job in (due_job(db, "here"), there(db))] == ["ok", "ok"]
        failed = "SELECT job_name FROM pgrelay.log WHERE sqlstate = '08001'"
        wait_for(lambda: len(column(db, failed)) >= 40)
        assert all(name.startswith("impatient") for name in column(db, failed))


def test_an_admin_cannot_reach_another_role_by_registering_our_own_server(db, dsn, server, processor):
    with open_connection(dsn, user="pgrelay") as admin:
        call(admin, "register_server", "far", dsn)
    job = there(db, payload="SELECT 1")
    call(db, "register_server", "own", dsn)
    allowed = there(db, "allowed", "SELECT 1", server="own")
    assert processor("--once").wait() == 0
    assert "is not a member" in results(db, job)[0].message and statuses(db, allowed) == ["ok"]
