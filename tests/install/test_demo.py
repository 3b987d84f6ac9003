"""The demo and the sandbox command, as a newcomer runs them."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli import demo
from tests.support import open_connection, wait_for

pytestmark = pytest.mark.sandbox


def test_the_demo_shows_jobs_runs_and_events():
    result = CliRunner().invoke(demo.demo)
    assert result.exit_code == 0, result.output
    assert 'relation "shop.rate_feed" does not exist' in result.output
    assert "the payment gateway timed out" in result.output
    assert "HTTP 200: signature verified" in result.output
    assert 'column "totl" does not exist' in result.output
    assert "ok  daily-report went on from convert" in result.output
    assert "tenant_globex" in result.output


def test_the_demo_fails_when_what_it_promises_does_not_happen(monkeypatch):
    monkeypatch.setattr(demo, "_CLAIMS", {"pigs flew": "SELECT false"})
    monkeypatch.setattr(demo, "_DEADLINE_SECONDS", 0.2)
    result = CliRunner().invoke(demo.demo)
    assert result.exit_code == 1
    assert "this did not happen:\n  pigs flew" in result.output


def processes_naming(text):
    listing = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if text in line]


def test_the_sandbox_runs_jobs_and_leaves_nothing_even_when_killed():
    with subprocess.Popen(
        [sys.executable, "-m", "pg_relay", "sandbox"], stdout=subprocess.PIPE, text=True
    ) as sandbox:
        try:
            url = next(line for line in sandbox.stdout if "http://" in line).strip()
            with build_opener(ProxyHandler({}), HTTPCookieProcessor).open(
                url.replace("/?", "/jobs?")
            ) as page:
                assert b"nightly-vacuum" in page.read()
            dsn = shlex.split(next(line for line in sandbox.stdout if "psql" in line))[1]
            folder = conninfo_to_dict(dsn)["host"]
            with open_connection(dsn) as db:
                db.execute("SELECT pgrelay.schedule_job('hello', '1 second', 'SELECT 1')")
                ran = "SELECT 1 FROM pgrelay.log WHERE status = 'ok' AND job_name = 'hello'"
                wait_for(lambda: db.execute(ran).fetchone())
            assert any("pg_relay run" in line for line in processes_naming(folder))
        finally:
            sandbox.send_signal(signal.SIGKILL)
    wait_for(lambda: not processes_naming(folder) and not Path(folder).exists())
