"""A webhook channel with its secrets filled in, and the request that it makes of a run."""

import base64
import re
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit

from multidict import CIMultiDict
from yarl import URL

from pg_relay import signing
from pg_relay.processor.executors.webhook.proxies import proxy_for
from pg_relay.processor.executors.webhook.secrets import Blanker
from pg_relay.version import __version__
from pg_relay_server.deliveries import fields, webhook
from pg_relay_server.deliveries.fields import Invalid
from pg_relay_server.dispatch.protocol import Run

# The answer is stored as text, and is never decompressed.
_DEFAULT_HEADERS = {"User-Agent": f"pg_relay/{__version__}", "Accept-Encoding": "identity"}
_LOGIN = re.compile(r"(\w+://)([^/?#]*)(?=@)")
_NEEDS_ENCODING = re.compile(r"[^\w.~:/?@!$&'()*+,;=\[\]%-]|%(?![0-9A-Fa-f]{2})", re.ASCII)


class Request(NamedTuple):
    url: URL
    headers: CIMultiDict[str]
    body: bytes
    from_payload: bool
    """Its url is a sender's choice, so the address must be checked."""


class Endpoint:
    """Raises Invalid if a secret does not suit the place where the channel uses it."""

    def __init__(self, action: str, secrets: Mapping[str, str]) -> None:
        self._settings = settings = webhook.settings_of(action)
        self._secrets = secrets
        self.method: str = settings["method"]

        self._headers = CIMultiDict(_DEFAULT_HEADERS)
        for name, template in settings["headers"].items():
            self._headers[name] = fields.line(
                f'with its secrets, the header "{name}"', self._expand(template)
            )
        self._keys = []
        if named := webhook.SECRET.fullmatch(settings.get("secret", "")):
            try:
                self._keys = signing.keys_in(webhook.SECRET_PREFIX + named[1].upper(), self._expand(named[0]))
            except ValueError as error:
                raise Invalid(str(error), signing.HOW_TO_MAKE_A_SECRET) from None

        self._url_text = self._expand_url(settings.get("url", ""))
        self._url, self._login = URL(), b""
        if "url" in settings:
            self._url, self._login = _parsed("the channel's url", self._url_text)
        self.proxy = None if settings.get("from_payload") else proxy_for(self._url)

        hidden = [secrets[name] for name in webhook.secret_names(settings)]
        if webhook.SECRET.search(settings.get("url", "")) and self._login:
            password = self._login.partition(b":")[2].decode(errors="replace")
            hidden += [password, base64.b64encode(self._login).decode()]
        self.blanker = Blanker(hidden)

    def request(self, run: Run) -> Request:
        """Raises Invalid if the payload does not suit the channel, which may have changed since notify()."""
        url, key_id, text = webhook.message_of(self._settings, run.payload)
        body, headers = text.encode(), self._headers.copy()
        if body:
            headers.setdefault("Content-Type", "application/json")
        # What is signed has dots between its parts, so the id may have none.
        headers["webhook-id"] = webhook_id = "msg_" + run.message_key.replace(".", "_")
        headers["webhook-timestamp"] = timestamp = str(int(time.time()))
        if keys := self._keys:
            if self._settings.get("from_payload"):  # No receiver may hold a key that signs for another.
                keys = signing.derived_keys(keys, key_id or url or self._url_text)
            headers["webhook-signature"] = signing.signature(keys, webhook_id, timestamp, body)
        target, login = (self._url, self._login) if url is None else _parsed("the payload's url", url)
        if login:
            headers.setdefault("Authorization", f"Basic {base64.b64encode(login).decode()}")
        return Request(target, headers, body, from_payload=url is not None)

    def _expand(self, template: str) -> str:
        return webhook.SECRET.sub(lambda named: self._secrets[named[1].upper()], template)

    def _expand_url(self, template: str) -> str:
        """A / ? or # in a password would end the login early, and make a host of what comes before it."""
        match = _LOGIN.match(template)
        if match is None:
            return self._expand(template)
        login = quote(self._expand(match[2]), safe="%:", errors="surrogateescape")
        return match[1] + login + self._expand(template[match.end() :])


def _parsed(what: str, text: str) -> tuple[URL, bytes]:
    """The url, and its user:password. Only what must be is encoded, since a query may be signed."""
    try:
        parts = urlsplit(webhook.url(what, text))
        origin = URL(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        url = URL(str(origin) + _NEEDS_ENCODING.sub(lambda found: quote(found[0]), target), encoded=True)
        login = f"{parts.username}:{parts.password or ''}" if parts.username or parts.password else ""
        if url.host and url.port:  # yarl checks these only when they are asked for.
            return url, unquote_to_bytes(login)
    except ValueError:
        pass
    raise Invalid(f"{what} has a host or port that is not valid")
