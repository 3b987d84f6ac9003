"""The sandbox finds a server, controls it, and never leaves it behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from pg_relay.sandbox import SandboxError, Server, find_postgres
from tests.support import heed_sigint, open_connection, wait_for

pytestmark = pytest.mark.sandbox

HOLD_A_SERVER = """
import time
from pg_relay.sandbox import Server
with Server() as server:
    print(server.socket_dir, server.port, flush=True)
    time.sleep(600)
"""


def answers(dsn):
    try:
        psycopg.connect(dsn).close()
    except psycopg.OperationalError:
        return False
    return True


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_a_server_does_not_outlive_its_maker(interruption):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_A_SERVER],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        preexec_fn=heed_sigint,
    ) as maker:
        folder, port = maker.stdout.readline().split()
        dsn = f"host=127.0.0.1 port={port} user=postgres"
        assert answers(dsn)
        os.killpg(maker.pid, interruption)
    wait_for(lambda: not Path(folder).exists())
    assert not answers(dsn)


def test_a_crash_keeps_the_data_and_a_standby_can_take_over():
    with Server(settings={"application_name": "it's \\ here"}) as primary:
        with open_connection(primary.dsn()) as db:
            db.execute("CREATE TABLE kept AS SELECT current_setting('application_name') AS setting")
        primary.restart("immediate")
        standby = primary.standby()
        primary.stop()
        standby.promote()
        with open_connection(standby.dsn()) as db:
            assert db.execute("DELETE FROM kept RETURNING setting").fetchall() == [("it's \\ here",)]
    assert not standby.socket_dir.exists()


def test_a_server_that_cannot_start_says_why_and_is_removed():
    server = Server(settings={"no_such_setting": "1"})
    with pytest.raises(SandboxError, match="no_such_setting"), server:
        pass
    assert not server.socket_dir.exists()


@pytest.mark.parametrize(("version", "complaint"), [("13", "14 or later"), ("latest", "a major version")])
def test_an_unusable_version_is_refused(monkeypatch, version, complaint):
    monkeypatch.setenv("PG_VERSION", version)
    with pytest.raises(SandboxError, match=complaint):
        find_postgres()
