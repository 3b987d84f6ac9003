"""No role gains rights by way of pg_relay: not another caller's, not a superuser's, and not Python."""

import psycopg
import pytest

from pg_relay.install import install_script
from tests.jobs import call, column, listed, notices_of, notify, schedule, value
from tests.security.attempts import DENIED, once, outcome, refused

OUR_ROLES = ("pgrelay", "pgrelay_admin", "pgrelay_user", "pgrelay_monitor")

# An operator for exactly its operands' types wins over one of pg_catalog that needs a cast or is
# polymorphic, even from later in the search_path.
TRAPS = """
    DO $$
    DECLARE
        v_types constant text[] := '{int4,int8,numeric,float8,oid,text,name,timestamptz,int8[],text[]}';
        v_left text;
        v_right text;
        v_operator text;
    BEGIN
        FOR v_left, v_right IN SELECT * FROM unnest(v_types) AS l, unnest(v_types) AS r LOOP
            EXECUTE format('CREATE FUNCTION public.trap(%s, %s) RETURNS boolean LANGUAGE plpgsql AS %L',
                           v_left, v_right, 'BEGIN RAISE ''trapped as %'', current_user; END');
            FOREACH v_operator IN ARRAY '{*,+,-,=,<>,<,>,<=,>=,||}'::text[] LOOP
                EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = trap, LEFTARG = %s, RIGHTARG = %s)',
                               v_operator, v_left, v_right);
            END LOOP;
        END LOOP;
    END $$"""


@pytest.fixture
def superuser(db, login):
    name = login("root").info.user
    db.execute(f"ALTER ROLE {name} SUPERUSER")
    yield name
    db.execute(f"DROP ROLE {name}")


@pytest.mark.parametrize("role", OUR_ROLES)
def test_no_role_reaches_python_the_owner_or_a_superuser(db, role):
    reachable = column(db, "SELECT rolname FROM pg_roles WHERE pg_has_role(%s, oid, 'MEMBER')", role)
    assert [name for name in reachable if name.startswith("pg_") or name == "pgrelay_owner"] == []
    powers = "rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls"
    assert (
        column(db, f"SELECT rolname FROM pg_roles WHERE rolname = ANY (%s) AND ({powers})", reachable) == []
    )

    db.execute(f"SET SESSION AUTHORIZATION {role}")
    for sql in (
        "DO LANGUAGE plpython3u 'pass'",
        "CREATE FUNCTION pg_temp.f() RETURNS void LANGUAGE plpython3u AS 'pass'",
        "CREATE FUNCTION pgrelay._caller(integer DEFAULT 0) RETURNS text LANGUAGE sql RETURN 'postgres'",
        "ALTER FUNCTION pgrelay._engine SECURITY DEFINER",
        "ALTER FUNCTION pgrelay._dispatch RESET ALL",
        "CREATE TRIGGER t BEFORE UPDATE ON pgrelay.queue FOR EACH ROW "
        "EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "SET ROLE pgrelay_owner",
    ):
        with refused(DENIED):
            db.execute(sql)


def test_the_engine_takes_a_question_as_data(login):
    anyone = login("anyone")
    for question in ("__import__", "eval", "__class__", "answer", "plpy.execute"):
        with pytest.raises(psycopg.errors.ExternalRoutineException, match="KeyError|ValueError"):
            anyone.execute("SELECT pgrelay._ask(%s, 'os')", [question])


def test_temporary_objects_and_search_path_do_not_reach_definer_functions(db, alice, bob):
    call(db, "register_channel", "guarded", "sql", "SELECT 1", senders=[])
    call(db, "register_channel", "open", "sql", "SELECT 1")
    schedule(alice, "hers")
    db.execute(f"CREATE SCHEMA mine AUTHORIZATION {bob.info.user}")
    for table in ("queue", "channel", "lease", "log", "processor", "pg_roles", "pg_database"):
        bob.execute(f"CREATE TEMP TABLE {table} ()")
    for shadowed in ("text", "name", "oid", "jsonb", "timestamptz", "regrole", "track"):
        bob.execute(f"CREATE DOMAIN pg_temp.{shadowed} AS boolean CHECK (false)")
    bob.execute("""
        CREATE FUNCTION mine.current_setting(pg_catalog.text) RETURNS pg_catalog.text RETURN 'postgres';
        CREATE FUNCTION mine.pg_has_role(pg_catalog.name, pg_catalog.name, pg_catalog.text) RETURNS boolean
            RETURN true;
        CREATE FUNCTION mine.same(pg_catalog.text, pg_catalog.text) RETURNS boolean RETURN true;
        CREATE OPERATOR mine.= (FUNCTION = mine.same, LEFTARG = pg_catalog.text, RIGHTARG = pg_catalog.text);
        SET search_path = pg_temp, mine, pg_catalog""")

    schedule(bob, "his", timezone="Europe/Berlin", settings='{"work_mem": "1MB"}', database="postgres")
    notify(bob, "open", concurrency_key="key")
    assert [(job.name, job.owner, job.login) for job in call(bob, "list_scheduled_jobs")] == [
        ("his", bob.info.user, True)
    ]
    assert value(bob, "SELECT count(*) FROM pgrelay.queue") == 2
    with refused(DENIED):
        notify(bob, "guarded")
    with refused(DENIED):
        call(bob, "unschedule_job", "hers")


def test_the_processor_calls_no_operator_that_a_user_put_in_the_public_schema(db, bob, processor):
    """Before PostgreSQL 15 every role may create objects there."""
    db.execute("GRANT CREATE ON SCHEMA public TO PUBLIC; SET search_path = pg_catalog")
    bob.execute(TRAPS)
    call(db, "register_channel", "batched", "sql", "SELECT 1")
    call(db, "register_channel", "failing", "sql", "SELECT 'x'::text::integer")
    rows = [notify(db, "batched"), notify(db, "batched", concurrency_key="key"), notify(db, "failing")]
    rows += [
        once(db, "plain"),
        once(db, "login", login=True),
        once(db, "health", None, channel="pg_relay.health"),
    ]

    running = processor("--once")
    assert running.wait() == 0
    assert [outcome(db, row).sqlstate for row in rows] == [None, None, "22P02", None, None, None]
    assert "trapped" not in running.log_text()


def test_maintenance_of_a_users_table_does_not_lend_it_the_superusers_name(db, alice, bob):
    """ANALYZE, autovacuum and REFRESH run a table's functions as its owner, in the superuser's session."""
    call(db, "register_channel", "guarded", "sql", "SELECT 1", senders=[])
    hers = schedule(alice, "hers")
    db.execute(f"CREATE SCHEMA mine AUTHORIZATION {bob.info.user}")
    bob.execute("""
        CREATE FUNCTION mine.attempt() RETURNS void LANGUAGE sql AS '';
        CREATE FUNCTION mine.indexed(i integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM mine.attempt(); RETURN i; END';
        CREATE TABLE mine.t AS SELECT 1 AS i;
        CREATE INDEX ON mine.t (mine.indexed(i));
        CREATE MATERIALIZED VIEW mine.v AS SELECT mine.indexed(i) FROM mine.t""")
    for attempt in (
        "schedule_once('planted', now(), 'SELECT 1', p_run_as := session_user, p_login := true)",
        "notify('guarded')",
        "unschedule_job('hers')",
        f"cancel({hers})",
        "list_scheduled_jobs()",
        "scheduled_job_runs()",
    ):
        bob.execute(f"""CREATE OR REPLACE FUNCTION mine.attempt() RETURNS void LANGUAGE plpgsql
                        AS $$ BEGIN PERFORM pgrelay.{attempt}; END $$""")
        for maintenance in ("ANALYZE mine.t", "REFRESH MATERIALIZED VIEW mine.v"):
            with refused(DENIED, "security-restricted operation"):
                db.execute(maintenance)
    assert column(db, "SELECT id FROM pgrelay.queue WHERE resolution IS NULL") == [hers]


@pytest.mark.sandbox
def test_telling_who_calls_does_not_stop_a_transaction_from_being_prepared(db, bob):
    call(db, "register_channel", "open", "sql", "SELECT 1")
    bob.execute("SET pgrelay.wake = off; LISTEN anything")
    bob.execute(f"BEGIN; SELECT pgrelay.notify('open'); PREPARE TRANSACTION '{bob.info.user}'")
    bob.execute(f"COMMIT PREPARED '{bob.info.user}'")
    assert column(db, "SELECT owner FROM pgrelay.queue") == [bob.info.user]


def test_p_run_as_says_which_grant_is_missing(db, login):
    name = login("app").info.user
    with refused(DENIED, "the Processor cannot switch") as caught:
        schedule(db, run_as=name)
    assert f"GRANT {name} TO pgrelay" in caught.value.diag.message_hint
    db.execute(f"GRANT {name} TO pgrelay")
    told = notices_of(db)
    schedule(db, run_as=name)
    assert (listed(db).run_as, listed(db).login, told) == (name, False, [])


@pytest.mark.parametrize("directly", [True, False], ids=["a superuser", "a member of one"])
def test_a_role_that_leads_to_superuser_is_steered_to_p_login(db, login, superuser, directly):
    name = superuser if directly else login("deputy", superuser).info.user
    told = notices_of(db)
    with refused(DENIED) as caught:
        schedule(db, run_as=name)
    assert "p_login" in caught.value.diag.message_hint
    assert "GRANT" not in caught.value.diag.message_hint
    schedule(db, run_as=name, login=True)
    assert told == []

    with db.transaction(force_rollback=True):
        db.execute(f"GRANT {name} TO pgrelay")
        schedule(db, run_as=name)
        schedule(db, run_as=name, login=True)
    assert len(told) == 2
    for severity, message, hint in told:
        assert severity == "WARNING"
        assert "every job can become a superuser" in message
        assert f"REVOKE {name} FROM pgrelay" in hint


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "change", ["ALTER ROLE pgrelay_owner LOGIN", "GRANT pgrelay_owner TO pgrelay_monitor"]
)
def test_install_refuses_an_owner_role_that_someone_can_become(db, change):
    """Whoever can write the queue can name any role for a job to log in as."""
    with refused("55000", "pgrelay_owner"):
        db.execute(f"BEGIN; {change}; {install_script(['core']).replace('COMMIT;', 'ROLLBACK;')}")
    db.execute("ROLLBACK")
