"""A server with a Processor, for tests that break it in one way after another."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

from psycopg.conninfo import make_conninfo

from tests.jobs import call, due_job, make_due, notify, value
from tests.support import Processor, open_connection, wait_for
from verification.faults.rig import signal_with_children

WORK = "INSERT INTO done SELECT FROM ledger WHERE 1 / pages > 0"
"""It fails while ledger.pages is 0, and waits while that table is locked."""

APP = """
import os, psycopg
from pg_relay import App

app = App()

@app.handler(os.environ["CHANNEL"])
def work(event):
    with psycopg.connect(os.environ["WORK_DSN"]) as connection:
        connection.execute(os.environ["WORK"])
"""


class Site:
    def __init__(self, server, folder):
        self.server, self._folder = server, folder
        self.db = open_connection(server.dsn())
        self.db.execute("""
            CREATE TABLE done (); CREATE TABLE ledger AS SELECT 1 AS pages; CREATE TABLE other ();
            GRANT ALL ON done, ledger, other TO PUBLIC;
            CREATE ROLE app; GRANT app TO pgrelay; ALTER ROLE pgrelay PASSWORD 'old'""")
        self.cleanup = ExitStack()
        self._started = 0
        self.processor = self.start_processor()

    def start_processor(self, env=None):
        """With one detached worker. It logs in by password."""
        self._started += 1
        dsn = make_conninfo(self.server.dsn(user="pgrelay"), host="127.0.0.1", password="old")
        flags = ["--detached-workers", 1, "--http", "127.0.0.1:0"]
        process = Processor(dsn, flags, env, self._folder / f"processor-{self._started}.log")
        wait_for(lambda: "connected" in process.log_text())
        return process

    def start_worker(self, channel):
        """A `pg_relay work` that does WORK for the channel's events, one at a time."""
        self.call("register_channel", channel, "worker", None)
        (self._folder / "site_app.py").write_text(APP)
        dsn = self.server.dsn()
        command = [
            sys.executable,
            "-m",
            "pg_relay",
            "work",
            "site_app:app",
            "--dsn",
            dsn,
            "--concurrency",
            "1",
        ]
        env = os.environ | {"CHANNEL": channel, "WORK_DSN": dsn, "WORK": WORK}
        began = value(self.db, "SELECT now()")
        process = subprocess.Popen(command, cwd=self._folder, env=env)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        announced = (
            "SELECT count(*) FROM pgrelay._claimer WHERE backend_started_at > %s AND abilities <> '{}'"
        )
        wait_for(lambda: value(self.db, announced, began))
        return process

    def freeze(self, process):
        """Returns once its silence is noticed. That is made to take 2 s instead of 15."""
        original = value(self.db, "SELECT pg_get_functiondef('pgrelay._longest_silence'::regproc)")
        self.cleanup.callback(self.db.execute, original)
        self.db.execute(original.replace("00:00:15", "00:00:02"))
        signal_with_children(process.pid, signal.SIGSTOP)
        self.cleanup.callback(signal_with_children, process.pid, signal.SIGCONT)
        frozen = "SELECT count((pgrelay._why_frozen(backend_pid)).cause) FROM pgrelay._claimer"
        wait_for(lambda: value(self.db, frozen))

    def end_holders(self):
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle in transaction'"
        self.db.execute(query)

    def reset(self):
        self.cleanup.close()
        self.db.execute("SELECT pgrelay.cancel(id) FROM pgrelay.queue")
        wait_for(lambda: not value(self.db, "SELECT count(*) FROM pgrelay.lease"))
        self.db.execute("TRUNCATE done; UPDATE ledger SET pages = 1")
        self.call("purge_log", "0")

    def call(self, function, *arguments, **options):
        return call(self.db, function, *arguments, **options)

    def job(self, name="close", sql=WORK, late="0", **options):
        with self.db.transaction():
            make_due(self.db, due_job(self.db, name, payload=sql, **options), late)
            self.wake()

    def event(self, channel="orders", late="0", **options):
        with self.db.transaction():
            make_due(self.db, notify(self.db, channel, **options), late)

    def wake(self):
        self.db.execute("NOTIFY pg_relay")

    def set_pages(self, pages):
        self.db.execute("UPDATE ledger SET pages = %s", [pages])

    def hold(self, sql):
        """Runs the SQL in a transaction that stays open. Returns its pid."""
        holder = open_connection(self.server.dsn(), autocommit=False)
        self.cleanup.callback(holder.close)
        holder.execute(sql)
        return holder.info.backend_pid

    def wait_until_blocked(self):
        wait_for(lambda: value(self.db, "SELECT count(blocked_by) FROM pgrelay.running"))

    def end_sessions(self, application):
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE %s"
        self.db.execute(query, [application])

    def run_sql_of(self, hint):
        (statement,) = re.findall(r"(?:SELECT|GRANT) [^;]*;", hint)
        self.db.execute(statement)
        self.wake()
