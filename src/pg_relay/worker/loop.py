"""A worker is the Processor's loop, with handlers for executors and no more than a worker's rights."""

import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from pg_relay.processor.config import DEFAULT_GRACE_SECONDS, Config
from pg_relay.processor.executors.registry import Executor
from pg_relay.processor.loop import Processor
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Login, Refused, Server
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, array, within
from pg_relay.worker.executor import Handlers
from pg_relay.worker.handler import Handler
from pg_relay_server.dispatch import protocol

log = logging.getLogger("pg_relay")

DEFAULT_CONCURRENCY = 8
# When no handler needs a thread or a connection, a run in progress costs next to nothing.
DEFAULT_ASYNC_CONCURRENCY = 200
CHECK_SECONDS = 5.0

# By SQLSTATE, what to do about a failure to call our functions at all.
_HINTS = {
    "42501": "Connect as a member of pgrelay_worker.",
    "42883": "Upgrade the database with pg_relay install.",
}


def default_concurrency(handlers: Mapping[str, Handler]) -> int:
    all_light = all(handler.is_async and not handler.atomic for handler in handlers.values())
    return DEFAULT_ASYNC_CONCURRENCY if all_light else DEFAULT_CONCURRENCY


class Worker(Processor):
    # A handler can keep the loop from talking for any length of time, so silence must not cost it its lease.
    login = Login("pg_relay work", role=None, idle_seconds=0)

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        dsn: str,
        concurrency: int | None = None,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
        once: bool = False,
    ) -> None:
        if not handlers:
            raise Refused("the app has no handlers. Import the modules that register them.")
        size = concurrency or default_concurrency(handlers)
        self._handlers = Handlers(dict(handlers), size)
        self._channels = array(handlers)
        self._wake_ups = {"", *(f"poll {channel}" for channel in handlers)}
        self._has_connected = False
        config = Config(
            dsn,
            workers=0,
            detached_workers=0,
            deliveries=size,
            grace_seconds=grace_seconds,
            once=once,
            has_atomic_handlers=any(handler.atomic for handler in handlers.values()),
        )
        super().__init__(config, {"worker": Executor(self._handlers.execute, lambda _: [])})

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._handlers.close()

    async def _register(self, control: Session) -> None:
        """A channel that is wrong at the start is a mistake. Later, work on the others goes on."""
        if not self._has_connected and (fault := await self._fault(control)):
            raise Refused(" ".join([f"{fault.message}.", fault.hint or _HINTS.get(fault.sqlstate or "", "")]))
        self._has_connected = True

    async def _fault(self, control: Session) -> SqlError | None:
        try:
            await within(ANSWER_SECONDS, control, "SELECT pgrelay._check_worker_channels($1)", self._channels)
        except SqlError as error:
            if error.sqlstate not in (*_HINTS, "42704", "22023"):
                raise
            return error
        return None

    async def _tidy(self, control: Session, server: Server) -> float:
        if fault := await self._fault(control):
            self.context.complain("cannot work on a channel", fault.message, fault.hint)
        return CHECK_SECONDS

    def _poll_call(self, request: str) -> tuple[str, ...]:
        return (
            f"SELECT pgrelay._poll_as_worker($1, $2, $3, {protocol.VERSION})",
            self.context.processor_id,
            self._channels,
            request,
        )

    def _notified(self, wake_up: str) -> None:
        if wake_up in self._wake_ups:
            super()._notified(wake_up)

    async def _serve(self, control: Session, server: Server) -> None:
        await super()._serve(control, server)
        if self.context.running:
            with suppress(ConnectionLost, SqlError):
                await within(ANSWER_SECONDS, control, "SELECT pgrelay._announce_shutdown()")
            self.exit_if_running()

    def exit_if_running(self, status: int = 0) -> None:
        """Only the end of the process stops a thread, and its lease must not end a moment sooner."""
        if self.context.running:
            log.warning(
                "exiting with handlers still running", extra={"fields": {"running": self.context.running}}
            )
            sys.stdout.flush()
            os._exit(status)


def drain(handlers: Mapping[str, Handler], dsn: str) -> int:
    from pg_relay.worker import event_loop

    async def work() -> int:
        worker = Worker(handlers, dsn, once=True)
        await worker.run()
        return worker.context.counters.by_status.total()

    return event_loop.run(work())
