"""What differs between two sets of definitions."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field

from pg_relay.client.definitions import Definition, as_sql

_LONGEST_INLINE = 60


@dataclass(frozen=True)
class Change:
    verb: str
    """Added, changed or withdrawn; or for what is left as it was: skipped, kept or paused."""
    kind: str
    name: str
    details: list[str] = field(default_factory=list)
    """Lines. Those of a diff are indented, and start with -, + or @."""
    is_drift: bool = True
    """Whether the database was not as the files have it."""


def between(before: list[Definition], after: list[Definition]) -> Iterator[Change]:
    old, new = ({each.key: each for each in side} for side in (before, after))
    for key, each in new.items():
        if key not in old:
            yield Change("added", each.kind, each.name)
        elif each != old[key]:
            details = [*_contrasts(_facts(old[key]), _facts(each)), *_step_contrasts(old[key], each)]
            yield Change("changed", each.kind, each.name, details)
    yield from (Change("withdrawn", each.kind, each.name) for key, each in old.items() if key not in new)


def _facts(definition: Definition) -> dict[str, object]:
    return definition.options | {"paused": definition.paused, "owner": definition.role or "an admin"}


def _step_contrasts(was: Definition, now: Definition) -> Iterator[str]:
    for name in was.steps | now.steps:
        if name not in now.steps:
            yield f"step {name}: removed"
        else:
            if name not in was.steps:
                yield f"step {name}: added"
            yield from _contrasts(was.steps.get(name, {}), now.steps[name], f"step {name}, ")


def _contrasts(was: dict[str, object], now: dict[str, object], prefix: str = "") -> Iterator[str]:
    for name in was | now:
        values = was.get(name), now.get(name)
        if values[0] == values[1]:
            continue
        if any(isinstance(each, str) and ("\n" in each or len(each) > _LONGEST_INLINE) for each in values):
            yield f"{prefix}{name}:"
            old, new = ([] if each is None else str(each).split("\n") for each in values)
            _, _, *hunks = difflib.unified_diff(old, new, lineterm="")
            yield from map(_diff_line, hunks)
        else:
            yield f"{prefix}{name}: " + " -> ".join("default" if v is None else as_sql(v) for v in values)


def _diff_line(line: str) -> str:
    """A space at the end of a changed line is spelt out, since it may be all that changed."""
    sign, text = line[0], line[1:].expandtabs(4)
    return f"  {sign}{text[:-1]}\\x20" if sign in "-+" and text.endswith(" ") else f"  {sign}{text}"
