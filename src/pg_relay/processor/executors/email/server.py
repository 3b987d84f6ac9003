"""The mail server, as --smtp-url and the flags beside it give it."""

import os
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote_to_bytes, urlsplit

from pg_relay.processor.executors.email.oauth import Token
from pg_relay.processor.executors.tls import verifying_context

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}


@dataclass(frozen=True)
class SmtpServer:
    scheme: str
    host: str
    port: int
    user: bytes | None = None
    password: bytes = field(default=b"", repr=False)
    token: Token | None = None
    """Takes the place of the password."""
    ehlo_name: str | None = None

    @classmethod
    def from_url(cls, url: str) -> "SmtpServer":
        """Raises ValueError, with a message that never quotes the URL: it may hold a password."""
        expected = (
            "write it as smtp://, smtp+starttls:// or smtps://, then [user:password@]host[:port], "
            "with any of / ? # @ in the password percent-encoded"
        )
        try:
            parts = urlsplit(url.strip())
            port = parts.port or _PORTS[parts.scheme]
        except (ValueError, KeyError):
            raise ValueError(expected) from None
        if (
            parts.scheme not in _PORTS
            or not parts.hostname
            or parts.path.strip("/")
            or parts.query
            or parts.fragment
        ):
            raise ValueError(expected)
        user, password = (
            unquote_to_bytes(os.fsencode(text or "")) for text in (parts.username, parts.password)
        )
        return cls(parts.scheme, parts.hostname, port, user or None, password)

    @cached_property
    def tls_context(self) -> ssl.SSLContext:
        return verifying_context()
