"""An HTTP server and a mail server on loopback. They are the witnesses of whatever leaves the database."""

import asyncio
import base64
import json
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import Any, NamedTuple

from aiosmtpd.controller import Controller
from standardwebhooks import Webhook, WebhookVerificationError

from pg_relay.sandbox.server import free_port

_KEY = "whsec_" + base64.b64encode(b"a key for the fault run alone").decode()


class Receipt(NamedTuple):
    name: str
    message_id: str
    """What a receiver would drop repeats by."""
    accepted: bool
    genuine: bool = True


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128  # At the usual 5, a burst of requests waits seconds to connect.


class Receivers:
    """A message is JSON: its `name`, the `seconds` to take over it, and whether to `refuse` or `refuse_once`.

    A request with a `gate` is not answered until that is set.
    """

    def __init__(self) -> None:
        self.receipts: list[Receipt] = []
        self._seen: set[str] = set()
        self._gates: dict[str, Event] = {}
        self._http = _HttpServer(("127.0.0.1", 0), _handler(self._receive))
        self._smtp = Controller(self, hostname="127.0.0.1", port=free_port())
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.environment = {
            "PG_RELAY_SMTP_URL": f"smtp://127.0.0.1:{self._smtp.port}",
            "PG_RELAY_SMTP_FROM": "faults@example.com",
            "PG_RELAY_SECRET_KEY": _KEY,
            "PG_RELAY_SECRET_URL": self.url,
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self) -> "Receivers":
        with ExitStack() as stack:
            stack.enter_context(self._http)
            Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(self._http.shutdown)
            self._smtp.start()
            stack.callback(self._smtp.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def gate(self, name: str) -> Event:
        return self._gates.setdefault(name, Event())

    def _receive(self, message: dict[str, Any], message_id: str, genuine: bool = True) -> bool:
        is_first = message["name"] not in self._seen
        accepted = not (message.get("refuse") or (message.get("refuse_once") and is_first))
        self._seen.add(message["name"])
        self.receipts.append(Receipt(message["name"], message_id, accepted, genuine))
        if "gate" in message:
            self.gate(message["gate"]).wait()
        return accepted

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        mail = message_from_bytes(envelope.content, policy=policy.default)
        message = json.loads(mail.get_content())
        accepted = self._receive(message, str(mail["Message-ID"]))
        await asyncio.sleep(message["seconds"])
        return "250 OK" if accepted else "451 Try again"


def _handler(receive: Callable[[dict[str, Any], str, bool], bool]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = int(self.headers["Content-Length"])
            with suppress(ConnectionError):
                if len(body := self.rfile.read(length)) < length:
                    return  # Its sender was killed.
                message = json.loads(body)
                genuine = self.path == "/handler" or _is_signed(body, dict(self.headers))
                accepted = receive(message, self.headers["webhook-id"], genuine)
                time.sleep(message["seconds"])
                self.send_response(204 if accepted else 503)
                self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    return Handler


def _is_signed(body: bytes, headers: dict[str, str]) -> bool:
    try:
        Webhook(_KEY).verify(body, headers)
    except WebhookVerificationError:
        return False
    return True
