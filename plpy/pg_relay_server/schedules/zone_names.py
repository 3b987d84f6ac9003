"""What can be told about a time zone from its name, without the server."""

from pg_relay_server.schedules.errors import SpecError, quoted

# The zones whose name is one word. No more will be added, and any other single word, such as PDT,
# is an abbreviation: AT TIME ZONE would take it, but it has no rules for summer time.
_ONE_WORD_ZONES = (
    "cet cuba eet egypt eire est factory gb gmt greenwich hongkong hst iceland iran israel jamaica "
    "japan kwajalein libya met mst navajo nz poland portugal prc roc rok singapore turkey uct "
    "universal utc wet zulu"
)


def is_utc(name: str) -> bool:
    return name.lower() in ("utc", "etc/utc")


def read_zone(text: str) -> str:
    """Checks only what needs no server. A stored value must still load, so a misread zone passes here."""
    name = text.lower()
    if (
        not (0 < len(name) < 256 and text.isascii() and text.isprintable())
        or " " in name
        or name.startswith("right/")  # These count leap seconds, which the setting refuses.
        or name.endswith("standardtime")
        or (name.isalpha() and name not in _ONE_WORD_ZONES.split())
    ):
        from pg_relay_server.schedules.misread_zones import better_spelling

        raise SpecError(f"time zone {quoted(text)} is not the name of a zone", better_spelling(text))
    return text


def is_bare_offset(name: str) -> bool:
    """Whether it is a fixed offset that is not named for what it is, as <+02>-02 is."""
    word = name.rstrip("0123456789:.")
    return word != name and not any(c.isdigit() or c == "<" for c in word)
