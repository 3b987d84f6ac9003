"""What a server may be registered with, and who may use it."""

import uuid

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli import main
from pg_relay_server.dispatch.policy.remote import Restart, fate_of
from pg_relay_server.dispatch.protocol import RemoteBackend
from pg_relay_server.server_dsn import BadDsn, parameters_of
from tests.jobs import call, column, results, schedule
from tests.workflow.helpers import register, step
from verification.managed import PASSWORD, ROLE

DSN = "host=db.invalid user=jobs"


def test_a_dsn_is_read_as_libpq_reads_it():
    for dsn in [
        " host = db  port=6432\nuser='it\\'s me' dbname=a\\ b options='-c x=y' sslmode=verify-full ",
        "postgresql://me%40home@[::1]:6432,db2/caf%C3%A9?sslmode=require&options=-c%20x%3Dy",
        "postgres://db?user=me&ssl=true&keepalives=1&tcp_user_timeout=9000&client_encoding=UTF8",
        "postgresql:///app?host=%2Ftmp&user=me",
    ]:
        assert parameters_of(dsn) == conninfo_to_dict(dsn.strip())
    for dsn in (f"{DSN} password='${{ far }}'", "postgres://me:${PG_RELAY_SECRET_FAR}@db"):
        assert parameters_of(dsn)["password"] == "FAR"
    for dsn in (f"{DSN} password=''", "jdbc:postgresql://db.invalid?user=jobs&password="):
        assert parameters_of(dsn) == parameters_of(DSN)


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        (f"{DSN} password=hunter2", "holds a password"),
        (f"{DSN} hunter2=x PASSWORD='${{A}}hunter2'", "holds a password"),
        (f"{DSN} sslpassword=hunter2", "holds a password"),
        ("postgres://me:hunter2@db", "holds a password"),
        ("postgres://me@db?pass%77ord=hunter2", "holds a password"),
        ("jdbc:postgresql://db/app?user=me&password=hunter2", "holds a password"),
        ("postgres://me:12/hunter2@db", "malformed"),
        ("postgres://me:x@hunter2@db", "malformed"),
        ("me:hunter2@db", "malformed"),
        ("host=db user= password=hunter2", "malformed"),
        ("host=db;user=me;password=hunter2", "malformed"),
        ("host=db user=me;password=hunter2", "malformed"),
        (f"{DSN} dbname=postgres://me:hunter2@db", "malformed"),
        (f"{DSN} password='hunter2", "malformed"),
        (f"{DSN} service=ours", 'cannot have "service"'),
        (f"{DSN} dbname=${{A}}", "secret in"),
        (f"{DSN} port=five", 'invalid "port"'),
        (f"{DSN} sslmode=required", 'invalid "sslmode"'),
        (f"{DSN} host=other", "twice"),
        ("host=db", "no role"),
        ("", "no host"),
    ],
)
def test_a_bad_dsn_is_refused_with_the_cause_and_without_its_password(dsn, cause):
    with pytest.raises(BadDsn, match=cause) as refusal:
        parameters_of(dsn)
    assert "hunter2" not in refusal.value.message + refusal.value.hint


def test_a_refused_password_stays_out_of_the_servers_log(db, server):
    password = uuid.uuid4().hex
    db.execute("SET ROLE pgrelay")
    for statement in (
        f"SELECT pgrelay.register_server('', '{DSN} password={password}')",
        f"SELECT pgrelay.register_server('{DSN} password={password}', 'far')",
        f"DO $$ BEGIN PERFORM pgrelay.register_server('far', 'me:{password}@db'); END $$",
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            db.execute(statement)
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute(f"SELECT 1 / 0 -- {password}, to show that other errors are still logged")
    assert server.log_path.read_text(errors="replace").count(password) == 1


def test_mistakes_are_refused_when_they_are_registered(db):
    call(db, "register_server", "far", DSN)
    call(db, "register_channel", "work", "sql", "SELECT 1")
    register(db, step("a", server="far"))
    for cause, attempt in {
        "holds a password": lambda: call(db, "register_server", "x", f"{DSN} password=hunter2"),
        "name cannot have": lambda: call(db, "register_server", f"{DSN} password=hunter2", "x"),
        'role "nobody" does not': lambda: call(db, "register_server", "x", DSN, ["nobody"]),
        'Did you mean "far"': lambda: schedule(db, server="Far"),
        "not by a DSN": lambda: schedule(db, server=f"{DSN} password=hunter2"),
        "do not apply with p_server": lambda: schedule(db, server="far", login=True),
        "p_run_as and p_login do not": lambda: register(db, step("a"), server="far", run_as="pgrelay"),
        "do not apply with p_channel": lambda: schedule(db, server="far", channel="work"),
        'step "a": there is no server': lambda: register(db, step("a", server="near")),
        'step "a": database "x" does not': lambda: register(db, step("a", database="x")),
        "p_databases is empty": lambda: register(db, step("a", databases=" ")),
        "beside p_for_each": lambda: register(db, step("a", databases="%", for_each="SELECT 1")),
        "nothing to run": lambda: register(db, step("a", None, databases="%")),
        "has no SQL for p_server": lambda: register(db, step("a", channel="work", server="far")),
        "Jobs: flow.": lambda: call(db, "drop_server", "far"),
    }.items():
        with pytest.raises(psycopg.Error, match=cause) as refusal:
            attempt()
        assert "hunter2" not in str(refusal.value)
    call(db, "unschedule_job", "flow")
    call(db, "drop_server", "far")
    assert column(db, "TABLE pgrelay.servers") == []


def test_only_admins_and_its_users_may_see_and_use_a_server(db, connect, processor):
    name = f"user_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {name} LOGIN IN ROLE pgrelay_user")
    user = connect(name)
    call(db, "register_server", "theirs", DSN, [name])
    call(db, "register_server", "admins", DSN)
    assert [(row.name, row.dsn) for row in user.execute("TABLE pgrelay.servers")] == [("theirs", None)]
    job = schedule(user, server="theirs", database="only there")
    for attempt in (
        lambda: schedule(user, "other", server="admins"),
        lambda: call(user, "alter_job", "job", '{"server": "admins"}'),
        lambda: register(user, step("a", server="admins")),
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match='may not use server "admins"'):
            attempt()

    call(db, "register_server", "theirs", DSN)
    call(user, "run_job_now", "job")
    assert processor("--once").wait() == 0
    assert 'may not use server "theirs"' in results(db, job)[0].message


@pytest.mark.parametrize(
    ("status", "may_have_crashed", "restart", "fate"),
    [
        ("committed", False, None, "committed"),
        ("aborted", False, None, "ended"),
        ("in progress", False, None, None),
        (None, False, None, "unknown"),
        ("in progress", True, None, "ended"),
        ("committed", True, Restart(9_000_000, 101), "committed"),
        ("committed", True, Restart(9_000_000, 100), "ended"),
        ("committed", True, Restart(4_000_000, 50), "committed"),  # Only the statistics were reset.
        ("committed", True, None, "unknown"),
    ],
)
def test_the_fate_of_a_transaction(status, may_have_crashed, restart, fate):
    backend = RemoteBackend("far", "jobs", 7, 5_000_000, "1/1", "100")
    assert fate_of(backend, status, may_have_crashed, restart) == fate


@pytest.mark.sandbox
def test_an_import_does_not_offer_our_own_password_to_the_server(dsn, managed, tmp_path):
    source = f"host=127.0.0.1 port={managed.port} dbname=postgres user={ROLE}"
    arguments = ["import-cron", "--dsn", dsn, "--from", source, "--server", "far"]
    (services := tmp_path / "services").write_text(f"[ours]\npassword={PASSWORD}\n")
    for env in {"PGPASSWORD": PASSWORD}, {"PGSERVICE": "ours", "PGSERVICEFILE": str(services)}:
        assert "no password supplied" in CliRunner().invoke(main, arguments, env=env).output
