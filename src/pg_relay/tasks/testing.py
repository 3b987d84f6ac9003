"""`app.testing()`: what is sent stays in memory, and runs when the test asks.

It has none of the server's rules. There are no retries, delays, limits or merging.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from pg_relay.tasks import hooks
from pg_relay.tasks.databases import Database
from pg_relay.tasks.handler import Event, Output
from pg_relay.tasks.requests import Cancel, Look, Options, Request, Send
from pg_relay.tasks.task import Declarations, Task


@dataclass
class Sent:
    id: int
    task: Task[Any, Any, Any]
    arguments: dict[str, Any]
    """By name, as the function will be given them."""
    options: Options
    payload: str = field(repr=False)
    status: str = "waiting"
    output: str | None = field(default=None, repr=False)
    message: str | None = field(default=None, repr=False)


class TestQueue(Database):
    __test__ = False

    def __init__(self, app: Declarations, connection: object) -> None:
        self.sent: list[Sent] = []
        self._app = app
        self._connection = connection
        self._by_id: dict[int, Sent] = {}

    def drain(self) -> int:
        """Runs what waits and what that sends, in order, and counts it. A task's exception is raised."""
        count = 0
        while sent := self._start_next():
            try:
                returned = self._call(sent)
                _succeed(sent, asyncio.run(returned) if self._is_async(sent) else returned)
            except BaseException as error:
                _fail(sent, error)
                raise
            count += 1
        return count

    async def adrain(self) -> int:
        """As `drain`, on the caller's event loop."""
        count = 0
        while sent := self._start_next():
            try:
                returned = self._call(sent)
                _succeed(sent, await returned if self._is_async(sent) else returned)
            except BaseException as error:
                _fail(sent, error)
                raise
            count += 1
        return count

    def ask(self, request: Request) -> Any:
        if isinstance(request, Send):
            return [self._add(request, payload) for payload in request.payloads]
        if not isinstance(request, (Look, Cancel)):
            return []  # A Register, which finds no other role's channel here.
        sent = self._by_id.get(request.id)
        if isinstance(request, Look):
            return _state_of(sent) if sent else {"status": "gone"}
        if sent is None or sent.status != "waiting":
            return False
        sent.status, sent.message = "cancelled", "cancelled by the test"
        return True

    async def aask(self, request: Request) -> Any:
        return self.ask(request)

    def _add(self, request: Send, payload: str) -> int:
        task = self._app.tasks[request.channel]
        sent = Sent(len(self._by_id) + 1, task, task.signature.load(payload), request.options, payload)
        self._by_id[sent.id] = sent
        self.sent.append(sent)
        return sent.id

    def _start_next(self) -> Sent | None:
        sent = next((each for each in self.sent if each.status == "waiting"), None)
        if sent:
            sent.status = "running"
        return sent

    def _is_async(self, sent: Sent) -> bool:
        return self._app.handlers[sent.task.name].is_async

    def _call(self, sent: Sent) -> Any:
        name = sent.task.name
        handler = hooks.around(self._app.middlewares, self._app.handlers[name])
        if handler.atomic and sent.task.signature.connection_type and self._connection is None:
            raise TypeError(f'task "{name}" takes a connection: give one to app.testing(connection)')
        key = f"test.{sent.id}"
        return handler.function(
            Event(sent.id, sent.payload, channel=name, message_key=key, _connection=self._connection)
        )


def _succeed(sent: Sent, returned: object) -> None:
    sent.status, sent.output = "ok", returned if isinstance(returned, Output) else None


def _fail(sent: Sent, error: BaseException) -> None:
    sent.status, sent.message = "failed", f"{type(error).__name__}: {error}"


def _state_of(sent: Sent) -> dict[str, Any]:
    return {
        "status": sent.status,
        "channel": sent.task.name,
        "output": sent.output,
        "message": sent.message,
        "attempts": int(sent.status in ("running", "ok", "failed")),
        "payload": sent.payload,
        "errors": [{"message": sent.message, "detail": ""}] if sent.status == "failed" else [],
        "needs_drain": sent.status == "waiting",
    }
