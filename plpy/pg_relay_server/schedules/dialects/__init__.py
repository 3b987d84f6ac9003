"""Better words for a spec that has been refused: whose spelling it is, and what to write here.

A hint that quotes a whole spec quotes one that is accepted and means the same. Where the text could mean
two things, it quotes both. Nothing here may query the server, as a value is refused inside its CHECK.
"""

from pg_relay_server.schedules.dialects import calendars, jenkins, people, quartz, systemd
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms import cron, zoned_cron
from pg_relay_server.schedules.forms.calendar.text import not_in_form
from pg_relay_server.schedules.forms.interface import MAX_SPEC_CHARS
from pg_relay_server.schedules.misread_zones import misreading

_DIALECTS = (calendars, quartz, jenkins, systemd, people)


def explain(spec: str, error: SpecError) -> SpecError:
    if len(spec) > 2 * MAX_SPEC_CHARS:
        return error
    text, zone = spec, ""
    if zoned_cron.claims(spec, spec.split()) and len(words := spec.partition("=")[2].split()) > 1:
        text, zone = " ".join(words[1:]), words[0]
    if label := calendars.zone_label(spec) or misreading(zone):
        return label.within("spec", spec)
    for dialect in _DIALECTS:
        try:
            better: SpecError | None = dialect.explain(text, zone, error)
        except SpecError:  # It has that dialect's shape, and a fault besides.
            continue
        if better:
            is_whole = better.message == error.message
            return better if is_whole else better.within("spec", spec)
    return error


def explain_as_value(text: str) -> SpecError:
    """For a text that may be a good spec, but is not a schedule value."""
    error = not_in_form().within("schedule", text)
    if len(text) > MAX_SPEC_CHARS or not (words := text.split()):
        return error
    if (better := explain(text, error)) is not error:
        return better
    if cron.claims(text, words):
        zoned = quoted(" ".join(["CRON_TZ=UTC", *words]))
        return SpecError(error.message, f"Cron needs a zone to be a schedule value, as in {zoned}.")
    return SpecError(error.message, people.interval_as_value(words) or error.hint)
