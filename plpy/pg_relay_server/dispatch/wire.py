"""The messages of `protocol` to and from JSON values."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_origin

from pg_relay_server.dispatch.protocol import OK, Answer, Poll, Report, Run, success

_Message = TypeVar("_Message", bound=NamedTuple)
_CONTAINERS = (tuple, list)
_REQUIRED = object()
_SUCCESS = OK[:-1]
"""All the fields of a success but the last, its output."""


def in_ascii(json_text: str) -> str:
    """The same JSON, in a form that a database of any encoding can store."""
    if json_text.isascii():
        return json_text
    return re.sub(r"[^\0-\x7f]+", lambda match: json.dumps(match[0])[1:-1], json_text)


def read(kind: type[_Message], fields: Mapping[str, Any], /, **parts: object) -> _Message:
    """A message from its JSON object. `parts` are fields that the caller has read already."""
    return kind._make(_picker(kind._fields)({**kind._field_defaults, **fields, **parts}))


@cache
def _picker(names: tuple[str, ...]) -> Callable[[Mapping[str, Any]], Any]:
    return itemgetter(*names)


def write(value: Any) -> Any:
    """A message as plain lists and dictionaries, without the fields that have their defaults.

    Two are sent for every run, and naming their fields cost a tenth of an empty handler's CPU. So Runs go as
    columns, and a Report of nothing but success is its run's id and its output.
    """
    if not isinstance(value, _CONTAINERS):
        return value
    if isinstance(value, Report) and value.pid is None and value.result[:-1] == _SUCCESS:
        return [value.run_id, value.result.output]
    defaults = getattr(value, "_field_defaults", None)
    if defaults is None and value and isinstance(value[0], Run):
        return _as_columns(value)
    if defaults is None:
        return [write(item) for item in value]
    return {
        name: write(field) if isinstance(field, _CONTAINERS) else field
        for name, field in zip(cast("NamedTuple", value)._fields, value, strict=True)
        if field is not defaults.get(name, _REQUIRED)
    }


def _as_columns(runs: Sequence[Run]) -> list[Sequence[Any]]:
    """A value that all the runs share is sent once. Not so a dictionary, whose == takes 1 for True."""
    return [
        column[:1] if column.count(column[0]) == len(runs) and not isinstance(column[0], dict) else column
        for column in zip(*runs, strict=True)
    ]


def _from_columns(columns: list[list[Any]]) -> list[Run]:
    count = max(map(len, columns), default=0)
    return list(map(Run._make, zip(*(column * (count // len(column)) for column in columns), strict=True)))


@cache
def _reader(annotation: Any) -> Any:
    """A function that undoes `write` for values of this type, or None if they need none."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation == Sequence[Run]:
        return _from_columns
    if hasattr(annotation, "_fields"):
        parts = [(name, each) for name, part in annotation.__annotations__.items() if (each := _reader(part))]

        def read_message(fields: Any) -> Any:
            if annotation is Report and isinstance(fields, list):
                run_id, output = fields
                return Report(run_id, success(output))
            parts_read = {name: each(fields[name]) for name, each in parts if name in fields}
            return read(annotation, fields, **parts_read)

        return read_message
    if origin is tuple:
        return tuple
    inner = _reader(arguments[0]) if arguments else None  # Of a Sequence[inner], or of inner | None.
    if inner and origin is Sequence:
        return lambda items: list(map(inner, items))
    return inner and (lambda value: None if value is None else inner(value))


read_poll: Callable[[Mapping[str, Any]], Poll] = _reader(Poll)
read_answer: Callable[[Mapping[str, Any]], Answer] = _reader(Answer)
