"""aiohttp sessions whose failures say how far the exchange had got.

aiohttp drops a status that it has read if anything after it is malformed, and does not say whether a
connection that broke had been kept from an earlier request. Both decide whether a webhook is sent again.
"""

import asyncio
import re
import ssl
from functools import partial
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

# Less than servers commonly allow, so that a request is seldom sent down a connection that is being closed.
KEEP_ALIVE_SECONDS = 1.0
# aiohttp's own limit is 8 kB, which a Content-Security-Policy or a cookie can pass.
MAX_HEADER_BYTES = 65536

_START_BYTES = 8192
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d)\s")
_NO_CONTENT_WITH_BODY = re.compile(
    rb"HTTP/1\.1 204\s.*\n(?:content-length: *[1-9]|transfer-encoding:)", re.IGNORECASE | re.DOTALL
)


class OnlyStatus(Exception):
    """The answer has a status, but the rest of it cannot be read."""

    def __init__(self, status: int) -> None:
        self.status = status


class Stale(Exception):
    """A kept connection was closed before any of the answer came."""


class _Protocol(ResponseHandler):
    requests = 0
    answer_start = b""

    def set_response_params(self, **parameters: Any) -> None:
        self.requests += 1
        self.answer_start = b""
        super().set_response_params(**parameters)

    def data_received(self, data: bytes) -> None:
        if room := _START_BYTES - len(self.answer_start):
            self.answer_start += data[:room]
            if _NO_CONTENT_WITH_BODY.match(self.answer_start):
                self.force_close()  # The body could be taken for the start of the next request's answer.
        super().data_received(data)


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = cast(_Protocol, connection.protocol)
        try:
            return await super().start(connection)
        except (aiohttp.ClientError, OSError):
            if status := _STATUS_LINE.match(protocol.answer_start):
                raise OnlyStatus(int(status[1])) from None
            if protocol.requests > 1 and not protocol.answer_start:
                raise Stale from None
            raise


def session(
    tls: ssl.SSLContext, socket_factory: aiohttp.SocketFactoryType | None, *, keep_alive: bool
) -> aiohttp.ClientSession:
    """Its requests may raise OnlyStatus and, with keep_alive, Stale."""
    connector = aiohttp.TCPConnector(
        limit=0,  # The lane bounds the connections. A limit here would let one hung endpoint hold up others.
        ssl=tls,
        socket_factory=socket_factory,
        force_close=not keep_alive,
        keepalive_timeout=KEEP_ALIVE_SECONDS if keep_alive else None,
    )
    protocol: type[ResponseHandler] = _Protocol
    connector._factory = partial(protocol, loop=asyncio.get_running_loop())
    return aiohttp.ClientSession(
        connector=connector,
        response_class=_Response,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
