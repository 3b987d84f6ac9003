"""Zones that PostgreSQL accepts, and reads otherwise than people mean them.

PostgreSQL takes any text with a number in it for a POSIX rule, whose offset counts hours westwards. So
such a text is trusted only in one of a few shapes that can mean nothing else. Nothing here queries the
server, as the CHECK of pgrelay.schedule uses it.
"""

import re

from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.zone_labels import zones_mentioned

_FURTHEST_S = 15 * 3600
_OFFSET = r"[-+]?\d{1,4}(?::\d\d?){0,2}"
_NAME = r"(?:[a-z]{3,6}|<[^>]*>)"

# The names in the zone database that have a digit, and the rules for which POSIX's default summer time,
# that of the United States, is right.
_NAMED = re.compile(
    r"(?:posix/)?(?:(?:etc/)?gmt[-+]?0|etc/gmt(?:\+(?:[1-9]|1[0-2])|-(?:[1-9]|1[0-4])))"
    r"|(?:posix/|systemv/)?(?:ast\+?4adt|est\+?5edt|cst\+?6cdt|mst\+?7mdt|pst\+?8pdt|akst\+?9akdt)"
)
_ZERO = re.compile(r"(?:(?:etc/)?(?:utc|gmt))?[-+]?0+(?::00){0,2}")
_HOURS = re.compile(r"[-+]?\d+(?:\.\d*)?")
_INTERVAL = re.compile(r"interval ?'.*'")
_SELF_NAMED = re.compile(rf"<([-+][\d:]+)>({_OFFSET})")
_ABBREVIATED = re.compile(rf"([a-z]{{3,6}})({_OFFSET})")
_WITH_DATES = re.compile(rf"({_NAME})({_OFFSET}){_NAME}(?:{_OFFSET})?,[jm\d][^,]*,.+")
_FIRST_OFFSET = re.compile(rf"(?:<[^>]*>|[^-+\d,]*)({_OFFSET})(?!\d)")
_TYPED_OFFSET = re.compile(r"([-+])(\d\d?)(?:[:.]?([0-5]\d))?(?![\d.])")

# Hours east of Greenwich, by which "JST-9" is known for POSIX and "JST+9" for a slip.
_ABBREVIATIONS = {
    -10: "hst", -9: "akst", -8: "pst", -7: "mst pdt", -6: "cst mdt", -5: "est cdt", -4: "ast edt",
    -3: "art brt", 0: "gmt utc wet", 1: "bst cet ist mez wat", 2: "cat cest eet ist sast",
    3: "eat eest msk trt", 4: "gst", 5: "pkt", 5.5: "ist", 7: "ict wib", 8: "awst cst hkt myt pht sgt",
    9: "jst kst", 9.5: "acst", 10: "aest", 12: "nzst",
}  # fmt: skip


def misreading(name: str) -> SpecError | None:
    """The refusal for such a zone, or None for one that means what it says."""
    text = name.lower()
    if not any(map(str.isdigit, text)) or _is_trusted(text):
        return None
    return SpecError(f"time zone {quoted(name)} {_reading(text)}", better_spelling(name))


def better_spelling(name: str) -> str:
    """The hint for a zone that is misread or unknown."""
    if zones := zones_mentioned(name):
        return f"Write {' or '.join(map(quoted, zones))}."
    hint = 'Use a name from pg_timezone_names, such as "Europe/Berlin".'
    east_s = _typed_offset("+" + name if name[:1].isdigit() else name)
    if not east_s or not _is_real(east_s):
        return hint
    return f'For {from_greenwich(east_s)} all year, write "{_self_named(east_s)}". {hint}'


def from_greenwich(east_s: int) -> str:
    hours, minutes = divmod(abs(east_s) // 60, 60)
    return f"{hours}:{minutes:02} {'west' if east_s < 0 else 'east'} of Greenwich"


def _is_trusted(text: str) -> bool:
    if any(shape.fullmatch(text) for shape in (_NAMED, _ZERO, _INTERVAL)):
        return True
    if _HOURS.fullmatch(text):  # The setting counts these eastwards, but 0100 is 100 hours and 5.30 is 5:18.
        return _is_real(float(text) * 3600) and len(text.lstrip("+-").partition(".")[0]) <= 2
    if found := _SELF_NAMED.fullmatch(text):
        return _is_real(east_s := -_seconds(found[2])) and east_s == _typed_offset(found[1])
    if found := _ABBREVIATED.fullmatch(text) or _WITH_DATES.fullmatch(text):
        hours = [hours for hours, names in _ABBREVIATIONS.items() if found[1] in names.split()]
        # Whoever writes the dates of summer time knows POSIX, so only a known contradiction counts there.
        return -_seconds(found[2]) / 3600 in hours if hours else found.re is _WITH_DATES
    return False


def _reading(text: str) -> str:
    if _HOURS.fullmatch(text) and len(text) < 10:
        return f"is read as a number of hours, {from_greenwich(round(float(text) * 3600))}"
    found = _FIRST_OFFSET.match(text)
    if not found:
        return "is not the name of a zone"
    east_s = -_seconds(found[1])
    summer = " with the summer time of the United States" if text[found.end() :] and "," not in text else ""
    return f"is read as a POSIX rule, {from_greenwich(east_s) if east_s else 'on UTC'}{summer}"


def _typed_offset(text: str) -> int | None:
    """The first offset in a text as people read it, in seconds east of Greenwich."""
    found = _TYPED_OFFSET.search(text)
    return _seconds(f"{found[1]}{found[2]}:{found[3] or 0}") if found else None


def _is_real(east_s: float) -> bool:
    return abs(east_s) <= _FURTHEST_S and not east_s % 900


def _seconds(offset: str) -> int:
    hours, minutes, seconds = [*map(int, offset.lstrip("+-").split(":")), 0, 0][:3]
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if offset[0] == "-" else 1)


def _self_named(east_s: int) -> str:
    """A fixed offset as PostgreSQL itself spells it: the ISO offset as its name, and then POSIX's."""
    hours, minutes = divmod(abs(east_s) // 60, 60)
    amount = f"{hours:02}:{minutes:02}".removesuffix(":00")
    return f"<-{amount}>+{amount}" if east_s < 0 else f"<+{amount}>-{amount}"
