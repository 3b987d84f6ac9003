"""Installing and removing the real parts, the way people type it."""

import os
import shlex
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_relay import __version__
from pg_relay.cli.install import psycopg_client
from pg_relay.install import PARTS, SOURCE_ROOT, install, install_script, uninstall
from pg_relay.sandbox import Server
from tests.install.catalog import catalog
from tests.support import open_connection, temporary_database, wait_for

ALL_PARTS = [part for part in PARTS if (SOURCE_ROOT / "sql" / part).is_dir()]
HOSTILE_DEFAULTS = {
    "array_nulls": "off",
    "backslash_quote": "off",
    "check_function_bodies": "off",
    "client_encoding": "LATIN1",
    "DateStyle": "SQL,DMY",
    "default_transaction_isolation": "serializable",
    "default_transaction_read_only": "on",
    "IntervalStyle": "sql_standard",
    "quote_all_identifiers": "on",
    "search_path": "nowhere",
    "standard_conforming_strings": "off",
    "TimeZone": "Pacific/Chatham",
    "transform_null_equals": "on",
}


def pg_relay(*args, **environment):
    command = [sys.executable, "-m", "pg_relay", *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.fixture
def make(server):
    """Runs make with a Python that has no packages."""

    def make(*args, **environment):
        environment["PATH"] = f"{server.binaries.bindir}:{os.environ['PATH']}"
        command = ["make", "-sC", SOURCE_ROOT, f"PYTHON={shlex.quote(sys.executable)} -S", *args]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)

    return make


@pytest.mark.sandbox
def test_make_takes_any_dsn_and_names_the_database(make, server):
    name = f'it\'s "$HOME" `id` $(shell id) #{uuid.uuid4().hex[:6]}'
    with open_connection(server.dsn()) as admin:
        identifier = '"' + name.replace('"', '""') + '"'
        admin.execute(f"CREATE DATABASE {identifier}")
        installed = make("install", f"DSN={server.dsn(name)}", "PARTS=Schedule, CORE")
        assert (installed.stderr, installed.returncode) == ("", 0)
        assert f'Installed pg_relay {__version__} (core, schedule) in database "{name}"' in installed.stdout
        removed = make("uninstall", DSN=server.dsn(name))
        assert f'Removed pg_relay (core, schedule) from database "{name}"' in removed.stdout
        assert catalog(server.dsn(name)) == []
        admin.execute(f"DROP DATABASE {identifier} WITH (FORCE)")


@pytest.mark.sandbox
def test_without_a_dsn_libpq_decides(make, empty_dsn):
    target = conninfo_to_dict(empty_dsn)
    libpq = {"PGHOST": target["host"], "PGPORT": target["port"], "PGUSER": target["user"]}
    libpq["PGDATABASE"] = target["dbname"]
    assert target["dbname"] in make("install", "PARTS=schedule", **libpq).stdout
    assert target["dbname"] in pg_relay("uninstall", **libpq).stdout
    libpq["PGDATABASE"] = "elsewhere"
    assert "Nothing to remove" in pg_relay("uninstall", "--dsn", target["dbname"], **libpq).stdout
    assert catalog(empty_dsn) == []


@pytest.mark.sandbox
def test_core_with_jobs_is_removed_only_by_force(make, db, dsn):
    db.execute("SELECT pgrelay.schedule_job('nightly', '0 3 * * *', 'SELECT 1')")
    before = catalog(dsn)
    for refused in (make("uninstall", f"DSN={dsn}", "FORCE=0"), pg_relay("uninstall", "--dsn", dsn)):
        assert refused.returncode != 0
        assert "--force" in refused.stderr
    assert catalog(dsn) == before
    assert "DROP ROLE pgrelay," in make("uninstall", f"DSN={dsn}", "FORCE=1").stdout
    assert catalog(dsn) == []
    assert "Nothing to remove" in pg_relay("uninstall", "--dsn", dsn, "--force").stdout


@pytest.mark.sandbox
def test_the_printed_script_is_plain_ascii_sql_that_installs_the_same(server, empty_dsn, dsn):
    assert install_script(ALL_PARTS).isascii(), "a LATIN1 database could not take the script"
    script = server.socket_dir / f"{uuid.uuid4().hex}.sql"
    script.write_text(pg_relay("sql", "--parts", "core", "schedule", "workflow").stdout)
    script.chmod(0o644)
    server.run("psql", "--set=ON_ERROR_STOP=1", "--file", script, empty_dsn)
    assert catalog(empty_dsn) == catalog(dsn)


def test_installing_again_changes_nothing(empty_dsn):
    install(psycopg_client(empty_dsn), ALL_PARTS)
    first = catalog(empty_dsn)
    assert pg_relay("install", "--dsn", empty_dsn, "--parts", "schedule").returncode == 0
    assert catalog(empty_dsn) == first
    assert pg_relay("uninstall", "--dsn", empty_dsn, "--force").returncode == 0
    assert catalog(empty_dsn) == []


@pytest.mark.parametrize(("stays", "goes"), [("core workflow", "schedule"), ("schedule", "core")])
def test_removing_one_part_leaves_the_other_as_if_installed_alone(dsn, empty_dsn, stays, goes):
    assert pg_relay("uninstall", "--dsn", dsn, "--parts", goes).returncode == 0
    install(psycopg_client(empty_dsn), stays)
    assert catalog(dsn) == catalog(empty_dsn)


def test_installing_again_does_not_wait_for_an_open_notify(db, dsn):
    db.execute("SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1')")
    with db.transaction():
        db.execute("SELECT pgrelay.notify('work', 'payload')")
        assert "Installed" in install(psycopg_client(dsn), wait_seconds=0)


def test_an_upgrade_happens_under_a_running_processor(db, dsn, processor, tmp_path):
    for folder in ("sql", "plpy"):
        shutil.copytree(SOURCE_ROOT / folder, tmp_path / folder)
    (tmp_path / "sql/core/migrations/9999_next.sql").write_text(
        "ALTER TABLE pgrelay.queue ADD COLUMN added text;"
    )
    with (tmp_path / "plpy/pg_relay_server/__init__.py").open("a") as package:
        package.write("RELEASE = 'next'\n")
    db.execute("SELECT pgrelay.schedule_job('busy', '0.05 seconds', 'SELECT 1')")

    def runs():
        return [run.status for run in db.execute("SELECT status FROM pgrelay.log")]

    running = processor()
    wait_for(runs)
    install(psycopg_client(dsn), root=tmp_path)
    before = len(runs())
    wait_for(lambda: len(runs()) > before + 3)
    assert running.poll() is None
    assert set(runs()) == {"ok"}


def test_the_dbas_defaults_make_no_difference(server, dsn):
    with temporary_database(server.dsn(), "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0") as hostile:
        options = " ".join(f"-c {name}={value}" for name, value in HOSTILE_DEFAULTS.items())
        client = psycopg_client(make_conninfo(hostile, options=options))
        install(client)
        install(client)
        assert catalog(hostile) == catalog(dsn)


@pytest.mark.sandbox
def test_several_databases_share_the_roles():
    with Server() as server, ThreadPoolExecutor(3) as pool:
        with open_connection(server.dsn()) as db:
            db.execute("CREATE DATABASE other")
        dsns = [server.dsn(), server.dsn(), server.dsn("other")]
        list(pool.map(install, map(psycopg_client, dsns)))
        assert catalog(server.dsn()) == catalog(server.dsn("other")) != []

        # Once core has left every database, the advice about its roles works.
        advice = [uninstall(psycopg_client(dsn), "core") for dsn in dsns[1:]][-1].splitlines()[-1]
        with open_connection(server.dsn()) as db:
            db.execute(advice)
            assert db.execute("SELECT rolname FROM pg_roles WHERE rolname LIKE 'pgrelay%'").fetchall() == []
