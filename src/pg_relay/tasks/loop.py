"""`pg_relay work` is the Processor's loop, with handlers for executors and the rights of pgrelay_worker."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches

from pg_relay.processor.config import DEFAULT_GRACE_SECONDS, Config
from pg_relay.processor.context import Context
from pg_relay.processor.executors.registry import Executor
from pg_relay.processor.loop import Loop
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Login, Refused, Server
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, array, within
from pg_relay.tasks import event_loop, hooks
from pg_relay.tasks.connections import CONTROL_NAME
from pg_relay.tasks.declarer import Declarer
from pg_relay.tasks.executor import Handlers
from pg_relay.tasks.handler import Handler
from pg_relay.tasks.new_channels import NewChannels
from pg_relay.tasks.overruns import Overruns
from pg_relay.tasks.task import Declarations
from pg_relay.tasks.vitals import Vitals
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
    all_light = all(each.is_async and not (each.atomic or each.uses_orm) for each in handlers.values())
    return DEFAULT_ASYNC_CONCURRENCY if all_light else DEFAULT_CONCURRENCY


@dataclass(frozen=True)
class Settings:
    dsn: str = field(repr=False)
    processes: int = 1
    concurrency: int | None = None
    channels: Sequence[str] = ()
    """With none, all of the app's."""
    grace_seconds: float = DEFAULT_GRACE_SECONDS
    once: bool = False


class Worker:
    def __init__(
        self,
        app: Declarations,
        settings: Settings,
        vitals: Vitals,
        abandon: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`abandon` ends the process, if the loop stops while handlers are still running."""
        handlers = _chosen(app.handlers, settings.channels)
        config = Config(
            settings.dsn,
            workers=0,
            detached_workers=0,
            deliveries=settings.concurrency or default_concurrency(handlers),
            grace_seconds=settings.grace_seconds,
            once=settings.once,
            has_atomic_handlers=any(handler.atomic for handler in handlers.values()),
        )
        context = Context(config, channels=len(handlers))
        self.overruns = Overruns(context, vitals)
        calls = Handlers(app.handlers, app.middlewares, config.deliveries, self.overruns)
        context.at_exit.callback(calls.close)
        channels, new_channels = list(handlers), None
        if app.choose_channels and not settings.channels:
            new_channels = NewChannels(channels, app.choose_channels)
            channels = app.choose_channels(channels)
        duties = _AppDuties(context, channels, new_channels, Declarer(app), vitals, abandon)
        self.loop = Loop(context, duties, {"worker": Executor(calls.execute, lambda _: [])})


def _chosen(handlers: Mapping[str, Handler], channels: Sequence[str]) -> Mapping[str, Handler]:
    if not handlers:
        raise Refused("the app has no handlers. Import the modules that register them.")
    for channel in channels:
        if channel not in handlers:
            meant = "".join(f' Did you mean "{name}"?' for name in get_close_matches(channel, handlers, n=1))
            raise Refused(f'the app has no handler for channel "{channel}", which --channels names.{meant}')
    return {channel: handlers[channel] for channel in channels} or handlers


class _AppDuties:
    # A handler can keep the loop from talking for any length of time, so silence must not cost it its lease.
    login = Login(CONTROL_NAME, role=None, idle_seconds=0)
    # The server works these out from the channels.
    abilities: Sequence[str] = ()
    last_resorts: Sequence[str] = ()

    def __init__(
        self,
        context: Context,
        channels: list[str],
        new_channels: NewChannels | None,
        declarer: Declarer,
        vitals: Vitals,
        abandon: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._context = context
        self._channels = channels
        self._new_channels = new_channels
        self._declarer = declarer
        self._vitals = vitals
        self._abandon = abandon

    def poll_call(self, request: str) -> tuple[str, ...]:
        sql = f"SELECT pgrelay._poll_as_worker($1, $2, $3, {protocol.VERSION})"
        return sql, self._context.processor_id, array(self._channels), request

    def serves(self, channel: str) -> bool:
        return channel in self._channels

    async def register(self, control: Session) -> None:
        """A channel that is wrong at the start is a mistake. Later, work on the others goes on."""
        is_start = self._vitals.is_first and not self._vitals.is_accepted
        if is_start and (fault := await self._fault(control)):
            raise Refused(" ".join([f"{fault.message}.", fault.hint or _HINTS.get(fault.sqlstate or "", "")]))
        self._vitals.is_accepted = True

    async def tidy(self, control: Session, server: Server) -> bool:
        if fault := await self._fault(control):
            self._context.complain("cannot work on a channel", fault.message, fault.hint)
        return False

    async def _fault(self, control: Session) -> SqlError | None:
        check = "SELECT pgrelay._check_worker_channels($1)"
        try:
            await self._declarer.declare(control)
            if self._new_channels and (found := await self._new_channels.look(control)):
                self._channels += found
                self._context.sweeps.hurry(found)
                await self._declarer.register(control, found)
            await within(ANSWER_SECONDS, control, check, array(self._channels))
        except SqlError as error:
            if error.sqlstate not in (*_HINTS, "42704", "22023"):
                raise
            return error
        return None

    async def poll_failed(self, error: SqlError) -> None:
        pass

    async def leave(self, control: Session) -> None:
        context = self._context
        if context.running and self._abandon:
            log.warning("exiting with handlers still running", extra={"fields": {"running": context.running}})
            announce = "SELECT pgrelay._announce_shutdown($1)"
            with suppress(ConnectionLost, SqlError):
                await within(ANSWER_SECONDS, control, announce, context.processor_id)
            await self._abandon()


def drain(app: Declarations, dsn: str) -> int:
    """In the caller's process, which must not be ended: a thread that outlasts its timeout is waited for."""

    async def work() -> int:
        async with AsyncExitStack() as lifespan:
            await hooks.open_lifespan(lifespan, app.lifespan, app)
            loop = Worker(app, Settings(dsn, once=True), Vitals(is_first=True)).loop
            await loop.run()
        return loop.context.counters.by_status.total()

    return event_loop.run(work())
