"""The two things that the engine asks PostgreSQL: a zone's offsets, and what an interval means."""

import plpy
from pg_relay_server.schedules.errors import SpecError, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_plans: "dict[str, Any]" = {}


def zone_offsets(zone: str, start_s: int, end_s: int) -> list[tuple[int, int]]:
    changes = _call("_zone_offsets($1, $2, $3)", ["text", "int8", "int8"], [zone, start_s, end_s])
    if changes is None:
        from pg_relay_server.schedules.misread_zones import better_spelling

        raise SpecError(f"time zone {quoted(zone)} is not known to this server", better_spelling(zone))
    return list(zip(changes[::2], changes[1::2], strict=True))


def read_interval(text: str) -> tuple[int, int, int] | None:
    sent = _call("_interval_bytes($1)", ["text"], [text])
    if sent is None:
        return None
    return (
        int.from_bytes(sent[12:], "big", signed=True),
        int.from_bytes(sent[8:12], "big", signed=True),
        int.from_bytes(sent[:8], "big", signed=True),
    )


def _call(function: str, types: list[str], arguments: list[object]) -> "Any":
    if function not in _plans:
        qualified = [f"pg_catalog.{name}" for name in types]
        _plans[function] = plpy.prepare(f"SELECT pgrelay.{function} AS answer", qualified)
    return plpy.execute(_plans[function], arguments)[0]["answer"]
