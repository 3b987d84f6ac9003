"""Reading the files and folders that `apply` is given, as statements."""

import codecs
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pg_relay.failure import Failure
from pg_relay_server import sql_text


@dataclass(frozen=True)
class Statement:
    source: str
    line: int
    sql: str

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line}"


def read(paths: Iterable[str]) -> list[list[Statement]]:
    """The statements of each file, in order. A file that two paths lead to is read once."""
    files: dict[object, list[Statement]] = {}
    try:
        for path in paths:
            if path == "-":
                files.setdefault(path, _statements("<stdin>", sys.stdin.buffer.read()))
                continue
            found = _sql_files_in(Path(path)) if Path(path).is_dir() else [Path(path)]
            if not found:
                raise Failure(f"{path} has no .sql file", "Nothing was changed.")
            for file in found:
                files.setdefault(file.resolve(), _statements(str(file), file.read_bytes()))
    except OSError as error:
        raise Failure(f"cannot read {error.filename}: {error.strerror}", "Nothing was changed.") from None
    return list(files.values())


def _sql_files_in(folder: Path) -> list[Path]:
    """Path.rglob() would pass over a linked or unreadable folder, whose jobs --prune would then withdraw."""
    found = []
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.startswith("."):  # Editors' files, .git, and the copy inside a Kubernetes volume.
            continue
        if entry.is_dir():
            found += _sql_files_in(entry)
        elif entry.suffix.lower() == ".sql":
            found.append(entry)
    return found


def _statements(source: str, content: bytes) -> list[Statement]:
    """`source` names the file in errors."""
    text = _decoded(source, content)
    starts = sql_text.statement_starts(text)
    if -1 in starts:
        line = text.count("\n", 0, text.index("/*", max(*starts, 0))) + 1
        raise Failure(f"{source}:{line}: a comment is never closed", "Nothing was changed.")
    found, line, counted_to = [], 1, 0
    for start, end in pairwise([*starts, len(text)]):
        line, counted_to = line + text.count("\n", counted_to, start), start
        found.append(Statement(source, line, text[start:end]))

    commands = [sql_text.controls_transaction(each.sql) for each in found]
    if commands and commands[0] in ("BEGIN", "START TRANSACTION") and commands[-1] in ("COMMIT", "END"):
        found, commands = found[1:-1], commands[1:-1]
    for each, command in zip(found, commands, strict=True):
        if command:
            hint = "Take it out: the whole file runs in one transaction. Nothing was changed."
            raise Failure(f"{source}:{each.line}: {command} is not allowed here", hint)
    return found


def _decoded(source: str, content: bytes) -> str:
    """Line ends become LF, so that how a file was checked out never changes a job."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace" if is_utf16 else "surrogateescape")
    text = re.sub(r"\r\n?", "\n", text)
    if bad := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise Failure(
            f"{source}:{line}: this is not UTF-8 text", "Save the file as UTF-8. Nothing was changed."
        )
    return text
