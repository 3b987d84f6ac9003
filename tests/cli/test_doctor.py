"""Each fault is made on a real server; where the fix is SQL, the test applies what the doctor printed."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import SandboxError, Server, find_postgres
from tests.install.catalog import catalog
from tests.support import open_connection


@pytest.fixture
def complaints(ask):
    return lambda **options: [finding for finding in ask("doctor", **options) if finding["level"] != "ok"]


def test_a_sound_installation_has_no_complaints(cli, complaints, schedule, present, role):
    schedule("close", run_as=role(), login=True)
    present()
    assert complaints(user=role("pgrelay_monitor")) == []
    result = cli("doctor", user="pgrelay")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "0 problems, 0 warnings.")


def test_the_first_steps_are_pointed_out_in_turn(cli, complaints, dsn, empty_dsn):
    for target, check, fix in [
        (make_conninfo(dsn, dbname="missing"), "connection", "--dsn"),
        (empty_dsn, "installed", "pg_relay install"),
        (dsn, "processors", "pg_relay run"),
    ]:
        (finding,) = complaints(dsn=target)
        assert (finding["check"], finding["level"], fix in finding["fix"]) == (check, "problem", True)
    assert cli("doctor").exit_code == 1


@pytest.fixture
def restored_roles(db):
    """Our roles belong to the whole server, so a fault left in them would fail every later test."""
    yield
    db.execute("""
        RESET ROLE;
        ALTER ROLE pgrelay LOGIN NOSUPERUSER VALID UNTIL 'infinity';
        REVOKE postgres FROM pgrelay;
        GRANT pgrelay_admin TO pgrelay;
        ALTER ROLE pgrelay_owner NOLOGIN;
        GRANT pg_read_all_stats TO pgrelay_owner""")


@pytest.mark.sandbox
@pytest.mark.usefixtures("restored_roles")
def test_printed_sql_mends_the_fault(complaints, db, schedule, present, role):
    owner, switched, logged_in = role("pgrelay_user"), role(), role()
    db.execute(f"GRANT {switched} TO pgrelay; GRANT {logged_in} TO {owner}")
    schedule("switches", run_as=switched)
    db.execute(f"SET ROLE {owner}")
    schedule("logs in", run_as=logged_in)
    db.execute("RESET ROLE; SELECT pgrelay.register_channel('it''s', 'sql', 'SELECT 1')")
    present()
    for fault, check in [
        ("ALTER ROLE pgrelay NOLOGIN", "roles"),
        ("ALTER ROLE pgrelay SUPERUSER", "roles"),
        ("ALTER ROLE pgrelay VALID UNTIL '2000-01-01'", "roles"),
        ("GRANT postgres TO pgrelay", "roles"),
        (f"GRANT {role('postgres')} TO pgrelay", "roles"),
        ("REVOKE pgrelay_admin FROM pgrelay", "roles"),
        ("ALTER ROLE pgrelay_owner LOGIN", "roles"),
        ("REVOKE pg_read_all_stats FROM pgrelay_owner", "roles"),
        ("ALTER TABLE pgrelay.retention OWNER TO postgres", "grants"),
        (f"REVOKE {switched} FROM pgrelay", "job_roles"),
        (f"REVOKE {logged_in} FROM {owner}", "job_roles"),
        (f"REVOKE pgrelay_user FROM {owner}", "job_roles"),
        (f"ALTER ROLE {owner} NOINHERIT; REVOKE pgrelay_user FROM {owner}", "job_roles"),
        (f"ALTER ROLE {logged_in} NOLOGIN", "job_roles"),
        ("SELECT pgrelay.pause_channel('it''s')", "channels"),
        (f"REVOKE CONNECT ON DATABASE {db.info.dbname} FROM PUBLIC", "roles"),
    ]:
        db.execute(fault)
        found = complaints()
        for finding in found:
            if ";" in finding["fix"]:
                db.execute(finding["fix"])
        assert found and found[0]["check"] == check, (fault, found)
    assert complaints() == []


def test_removing_the_companion_under_a_job_is_pointed_out_at_once(cli, complaints, db, dsn, present):
    db.execute("SELECT pgrelay.schedule_job('close', pgrelay.month_end('2330'), 'SELECT 1')")
    present()
    assert "will stop when they are next due (1): close" in cli("uninstall", "--parts", "schedule").output
    assert [(found["check"], "close" in found["message"]) for found in complaints()] == [("specs", True)]
    install(psycopg_client(dsn), ["schedule"])
    assert complaints() == []


def test_installing_again_mends_privileges(complaints, db, dsn, present):
    present()
    db.execute("GRANT EXECUTE ON FUNCTION pgrelay.claim TO PUBLIC")
    db.execute("REVOKE EXECUTE ON FUNCTION pgrelay._poll FROM pgrelay")
    opened, closed = complaints()
    assert "claim" in opened["message"] and "_poll" in closed["message"]
    install(psycopg_client(dsn), "core schedule")
    assert complaints() == []


def test_every_privilege_that_the_install_gave_is_checked(complaints, db, present):
    present()
    for fault, named, level in [
        ("REVOKE EXECUTE ON FUNCTION pgrelay._limit_batch FROM pgrelay", "_limit_batch", "problem"),
        ("REVOKE EXECUTE ON FUNCTION pgrelay._next_run_in FROM pgrelay_owner", "_next_run_in", "problem"),
        ("REVOKE SELECT ON pgrelay.log FROM pgrelay_user", "pgrelay.log", "problem"),
        ("REVOKE USAGE ON SCHEMA pgrelay FROM PUBLIC", "USAGE on pgrelay for", "problem"),
        ("REVOKE USAGE ON TYPE pgrelay.schedule FROM PUBLIC", "pgrelay.schedule", "problem"),
        ("GRANT UPDATE ON pgrelay.queue TO PUBLIC", "pgrelay.queue", "problem"),
        ("GRANT SELECT ON pgrelay.queue TO pgrelay_monitor", "pgrelay_monitor", "warning"),
        ("ALTER SEQUENCE pgrelay.log_id_seq OWNER TO CURRENT_USER", "log_id_seq", "problem"),
        ("ALTER FUNCTION pgrelay.notify OWNER TO CURRENT_USER", "pgrelay.notify", "problem"),
    ]:
        db.execute(fault)
        (finding,) = [each for each in complaints() if each["check"] == "grants"]
        assert (named in finding["message"], finding["level"]) == (True, level), fault
        db.execute(finding["fix"])
    assert complaints() == []


@pytest.mark.sandbox
@pytest.mark.parametrize("flags", [["--no-owner"], ["--no-owner", "--no-acl"]])
def test_its_advice_mends_a_restore_without_owners(complaints, server, db, dsn, empty_dsn, schedule, flags):
    schedule("close")
    server.run("pg_dump", "--format=custom", "--file", db.info.dbname, dsn)
    server.run("pg_restore", "--exit-on-error", *flags, "--dbname", empty_dsn, db.info.dbname)
    found = complaints(dsn=empty_dsn)
    assert {each["fix"] for each in found if each["check"] == "grants"} == {
        "Run pg_relay install again as a superuser."
    }
    install(psycopg_client(empty_dsn))
    assert catalog(empty_dsn) == catalog(dsn)
    assert "grants" not in [each["check"] for each in complaints(dsn=empty_dsn)]


def test_a_superuser_is_not_told_to_grant_itself_a_role(complaints, db, present):
    present()
    db.execute("ALTER TABLE pgrelay.queue OWNER TO CURRENT_USER")
    fixes = [each["fix"] for each in complaints()]
    assert len(fixes) > 1 and not [fix for fix in fixes if "pgrelay_monitor" in fix]


@pytest.mark.sandbox
def test_the_install_and_doctor_name_a_role_whose_dump_fails(cli, complaints, server, db, dsn, present, role):
    backup = role("pg_read_all_data")
    present()
    db.execute("SELECT pgrelay.schedule_job('month-end', '@monthly', 'SELECT 1')")
    with pytest.raises(SandboxError, match="row-level security"):
        server.run("pg_dump", make_conninfo(dsn, user=backup))
    (finding,) = complaints()
    assert backup in finding["message"] and finding["fix"] in cli("install").stderr

    db.execute(finding["fix"])
    assert "month-end" in server.run("pg_dump", make_conninfo(dsn, user=backup))
    assert complaints() == []


@pytest.mark.sandbox
def test_the_advice_overrides_the_options_of_an_earlier_grant(complaints):
    add = "SELECT pgrelay.schedule_job('close', '@daily', 'SELECT 1', p_run_as := 'app')"
    with Server(find_postgres(16)) as server, open_connection(server.dsn()) as db:
        install(psycopg_client(server.dsn()), "core")
        db.execute("CREATE ROLE app LOGIN; CREATE ROLE alice LOGIN IN ROLE app, pgrelay_user")
        db.execute("GRANT app TO pgrelay WITH SET FALSE")
        with pytest.raises(psycopg.errors.InsufficientPrivilege) as refused:
            db.execute(add)
        db.execute(refused.value.diag.message_hint.removeprefix("Run ").partition(",")[0])
        db.execute(f"{add}; SET ROLE alice; {add.replace('close', 'hers')}; RESET ROLE")

        def faults():
            return [each for each in complaints(dsn=server.dsn()) if each["check"].endswith("roles")]

        for fault in (
            "GRANT app TO pgrelay WITH SET FALSE",
            "GRANT app TO alice WITH SET FALSE",
            "GRANT pgrelay_user TO alice WITH INHERIT FALSE",
            "GRANT pgrelay_admin TO pgrelay WITH INHERIT FALSE",
            "GRANT pg_read_all_stats TO pgrelay_owner WITH INHERIT FALSE",
        ):
            db.execute(fault)
            db.execute(faults()[0]["fix"])
            assert faults() == [], fault


def test_logins_are_tried_when_run_as_the_processor(complaints, db, schedule, present, role):
    limited, dropped = role(), role()
    schedule("limited", run_as=limited, login=True)
    schedule("dropped", run_as=dropped, login=True)
    db.execute(f"ALTER ROLE {limited} CONNECTION LIMIT 0; DROP ROLE {dropped}")
    present()
    gone, refused = complaints(user="pgrelay")
    assert f"role {dropped} does not exist" in gone["message"]
    assert "Job limited" in refused["message"] and "too many connections" in refused["message"]
    assert complaints() == [gone]


def test_zones_and_versions_that_differ(complaints, db, schedule, present):
    schedule("interval", "5 minutes")
    schedule("zoned", "0 2 * * *", timezone="UTC")
    schedule("value", "every day at 02:00")
    present("Asia/Tokyo")
    assert complaints() == []

    schedule("nightly", "0 2 * * *")
    (zone,) = complaints()
    assert (zone["level"], zone["message"].endswith("Asia/Tokyo: nightly.")) == ("warning", True)

    present("UTC", version="0.0.1")
    db.execute("UPDATE pgrelay._installed_part SET version = '0.0.1'")
    assert [(each["check"], each["level"]) for each in complaints()] == [
        ("installed", "warning"),
        ("processors", "warning"),
        ("zones", "problem"),
    ]


def test_any_spec_that_follows_the_zone_is_at_stake_when_processors_disagree(complaints, schedule, present):
    schedule("early", "*/15 0-6 * * *")
    present("UTC")
    present("Asia/Tokyo")
    assert [(each["level"], "early" in each["message"]) for each in complaints()] == [("problem", True)]


def test_late_failed_and_fruitless_runs(complaints, db, schedule, processor, present):
    db.execute("CREATE VIEW orders AS SELECT; ALTER VIEW orders OWNER TO pgrelay")
    schedule("vacuum", sql="VACUUM orders")
    schedule("bad job", sql="SELECT 1 / 0")
    db.execute("SELECT pgrelay.run_job_now(name) FROM pgrelay.list_scheduled_jobs()")
    assert processor("--once").wait() == 0
    schedule("late", detached=True)
    db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '5 minutes' WHERE job_name = 'late'")
    present()
    db.execute("UPDATE pgrelay.processor SET served_since = now() - interval '1 hour', reported_at = now()")
    late, failed, fruitless = complaints()
    assert "late by 5m" in late["message"] and "--detached-workers" in late["fix"]
    assert "division by zero" in failed["message"] and "pg_relay runs 'bad job'" in failed["fix"]
    assert '"orders"' in fruitless["message"] and "pg_relay runs vacuum" in fruitless["fix"]


@pytest.fixture(scope="module")
def strict_server():
    """Authenticates as a stock Debian server does, except for the superuser."""
    with Server() as server:
        rules = [
            "local all,replication postgres trust",
            "local all all peer",
            "host all all all scram-sha-256",
        ]
        (server.data_dir / "pg_hba.conf").write_text("\n".join(rules))
        server.restart()
        install(psycopg_client(server.dsn()), "core")
        yield server


@pytest.mark.sandbox
def test_it_leads_the_way_through_password_authentication(strict_server, complaints, tmp_path):
    passwords = tmp_path / "pgpass"
    passwords.touch(0o600)
    env = {"PGPASSFILE": str(passwords), "PGPASSWORD": None, "PGUSER": None}
    by_socket = strict_server.dsn(user="pgrelay")
    assert "host=localhost" in complaints(dsn=by_socket, env=env)[0]["fix"]
    assert "user=pgrelay" in complaints(dsn=f"host=127.0.0.1 port={strict_server.port}", env=env)[0]["fix"]
    assert r"\password pgrelay" in complaints(dsn=strict_server.dsn(), env=env)[0]["fix"]

    # With one password for both roles, the login would succeed if the doctor lent its own.
    with open_connection(strict_server.dsn()) as db:
        db.execute("ALTER ROLE pgrelay PASSWORD 'same'; CREATE ROLE app LOGIN PASSWORD 'same'")
        db.execute(
            "SELECT pgrelay.schedule_job('j', '1 year', 'SELECT 1', p_run_as := 'app', p_login := true)"
        )
    by_tcp = make_conninfo(by_socket, host="127.0.0.1", password="same")
    _, login = complaints(dsn=by_tcp, env=env)
    assert (login["check"], "password file" in login["fix"]) == ("job_roles", True)
    passwords.write_text("*:*:*:app:same\n")
    assert [each["check"] for each in complaints(dsn=by_tcp, env=env)] == ["processors"]


@pytest.mark.sandbox
def test_a_standby_is_called_one(strict_server, cli, complaints):
    with strict_server.standby({"autovacuum": "off"}) as standby:
        assert [each["check"] for each in complaints(dsn=standby.dsn())] == ["server", "autovacuum"]
        assert "this server is a standby" in cli("status", dsn=standby.dsn()).stdout
