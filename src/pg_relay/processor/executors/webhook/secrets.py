"""The Processor's secrets: reading them, and keeping them out of audit rows."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from pg_relay_server.deliveries.webhook import SECRET_PREFIX

BLANK = "[secret]"
PIECE = 8
"""Any run of this many characters of a secret is blanked, so a part or a cut-off echo goes too."""

_VARIABLE = re.compile(rf"{SECRET_PREFIX}(\w+)", re.ASCII)


def from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """By name. A variable that is empty counts as not set."""
    return {
        match[1].upper(): value.strip()
        for variable, value in environment.items()
        if (match := _VARIABLE.fullmatch(variable)) and value.strip()
    }


class Blanker:
    """Takes secrets out of text: in any case, and also as a url, JSON or Python would spell them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {_folded(spelling) for secret in secrets for spelling in _spellings(secret)}
        self._pieces = {
            spelling[start : start + PIECE]
            for spelling in spellings
            for start in range(max(len(spelling) - PIECE, 0) + 1)
            if spelling
        }
        self._lengths = {len(piece) for piece in self._pieces}

    def blank(self, text: str, limit: int | None = None) -> str:
        """Keeps only the first `limit` characters, but finds a secret that starts in them and goes beyond."""
        kept = text[:limit]
        if len(text) < min(self._lengths, default=math.inf):
            return kept
        folded = _folded(text)
        found = sorted(
            (start, start + length)
            for length in self._lengths
            for start in range(len(kept))
            if folded[start : start + length] in self._pieces
        )
        parts: list[str] = []
        position = 0
        for start, end in found:
            if start > position or not parts:
                parts += [kept[position:start], BLANK]
            position = max(position, end)
        return "".join([*parts, kept[position:]])


def _spellings(secret: str) -> list[str]:
    escaped = json.dumps(secret)[1:-1]
    quoted = quote(secret, safe="", errors="replace")
    return [secret, unquote(secret), quoted, escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1]]


def _folded(text: str) -> str:
    """Lower case of the same length. The dotted capital I is the one letter that lower() makes two."""
    return text.replace("\u0130", "i").lower()
