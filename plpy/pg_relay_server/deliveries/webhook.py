"""A webhook channel's settings, and the message that a payload makes of them."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pg_relay_server.deliveries import fields
from pg_relay_server.deliveries.fields import Fields, Invalid
from pg_relay_server.schedules.errors import quoted

EXAMPLE = (
    '{"url": "https://example.com/hook", "method": "POST", '
    '"headers": {"Authorization": "Bearer ${TOKEN}"}, "secret": "${SIGNING_KEY}"}'
)
SECRET_PREFIX = "PG_RELAY_SECRET_"
SECRET = re.compile(rf"\$\{{\s*(?:{SECRET_PREFIX})?(\w+)\s*\}}", re.ASCII | re.IGNORECASE)
"""${NAME}. The name of the secret is group 1, in upper case."""

_METHODS = ("POST", "PUT", "PATCH", "DELETE", "GET", "HEAD")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OUR_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature", "content-length", "transfer-encoding")
_SECRETS_HINT = f"Write ${{NAME}}, and give the Processors the variable {SECRET_PREFIX}NAME."


def url(what: str, value: Any) -> str:
    text = fields.line(what, value)
    try:
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    except ValueError:
        pass
    raise Invalid(f"{what} is not an http:// or https:// address with a host")


def _template(what: str, value: Any) -> str:
    text = fields.line(what, value)
    if "${" in SECRET.sub("", text):
        raise Invalid(f'{what} has a "${{" that is not a name of letters, digits and "_"', _SECRETS_HINT)
    return text


def _url_template(what: str, value: Any) -> str:
    """A secret may be any part of the url, or all of it. The Processor checks the result."""
    text = _template(what, value)
    if not SECRET.match(text):
        url(what, SECRET.sub("1", text))
    return text


def _method(what: str, value: Any) -> str:
    return fields.choice(what, fields.line(what, value), _METHODS)


def _headers(what: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Invalid(f"{what} is not a JSON object")
    headers = {}
    for key, text in value.items():
        name = key.strip()
        if not _HEADER_NAME.fullmatch(name):
            raise Invalid(f"{what} has a name with a character that HTTP does not allow there")
        if name.lower() in _OUR_HEADERS:
            raise Invalid(f"the header {quoted(name)} is set by pg_relay", "Leave it out.")
        if text is not None:
            headers[name] = _template(f"the header {quoted(name)}", text)
    if len({key.strip().lower() for key in value}) < len(value):
        raise Invalid(f"{what} has the same header twice")
    return headers


def _secret(what: str, value: Any) -> str:
    text = fields.line(what, value)
    if not SECRET.fullmatch(text):
        raise Invalid(f"{what} must name a secret, so that the database never holds it", _SECRETS_HINT)
    return text


def _key_id(what: str, value: Any) -> str:
    if not (text := fields.line(what, value)):
        raise Invalid(f"{what} is empty", "Name the receiver, or leave it out to sign by the url.")
    return text


_PAYLOAD_FIELDS: dict[str, fields.Reader] = {"url": url, "key_id": _key_id}
_SETTINGS: dict[str, fields.Reader] = {
    "url": _url_template,
    "method": _method,
    "headers": _headers,
    "secret": _secret,
    "from_payload": fields.names_out_of(_PAYLOAD_FIELDS),
}


def settings_of(action: str) -> Fields:
    settings = fields.read_fields("the webhook action", fields.parse("the webhook action", action), _SETTINGS)
    if "url" not in settings and "url" not in settings.get("from_payload", ()):
        raise Invalid('the webhook action has no "url"')
    if settings.get("from_payload") and settings.get("headers"):
        raise Invalid(
            'a webhook that takes its url from the payload cannot have "headers"',
            'They would go wherever a sender pointed them. A "secret" is safe: only a signature is sent.',
        )
    return {"method": "POST", "headers": {}} | settings


def secret_names(settings: Fields) -> list[str]:
    templates = [settings.get("url", ""), settings.get("secret", ""), *settings["headers"].values()]
    return sorted({name.upper() for template in templates for name in SECRET.findall(template)})


class Message(NamedTuple):
    url: str | None
    """The payload's own, and None if the channel's applies."""
    key_id: str | None
    body: str


def message_of(settings: Fields, payload: str | None) -> Message:
    listed = settings.get("from_payload")
    given = fields.with_payload({"from_payload": listed and [*listed, "key_id"]}, payload, _PAYLOAD_FIELDS)
    if "url" not in given and "url" not in settings:
        raise Invalid('the payload has no "url", and neither has its channel', "Say where to send it.")
    return Message(given.get("url"), given.get("key_id"), given["body"])
