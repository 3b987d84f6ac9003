"""Channels of type `command`, with real programs."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
from datetime import datetime

import psycopg
import pytest

from pg_relay.processor.executors.command import declared, guardian
from tests.jobs import call, due_job, history, notify, results, schedule, value
from tests.support import wait_for

# It and its child ignore SIGTERM, and hold a lock for as long as either lives. A repeat only tries that lock.
STUBBORN = """
import fcntl, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
lock = open(sys.argv[1], "a")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
if not lock.tell():
    if os.fork():
        print("working", flush=True)
        print(os.getppid(), file=lock, flush=True)
    time.sleep(300)
"""


def offer(name, *arguments):
    return "--command", f"{name}={shlex.join(map(str, arguments))}"


def channel(db, name, **options):
    call(db, "register_channel", name, "command", name, **options)


class Stubborn:
    def __init__(self, folder, name):
        self._file = folder / name
        self.arguments = [sys.executable, "-S", "-c", STUBBORN, str(self._file)]
        self.flags = offer(name, *self.arguments)

    def started(self):
        """The pid of its guardian."""
        return int(wait_for(lambda: self._file.exists() and self._file.read_text()))

    def is_gone(self):
        with self._file.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True


def test_what_a_command_is_given_and_what_is_kept_of_it(db, processor, tmp_path):
    (vanishing := tmp_path / "vanishing").touch(0o700)
    commands = {
        "show": ["sh", "-c", 'cat; echo; echo "$0"; env | grep -e ^PG -e ^KEPT', "$HOME; *"],
        "fail": ["sh", "-c", r"seq 100000; printf 'bad \377\000 end' >&2; exit 3"],
        "crash": ["sh", "-c", "kill -9 $$"],
        "deaf": ["sh", "-c", "sleep 300 &"],
        "vanishing": [vanishing],
    }
    for name in commands:
        channel(db, name)
    call(db, "register_channel", "show", " Command", " SHOW\n")
    shown = due_job(db, "nightly é", payload="$(id) 'é'", channel="show", window="mon-sun")
    lines = "\n".join(offer(name, *arguments)[1] for name, arguments in commands.items())
    secrets = {"PG_RELAY_SECRET_KEY": "hunter2", "PG_RELAY_SMTP_URL": "smtp://a:hunter2@127.0.0.1:1"}
    process = processor(env=secrets | {"PGPASSWORD": "hunter2", "PG_RELAY_COMMAND": lines, "KEPT": "yes"})

    (run,) = results(db, shown)
    payload, argument, *variables = run.detail.splitlines()
    assert (run.status, run.command_tag, payload, argument) == ("ok", "EXIT 0", "$(id) 'é'", "$HOME; *")
    assert "hunter2" not in run.detail
    environment = dict(line.split("=", 1) for line in variables)
    assert [environment[name] for name in ("KEPT", "PG_RELAY_RUN_ID", "PG_RELAY_JOB_NAME")] == [
        *("yes", str(run.id), "nightly é")
    ]
    assert environment["PG_RELAY_WINDOW_ENDS_AT"]
    times = [environment[f"PG_RELAY_{name}"] for name in ("PERIOD_FROM", "PERIOD_TO", "SCHEDULED_FOR")]
    start, end, due = (value(db, "SELECT %s::timestamptz", each) for each in times)
    assert isinstance(start, datetime) and start < end and due == run.scheduled_for

    vanishing.unlink()
    events = {name: notify(db, name, "x" * 500_000) for name in ("fail", "crash", "deaf", "vanishing")}
    fail, crash, deaf, vanished = (results(db, event)[0] for event in events.values())
    assert (fail.status, fail.message) == ("error", 'command "fail" exited with status 3')
    assert (fail.command_tag, len(fail.detail)) == ("EXIT 3", 4096)
    assert fail.detail.endswith("100000\nbad \ufffd? end")
    assert (crash.status, crash.command_tag) == ("error", "SIGNAL 9")
    assert deaf.status == "ok"
    assert vanished.message == 'command "vanishing" could not start: No such file or directory'
    assert "xxx" not in process.log_text()


def test_the_whole_group_is_gone_before_a_run_ends_or_repeats(db, processor, tmp_path):
    names = ("stopped", "cancelled", "unwatched", "killed", "shut_down")
    stopped, cancelled, unwatched, killed, shut_down = each = [Stubborn(tmp_path, name) for name in names]
    for name in names:
        channel(db, name)
    jobs = {name: due_job(db, name, payload=None, channel=name) for name in names if name != "cancelled"}
    event = notify(db, "cancelled")
    doomed, leaving = processor(*killed.flags), processor(*shut_down.flags, "--grace", 0)
    killed.started(), shut_down.started()
    processor(*(flag for command in each for flag in command.flags))
    stopped.started(), cancelled.started()

    call(db, "stop_job", "stopped")
    call(db, "cancel", event)
    os.kill(unwatched.started(), signal.SIGKILL)
    doomed.kill()
    leaving.terminate()
    for command, row_id in ((stopped, jobs["stopped"]), (cancelled, event)):
        (run,) = results(db, row_id)
        assert command.is_gone()
        assert (run.status, run.detail) == ("cancelled", "working\n")
    for name in ("unwatched", "killed", "shut_down"):  # A repeat that found the lock taken would be an error.
        assert [run.status for run in results(db, jobs[name], 2)] == ["interrupted", "ok"], name
    assert leaving.wait() == 0


def test_a_command_ends_when_its_processor_falls_silent(tmp_path):
    order = {"arguments": ["sh", "-c", "trap 'exit 0' TERM; sleep 300"], "environment": dict(os.environ)}
    line = json.dumps(order | {"input": "", "silence_seconds": 0.2}) + "\n"
    arguments = [sys.executable, "-I", "-S", guardian.__file__]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(line, end="", file=process.stdin, flush=True)
        started, ended = map(json.loads, process.stdout)
    assert ended["code"] is None
    with pytest.raises(ProcessLookupError):
        os.killpg(started["pid"], 0)


@pytest.mark.sandbox
def test_pg_dump_is_ended_by_its_timeout_and_by_the_processors_death(
    db, dsn, connect, server, processor, tmp_path
):
    dump = tmp_path / "seen.sql"
    flags = offer(
        "backup", server.binaries.bindir / "pg_dump", "--table=seen", "--file", dump, "--dbname", dsn
    )
    dumping = (
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database()"
    )
    db.execute("INSERT INTO seen VALUES ('precious')")
    channel(db, "backup")
    first = processor(*flags, env={"PGOPTIONS": "-c client_connection_check_interval=100"})
    with (other := connect()).transaction():
        other.execute("LOCK seen")
        late = due_job(db, "late", payload=None, channel="backup", timeout="1 s")
        (run,) = results(db, late)
        assert (run.status, run.message) == ("error", "timed out after 1 s")
        wait_for(lambda: not db.execute(dumping).fetchall())

        job = due_job(db, "backup", payload=None, channel="backup", detached=True)
        wait_for(lambda: db.execute(dumping + " AND wait_event_type = 'Lock'").fetchall())
        first.kill()
        wait_for(lambda: not db.execute(dumping).fetchall())
    processor(*flags)
    assert [run.status for run in results(db, job, 2)] == ["interrupted", "ok"]
    assert "precious" in dump.read_text()


def test_a_command_that_nobody_offers_waits_and_is_a_problem(db, processor):
    channel(db, "bakup")
    channel(db, "backup")
    processor(*offer("backup", "true"))
    query = "SELECT subject, severity, hint FROM pgrelay.problems WHERE kind = 'unserved'"
    results(db, notify(db, "backup"))
    hint = "Start a Processor with --command 'bakup=PROGRAM ARGUMENTS', or correct the name in the channel."
    assert db.execute(query).fetchall() == [("bakup", "warning", hint)]
    event = value(db, "SELECT pgrelay.notify('bakup', p_run_at := now() - interval '1 hour')")
    results(db, notify(db, "backup"))
    assert (db.execute(query).fetchall(), history(db, event)) == ([("bakup", "problem", hint)], [])


def test_the_database_names_a_command_and_only_for_admins(db, connect, role):
    for action in ("pg_dump -Fc app", "/bin/sh", "-x", "x" * 64, "é", "a\nb"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="is not a command's name"):
            call(db, "register_channel", "backup", "command", action)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="has no action"):
        call(db, "register_channel", "backup", "command", None)
    db.execute(f"GRANT pgrelay_user, pgrelay_worker TO {role}")
    user = connect(role)
    channel(db, "backup")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        channel(user, "mine")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        schedule(user, payload=None, channel="backup")
    channel(db, "backup", senders=[role])
    assert notify(user, "backup")


def test_a_bad_declaration_is_refused_with_the_cause():
    fine = r""" Ok = sh -c 'a | b > "$c"' "d;\"" \; -ec "$e" '*'~ "f$" """
    assert declared.by_name([fine, " "]) == {
        "ok": ["sh", "-c", 'a | b > "$c"', 'd;"', ";", "-ec", "$e", "*~", "f$"]
    }
    for text, cause in (
        ("true", "write NAME=PROGRAM"),
        ("pg_dump --file=x", "write NAME=PROGRAM"),
        ("a=", "names no program"),
        ("a=true 'x", "No closing quotation"),
        ("a=true > file", "no shell to read its >"),
        ("a=true $HOME", r"no shell to read its \$"),
        ('a=true "app-$(date +%F).dump"', r"no shell to read its \$"),
        ("a=true /backups/*.old", r"no shell to read its \*"),
        ("a=true -f ~/app.dump", "no shell to read its ~"),
        ("a=true # nightly", "no shell to read its #"),
        ("a=PGPASSWORD=x true", "Start with env"),
        ("a=no-such-program", '"no-such-program" cannot be found'),
        ("OK=true", '"ok" is given twice'),
    ):
        with pytest.raises(ValueError, match=cause):
            declared.by_name([fine, text])
