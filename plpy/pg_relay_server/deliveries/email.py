"""An email channel's settings, and the email that a payload makes of them."""

import base64
import json
import re
from typing import Any

from pg_relay_server.deliveries import fields
from pg_relay_server.deliveries.fields import Fields, Invalid
from pg_relay_server.schedules.errors import quoted

EXAMPLE = (
    '{"to": ["ops@example.com"], "cc": "Ann <ann@example.com>", "from": "db@example.com", '
    '"subject": "Nightly close"}'
)
MAX_RECIPIENTS = 1000
MAX_ATTACHMENTS = 100

_ATOM = r'[^][()<>@,;:.\\"\s]+'
_MAILBOX = rf"{_ATOM}(?:\.{_ATOM})*@{_ATOM}(?:\.{_ATOM})*"
_NAME = r'[^][()<>@,;:\\"]*|\s*"[^"\\]*"\s*'
_ADDRESS = re.compile(rf"(\s*{_MAILBOX}|(?:{_NAME})<{_MAILBOX}>)\s*(?:,(?!$)|$)")
_BETWEEN_SEPARATORS = re.compile(r'(?:"[^"]*"?|[^",;])+')
_CONTENT_TYPE = re.compile(
    r'((?!multipart/|message/)[a-z0-9.+_-]+/[a-z0-9.+_-]+)(?: *; *charset *= *"?([a-z0-9_-]+)"?)?'
)


def _addresses_in(what: str, value: Any) -> list[str]:
    """One at a time: a single pattern for the whole list could take exponential time to fail."""
    text, found, position = fields.line(what, value), [], 0
    while match := _ADDRESS.match(text, position):
        found.append(match[1].strip())
        position = match.end()
    if not found or position < len(text):
        hint = 'Write ann@example.com or "Lee, Ann" <ann@example.com>, with commas between several.'
        raise Invalid(f"{what} is not an address: {quoted(text)}", hint)
    return found


def _addresses(what: str, value: Any) -> list[str]:
    found = [address for several in fields.each_of(what, value, _addresses_in) for address in several]
    if len(found) > MAX_RECIPIENTS:
        raise Invalid(f"{what} has {len(found)} addresses; the limit is {MAX_RECIPIENTS}")
    return found


def _typed_addresses(what: str, value: Any) -> list[str]:
    """A payload's come from forms and tables, so semicolons, blanks and nulls are forgiven."""
    lines = fields.each_of(what, value, lambda what, item: "" if item is None else fields.line(what, item))
    parts = [part.strip() for line in lines for part in _BETWEEN_SEPARATORS.findall(line)]
    return _addresses(what, [part for part in parts if part])


def _typed_subject(what: str, value: Any) -> str:
    return fields.line(what, fields.text(what, value).replace("\t", " "))


def _sender(what: str, value: Any) -> str:
    first, *others = _addresses_in(what, value)
    if others:
        raise Invalid(f"{what} is not an address, but several")
    return first


def _content_type(what: str, value: Any) -> tuple[str, str | None]:
    """The type, and its charset."""
    content_type = fields.line(what, value).lower()
    if not (match := _CONTENT_TYPE.fullmatch(content_type)):
        hint = 'Write it as "application/pdf" or "text/csv; charset=utf-8", or leave it out.'
        raise Invalid(f"{what} is {quoted(content_type)}, which is not a type", hint)
    return match[1], match[2]


def _base64(what: str, value: Any) -> bytes:
    try:
        return base64.b64decode("".join(fields.text(what, value).split()), validate=True)
    except ValueError:
        raise Invalid(f"{what} is not base64", "Give encode(bytes, 'base64').") from None


def _attachment(what: str, value: Any) -> Fields:
    readers = {"filename": fields.line, "content": _base64, "content_type": _content_type}
    attachment = fields.read_fields("an attachment", value, readers)
    if not attachment.get("filename") or "content" not in attachment:
        raise Invalid('an attachment needs a "filename" and, in base64, its "content"')
    return attachment


def _attachments(what: str, value: Any) -> list[Fields]:
    if isinstance(value, list) and len(value) > MAX_ATTACHMENTS:
        raise Invalid(f"{what} has {len(value)} items; the limit is {MAX_ATTACHMENTS}")
    return fields.each_of(what, value, _attachment)


_FIELDS: dict[str, fields.Reader] = {
    "to": _addresses,
    "cc": _addresses,
    "bcc": _addresses,
    "reply_to": _addresses,
    "subject": fields.line,
    "html": fields.text,
    "attachments": _attachments,
}
_PAYLOAD_FIELDS = (
    _FIELDS | dict.fromkeys(("to", "cc", "bcc", "reply_to"), _typed_addresses) | {"subject": _typed_subject}
)
_SETTINGS = _FIELDS | {"from": _sender, "from_payload": fields.names_out_of(_FIELDS)}
# Release 0.1.0 stored these keys under looser checks, so a channel with no other is sent as it was stored.
_STORED_AS_GIVEN = {"to", "cc", "from", "subject"}


def settings_of(action: str) -> Fields:
    settings = fields.read_fields("the email action", fields.parse("the email action", action), _SETTINGS)
    if not settings.get("to") and "to" not in settings.get("from_payload", ()):
        raise Invalid('the email action has no "to"')
    return settings


def email_of(action: str, payload: str | None) -> Fields:
    """The fields of one email."""
    stored: Fields = json.loads(action)
    settings = stored if stored.keys() <= _STORED_AS_GIVEN else settings_of(action)
    email = fields.with_payload(settings, payload, _PAYLOAD_FIELDS)
    if not any(email.get(name) for name in ("to", "cc", "bcc")):
        raise Invalid('the email would have no "to"', "Give the payload a recipient.")
    return email
