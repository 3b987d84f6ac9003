"""Every kind of work gets done in a database whose defaults a Processor must not depend on."""

import re
from datetime import datetime

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.support import open_connection, temporary_database, wait_for

DEFAULTS = {
    "isolation": ["default_transaction_isolation = serializable", "default_transaction_deferrable = on"],
    "timeouts": [
        "statement_timeout = '100ms'",
        "lock_timeout = '1ms'",
        "idle_in_transaction_session_timeout = '100ms'",
        "idle_session_timeout = '100ms'",
    ],
    "formats": [
        'search_path = "Odd, one", trap, pg_catalog',
        "DateStyle = 'German, DMY'",
        "IntervalStyle = sql_standard",
        "TimeZone = 'Asia/Kathmandu'",
        "extra_float_digits = -15",
        "standard_conforming_strings = off",
        "array_nulls = off",
        "transform_null_equals = on",
        "client_encoding = SJIS",
        "client_min_messages = error",
    ],
}
OWN_SETTINGS = (
    "-c default_transaction_isolation=read\\ committed -c statement_timeout=0 -c lock_timeout=0 "
    "-c idle_session_timeout=0 -c search_path=public -c DateStyle=ISO -c extra_float_digits=1 "
    "-c standard_conforming_strings=on"
)
TEXT = "Grüße, 'señor' \\n"

SETUP = """
    CREATE SCHEMA "Odd, one";
    CREATE SCHEMA trap;
    CREATE FUNCTION trap.clock_timestamp() RETURNS timestamptz LANGUAGE sql RETURN NULL::timestamptz;
    CREATE FUNCTION trap.now() RETURNS timestamptz LANGUAGE sql RETURN NULL::timestamptz;
    CREATE TABLE public.done (what text, payload text, due timestamptz);
    CREATE FUNCTION public.work(what text, payload text, seconds float8) RETURNS void LANGUAGE sql AS $$
        SELECT pg_sleep(seconds);
        INSERT INTO public.done VALUES (what, payload, current_setting('pgrelay.scheduled_for')::timestamptz)
    $$;
    GRANT USAGE ON SCHEMA trap, "Odd, one" TO PUBLIC;
    ALTER TABLE public.done OWNER TO pgrelay;
    GRANT ALL ON public.done TO PUBLIC;
"""


def connect_plainly(dsn):
    return open_connection(dsn, options=OWN_SETTINGS, client_encoding="UTF8")


def rows(db, sql):
    return db.execute(sql).fetchall()


def queue_every_kind_of_work(db, due):
    db.execute(SETUP)
    for channel, seconds, limit in [("größe's\\", 0, None), ("slow", 0.2, None), ("limited", 0.2, 1)]:
        db.execute(
            "SELECT pgrelay.register_channel(%s, 'sql', %s, p_max_concurrency := %s)",
            [channel, f"SELECT public.work('event', $1, {seconds})", limit],
        )
        db.execute("SELECT pgrelay.notify(%s, %s, %s)", [channel, TEXT, due])
    notify = (
        "SELECT pgrelay.notify('größe''s\\', %s, %s, p_concurrency_key := %s) FROM generate_series(1, %s)"
    )
    db.execute(notify, [TEXT, due, None, 50])
    db.execute(notify, [TEXT, due, "clé", 5])
    sql = f"SELECT public.work('job', $text${TEXT}$text$, 0.2)"
    once = "SELECT pgrelay.schedule_once(%s, %s, %s, {})"
    db.execute(once.format("p_detached := false"), ["früh", due, sql])
    db.execute(once.format("p_detached := true"), ["detached", due, sql])
    db.execute(once.format("p_login := true"), ["login", due, sql])
    db.execute(once.format("p_channel := 'slow'"), ["channel", due, TEXT])
    db.execute("SELECT pgrelay.schedule_once('fails', now(), 'SELECT ''größer''::int')")
    db.execute("SELECT pgrelay.schedule_job('cron', '* * * * * *', 'VACUUM public.done')")
    db.execute("SELECT pgrelay.schedule_job('interval', '1 second', p_channel := 'pg_relay.health')")


def assert_it_all_gets_done(db, dsn, processor):
    due = datetime.fromisoformat("2025-03-04T05:06:07.890123+00:00")
    queue_every_kind_of_work(db, due)
    running = [processor(dsn=dsn), processor(dsn=dsn)]
    waiting = """SELECT FROM pgrelay.queue
                 WHERE resolved_at IS NULL AND (spec IS NULL OR run_count < 2 OR last_status IS NULL)"""
    wait_for(lambda: not rows(db, waiting) and rows(db, "SELECT processors FROM pgrelay.health()") == [(2,)])
    assert [each.stop() for each in running] == [0, 0]

    assert rows(db, "SELECT what, payload, due, count(*) FROM done GROUP BY 1, 2, 3 ORDER BY 1") == [
        ("event", TEXT, due, 59),
        ("job", TEXT, due, 3),
    ]
    assert rows(db, "SELECT job_name, message FROM pgrelay.log WHERE status = 'error'") == [
        ("fails", 'invalid input syntax for type integer: "größer"')
    ]
    # A slow machine can make a batch give its events a run of their own; nothing else may be interrupted.
    assert not rows(db, "SELECT FROM pgrelay.log WHERE status = 'interrupted' AND job_name IS NOT NULL")
    assert not rows(
        db, "SELECT FROM pgrelay.log WHERE finished_at < started_at OR started_at < scheduled_for"
    )
    assert all("lost the control connection" not in each.log_text() for each in running)


@pytest.mark.parametrize("kind", DEFAULTS)
def test_work_gets_done_whatever_the_database_sets(dsn, processor, kind):
    with connect_plainly(dsn) as db:
        for setting in DEFAULTS[kind]:
            db.execute(f"ALTER DATABASE {conninfo_to_dict(dsn)['dbname']} SET {setting}")
        assert_it_all_gets_done(db, dsn, processor)


def test_work_gets_done_in_a_latin1_database(server, processor):
    with temporary_database(server.dsn(), "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0") as dsn:
        install(psycopg_client(dsn))
        with connect_plainly(dsn) as db:
            assert_it_all_gets_done(db, dsn, processor)


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_an_application_may_queue_work_at_any_isolation_level(db, connect, processor, isolation):
    db.execute("SELECT pgrelay.register_channel('c', 'sql', 'SELECT 1')")
    first, second = connect(), connect()
    for name, connection in [("a", first), ("b", second)]:
        connection.execute(f"BEGIN ISOLATION LEVEL {isolation}")
        connection.execute("SELECT pgrelay.notify('c', %s, p_concurrency_key := 'k')", [name])
    first.execute("SELECT pgrelay.schedule_once('once', now(), 'SELECT 1')")
    first.execute("COMMIT")
    second.execute("COMMIT")
    assert processor("--once").wait() == 0
    assert rows(db, "SELECT status, count(*) FROM pgrelay.log GROUP BY 1") == [("ok", 3)]


def test_no_function_depends_on_standard_conforming_strings(db, dsn):
    install(psycopg_client(dsn), ["cron"])
    bodies = db.execute("""
        SELECT proname, prosrc FROM pg_proc JOIN pg_language AS l ON l.oid = prolang
        WHERE pronamespace::regnamespace::text IN ('pgrelay', 'cron') AND lanname IN ('sql', 'plpgsql')""")
    literal = re.compile(r"--.*|(E?)'([^']*)'")
    escaped = [(name, e) for name, body in bodies for e, text in literal.findall(body) if "\\" in text]
    assert escaped and [name for name, e in escaped if not e] == []
