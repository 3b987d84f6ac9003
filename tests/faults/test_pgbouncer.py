"""A Processor refuses a real PgBouncer; applications may use one."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.sandbox.account import process_options
from pg_relay.sandbox.server import free_port
from tests.support import open_connection, wait_for

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

pytestmark = [pytest.mark.sandbox, pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")]


def accepts(dsn):
    try:
        psycopg.connect(dsn).close()
    except psycopg.OperationalError:
        return False
    return True


@pytest.fixture
def pgbouncer(server, dsn, db):
    """Starts one in front of the server, and returns the DSN that goes through it."""

    def start(mode, ignored=""):
        port = free_port()
        users, config = server.socket_dir / f"users-{port}.txt", server.socket_dir / f"pgbouncer-{port}.ini"
        users.write_text("".join(f'"{name}" ""\n' for (name,) in db.execute("SELECT usename FROM pg_user")))
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\npool_mode = {mode}\n"
            f"ignore_startup_parameters = {ignored}\n"
        )
        process = subprocess.Popen([PGBOUNCER, config], cwd="/", **process_options(server.binaries.bindir))
        stack.callback(process.wait)
        stack.callback(process.kill)
        pooled = make_conninfo(dsn, host="127.0.0.1", port=port)
        wait_for(lambda: accepts(pooled))
        return pooled

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("mode", "ignored"), [("session", ""), ("session", "options"), ("transaction", "options")]
)
def test_a_processor_refuses_a_pooler_and_says_why(db, processor, pgbouncer, mode, ignored):
    db.execute("SELECT pgrelay.schedule_once('job', now(), 'SELECT 1')")
    refused = processor(dsn=pgbouncer(mode, ignored))
    assert refused.wait() == 1
    assert "goes through a pooler" in refused.log_text()
    assert "Point the Processor at PostgreSQL itself" in refused.log_text()
    assert "Traceback" not in refused.log_text()
    assert db.execute("SELECT run_count FROM pgrelay.queue").fetchall() == [(0,)]


def test_an_application_notifies_through_a_pooler(db, processor, pgbouncer):
    db.execute("CREATE TABLE done (payload text); GRANT INSERT ON done TO pgrelay")
    db.execute("SELECT pgrelay.register_channel('c', 'sql', 'INSERT INTO done VALUES ($1)')")
    processor()
    with open_connection(pgbouncer("transaction"), prepare_threshold=None) as application:
        application.execute("SELECT pgrelay.notify('c', 'alone')")
        with application.transaction(force_rollback=True):
            application.execute("SELECT pgrelay.notify('c', 'rolled back')")
        with application.transaction():
            application.execute("SELECT pgrelay.notify('c', 'committed')")
    wait_for(lambda: not db.execute("SELECT FROM pgrelay.queue").fetchall())
    assert db.execute("SELECT payload FROM done ORDER BY 1").fetchall() == [("alone",), ("committed",)]
