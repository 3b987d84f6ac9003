"""Each refusal is one clear message with the next step, from either client, and changes nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.install import SOURCE_ROOT, InstallError, install_script, parse_parts
from pg_relay.sandbox import Binaries, Server
from tests.install.catalog import catalog
from tests.support import open_connection

pytestmark = pytest.mark.sandbox


@pytest.fixture(params=["make", "pg_relay"])
def refusal(request, server):
    """Runs an install that must fail, and returns its message."""

    def refusal(dsn, parts="core schedule"):
        path = os.environ["PATH"]
        if request.param == "make":
            path = f"{server.binaries.bindir}:{path}"
            command = ["make", "-sC", SOURCE_ROOT, "install", f"DSN={dsn}", f"PARTS={parts}"]
        else:
            command = [sys.executable, "-m", "pg_relay", "install", "--dsn", dsn, "--parts", parts]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
        assert result.returncode != 0
        assert result.stdout == ""
        assert result.stderr.startswith("Error: ")
        assert result.stderr.count("HINT:") == 1
        assert "Traceback" not in result.stderr
        assert "CONTEXT" not in result.stderr
        return result.stderr

    return refusal


@pytest.fixture
def stranger(server):
    with open_connection(server.dsn()) as db:
        if not db.execute("SELECT to_regrole('install_stranger')").fetchone()[0]:
            db.execute("CREATE ROLE install_stranger LOGIN CREATEDB CREATEROLE")
    return "install_stranger"


@pytest.fixture(scope="module")
def server_without_python(server):
    """PostgreSQL finds its files relative to its programs, so mirror them without the extension."""
    bindir, sharedir, libdir = map(
        Path, server.run("pg_config", "--bindir", "--sharedir", "--pkglibdir").split()
    )
    mirror = server.socket_dir / "without_python"
    mirrored = {path: mirror / path.relative_to("/") for path in (bindir, sharedir, libdir)}
    mirrored[bindir].mkdir(parents=True)
    for program in ("initdb", "pg_ctl", "postgres"):
        shutil.copy(bindir / program, mirrored[bindir])
    ignored = shutil.ignore_patterns("*plpython*", "doc", "locale", "man", "terminfo")
    shutil.copytree(sharedir, mirrored[sharedir], ignore=ignored, ignore_dangling_symlinks=True)
    mirrored[libdir].parent.mkdir(parents=True, exist_ok=True)
    mirrored[libdir].symlink_to(libdir)
    with Server(Binaries(mirrored[bindir], server.binaries.version)) as bare:
        if "plpython3u" in server.run("psql", "--command=TABLE pg_available_extensions", bare.dsn()):
            pytest.skip("this build of PostgreSQL cannot be moved away from its plpython3u; Debian's can")
        yield bare


@pytest.fixture(scope="module")
def standby(server):
    with server.standby() as copy:
        yield copy


def test_unreachable_database(refusal, tmp_path):
    message = refusal(f"host={tmp_path} password=hunter2")
    assert "Check that the server is running" in message
    assert "hunter2" not in message


def test_non_superuser(refusal, empty_dsn, stranger):
    message = refusal(make_conninfo(empty_dsn, user=stranger))
    assert f'takes a superuser, and role "{stranger}" is not one' in message
    assert catalog(empty_dsn) == []


def test_server_without_plpython(refusal, server_without_python):
    message = refusal(server_without_python.dsn())
    assert "needs plpython3u" in message
    assert f"postgresql-plpython3-{server_without_python.binaries.version}" in message
    assert catalog(server_without_python.dsn()) == []


def test_schema_of_another_owner(refusal, toy, stranger):
    toy.db.execute(f"CREATE SCHEMA pgrelay AUTHORIZATION {stranger}")
    assert f'schema "pgrelay" belongs to role "{stranger}"' in refusal(toy.dsn)
    assert catalog(toy.dsn) == ["schema pgrelay"]


def test_schema_with_other_peoples_objects(refusal, toy):
    toy.db.execute("CREATE SCHEMA pgrelay; CREATE TABLE pgrelay.mine ()")
    assert "holds objects that pg_relay did not create" in refusal(toy.dsn)


def test_database_from_a_newer_release(refusal, db, dsn):
    db.execute("INSERT INTO pgrelay._installed_migration VALUES ('base', '9999_future')")
    db.execute("UPDATE pgrelay._installed_part SET version = '99.0'")
    before = catalog(dsn)
    message = refusal(dsn, "schedule")
    assert "has a newer pg_relay" in message
    assert "9999_future" in message
    assert "(99.0)" in message
    assert catalog(dsn) == before


def test_unknown_part(refusal, empty_dsn):
    assert 'there is no part "sched"' in refusal(empty_dsn, "core,sched")


def test_standby(refusal, standby):
    assert "this server is a standby" in refusal(standby.dsn())


def test_old_server(toy):
    """Moves the line above this server, which is as close as a test can get without an old one."""
    script = install_script("core", toy.root)
    assert script.count("< 140000") == 1
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="needs PostgreSQL 14 or later"):
        toy.db.execute(script.replace("< 140000", "< 990000"))


def test_cron_without_core(toy):
    with pytest.raises(InstallError, match='part "cron" needs part "core"'):
        toy.install("cron")
    assert catalog(toy.dsn) == []
    toy.install("core")
    assert "(core, cron)" in toy.install("cron")


@pytest.mark.parametrize(
    "typed", ["core,schedule", " Schedule  CORE ", "core, schedule,", ["schedule", "core,core"]]
)
def test_parts_are_read_however_they_are_typed(typed):
    assert parse_parts(typed) == ("core", "schedule")
