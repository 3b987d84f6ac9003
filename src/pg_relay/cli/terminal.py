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
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pg_relay.client.database import Database, connect
from pg_relay.failure import Failure

Span = str | tuple[str, str]
"""Text, or text and its style."""

STATUS_STYLES = {
    "ok": "green",
    "running": "cyan",
    "error": "bold red",
    "failed": "bold red",
    "broken": "bold red",
    "interrupted": "yellow",
    "skipped": "yellow",
    "expired": "yellow",
    "paused": "yellow",
    "frozen": "yellow",
    "cancelled": "dim",
}

_GAP = "  "
_NARROWEST_PARAGRAPH = 12


def inert(text: str) -> str:
    """Spells out whatever a terminal would act on or hide: controls, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class CommandFailed(click.ClickException):
    exit_code = 2  # 1 is the answer "not healthy".


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the command with a failure's message and hint, in place of a traceback."""
    try:
        yield
    except Failure as failure:
        hint = f"\nHint: {inert(failure.hint)}" if failure.hint else ""
        raise CommandFailed(inert(failure.message) + hint) from None


@contextmanager
def database(dsn: str | None, zone: str | None = None) -> Iterator[Database]:
    with plain_errors(), connect(dsn) as db:
        db.use_zone(zone)
        yield db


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

    def notes(self, sentences: list[str]) -> None:
        """Below a table. A pipe gets the table alone, so there they go to standard error."""
        if sentences and self.is_terminal:
            self.line()
        for sentence in sentences:
            if self.is_terminal:
                self.paragraph("", (sentence, "yellow"))
            else:
                click.echo(inert(sentence), err=True)

    def paragraph(self, lead: Span, *spans: Span) -> None:
        """In a terminal the spans wrap, and keep clear of the lead."""
        head, body = _text([lead]), _text(spans)
        if not self.is_terminal:
            self._print(head + body)
            return
        for part in body.wrap(self._console, max(self.width - head.cell_len, _NARROWEST_PARAGRAPH)):
            self._print(head + part)
            head = Text(" " * head.cell_len)

    def table(
        self, headers: Sequence[str], rows: Sequence[Sequence[Span]], widths: Sequence[int] | None = None
    ) -> None:
        """Tables that are given the same `widths` line up, so one with no headers can continue another."""
        lines = [[(header, "bold") for header in headers], *rows] if headers else rows
        if not lines:
            return
        if not self.is_terminal:
            # rich would wrap a long record, or pad every line to the longest.
            widths = widths or self.widths(lines)
            for cells in lines:
                padded = (
                    set_cell_size(text, max(width, cell_len(text)))
                    for text, width in zip(map(_plain, cells), widths, strict=True)
                )
                click.echo(_GAP.join(padded).rstrip())
            return
        table = Table.grid(padding=(0, len(_GAP), 0, 0), expand=widths is not None)
        for width in widths[:-1] if widths else [None] * (len(lines[0]) - 1):
            table.add_column(width=width, overflow="fold")
        table.add_column(ratio=1, overflow="fold")
        for cells in lines:
            table.add_row(*(_text([cell]) for cell in cells))
        self._console.print(table)

    def widths(self, rows: Sequence[Sequence[Span]]) -> list[int]:
        """Room for every cell, but in a terminal no more than a quarter of the line for a column."""
        widths = [max(cell_len(_plain(cell)) for cell in column) for column in zip(*rows, strict=True)]
        return [min(width, self.width // 4) for width in widths] if self.is_terminal else widths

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
