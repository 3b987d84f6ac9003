"""A connection can close at any await. That costs one attempt, and never the Processor."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.processor.postgres.session import Session
from pg_relay.tasks import event_loop
from tests.jobs import call, column, notify, value
from tests.support import wait_for
from verification.faults.proxy import Proxy

# A real Processor, whose connections close just after their first answer, then their second, and so on.
FICKLE_PROCESSOR = """
import runpy
from pg_relay.processor.postgres.session import Session

exchange, turns = Session._exchange, {}

async def exchange_and_close(self, send):
    reply = await exchange(self, send)
    if not self.closed and not hasattr(self, "answers_left"):
        kind = self.connection.info.parameter_status("application_name")
        self.answers_left = next(turns.setdefault(kind, iter([*range(8)] * 2)), -1)
    if not self.closed:
        self.answers_left -= 1
        if self.answers_left == -1:
            self.close()
    return reply

Session._exchange = exchange_and_close
from pg_relay.processor import loop
loop.MAX_RECONNECT_SECONDS = loop.FIRST_RECONNECT_SECONDS
runpy.run_module("pg_relay", run_name="__main__")
"""
STYLES = [{}, {"atomic": True}, {"settings": '{"work_mem": "8MB"}'}, {"database": None}]
# A one-off job's row keeps the resolution that it ended with. Its last status shows how a retry went.
GIVEN_UP = "resolution = 'failed' AND last_status IS DISTINCT FROM 'ok'"


def retry_given_up(db):
    """A job's retry may be running, or just have succeeded."""
    with suppress(psycopg.errors.ObjectInUse, psycopg.errors.ObjectNotInPrerequisiteState):
        db.execute(f"SELECT pgrelay.retry(id) FROM pgrelay.queue WHERE {GIVEN_UP}")


def test_a_processor_outlives_connections_that_close_at_any_answer(db, dsn):
    db.execute("CREATE TABLE done (n int); GRANT INSERT ON done TO pgrelay")
    call(db, "register_channel", "chan", "sql", "INSERT INTO done VALUES ($1::int)")
    for n in range(24):
        options = {name: db.info.dbname if given is None else given for name, given in STYLES[n % 4].items()}
        call(db, "schedule_once", f"job {n}", "2020-01-01", f"INSERT INTO done VALUES ({n})", **options)
        notify(db, "chan", str(24 + n), concurrency_key=str(n) if n % 2 else None)

    command = [sys.executable, "-c", FICKLE_PROCESSOR, "run", "--dsn", make_conninfo(dsn, user="pgrelay")]
    environment = {name: text for name, text in os.environ.items() if not name.startswith("PG_RELAY_")}
    waiting = f"SELECT count(*) FROM pgrelay.queue WHERE resolution IS NULL OR {GIVEN_UP}"
    with subprocess.Popen([*command, "--workers", "2"], env=environment) as process:
        try:
            wait_for(lambda: process.poll() or retry_given_up(db) or not value(db, waiting))
            assert process.poll() is None
        finally:
            process.kill()
    assert column(db, "SELECT n FROM done ORDER BY n") == list(range(48))


def test_housekeeping_keeps_a_processor_that_reconnects_while_it_looks(db, connect):
    tidier = connect(autocommit=False)
    tidier.execute("SELECT count(*) FROM pg_stat_activity")  # This transaction now sees no later backend.
    connect().execute("SELECT pgrelay._register_processor(gen_random_uuid(), 'host', 1, '0')")
    tidier.execute("SELECT pgrelay._tidy()")
    tidier.commit()
    assert db.execute("SELECT processors FROM pgrelay.health()").fetchone().processors == 1


@pytest.mark.sandbox
@pytest.mark.parametrize("run", [asyncio.run, event_loop.run], ids=["processor", "worker"])
def test_a_reset_that_arrives_together_with_a_message_is_noticed_at_once(server, dsn, db, run):
    async def listen():
        through = make_conninfo(dsn, host="127.0.0.1", port=proxy.port)
        session, closed = Session(await psycopg.AsyncConnection.connect(through)), asyncio.Event()
        session.on_close = closed.set
        await session.script("LISTEN last_words")
        db.execute(f"NOTIFY last_words; SELECT pg_terminate_backend({session.pid}, 5000)")
        time.sleep(0.2)  # The loop reads nothing until the proxy has passed on the reset too.
        await asyncio.wait_for(closed.wait(), 5)
        return session.closed

    with Proxy(server.port) as proxy:
        assert run(listen())
