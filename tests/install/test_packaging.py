"""The distribution works on its own, away from the checkout. These tests download packages."""

import os
import subprocess
import sys
from email import message_from_bytes
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from psycopg.conninfo import make_conninfo

from pg_relay.install import SOURCE_ROOT
from tests.support import open_connection
from tests.web.site import serving

pytestmark = pytest.mark.packaging

# Between them these use every library, and fail on the releases below some of its bounds.
LIBRARY_TESTS = [
    "tests/cli/test_connecting.py",
    "tests/cli/test_inspecting.py",
    "tests/processor/test_email.py",
    "tests/webhooks/test_delivery.py",
    "tests/tasks/test_handlers.py",
]


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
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


@pytest.fixture(scope="module")
def requirements(tmp_path_factory):
    """What the wheel needs, without extras, on this platform or on another."""
    home = tmp_path_factory.mktemp("requirements")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", home, SOURCE_ROOT, cwd=home)
    with ZipFile(next(home.glob("*.whl"))) as wheel:
        (name,) = [name for name in wheel.namelist() if name.endswith("/METADATA")]
        declared = [
            Requirement(line) for line in message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
        ]
    return lambda **platform: [
        str(each).partition(";")[0] for each in declared if not each.marker or each.marker.evaluate(platform)
    ]


def test_windows_has_a_wheel_of_every_requirement(requirements, tmp_path):
    download = ["download", "--no-deps", "--only-binary=:all:", "--platform=win_amd64"]
    run(sys.executable, "-m", "pip", *download, *requirements(sys_platform="win32"), cwd=tmp_path)


def test_the_lowest_versions_work(requirements, tmp_path, dsn):
    lowest = [each.replace(">=", "==") for each in requirements()]
    assert all("==" in each for each in lowest)
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path, *lowest, cwd=tmp_path)
    path = {"PYTHONPATH": str(tmp_path)}
    assert str(tmp_path) in run(sys.executable, "-c", "import aiohttp; print(aiohttp)", cwd=tmp_path, **path)

    with serving(dsn, **path) as site:
        assert site.ask("GET", "/", Cookie=f'another_site={{"a": 1}}; {site.cookie}').status == 200
    run(sys.executable, "-m", "pytest", "-x", *LIBRARY_TESTS, cwd=SOURCE_ROOT, **path)
