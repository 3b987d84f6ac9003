"""/healthz and /metrics. Imported only with --http."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from pg_relay.processor.postgres.connecting import Refused

# What aiohttp says of a bad request quotes the client's text.
_unheard = logging.getLogger("pg_relay.http")
_unheard.disabled = True

MAX_CLIENTS = 32

_ReadMetrics = Callable[[], Awaitable[CollectorRegistry]]


def listen(host: str, port: int, log: logging.Logger) -> socket.socket:
    """Raises Refused if it cannot listen there."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:  # bind() raises TypeError for a name that IDNA cannot encode.
        raise Refused(f"cannot listen on {host}:{port} for --http: {error}") from None
    log.info("serving HTTP", extra={"fields": {"host": host, "port": listener.getsockname()[1]}})
    return listener


@asynccontextmanager
async def serving(
    listener: socket.socket, is_polling: Callable[[], bool], read_metrics: _ReadMetrics
) -> AsyncIterator[None]:
    server = _Server(partial(_answer, is_polling, read_metrics), access_log=None, logger=_unheard)
    listening = await asyncio.get_running_loop().create_server(server, sock=listener, backlog=MAX_CLIENTS)
    try:
        yield
    finally:
        listening.close()
        server.keep_newest(0)


class _Server(web.Server):
    """Clients share the Processor's file descriptors, so a new one takes the place of the oldest."""

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.keep_newest(MAX_CLIENTS)

    def keep_newest(self, count: int) -> None:
        for handler in self.connections[::-1][count:]:
            if handler.transport:
                handler.transport.abort()


async def _answer(
    is_polling: Callable[[], bool], read_metrics: _ReadMetrics, request: web.BaseRequest
) -> web.Response:
    if request.path not in ("/healthz", "/metrics"):
        return _response(HTTPStatus.NOT_FOUND, b"try /healthz or /metrics\n")
    if request.method not in ("GET", "HEAD"):
        raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD"])
    if request.path == "/metrics":
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return _response(HTTPStatus.OK, encode(await read_metrics()), content_type)
    if is_polling():
        return _response(HTTPStatus.OK, b"ok\n")
    return _response(
        HTTPStatus.SERVICE_UNAVAILABLE, b"not polling the database, or cannot launch; see the log\n"
    )


def _response(status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> web.Response:
    return web.Response(
        status=status, body=body, headers={"Content-Type": content_type, "Server": "pg_relay"}
    )
