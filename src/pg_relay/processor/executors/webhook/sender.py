"""Making one request, and turning its answer into a result."""

import asyncio
import math
import os
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timezone
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial

import aiohttp

from pg_relay.processor.config import Config
from pg_relay.processor.executors.tls import verifying_context
from pg_relay.processor.executors.webhook import connections
from pg_relay.processor.executors.webhook.addresses import NotPublic, guarded_socket
from pg_relay.processor.executors.webhook.endpoint import Endpoint, Request
from pg_relay.processor.executors.webhook.secrets import PIECE
from pg_relay_server.deliveries.fields import Invalid
from pg_relay_server.dispatch.protocol import Result, Run

ANSWER_BYTES = 4096
# The status has decided the result by then, so the body is worth only a short wait.
BODY_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 365 * 86400
_GONE = 410
# Too Many Requests and Service Unavailable speak of the endpoint, and not of one request.
_OVERLOADED = (429, 503)
_TLS = verifying_context()  # This module is imported in a thread, so reading the authorities delays no run.


class Sender:
    """Shared by all of a Processor's webhooks, so that they reuse connections."""

    def __init__(self, config: Config) -> None:
        self._endpoint = lru_cache(maxsize=1000)(partial(Endpoint, secrets=config.secrets))
        # A payload's url has pools of its own, or it could be sent down a connection that was never checked.
        guard = partial(guarded_socket, config.allowed_networks)
        self._sessions = {
            (from_payload, keep_alive): connections.session(
                _TLS, guard if from_payload else None, keep_alive=keep_alive
            )
            for from_payload in (False, True)
            for keep_alive in (False, True)
        }

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def deliver(self, run: Run) -> Result:
        """One attempt. The caller enforces the run's timeout, by cancelling this."""
        try:
            endpoint = self._endpoint(run.action or "")
        except Invalid as error:
            return Result("error", error.message, hint=error.hint)
        try:
            request = endpoint.request(run)
        except Invalid as error:
            return Result("error", error.message, hint=error.hint, final=True)
        body_seconds = min(BODY_SECONDS, (run.timeout_seconds or math.inf) / 4)
        try:
            with suppress(connections.Stale):
                return await self._exchange(endpoint, request, body_seconds, keep_alive=True)
            return await self._exchange(endpoint, request, body_seconds, keep_alive=False)
        except connections.OnlyStatus as answer:
            return _result(answer.status, {}, None)
        except Exception as error:  # Whatever a url or an answer makes aiohttp raise, it costs one attempt.
            message, hint = _explained(error)
            return Result("error", endpoint.blanker.blank(message), hint=hint)

    async def _exchange(
        self, endpoint: Endpoint, request: Request, body_seconds: float, *, keep_alive: bool
    ) -> Result:
        async with self._sessions[request.from_payload, keep_alive].request(
            endpoint.method,
            request.url,
            data=request.body or None,
            headers=request.headers,
            skip_auto_headers=None if request.body else ["Content-Type"],
            proxy=endpoint.proxy,
            allow_redirects=False,
        ) as response:
            body = await _start_of(response.content, body_seconds)
        limit = len(body[:ANSWER_BYTES].decode(errors="replace"))
        detail = endpoint.blanker.blank(body.decode(errors="replace"), limit) if body else None
        result = _result(response.status, response.headers, detail)
        # A payload's url is one of many, and must not hold up the others.
        return result._replace(holds_channel=response.status in _OVERLOADED and not request.from_payload)


async def _start_of(content: aiohttp.StreamReader, seconds: float) -> bytes:
    """As much of the body as is kept, and a little more for the blanker; or what arrives in time."""
    body, wanted = bytearray(), ANSWER_BYTES + 4 * PIECE

    async def read() -> None:
        while len(body) < wanted and (chunk := await content.read(wanted - len(body))):
            body.extend(chunk)

    with suppress(asyncio.TimeoutError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        await (read() if content.is_eof() else asyncio.wait_for(read(), seconds))
    return bytes(body)


def _result(status: int, headers: Mapping[str, str], detail: str | None) -> Result:
    tag = f"HTTP {status}"
    if 200 <= status < 300:
        return Result("ok", detail=detail, command_tag=tag)
    hint = "Redirects are not followed. Use the url that it leads to." if 300 <= status < 400 else None
    return Result(
        "error",
        f"the endpoint answered {tag}",
        detail=detail,
        hint=hint,
        command_tag=tag,
        final=status == _GONE,
        retry_after_seconds=retry_after_seconds(headers, time.time()),
    )


def retry_after_seconds(headers: Mapping[str, str], now: float) -> float | None:
    """Retry-After is seconds or a date. A date is by the endpoint's clock, so it counts from its Date."""
    text = headers.get("Retry-After", "").strip()
    if text.isascii() and text.replace(".", "", 1).isdigit():
        seconds = float(text)
    elif (until := _instant(text)) is not None:
        seconds = until - (_instant(headers.get("Date", "")) or now)
    else:
        return None
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)


def _instant(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None


def _explained(error: Exception) -> tuple[str, str | None]:
    """A message and a hint. aiohttp's own words quote the url, the proxy or the answer, so are not used."""
    cause = error.__cause__
    if isinstance(cause, NotPublic):
        return str(cause), "A Processor's --allow-network admits other addresses."
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = "For a private authority, set the Processor's SSL_CERT_FILE."
        return f"the endpoint's certificate is not trusted: {cause.verify_message}", hint
    if isinstance(cause, ssl.SSLError):
        return f"the TLS connection failed: {cause.reason}", None
    if isinstance(error, aiohttp.ClientConnectorError):
        peer = "proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else "endpoint"
        return f"cannot connect to the {peer}: {_reason(error.os_error)}", None
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}", None
    if isinstance(error, aiohttp.ClientResponseError):
        return "the endpoint's answer is not valid HTTP", None
    if isinstance(error, asyncio.TimeoutError):
        return "the endpoint did not answer", None
    if isinstance(error, ValueError):
        return "the request cannot be made", "Check the url and the Processor's proxy variables."
    if isinstance(error, aiohttp.ClientError | OSError):
        return "the connection was closed before the endpoint answered", None
    return f"the request failed with {type(error).__name__}", None


def _reason(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return error.strerror or "its name is not known"
    return os.strerror(error.errno) if error.errno else "none of its addresses took the connection"
