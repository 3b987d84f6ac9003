"""The list of forms, and which of them a spec is in."""

from pg_relay_server.schedules.errors import SpecError, quoted, unrecognised
from pg_relay_server.schedules.forms import calendar, cron, interval, manual, repeating, rrule, zoned_cron
from pg_relay_server.schedules.forms.interface import MAX_SPEC_CHARS, check_value_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Change, Form, IntervalReader, Rule, ValueForm

# The first form to claim a spec has it. The forms of a pgrelay.schedule value go first: they may be
# longer, and are checked inside parallel plans, so they must not call the server.
_VALUE_FORMS: "tuple[ValueForm, ...]" = (zoned_cron, rrule, repeating, calendar)
_OTHER_FORMS: "tuple[Form, ...]" = (cron, manual, interval)


def is_companion_value(spec: str) -> bool:
    """Whether it has the shape of a spec that needs the companion, valid or not. Cron never does."""
    return _value_form(spec) not in (None, zoned_cron)


def parse(spec: str, read_interval: "IntervalReader") -> "Rule":
    form = _value_form(spec) or _other_form(spec)
    try:
        if form is None:
            raise unrecognised(spec)
        return form.parse(spec, read_interval)
    except SpecError as error:
        # Only now, so that knowing another tool's spelling can never change what a spec means.
        from pg_relay_server.schedules.dialects import explain

        raise explain(spec, error) from None


def check_is_value(text: str) -> None:
    """Refuses a text that does not have the shape of a pgrelay.schedule value."""
    if _value_form(text) is None:
        from pg_relay_server.schedules.dialects import explain_as_value

        check_value_size(text)
        raise explain_as_value(text)


def respell(text: str, change: "Change") -> str:
    """The canonical spelling of a valid schedule value, after a change."""
    return (_value_form(text) or calendar).respell(text, change)


def as_value(spec: str) -> str:
    """Plain cron becomes cron in UTC."""
    return f"CRON_TZ=UTC {spec}" if not _value_form(spec) and _other_form(spec) is cron else spec


def _value_form(spec: str) -> "ValueForm | None":
    words = spec[: MAX_SPEC_CHARS + 1].split()
    for form in _VALUE_FORMS:
        if form.claims(spec, words):
            return form
    return None


def _other_form(spec: str) -> "Form | None":
    if len(spec) > MAX_SPEC_CHARS:
        raise SpecError(
            f"spec {quoted(spec)} is longer than the limit of 1,000 characters",
            "Shorten its lists with ranges and steps, or split it into two jobs.",
        )
    words = spec.split()
    for form in _OTHER_FORMS:
        if words and form.claims(spec, words):
            return form
    return None
