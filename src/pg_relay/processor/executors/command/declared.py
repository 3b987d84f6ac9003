"""Reading `--command NAME=PROGRAM ARGUMENTS`. Errors quote no argument, since one may hold a password."""

import re
import shlex
import shutil
from collections.abc import Iterable

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")  # As in sql/core/api/actions/command.sql.
_QUOTED = re.compile(r"""\\.|'[^']*'|(?P<script>\s-\w*c\s+)?"(?P<double>(?:\\.|[^"\\])*)" """, re.S | re.X)
# Passed on as text, these would make "rm -f old/*" succeed and remove nothing.
_SHELL_SYNTAX = re.compile(r"[|&;<>`$*]|(?<!\S)[~#]")
_EXPANSION = re.compile(r"(?<!\\)(?:`|\$(?=[\w({]))")


def by_name(declarations: Iterable[str]) -> dict[str, list[str]]:
    """Each command's program and arguments. Raises ValueError."""
    commands: dict[str, list[str]] = {}
    for declaration in filter(str.strip, declarations):
        name, equals, line = declaration.partition("=")
        name = name.strip().lower()
        if not equals or not _NAME.fullmatch(name):
            raise ValueError(
                "write NAME=PROGRAM ARGUMENTS, as in 'backup=pg_dump -f app.sql app'. "
                'A name has up to 63 letters, digits, "_", "." and "-", and starts with a letter or digit.'
            )
        if name in commands:
            raise ValueError(f'"{name}" is given twice')
        try:
            commands[name] = _arguments(line)
        except ValueError as error:
            raise ValueError(f'"{name}": {error}') from None
    return commands


def _arguments(line: str) -> list[str]:
    arguments = shlex.split(line)
    if not arguments:
        raise ValueError("it names no program")
    if sign := _SHELL_SYNTAX.search(_QUOTED.sub(_left_to_a_shell, line)):
        raise ValueError(
            f"there is no shell to read its {sign[0]}. Write sh -c '...', or pass it on in single quotes."
        )
    if "=" in arguments[0]:
        raise ValueError("there is no shell to set a variable. Start with env, as in env TZ=UTC date.")
    if not shutil.which(arguments[0]):
        raise ValueError(f'the program "{arguments[0]}" cannot be found, or is not executable')
    return arguments


def _left_to_a_shell(quoted: re.Match[str]) -> str:
    """A shell expands "app-$(date).dump" despite its quotes. The script in sh -c "..." has a shell."""
    expansion = None if quoted["script"] else _EXPANSION.search(quoted["double"] or "")
    return expansion[0] if expansion else "_"
