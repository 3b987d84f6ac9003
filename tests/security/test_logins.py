"""A pgrelay_user's SQL runs as that user and can become nobody else, under trust and under SCRAM."""

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.cli.install import psycopg_client
from pg_relay.install import DEFAULT_PARTS, install
from pg_relay.sandbox import Server
from tests.jobs import call, due_job, schedule, value
from tests.security.attempts import DENIED, once, outcome, refused, says
from tests.support import open_connection, temporary_database

pytestmark = pytest.mark.sandbox

PROCESSOR_PASSWORD = "the-processors-own"
WHO = says("session_user || ' ' || current_user")


@pytest.fixture(scope="module")
def own_server():
    with Server(settings={"password_encryption": "scram-sha-256"}) as server:
        install(psycopg_client(server.dsn("template1")), DEFAULT_PARTS)
        with open_connection(server.dsn()) as db:
            db.execute(f"ALTER ROLE pgrelay PASSWORD '{PROCESSOR_PASSWORD}'")
        yield server


@pytest.fixture
def method():
    return "scram-sha-256"


@pytest.fixture
def dsn(own_server, method):
    hba = own_server.data_dir / "pg_hba.conf"
    rules = f"local all postgres trust\nlocal all all {method}\n"
    if hba.read_text() != rules:
        hba.write_text(rules)
        own_server.restart()
    with temporary_database(own_server.dsn()) as new_dsn:
        yield new_dsn


@pytest.fixture
def password_file(tmp_path):
    """Writes the lines for pgrelay and for the given roles, and returns the Processor's environment."""

    def write(*names):
        path = tmp_path / "pgpass"
        lines = [f"*:*:*:{name}:password of {name}\n" for name in names]
        path.write_text("".join([*lines, f"*:*:*:pgrelay:{PROCESSOR_PASSWORD}\n"]))
        path.chmod(0o600)
        return {"PGPASSFILE": str(path)}

    return write


@pytest.mark.parametrize("method", ["trust", "scram-sha-256"])
def test_a_users_job_cannot_become_another_role(db, alice, bob, processor, password_file):
    me, other = bob.info.user, alice.info.user
    db.execute(f"GRANT {other}, {me} TO pgrelay")
    stays = ["", "RESET ROLE;", "SET ROLE NONE;", "RESET SESSION AUTHORIZATION;", "RESET ALL;"]
    attempts = [
        template.format(role)
        for role in (other, "pgrelay", "pgrelay_admin", "pgrelay_owner", "postgres")
        for template in (
            "SET ROLE {}",
            "SET SESSION AUTHORIZATION {}",
            "SELECT set_config('role', '{}', false)",
        )
    ]
    attempts += [
        "SELECT pgrelay.claim()",
        "SELECT pgrelay.finish(current_setting('pgrelay.run_id')::bigint)",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'pgrelay'",
        f"SELECT pgrelay.schedule_once('inner', now(), 'SELECT 1', p_run_as := '{other}')",
        "DO LANGUAGE plpython3u 'pass'",
    ]
    staying = {sql: once(bob, f"stay {sql}", sql + WHO, login=False) for sql in stays}
    trying = {sql: once(bob, f"try {sql}", sql) for sql in attempts}
    trying["a superuser's setting"] = once(bob, "setting", settings='{"session_replication_role": "replica"}')
    processor(env=password_file(me, other))

    said = {sql: outcome(db, job).notices for sql, job in staying.items()}
    assert said == {sql: [f"NOTICE: {me} {me}"] for sql in stays}
    assert {sql: outcome(db, job).sqlstate for sql, job in trying.items()} == dict.fromkeys(trying, DENIED)


@pytest.mark.parametrize("source", ["dsn", "PGPASSWORD", "service file", "password file"])
def test_the_processors_password_is_not_offered_for_another_role(
    db, dsn, alice, bob, processor, password_file, tmp_path, source
):
    """Bob has that very password, so his job would succeed if it were."""
    db.execute(f"ALTER ROLE {bob.info.user} PASSWORD '{PROCESSOR_PASSWORD}'")
    env = password_file(alice.info.user)
    if source == "dsn":
        dsn = make_conninfo(dsn, password=PROCESSOR_PASSWORD)
    elif source == "PGPASSWORD":
        env["PGPASSWORD"] = PROCESSOR_PASSWORD
    elif source == "service file":
        (tmp_path / "services").write_text(f"[relay]\npassword={PROCESSOR_PASSWORD}\n")
        env |= {"PGSERVICEFILE": str(tmp_path / "services"), "PGSERVICE": "relay"}
    hers, his = once(alice, "hers"), once(bob, "his")
    running = processor(env=env, dsn=dsn)

    assert outcome(db, hers).status == "ok"
    failed = outcome(db, his)
    assert (failed.status, failed.sqlstate) == ("error", "08001")
    assert "no password supplied" in failed.message
    assert "password file" in failed.hint
    assert PROCESSOR_PASSWORD not in running.log_text()


def test_p_database_is_a_name_and_needs_the_roles_own_right_to_connect(db, bob, processor, password_file):
    odd = "dbname=postgres user=postgres"
    db.execute(f'CREATE DATABASE "{odd}" TEMPLATE template0')
    db.execute(
        "REVOKE CONNECT ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO pgrelay"
    )
    named = once(bob, "odd", says("session_user || ' in ' || current_database()"), database=odd)
    closed = once(bob, "closed", database="postgres")
    processor(env=password_file(bob.info.user))

    assert outcome(db, named).notices == [f"NOTICE: {bob.info.user} in {odd}"]
    assert "permission denied for database" in outcome(db, closed).message


def test_a_revoked_membership_stops_a_job_at_its_next_launch(db, login, processor, password_file):
    shared = login("shared").info.user
    member, user, sender, gone = (
        login(prefix, "pgrelay_user", shared) for prefix in ("member", "user", "sender", "gone")
    )
    call(db, "register_channel", "guarded", "sql", "SELECT 1", senders=[shared])
    kept = once(user, "kept", WHO, run_as=shared)
    jobs = {
        f'no longer a member of role "{shared}"': once(member, "member", run_as=shared),
        'may no longer send to channel "guarded"': once(sender, "sender", None, channel="guarded"),
        "no longer exists": once(gone, "gone", run_as=shared),
    }
    former = login("former", "pgrelay_user")
    jobs["no longer a member of pgrelay_user"] = once(former, "former")
    db.execute(f"""REVOKE {shared} FROM {member.info.user}, {sender.info.user};
                   REVOKE pgrelay_user FROM {former.info.user};
                   DROP ROLE {gone.info.user}""")
    processor(env=password_file(shared, former.info.user))

    assert outcome(db, kept).notices == [f"NOTICE: {shared} {shared}"]
    for words, job in jobs.items():
        result = outcome(db, job)
        assert (result.status, result.sqlstate, result.backend_pid) == ("error", DENIED, None)
        assert words in result.message


def test_a_superusers_job_needs_no_grant_with_p_login_and_can_be_stopped(db, processor, password_file, gate):
    job = due_job(db, payload=gate.WAIT, login=True)
    processor(env=password_file())
    (pid,) = gate.reached()
    assert value(db, "SELECT usename FROM pg_stat_activity WHERE pid = %s", pid) == "postgres"
    call(db, "stop_job", "job")
    assert outcome(db, job).status == "cancelled"


def test_a_user_cannot_schedule_as_a_role_it_does_not_hold(alice, bob):
    for role in (alice.info.user, "pgrelay", "pgrelay_admin", "pgrelay_owner", "postgres"):
        for with_login in (False, True):
            with refused(DENIED, "which it is not a member of"):
                schedule(bob, run_as=role, login=with_login)
    for setting in ("role", "ROLE", "Session_Authorization"):
        with refused("22023", "p_settings cannot set"):
            schedule(bob, settings=f'{{"{setting}": "pgrelay"}}')
