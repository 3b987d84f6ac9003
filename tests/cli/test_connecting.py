"""Every command reads a DSN, libpq's variables and a service file as libpq does."""

import os
import ssl
from unittest import mock

import pytest
import trustme
from psycopg.conninfo import make_conninfo

from pg_relay.cli.install import psycopg_client
from pg_relay.connection import CannotConnect, connect
from pg_relay.dsn import as_other_role, resolve
from pg_relay.install import install
from pg_relay.sandbox import Server
from pg_relay.sandbox.account import hand_over
from tests.support import open_connection

pytestmark = pytest.mark.sandbox

AUTHORITY = trustme.CA()


def issue(folder, name, common_name):
    """Writes NAME.crt and NAME.key, and returns them as libpq's parameters."""
    issued = AUTHORITY.issue_cert("127.0.0.1", common_name=common_name)
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    issued.cert_chain_pems[0].write_to_path(certificate)
    issued.private_key_pem.write_to_path(key)
    key.chmod(0o600)
    return {"sslcert": str(certificate), "sslkey": str(key)}


@pytest.fixture(scope="module")
def primary():
    """It trusts the local socket, and asks for a certificate over TCP."""
    with Server() as server:
        issue(server.data_dir, "server", "127.0.0.1")
        AUTHORITY.cert_pem.write_to_path(server.data_dir / "ca.crt")
        hand_over(server.data_dir / "server.key")
        rules = "local all,replication all trust\nhostssl all all all cert\n"
        (server.data_dir / "pg_hba.conf").write_text(rules)
        server.settings |= {"ssl": "on", "ssl_ca_file": "ca.crt"}
        server.restart()
        install(psycopg_client(server.dsn()), "core")
        yield server


@pytest.fixture(scope="module")
def standby(primary):
    return primary.standby()


@pytest.fixture
def dsn(primary):
    return primary.dsn()


@pytest.fixture
def service(tmp_path):
    """Writes the service "relay", and returns the environment in which libpq finds it."""

    def write(**parameters):
        lines = [f"{key}={value}\n" for key, value in parameters.items()]
        (tmp_path / "services").write_text("".join(["[relay]\n", *lines]))
        return {"PGSERVICEFILE": str(tmp_path / "services")}

    return write


def hosts(*servers):
    return {
        "host": ",".join(str(server.socket_dir) for server in servers),
        "port": ",".join(str(server.port) for server in servers),
        "dbname": "postgres",
    }


def report_once(db, name, expression, role=None):
    sql = f"DO $$ BEGIN RAISE NOTICE '%', {expression}; END $$"
    query = "SELECT pgrelay.schedule_once(%s, now(), %s, p_run_as := %s, p_login := %s)"
    db.execute(query, [name, sql, role, role is not None])


def last_run(db, name):
    return db.execute("SELECT * FROM pgrelay.scheduled_job_runs(%s, 1)", [name]).fetchone()


@pytest.mark.parametrize("source", ["dsn", "variables", "service", "PGSERVICE"])
def test_every_command_passes_over_a_standby_listed_first(cli, ask, primary, standby, service, source):
    both = hosts(standby, primary) | {"user": "postgres"}
    variables = {"PGHOST": both["host"], "PGPORT": both["port"], "PGUSER": "postgres"}
    dsn, env = {
        "dsn": (make_conninfo(**both), {}),
        "variables": ("postgres", variables),
        # A service outranks the variables.
        "service": ("service=relay", service(**both) | {"PGHOST": "127.0.0.1", "PGPORT": str(standby.port)}),
        "PGSERVICE": ("postgres", service(**both) | {"PGSERVICE": "relay"}),
    }[source]
    assert ask("status", dsn=dsn, env=env)["standby"] is False
    assert f":{primary.port} " in ask("doctor", dsn=dsn, env=env)[0]["message"]
    assert f":{primary.port}/" in cli("cluster", "init", "a", dsn=dsn, env=env).output  # Its wal_level.
    if source == "service":
        assert cli("install", "--parts", "core", dsn=dsn, env=env).exit_code == 0


def test_a_standby_can_be_asked_for(ask, primary, standby, service):
    env = service(**hosts(primary, standby), user="postgres", target_session_attrs="prefer-standby")
    assert ask("status", dsn="service=relay", env=env)["standby"] is True
    first = make_conninfo(**hosts(standby, primary), user="postgres", target_session_attrs="any")
    assert ask("status", dsn=first)["standby"] is True


def test_a_processor_takes_hosts_and_options_from_a_service_file(db, primary, standby, service, processor):
    env = service(**hosts(standby, primary), options="-c TimeZone=Asia/Tokyo -c work_mem=77MB")
    settings = "current_setting('TimeZone') || ' ' || current_setting('work_mem')"
    report_once(db, "pooled", settings)
    report_once(db, "logged in", settings, "postgres")
    assert processor("--once", dsn="service=relay", env=env | {"PGOPTIONS": "-c work_mem=1MB"}).wait() == 0
    for name in ("pooled", "logged in"):
        assert last_run(db, name).notices == ["NOTICE: Asia/Tokyo 77MB"]


def test_our_defaults_give_way_to_a_variable_a_service_and_the_dsn(service, monkeypatch):
    monkeypatch.setenv("PGSERVICEFILE", service(connect_timeout=30)["PGSERVICEFILE"])
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    assert resolve("")["connect_timeout"] == "10"
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "20")
    timeouts = [
        resolve(dsn)["connect_timeout"] for dsn in ("", "service=relay", "service=relay connect_timeout=40")
    ]
    assert timeouts == ["20", "30", "40"]


@pytest.mark.parametrize("command", ["status", "install", "import-cron", "cluster init a"])
def test_every_command_names_a_service_that_is_missing(cli, service, command):
    result = cli(*command.split(), dsn="service=missing", env=service())
    assert (result.exit_code > 0, 'service "missing" not found' in result.output) == (True, True)


def test_each_role_presents_its_own_certificate(db, ask, primary, service, processor, tmp_path):
    db.execute("CREATE ROLE reporting LOGIN; CREATE ROLE uncertified LOGIN")
    ours = issue(tmp_path, "processor", "pgrelay")
    issue(tmp_path, "reporting", "reporting")
    env = service(host="127.0.0.1", port=primary.port, dbname="postgres", sslmode="require", **ours)
    for role in ("reporting", "uncertified"):
        report_once(db, role, "session_user", role)

    findings = ask("doctor", dsn="service=relay user=pgrelay", env=env)
    (refusal,) = [finding["message"] for finding in findings if finding["check"] == "job_roles"]
    assert refusal.startswith("Job uncertified cannot start")

    assert processor("--once", dsn="service=relay", env=env).wait() == 0
    assert last_run(db, "reporting").notices == ["NOTICE: reporting"]
    assert "certificate authentication failed" in last_run(db, "uncertified").message


def test_certificates_are_found_in_libpqs_folder_and_no_role_name_leads_out_of_it(
    primary, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".postgresql").mkdir()
    issue(tmp_path / ".postgresql", "pgrelay", "pgrelay")
    issue(tmp_path, "outside", "../outside")
    parameters = resolve(make_conninfo(primary.dsn(), host="127.0.0.1"))
    with open_connection(make_conninfo(**as_other_role(parameters, "pgrelay"))) as db:
        assert db.execute("SELECT session_user").fetchone() == ("pgrelay",)
    assert "sslcert" not in as_other_role(parameters, "../outside")


@pytest.mark.parametrize("dsn", ["sslrootcert=system", "service=relay"])
def test_the_systems_authorities_are_those_that_python_finds(primary, service, tmp_path, monkeypatch, dsn):
    def connect_trusting(authority):
        authority.cert_pem.write_to_path(bundle := tmp_path / "system.pem")
        paths = ssl.get_default_verify_paths()._replace(cafile=str(bundle), capath=None)
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
        login = issue(tmp_path, "client", "postgres") | {"user": "postgres", "dbname": "postgres"}
        with mock.patch.dict(os.environ, service(sslrootcert="system"), clear=True):
            return connect(resolve(make_conninfo(dsn, host="127.0.0.1", port=primary.port, **login)), "test")

    with connect_trusting(AUTHORITY) as connection:
        assert connection.pgconn.ssl_in_use
    with pytest.raises(CannotConnect, match="certificate verify failed"):
        connect_trusting(trustme.CA())
