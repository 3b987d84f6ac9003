"""The commands that the manual promises on Windows start in a Python that lacks what Windows lacks."""

import subprocess
import sys

# The libraries are loaded first, because on a real Windows they would take other paths.
AS_ON_WINDOWS = """
import asyncio, concurrent.futures.thread, multiprocessing, os, signal, socket, sys, uuid, zoneinfo
import click, psycopg, rich.console
psycopg.connect(os.environ["PG_RELAY_DSN"]).close()
zoneinfo.ZoneInfo("UTC")
sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty uvloop".split()))
for module, names in {
    os: "fork register_at_fork getuid geteuid killpg setsid chown",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 pthread_sigmask",
    socket: "AF_UNIX",
}.items():
    for name in names.split():
        delattr(module, name)
sys.platform = "win32"
from pg_relay.cli import main
for name in main.list_commands(None):
    main.get_command(None, name)
main()
"""


def on_windows(dsn, *arguments):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *arguments]
    return subprocess.run(command, env={"PG_RELAY_DSN": dsn}, capture_output=True, text=True)


def test_the_client_commands_work(empty_dsn):
    for arguments, words in [
        (["--help"], "Not available on Windows"),
        (["install", "--parts", "core"], "Installed"),
        (["preview", "0 3 * * *"], "03:00"),
    ]:
        result = on_windows(empty_dsn, *arguments)
        assert words in result.stdout, result.stderr


def test_the_others_say_where_they_do(empty_dsn):
    result = on_windows(empty_dsn, "run", "--workers", "2")
    assert (result.returncode, "needs Linux or macOS" in result.stderr) == (1, True), result.stderr
