"""The control loop: deal, poll, sleep; reconnect; shut down."""

import asyncio
import logging
import os
import random
import socket
import time
from collections import Counter
from collections.abc import Mapping

from pg_relay.processor.batch.runner import Batches
from pg_relay.processor.context import Context
from pg_relay.processor.duties import Duties
from pg_relay.processor.executors.registry import Executor
from pg_relay.processor.floods import Floods
from pg_relay.processor.polls import Polls
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Refused, Server, Unreachable, open_control
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay.processor.runs import Runs
from pg_relay_server.dispatch.protocol import Line

log = logging.getLogger("pg_relay")

TIDY_SECONDS = 5.0
FIRST_RECONNECT_SECONDS = 0.1
MAX_RECONNECT_SECONDS = 2.0
# After runs are stopped, how long to keep trying to tell the database so.
FAREWELL_SECONDS = 5.0
# With `once`, how often the control connection may fail with no run ending in between.
ONCE_FAILURES = 3

_CONNECTION_HINT = "Check --dsn or PGHOST, that the server is up, and that pg_hba.conf admits the role."


class Loop:
    def __init__(self, context: Context, duties: Duties, executors: Mapping[str, Executor]) -> None:
        self.context = context
        self._duties = duties
        self._runs = Runs(context, executors)
        self._batches = Batches(context, self._deal)
        self._polls = Polls(context, duties, self._runs, self._batches)
        self._floods = Floods()
        self._aborted_at: float | None = None
        self._failures: Counter[int] = Counter()
        """Of the control connection under `once`, by how many runs had ended."""

    def stop(self) -> None:
        """The first call lets runs finish for the grace period; the second ends them and leaves them due."""
        if self.context.stopping:
            self._abort()
            return
        self.context.stopping = True
        log.info("stopping", extra={"fields": {"running": self.context.running}})
        asyncio.get_running_loop().call_later(self.context.config.grace_seconds, self._abort)
        self.context.wake.set()

    def _abort(self) -> None:
        self._aborted_at = self._aborted_at or time.monotonic()
        for attempt in list(self._runs.active.values()):
            attempt.abort("shutdown", "its Processor was shut down")
        for batch in list(self._batches.active):
            batch.abort("its Processor was shut down")
        self.context.wake.set()

    async def run(self) -> None:
        """Returns after a stop, or with `once` when nothing is left. Raises Refused."""
        context = self.context
        delay = FIRST_RECONNECT_SECONDS
        try:
            while not (context.stopping and self._may_exit()):
                try:
                    control, server = await self._connect()
                    try:
                        await self._serve(control, server)
                        await self._duties.leave(control)
                        return
                    finally:
                        control.close()
                except (Unreachable, ConnectionLost, SqlError) as error:
                    await self._connection_failed(error)
                if context.polled_at is not None:
                    context.polled_at, delay = None, FIRST_RECONNECT_SECONDS
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, MAX_RECONNECT_SECONDS)
        finally:
            self._abort()
            context.pool.close()
            context.logins.close()
            await context.at_exit.aclose()

    async def _connection_failed(self, error: Exception) -> None:
        if isinstance(error, SqlError) and error.sqlstate == "RL002":
            raise Refused(f"{error.message}. {error.hint}") from None
        if isinstance(error, Unreachable):
            if self.context.config.once:
                raise Refused(f"cannot connect: {error}. {_CONNECTION_HINT}") from None
            self.context.complain("cannot connect; will keep trying", str(error), _CONNECTION_HINT)
        else:
            self.context.complain("lost the control connection; reconnecting", str(error))
        if isinstance(error, SqlError):
            await self._duties.poll_failed(error)
        if self.context.config.once:
            self._failures[runs := self.context.counters.by_status.total()] += 1
            if self._failures[runs] >= ONCE_FAILURES:
                raise Refused(f"giving up, as polls keep failing: {error}") from None

    async def _connect(self) -> tuple[Session, Server]:
        context = self.context
        control, server = await open_control(
            context.config.dsn, self._duties.login, served_before=bool(context.server)
        )
        if context.server:
            server.succeed(context.server)
            if server.sessions is not context.server.sessions:
                context.outbox.notes.clear()  # They name audit rows by id alone.
        context.server = server
        control.on_notify = lambda payload: self._notified(payload.decode(server.encoding, "replace"))
        control.on_close = context.want_poll
        try:
            await within(ANSWER_SECONDS, control, "LISTEN pg_relay")
            await self._duties.register(control)  # First, as it explains a role that may call nothing.
            facts = str(context.config.most_connections), socket.gethostname(), str(os.getpid())
            await within(ANSWER_SECONDS, control, "SELECT pgrelay._declare_connections($1, $2, $3)", *facts)
        except BaseException:
            control.close()
            raise
        where = {name: server.parameters[name] for name in ("host", "port", "dbname")}
        log.info("connected", extra={"fields": where})
        return control, server

    def _notified(self, wake_up: str) -> None:
        if self._act_on(wake_up) and not self.context.stopping:
            self._floods.heard(wake_up)

    def _act_on(self, wake_up: str) -> bool:
        """A wake-up is the track and the channel of a new event, or else empty. True if its line is known."""
        context = self.context
        track, _, channel = wake_up.partition(" ")
        if not channel:
            context.sweeps.hurry()
            if self._runs.active:
                context.want_recovery()  # It may have been stop_job().
        elif not self._duties.serves(channel):
            return False
        if is_known := context.lines.woken(Line(channel, track)):
            self._deal()
        elif channel:
            context.sweeps.hurry([channel])
        context.wake.set()
        return is_known

    def _deal(self) -> None:
        """Also called while a poll is on its way, so that a batch that ends hands its session to the next."""
        if self.context.server and self.context.polled_at is not None:
            self._polls.deal(self.context.server)

    async def _serve(self, control: Session, server: Server) -> None:
        context, polls, give_way = self.context, self._polls, self._batches.give_way
        self._floods = Floods()
        await polls.resume(control, server)
        while True:
            context.wake.clear()
            if context.crash:
                raise context.crash
            if time.monotonic() >= self._floods.due_at:
                await self._floods.attend(control, self._act_on)
            self._deal()
            if time.monotonic() >= polls.next_at:
                await polls.poll(control, server)
                context.polled_at = time.monotonic()
                if self._aborted_at is not None:
                    self._abort()
                self._deal()
            if time.monotonic() >= give_way.check_at:
                await give_way.check(control)
            if time.monotonic() >= context.tidy_at and not context.stopping:
                has_more = await self._duties.tidy(control, server)
                context.tidy_at = time.monotonic() + (0 if has_more else TIDY_SECONDS)
                context.lines.forget_idle(time.monotonic())
            if self._may_exit():
                return
            alarm = min(polls.next_at, give_way.check_at, self._floods.due_at)
            if not context.stopping:
                alarm = min(alarm, context.tidy_at, context.lines.next_timer_at)
            timer = asyncio.get_running_loop().call_later(max(alarm - time.monotonic(), 0), context.wake.set)
            await context.wake.wait()
            timer.cancel()

    def _may_exit(self) -> bool:
        """With `once`, every run that ends hurries a sweep, so a complete one shows that nothing is left."""
        context = self.context
        if self._aborted_at is not None and time.monotonic() > self._aborted_at + FAREWELL_SECONDS:
            return True
        if context.running > context.stuck or self._polls.has_more_to_say:
            return False
        expects_more = (
            context.lines.has_due or context.lines.is_throttled or self._polls.times.expects_recovery
        )
        is_done = context.sweeps.is_complete and not context.poll_wanted and not expects_more
        return context.stopping or (context.config.once and is_done)
