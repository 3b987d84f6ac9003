"""pg_relay cron-stub. It is only ever pointed at a copy of PostgreSQL that is made here."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from pg_relay.cli import main
from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server, find_postgres
from pg_relay.sandbox.binaries import Binaries
from tests.docs.pages import delegated
from tests.jobs import column, notices_of, value
from tests.support import open_connection, temporary_database
from tests.upgrade.released import Release

pytestmark = pytest.mark.sandbox

PROGRAMS = ("postgres", "initdb", "pg_ctl", "pg_config", "pg_dump", "pg_restore")
UP, KEEPING_THE_JOBS = delegated("docs/pg_cron.md", __file__)
DOWN = """
    DO $$ BEGIN
        IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
            PERFORM cron.unschedule('vacuum');
        END IF;
    END $$;
    DROP EXTENSION IF EXISTS pg_cron CASCADE"""


def folders(bindir):
    command = [bindir / "pg_config", "--bindir", "--sharedir", "--pkglibdir"]
    return [Path(line) for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.fixture(scope="module")
def copy():
    """PostgreSQL finds its files relative to its programs. This one has no pg_cron."""
    original = find_postgres()
    theirs = folders(original.bindir)
    with tempfile.TemporaryDirectory(prefix="pg_relay-copy-", dir="/tmp") as prefix:
        bindir, sharedir, pkglibdir = (
            Path(prefix, f.relative_to(os.path.commonpath(theirs))) for f in theirs
        )
        bindir.mkdir(parents=True)
        for program in PROGRAMS:
            shutil.copy(theirs[0] / program, bindir)
        left_out = shutil.ignore_patterns("pg_cron*", "man", "doc", "locale")
        shutil.copytree(theirs[1], sharedir, ignore=left_out, ignore_dangling_symlinks=True)
        pkglibdir.parent.mkdir(parents=True, exist_ok=True)
        pkglibdir.symlink_to(theirs[2])
        subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)
        assert folders(bindir)[1].resolve() == sharedir.resolve()
        yield Binaries(bindir, original.version)


@pytest.fixture
def extensions(copy):
    """The copy's folder of extensions. It is left with nothing of pg_cron's, or of the stub's."""
    folder = folders(copy.bindir)[1] / "extension"
    yield folder
    stub(copy, "--remove")
    for file in folder.glob("pg_cron*"):
        file.unlink()


def stub(copy, *flags):
    return CliRunner().invoke(main, ["cron-stub", "--pg-config", str(copy.bindir / "pg_config"), *flags])


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*cron*")}


def test_a_migration_runs_unedited_and_survives_a_dump_and_an_upgrade(copy, extensions, tmp_path):
    umask = os.umask(0o077)
    try:
        assert stub(copy).exit_code == 0
    finally:
        os.umask(umask)
    with Server(copy) as server, temporary_database(server.dsn()) as restored:
        Release(tmp_path).install(server.dsn(), "core,cron")
        with open_connection(server.dsn()) as db:
            db.execute(UP)
            native = value(db, "SELECT pgrelay.schedule_job('native', '@daily', 'SELECT 1')")
            db.execute("SELECT cron.alter_job(%s, command := 'SELECT 2')", [native])
        install(psycopg_client(server.dsn()), "core")
        server.run("pg_dump", "--format=custom", "--file=all.dump", "postgres")
        server.run("pg_restore", "--exit-on-error", "--dbname", restored, "all.dump")

        with open_connection(restored) as db:
            assert column(db, "SELECT jobname FROM cron.job") == ["vacuum", "native"]
            db.execute("SELECT cron.schedule('other', '@daily', 'SELECT 1')")
            result = CliRunner().invoke(main, ["import-cron", "--dsn", restored])
            assert result.exit_code == 2 and "pg_cron is not in database" in result.output

            db.execute(DOWN)
            assert column(db, "SELECT jobname FROM cron.job") == ["native"]
            for schema in ("pg_catalog", "public", "cron"):
                db.execute(f"CREATE EXTENSION pg_cron WITH SCHEMA {schema}")
                assert value(db, "SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'") == "1.6"
                db.execute("DROP EXTENSION pg_cron")


@pytest.fixture
def stubbed(copy, extensions):
    """A superuser's connection to a database that has the cron part and the stub."""
    stub(copy)
    with Server(copy) as server, open_connection(server.dsn()) as db:
        install(psycopg_client(server.dsn()), "core cron")
        db.execute("CREATE EXTENSION pg_cron; CREATE ROLE alice LOGIN IN ROLE pgrelay_user")
        yield db


def test_dropping_it_withdraws_the_jobs_of_schema_cron_and_says_which(stubbed):
    db, said = stubbed, notices_of(stubbed)
    db.execute("""
        SELECT pgrelay.schedule_job('native', '@daily', 'SELECT 1');
        SELECT cron.alter_job(pgrelay.schedule_job('edited', '@daily', 'SELECT 1'), command := 'SELECT 2');
        SELECT cron.alter_job(cron.schedule('paused', '@daily', 'SELECT 1'), active := false);
        SET ROLE alice; SELECT cron.schedule('hers', '@daily', 'SELECT 1'); RESET ROLE""")
    db.execute("CREATE EXTENSION tcn; DROP EXTENSION tcn")
    with db.transaction(force_rollback=True):
        db.execute("SET LOCAL session_replication_role = replica; DROP EXTENSION pg_cron")
        assert column(db, "SELECT jobname FROM cron.job") == ["native", "edited"]
    assert [(level, text.partition(": ")[2]) for level, text, _ in said] == [("WARNING", '"paused", "hers"')]

    for _ in range(2):
        db.execute(
            "DROP EXTENSION pg_cron; CREATE EXTENSION pg_cron; SELECT cron.schedule('@daily', 'VACUUM')"
        )
    assert column(db, "SELECT command FROM cron.job") == ["SELECT 1", "SELECT 2", "VACUUM"]

    db.execute(KEEPING_THE_JOBS)
    assert column(db, "SELECT extname FROM pg_extension WHERE extname = 'pg_cron'") == []
    assert column(db, "SELECT command FROM cron.job WHERE active") == ["SELECT 1", "SELECT 2", "VACUUM"]


def test_dropping_it_withdraws_imported_jobs_too(stubbed, old):
    old.execute("SELECT cron.schedule('0 3 1 1 *', 'VACUUM')")
    arguments = ["import-cron", "--from", old.info.dsn, "--dsn", stubbed.info.dsn, "--apply"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert column(stubbed, "SELECT command FROM cron.job") == ["VACUUM"]
    stubbed.execute("DROP EXTENSION pg_cron")
    assert column(stubbed, "SELECT command FROM cron.job") == []


def test_that_migration_does_the_same_under_the_real_pg_cron(old):
    old.execute("DROP EXTENSION pg_cron")
    old.execute(UP)
    assert column(old, "SELECT jobname FROM cron.job") == ["vacuum"]
    old.execute(DOWN)
    assert column(old, "SELECT extname FROM pg_extension WHERE extname = 'pg_cron'") == []


def test_it_can_be_repeated_and_removed(copy, extensions):
    before = files(extensions)
    assert "Added" in stub(copy).output
    assert "already" in stub(copy).output
    assert "Removed" in stub(copy, "--remove").output
    assert files(extensions) == before
    assert "no stub" in stub(copy, "--remove").output


@pytest.mark.parametrize("name", ["pg_cron.control", "pg_cron--1.0.sql"])
def test_it_leaves_the_real_files_alone(copy, extensions, name):
    (extensions / name).write_text("pg_cron's own")
    before = files(extensions)
    result = stub(copy)
    assert result.exit_code != 0 and name in result.output and "package" in result.output
    assert stub(copy, "--remove").exit_code == 0
    assert files(extensions) == before


def test_the_real_package_can_be_installed_over_it(copy, extensions):
    stub(copy)
    (extensions / "pg_cron.control").write_text("pg_cron's own")
    assert list(extensions.glob("pg_cron--*")) == []  # Or it would run the empty script as its own.
    stub(copy, "--remove")
    assert files(extensions) == {extensions / "pg_cron.control": b"pg_cron's own"}


@pytest.mark.parametrize(
    ("body", "words"), [(None, "cannot run"), ("exit 1", "failed"), ("", "does not belong")]
)
def test_a_wrong_pg_config_is_named(tmp_path, body, words):
    program = tmp_path / "pg_config"
    if body is not None:
        program.write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)
    result = CliRunner().invoke(main, ["cron-stub", "--pg-config", str(program)])
    assert result.exit_code != 0 and words in result.output and "--pg-config" in result.output
