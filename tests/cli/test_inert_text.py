"""A job's name or message is shown, and never acted on."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

NAME = "[red]a[/]:smile:\x1b]0;title\x07\x9b2J\u202e\r\nb"
SHOWN = r"[red]a[/]:smile:\x1b]0;title\x07\x9b2J\u202e\r\nb"
COLOURS = r"\x1b\[[0-9;]*m"


def test_every_command_spells_out_controls_and_reads_no_markup(cli, ask, schedule, finish_run, present):
    schedule(NAME, "@hourly")
    schedule("other", "@hourly")
    finish_run(NAME, "error", NAME, NAME[:20], NAME)
    present()
    commands = [["status"], ["jobs"], ["runs"], ["timeline"], ["doctor"], ["runs", NAME + "?"]]
    for command in commands:
        for columns in (None, 400):
            output = cli(*command, columns=columns).output
            text = re.sub(COLOURS, "", output) if columns else output
            assert SHOWN in text, output
            assert text.replace("\n", "").isprintable(), output
    assert cli("jobs", "--json").stdout.isascii()
    assert ask("jobs")[0]["name"] == NAME


def test_a_real_terminal_gets_colour_even_if_it_only_knows_ascii(dsn, schedule):
    schedule("café\x1b[2J", "@hourly")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pg_relay", "timeline", "--dsn", dsn]
    with subprocess.Popen(
        command, stdout=theirs, env={"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    ) as child:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Linux ends a pseudo-terminal with EIO.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert child.returncode == 0
    text, colours = re.subn(COLOURS, "", screen.decode("ascii"))
    assert colours and r"caf\xe9\x1b[2J" in text and "\x1b" not in text
