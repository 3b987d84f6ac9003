"""Rows, whose cells are PostgreSQL's text in UTF-8, as CSV, as JSON, and as lines for an error's detail."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

Row = Sequence[bytes | None]

CELL_CHARACTERS, LINE_CHARACTERS = 100, 450
"""Twenty such lines fit the 10,000 characters that an audit row keeps of a detail."""

_BOOLEAN, _JSON, _NUMBERS = 16, {114, 3802}, {20, 21, 23, 26, 700, 701, 1700}  # Oids of pg_type.
_NUMBER = re.compile(rb"-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?")
_FORMULA = re.compile(rb"\s*[=+@-]|[\t\r]")
_NEEDS_QUOTES = re.compile(rb'[",;\t\r\n]|^$')


class Column(NamedTuple):
    name: bytes
    type_oid: int


class Csv:
    """As RFC 4180 has it. NULL is an empty cell and '' is a quoted one, as for COPY."""

    separator, closing = b"", b""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.opening = self.spell([column.name for column in columns])

    def spell(self, row: Row) -> bytes:
        return b",".join(map(_csv_cell, row)) + b"\r\n"


def _csv_cell(cell: bytes | None) -> bytes:
    """An apostrophe keeps a spreadsheet from running a cell as a formula. Quotes alone do not."""
    if cell is None:
        return b""
    if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        cell = b"'" + cell
    return b'"' + cell.replace(b'"', b'""') + b'"' if _NEEDS_QUOTES.search(cell) else cell


class Json:
    """An array of objects. A name that two columns have becomes name_2 in the second."""

    opening, separator, closing = b"[", b",", b"]"

    def __init__(self, columns: Sequence[Column]) -> None:
        self._types: dict[bytes, int] = {}
        for name, type_oid in columns:
            key, number = _string(name), 1
            while key in self._types:
                number += 1
                key = _string(b"%s_%d" % (name, number))
            self._types[key] = type_oid

    def spell(self, row: Row) -> bytes:
        cells = zip(self._types.items(), row, strict=True)
        return b"{" + b",".join(key + b":" + _json_cell(cell, oid) for (key, oid), cell in cells) + b"}"


def _json_cell(cell: bytes | None, type_oid: int) -> bytes:
    if cell is None:
        return b"null"
    if type_oid == _BOOLEAN:
        return b"true" if cell == b"t" else b"false"
    return cell if type_oid in _JSON or (type_oid in _NUMBERS and _NUMBER.fullmatch(cell)) else _string(cell)


def _string(text: bytes) -> bytes:
    return json.dumps(text.decode(errors="replace"), ensure_ascii=False).encode()


def line(row: Row) -> str:
    cells = (
        "NULL" if cell is None else cell[: 4 * CELL_CHARACTERS + 4].decode(errors="replace") for cell in row
    )
    return _cut(" | ".join(_cut(" ".join(cell.split()), CELL_CHARACTERS) for cell in cells), LINE_CHARACTERS)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
