"""`pg_relay work` is the Processor's loop, with handlers for executors and the rights of pgrelay_worker."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pg_relay.processor.config import DEFAULT_GRACE_SECONDS, Config
from pg_relay.processor.context import Context
from pg_relay.processor.executors.registry import Executor
from pg_relay.processor.loop import Loop
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Login, Refused, Server
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, array, within
from pg_relay.tasks.executor import Handlers
from pg_relay.tasks.handler import Handler
from pg_relay_server.dispatch import protocol

log = logging.getLogger("pg_relay")

DEFAULT_CONCURRENCY = 8
# When no handler needs a thread or a connection, a run in progress costs next to nothing.
DEFAULT_ASYNC_CONCURRENCY = 200

# By SQLSTATE, what to do about a failure to call our functions at all.
_HINTS = {
    "42501": "Connect as a member of pgrelay_worker.",
    "42883": "Upgrade the database with pg_relay install.",
}


def default_concurrency(handlers: Mapping[str, Handler]) -> int:
    all_light = all(handler.is_async and not handler.atomic for handler in handlers.values())
    return DEFAULT_ASYNC_CONCURRENCY if all_light else DEFAULT_CONCURRENCY


def loop_for(
    handlers: Mapping[str, Handler],
    dsn: str,
    concurrency: int | None = None,
    grace_seconds: float = DEFAULT_GRACE_SECONDS,
    once: bool = False,
) -> Loop:
    if not handlers:
        raise Refused("the app has no handlers. Import the modules that register them.")
    size = concurrency or default_concurrency(handlers)
    config = Config(
        dsn,
        workers=0,
        detached_workers=0,
        deliveries=size,
        grace_seconds=grace_seconds,
        once=once,
        has_atomic_handlers=any(handler.atomic for handler in handlers.values()),
    )
    context, calls = Context(config, channels=len(handlers)), Handlers(dict(handlers), size)
    context.at_exit.callback(calls.close)
    return Loop(
        context, _AppDuties(context, list(handlers)), {"worker": Executor(calls.execute, lambda _: [])}
    )


class _AppDuties:
    # A handler can keep the loop from talking for any length of time, so silence must not cost it its lease.
    login = Login("pg_relay work", role=None, idle_seconds=0)
    # The server works these out from the channels.
    abilities: Sequence[str] = ()
    last_resorts: Sequence[str] = ()

    def __init__(self, context: Context, channels: list[str]) -> None:
        self._context = context
        self._channels = channels
        self._has_connected = False

    def poll_call(self, request: str) -> tuple[str, ...]:
        sql = f"SELECT pgrelay._poll_as_worker($1, $2, $3, {protocol.VERSION})"
        return sql, self._context.processor_id, array(self._channels), request

    def serves(self, channel: str) -> bool:
        return channel in self._channels

    async def register(self, control: Session) -> None:
        """A channel that is wrong at the start is a mistake. Later, work on the others goes on."""
        if not self._has_connected and (fault := await self._fault(control)):
            raise Refused(" ".join([f"{fault.message}.", fault.hint or _HINTS.get(fault.sqlstate or "", "")]))
        self._has_connected = True

    async def tidy(self, control: Session, server: Server) -> bool:
        if fault := await self._fault(control):
            self._context.complain("cannot work on a channel", fault.message, fault.hint)
        return False

    async def _fault(self, control: Session) -> SqlError | None:
        check = "SELECT pgrelay._check_worker_channels($1)"
        try:
            await within(ANSWER_SECONDS, control, check, array(self._channels))
        except SqlError as error:
            if error.sqlstate not in (*_HINTS, "42704", "22023"):
                raise
            return error
        return None

    async def poll_failed(self, error: SqlError) -> None:
        pass

    async def leave(self, control: Session) -> None:
        if self._context.running:
            with suppress(ConnectionLost, SqlError):
                await within(ANSWER_SECONDS, control, "SELECT pgrelay._announce_shutdown()")
            exit_if_running(self._context)


def exit_if_running(context: Context, status: int = 0) -> None:
    """Only the end of the process stops a thread, and its lease must not end a moment sooner."""
    if context.running:
        log.warning("exiting with handlers still running", extra={"fields": {"running": context.running}})
        sys.stdout.flush()
        os._exit(status)


def drain(handlers: Mapping[str, Handler], dsn: str) -> int:
    from pg_relay.tasks import event_loop

    async def work() -> int:
        loop = loop_for(handlers, dsn, once=True)
        await loop.run()
        return loop.context.counters.by_status.total()

    return event_loop.run(work())
