"""What a run leaves behind, and shows while it lasts, for whoever has to find out what went wrong."""

import re

import pytest
from click.testing import CliRunner

from pg_relay.cli import main
from tests.jobs import Gate, call, due_job, history, make_due, notices_of, notify, results, value
from tests.support import wait_for

NESTED = """
    CREATE FUNCTION third() RETURNS integer LANGUAGE plpgsql AS 'BEGIN RETURN 1 / 0; END';
    CREATE FUNCTION second() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM third(); END';
    CREATE PROCEDURE first() LANGUAGE plpgsql AS 'BEGIN PERFORM second(); END'"""


def test_an_audit_row_keeps_the_context_and_the_last_notices(db, dsn, processor):
    db.execute(NESTED)
    call(db, "register_channel", "orders", "sql", "CALL first()")
    failures = [
        due_job(db, payload="CALL first()"),
        notify(db, "orders"),
        notify(db, "orders", concurrency_key="k"),
    ]
    chatty = due_job(
        db, "chatty", payload="DO $$ BEGIN FOR i IN 1..99 LOOP RAISE NOTICE '%', i; END LOOP; END $$"
    )
    db.execute("CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'")
    hinted = [
        due_job(db, sql, payload=f"SET work_mem = '8MB'; {sql}") for sql in ("VACUUM", "CALL commits()")
    ]
    assert processor("--once").wait() == 0
    for (row,) in (history(db, each) for each in failures):
        frames = [line.split()[2] for line in row.context.splitlines() if line.startswith("PL/pgSQL")]
        assert (frames, "pg_relay" in row.context) == (["third()", "second()", "first()"], False)
    notices = history(db, chatty)[0].notices
    assert notices[24:26] + notices[-2:] == ["NOTICE: 25", "... NOTICE: 75", "NOTICE: 99", "(49 more)"]
    assert all("p_settings" in history(db, each)[0].hint for each in hinted)
    assert (
        "context: PL/pgSQL function third()" in CliRunner().invoke(main, ["runs", "job", "--dsn", dsn]).stdout
    )


def test_status_and_running_show_the_blocker_the_usual_time_and_the_phase(db, dsn, processor):
    db.execute(f"""
        CREATE TABLE facts AS SELECT generate_series(1, 100000) AS n; ALTER TABLE facts OWNER TO pgrelay;
        CREATE TABLE orders AS SELECT 1 AS n; ALTER TABLE orders OWNER TO pgrelay;
        GRANT CREATE ON SCHEMA public TO pgrelay;
        CREATE FUNCTION gated(n integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN EXECUTE ''{Gate.WAIT}''; RETURN n; END'""")
    close = due_job(db, "close", payload=Gate.WAIT)
    processor()
    results(db, close)
    gate = Gate(db)
    call(db, "run_job_now", "close")
    due_job(db, "index", payload="CREATE INDEX ON orders (gated(n))")
    due_job(
        db, "vacuum", payload="VACUUM facts", settings='{"vacuum_cost_delay": 100, "vacuum_cost_limit": 1}'
    )
    gate.reached(2)

    progress = "SELECT json_object_agg(name, coalesce(progress, '')) FROM pgrelay.running"
    wait_for(lambda: value(db, progress).get("vacuum", "").startswith("VACUUM: scanning heap, "))
    assert value(db, progress)["index"].startswith("CREATE INDEX: building index")
    named = """SELECT a.application_name FROM pgrelay.running AS r
               JOIN pg_stat_activity AS a ON a.pid = r.backend_pid WHERE r.name = 'close'"""
    assert value(db, named) == "pg_relay job close"
    status = CliRunner().invoke(main, ["status", "--dsn", dsn]).stdout
    (line,) = [line for line in status.splitlines() if " close for " in line]
    assert "(usually " in line and line.endswith(f"blocked by pid {db.info.backend_pid}")


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("DO $$ BEGIN PERFORM length($1); END $$", "cannot see $1"),
        ("SELECT 1; SELEC 1", "SELEC"),
        ("NOTIFY orders, $1", "$1"),
        ("SELECT set_config('a.b', $1, true); DO $$ BEGIN EXECUTE 'SELECT $1' USING 1; END $$", None),
        ("CREATE TABLE made_later (); INSERT INTO made_later DEFAULT VALUES; COMMIT", None),
    ],
)
def test_an_action_that_can_only_fail_gets_a_warning_and_is_not_run(db, action, words):
    said = notices_of(db)
    call(db, "register_channel", "orders", "sql", action)
    assert [(level, words in message) for level, message, _ in said] == [("WARNING", True)] * bool(words)
    assert value(db, "SELECT to_regclass('made_later')") is None


def test_doctor_names_the_webhook_and_email_channels_with_no_retries(db, dsn):
    hook, mail = '{"url": "https://example.com/hook"}', '{"to": "ops@example.com"}'
    call(db, "register_channel", "hook-once", "webhook", hook, max_retries=0)
    call(db, "register_channel", "mail-once", "email", mail, max_retries=0)
    call(db, "register_channel", "hook-patient", "webhook", hook)
    call(db, "register_channel", "sql-once", "sql", "SELECT 1")
    said = " ".join(CliRunner().invoke(main, ["doctor", "--dsn", dsn]).stdout.split())
    assert re.findall(r"\w+-(?:once|patient)", said) == ["hook-once", "mail-once"]


def test_a_workflows_failed_period_can_be_resumed_after_the_logs_purge(db, processor):
    db.execute("CREATE SEQUENCE tries MINVALUE 0; GRANT USAGE ON tries TO pgrelay")
    steps = "ARRAY[pgrelay.step('only', 'SELECT 1 / nextval(''tries'')')]"
    job = value(db, f"SELECT pgrelay.schedule_workflow('flow', '1 hour', {steps}, p_catch_up := true)")
    make_due(db, job, "70 minutes")
    processor()
    assert [row.status for row in results(db, job, 2)] == ["error", "ok"]
    call(db, "purge_log", "0")
    hint = value(db, "SELECT hint FROM pgrelay.problems WHERE kind = 'missed'")
    db.execute(hint.partition("then run ")[2])
    wait_for(lambda: not value(db, "SELECT count(*) FROM pgrelay.problems"))
    assert value(db, "SELECT max(attempt) FROM pgrelay.runs") == 2
