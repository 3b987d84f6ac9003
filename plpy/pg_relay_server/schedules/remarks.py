"""What to tell someone whose spec or zone is valid, but easily means something else."""

from pg_relay_server.schedules.errors import quoted
from pg_relay_server.schedules.misread_zones import from_greenwich, misreading
from pg_relay_server.schedules.zone_labels import zones_called
from pg_relay_server.schedules.zone_names import is_bare_offset, is_utc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pg_relay_server.schedules.forms.interface import Remark, Rule
    from pg_relay_server.schedules.zones import Zone


def remarks(spec: str, rule: "Rule", given: str, zone_named: "Callable[[str], Zone]") -> "list[Remark]":
    """The form's own remarks, then those on zones. `given` is the zone that came with the spec, or empty."""
    found = rule.remarks(spec)
    own = rule.own_zone
    if own:
        found += rule.remarks_in(zone_named(own))
    if given and own and own.lower() != given.lower() and not (is_utc(own) and is_utc(given)):
        message = (
            f"time zone {quoted(given)} does not apply to a pgrelay.schedule value, "
            f"which is in UTC or its own zone: this one runs in {quoted(own)}"
        )
        found.append(("warning", message, "Give the value a zone with pgrelay.in_zone()."))
    for name in rule.named_zones() or ([given] if given else []):
        found += on_zone(zone_named(name))
    return found


def on_zone(zone: "Zone") -> "list[Remark]":
    name = zone.name
    if stored := misreading(name):  # Where it is given anew, it is refused before this.
        return [("warning", stored.message, stored.hint)]
    if name.lower() in ("est", "mst"):
        hint = f"For clocks that change, write {quoted(zones_called(name)[0])}."
        return [("warning", f"time zone {quoted(name)} has no summer time", hint)]
    is_signed_number = is_bare_offset(name) and name.lower().startswith(("+", "-", "etc/", *"0123456789"))
    if is_signed_number and (east_s := zone.span_at(0)[2]):
        message = f"time zone {quoted(name)} is {from_greenwich(east_s)} all year, with no summer time"
        return [("warning", message, 'For the clocks of a place, use a name such as "Europe/Berlin".')]
    return []


def zone_in_words(zone: "Zone") -> str:
    fixed = is_bare_offset(zone.name) or (zone.name[0] == "<" and is_bare_offset(zone.name.partition(">")[2]))
    offset_s = zone.span_at(0)[2] if fixed else 0
    return f"{zone.name}, {from_greenwich(offset_s)}" if offset_s else zone.name
