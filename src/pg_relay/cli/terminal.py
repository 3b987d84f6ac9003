"""Printing: colour and wrapping for a terminal, one plain line for each record anywhere else.

Everything passes through `inert`, and nothing is read as markup, so a job's name or message is only text.
"""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pg_relay.failure import Failure
from pg_relay.inspection.database import Database, connect

Span = str | tuple[str, str]
"""Text, or text and its style."""

GAP = "  "
STATUS_STYLES = {
    "ok": "green",
    "running": "cyan",
    "error": "bold red",
    "broken": "bold red",
    "interrupted": "yellow",
    "skipped": "yellow",
    "expired": "yellow",
    "paused": "yellow",
    "cancelled": "dim",
}

_NARROWEST_COLUMN = 12


def inert(text: str) -> str:
    """Spells out whatever a terminal would act on or hide: controls, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class CommandFailed(click.ClickException):
    exit_code = 2  # 1 is the answer "not healthy".


@contextmanager
def database(dsn: str | None, zone: str | None = None) -> Iterator[Database]:
    try:
        with connect(dsn) as db:
            db.use_zone(zone)
            yield db
    except Failure as failure:
        hint = f"\nHint: {inert(failure.hint)}" if failure.hint else ""
        raise CommandFailed(inert(failure.message) + hint) from None


class Output:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(markup=False, emoji=False, highlight=False)
        self.is_terminal = self._console.is_terminal
        self.draws = self.is_terminal and self._console.encoding.startswith("utf")
        """Whether characters beyond ASCII are welcome."""
        self.width = self._console.width

    def json(self, value: object, *, one_line: bool = False) -> None:
        click.echo(json.dumps(value, indent=None if one_line else 2))

    def line(self, *spans: Span) -> None:
        self._print(_text(spans))

    def paragraph(self, lead: Span, *spans: Span) -> None:
        """In a terminal the spans wrap, and keep clear of the lead."""
        head, body = _text([lead]), _text(spans)
        if not self.is_terminal:
            self._print(head + body)
            return
        for part in body.wrap(self._console, max(self.width - head.cell_len, _NARROWEST_COLUMN)):
            self._print(head + part)
            head = Text(" " * head.cell_len)

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[Span]]) -> None:
        widths = self.widths([headers, *rows])
        self.header(headers, widths)
        for row in rows:
            self.row(row, widths)

    def widths(self, rows: Sequence[Sequence[Span]]) -> list[int]:
        """Room for every cell. If a terminal has too little, the widest columns give way."""
        widths = [max(cell_len(_plain(cell)) for cell in column) for column in zip(*rows, strict=True)]
        if self.is_terminal:
            room = self.width - len(GAP) * (len(widths) - 1)
            most = min(max(widths), self.width)
            while most > _NARROWEST_COLUMN and sum(min(width, most) for width in widths) > room:
                most -= 1
            widths = [min(width, most) for width in widths]
        return widths

    def header(self, headers: Sequence[str], widths: Sequence[int]) -> None:
        self.row([(header, "bold") for header in headers], widths)

    def row(self, cells: Sequence[Span], widths: Sequence[int]) -> None:
        if not self.is_terminal:
            plain = zip(map(_plain, cells), widths, strict=True)
            click.echo(GAP.join(text + " " * (width - cell_len(text)) for text, width in plain).rstrip())
            return
        columns = [
            list(text.wrap(self._console, width)) if text.cell_len > width else [text]
            for text, width in zip((_text([cell]) for cell in cells), widths, strict=True)
        ]
        for number in range(max(map(len, columns))):
            line = Text()
            for lines, width in zip(columns, widths, strict=True):
                part = lines[number] if number < len(lines) else Text()
                line.append_text(part).append(" " * (width - part.cell_len) + GAP)
            self._print(line)

    def time(self, at: datetime, now: datetime) -> str:
        """Short for the eye, ISO 8601 for a pipe."""
        if not self.is_terminal:
            return at.isoformat(timespec="seconds")
        day = f"{at:%a %d %b}" if abs((at - now).days) < 300 else f"{at:%Y-%m-%d}"
        return f"{day} {at:%H:%M:%S}"

    def _print(self, text: Text) -> None:
        text.rstrip()
        if self.is_terminal:
            self._console.print(text, soft_wrap=True)
        else:
            click.echo(text.plain)


def _plain(span: Span) -> str:
    return inert(span if isinstance(span, str) else span[0])


def _text(spans: Sequence[Span]) -> Text:
    styled = ((span, "") if isinstance(span, str) else span for span in spans)
    return Text.assemble(*((inert(text), style) for text, style in styled))


def status_word(status: str | None) -> Span:
    return (status or "-", STATUS_STYLES.get(status or "", ""))
