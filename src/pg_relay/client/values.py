"""A workflow's input or a signal's value, as a person types it."""

import json
from collections.abc import Sequence

from pg_relay.failure import Failure

_FORMS = """Give key=value for each key, or one JSON value, as in {"days": 7}."""


def as_json(typed: Sequence[str]) -> str | None:
    """One JSON value, passed on as it is, or else an object of texts. None if nothing was typed."""
    if not typed:
        return None
    if len(typed) == 1 and _is_json(typed[0]):
        return typed[0]
    fields: dict[str, str] = {}
    for each in typed:
        key, equals, value = (part.strip() for part in each.partition("="))
        if not (key and equals) or key[0] in '{["':
            raise Failure(f'"{each[:60]}" is neither key=value nor valid JSON', _FORMS)
        if key in fields:
            raise Failure(f'the key "{key}" is given twice', "Give it once.")
        fields[key] = value
    return json.dumps(fields, ensure_ascii=False)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True
