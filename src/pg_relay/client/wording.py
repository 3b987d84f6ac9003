"""Numbers and lists in words."""

import re
from collections.abc import Sequence
from itertools import pairwise

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def duration(seconds: float) -> str:
    """The two largest units, with no space: 3ms, 4.2s, 5m07s, 2d03h."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    whole = round(seconds)
    for (unit, size), (next_unit, next_size) in pairwise(_UNITS):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // next_size:02}{next_unit}"
    return f"{whole}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 5, total: int = 0) -> str:
    """`total` is for when `names` are only the first of more."""
    listed, more = ", ".join(names[:most]), max(total, len(names)) - most
    return listed if more <= 0 else f"{listed} and {more:,} more"


def interval(text: str) -> str:
    """The server's "1 day 01:30:00" as "1 day 1 hour 30 minutes". Nothing is rounded."""

    def in_words(clock: re.Match[str]) -> str:
        amounts = zip(
            (part.lstrip("0") for part in clock.groups()), ("hour", "minute", "second"), strict=True
        )
        words = [f"{'0' * n.startswith('.')}{n} {unit}{'s' * (n != '1')}" for n, unit in amounts if n]
        return " ".join(words) or "0 seconds"

    return re.sub(r"(?<![-+\d])(\d+):(\d\d):([\d.]+)$", in_words, text)


def shortened(name: str, longest: int) -> str:
    """Cut in the middle, because long names often differ only at their end."""
    tail = longest // 3
    return name if len(name) <= longest else f"{name[: longest - tail - 1]}…{name[-tail:]}"
