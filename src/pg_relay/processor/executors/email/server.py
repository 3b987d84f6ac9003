"""The mail server, and opening a session with it: the greeting, encryption and the login."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from ipaddress import ip_address
from urllib.parse import unquote_to_bytes, urlsplit

import aiosmtplib

from pg_relay.processor.executors.email.oauth import Token
from pg_relay.processor.executors.tls import verifying_context

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_FULL_NAME = re.compile(r"(?!localhost\d*\.)(?:[a-z0-9-]+\.)+[a-z][a-z0-9-]*", re.ASCII | re.IGNORECASE)

_own_name = cache(socket.getfqdn)  # It may ask a name server.


class Unencrypted(Exception):
    """Logging in would show the password or the token to the network."""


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

    @asynccontextmanager
    async def session(self, silence_seconds: float | None) -> AsyncIterator[aiosmtplib.SMTP]:
        """A connection that is ready for a message."""
        client = aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port,
            local_hostname="localhost",  # Replaced once the connection's own address is known.
            use_tls=self.scheme == "smtps",
            start_tls=False,
            tls_context=self._verifying_context,
            timeout=silence_seconds,
        )
        with closing(client):
            await client.connect()
            client.local_hostname = self.ehlo_name or ehlo_name(
                await asyncio.to_thread(_own_name), _address(client, "sockname")
            )
            if self.scheme != "smtps":
                await self._start_tls(client)
            if self.user:
                await self._log_in(client, self.user)
            yield client
            if client.protocol:
                with suppress(OSError):  # The outcome is known, so the answer to QUIT is not waited for.
                    client.protocol.write(b"QUIT\r\n")

    async def _start_tls(self, client: aiosmtplib.SMTP) -> None:
        """Encryption is verified and required if the URL asks for it, or a login would cross a network."""
        is_local = is_loopback(_address(client, "peername"))
        is_required = self.scheme == "smtp+starttls" or (self.user is not None and not is_local)
        with suppress(aiosmtplib.SMTPHeloError):  # The next command falls back to HELO.
            await client.ehlo()
        if not client.supports_extension("starttls"):
            if is_required:
                raise Unencrypted("it does not offer STARTTLS, so nothing was sent")
        elif is_required:
            await client.starttls()
        else:
            try:
                await client.starttls(tls_context=self._unverified_context)
            except (aiosmtplib.SMTPException, OSError):
                # A relay may offer TLS that is broken, or too old for this OpenSSL, and take mail without it.
                client.close()
                await client.connect()

    async def _log_in(self, client: aiosmtplib.SMTP, user: bytes) -> None:
        if self.token is None:
            await client.login(user, self.password)
            return
        try:
            await client.auth_xoauth2(user, await self.token.get())
        except aiosmtplib.SMTPAuthenticationError:
            self.token.forget()
            raise

    @cached_property
    def _verifying_context(self) -> ssl.SSLContext:
        return verifying_context()

    @cached_property
    def _unverified_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context


def _address(client: aiosmtplib.SMTP, end: str) -> str:
    if address := client.get_transport_info(end):
        return str(address[0])
    raise aiosmtplib.SMTPServerDisconnected("Connection lost")


def is_loopback(address: str) -> bool:
    return ip_address(address.removeprefix("::ffff:")).is_loopback


def ehlo_name(host_name: str, own_address: str) -> str:
    """RFC 5321 wants a full domain name, or else the address in brackets. Strict servers refuse the rest."""
    if _FULL_NAME.fullmatch(host_name):
        return host_name
    return f"[IPv6:{own_address.partition('%')[0]}]" if ":" in own_address else f"[{own_address}]"
