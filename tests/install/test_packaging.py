"""The distribution works on its own, away from the checkout. These tests download packages."""

import os
import subprocess
import sys

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.install import SOURCE_ROOT
from tests.support import open_connection

pytestmark = pytest.mark.packaging


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def pg_relay(request, tmp_path_factory):
    """Runs the command from a new virtual environment. The git URL gives the last commit."""
    home = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # Built by way of the source distribution, so that is checked too.
        run(sys.executable, "-m", "build", "--outdir", home, SOURCE_ROOT, cwd=home)
        source = next(home.glob("*.whl")).as_uri()
    else:
        source = f"git+{SOURCE_ROOT.as_uri()}".replace("://", "://localhost")  # Older pips insist on a host.
    run(sys.executable, "-m", "venv", "venv", cwd=home)
    run(home / "venv/bin/pip", "install", f"pg-relay[sandbox] @ {source}", cwd=home)
    return lambda *args: run(home / "venv/bin/pg_relay", *args, cwd=home)


def test_it_installs_and_runs_a_job(pg_relay, empty_dsn):
    assert "Installed pg_relay" in pg_relay("install", "--dsn", empty_dsn)
    with open_connection(empty_dsn) as db:
        db.execute("SELECT pgrelay.schedule_job('hello', '0 3 1 1 *', 'SELECT 1')")
        db.execute("SELECT pgrelay.run_job_now('hello')")
        pg_relay("run", "--once", "--dsn", make_conninfo(empty_dsn, user="pgrelay"))
        assert db.execute("SELECT status FROM pgrelay.scheduled_job_runs('hello')").fetchall() == [("ok",)]


def test_the_demo_works(pg_relay):
    assert "nightly-vacuum" in pg_relay("demo")
