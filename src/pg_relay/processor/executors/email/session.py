"""Opening a session with the mail server: the greeting, encryption and the login."""

import asyncio
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import cache
from ipaddress import ip_address

import aiosmtplib

from pg_relay.processor.executors.email.report import ReportClient
from pg_relay.processor.executors.email.server import SmtpServer

_FULL_NAME = re.compile(r"(?!localhost\d*\.)(?:[a-z0-9-]+\.)+[a-z][a-z0-9-]*", re.ASCII | re.IGNORECASE)

_own_name = cache(socket.getfqdn)  # It may ask a name server.


class Unencrypted(Exception):
    """Logging in would show the password or the token to the network."""


@asynccontextmanager
async def session(server: SmtpServer, silence_seconds: float | None) -> AsyncIterator[ReportClient]:
    """A connection that is ready for a message."""
    client = ReportClient(
        hostname=server.host,
        port=server.port,
        local_hostname="localhost",  # Replaced once the connection's own address is known.
        use_tls=server.scheme == "smtps",
        start_tls=False,
        tls_context=server.tls_context,
        timeout=silence_seconds,
    )
    with closing(client):
        await client.connect()
        client.local_hostname = server.ehlo_name or ehlo_name(
            await asyncio.to_thread(_own_name), _address(client, "sockname")
        )
        if server.scheme != "smtps":
            await _start_tls(server, client)
        if server.user:
            await _log_in(server, client, server.user)
        yield client
        if client.protocol:
            with suppress(OSError):  # The outcome is known, so the answer to QUIT is not waited for.
                client.protocol.write(b"QUIT\r\n")


async def _start_tls(server: SmtpServer, client: aiosmtplib.SMTP) -> None:
    """Encryption is verified and required if the URL asks for it, or a login would cross a network."""
    is_local = is_loopback(_address(client, "peername"))
    is_required = server.scheme == "smtp+starttls" or (server.user is not None and not is_local)
    with suppress(aiosmtplib.SMTPHeloError):  # The next command falls back to HELO.
        await client.ehlo()
    if not client.supports_extension("starttls"):
        if is_required:
            raise Unencrypted("it does not offer STARTTLS, so nothing was sent")
    elif is_required:
        await client.starttls()
    else:
        try:
            await client.starttls(tls_context=_unverified_context())
        except (aiosmtplib.SMTPException, OSError):
            # A relay may offer TLS that is broken, or too old for this OpenSSL, and take mail without it.
            client.close()
            await client.connect()


async def _log_in(server: SmtpServer, client: aiosmtplib.SMTP, user: bytes) -> None:
    if server.token is None:
        await client.login(user, server.password)
        return
    try:
        await client.auth_xoauth2(user, await server.token.get())
    except aiosmtplib.SMTPAuthenticationError:
        server.token.forget()
        raise


@cache
def _unverified_context() -> ssl.SSLContext:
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
