"""The control loop: poll, launch, sleep; reconnect; shut down."""

import asyncio
import json
import logging
import os
import random
import socket
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from pg_relay.processor.batch.runner import Batches
from pg_relay.processor.config import Config
from pg_relay.processor.context import Context
from pg_relay.processor.executors.registry import EXECUTORS, Executor, abilities, last_resorts
from pg_relay.processor.floods import Floods
from pg_relay.processor.outbox import Outbox, storable_json
from pg_relay.processor.poll_size import PollSize
from pg_relay.processor.poll_times import PollTimes
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    CONTROL_IDLE_SECONDS,
    PROCESSOR_LOGIN,
    Refused,
    Server,
    Unreachable,
    open_control,
)
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay.processor.runs import EARLY_PREFETCH, Runs
from pg_relay.processor.sweeper import Sweeper
from pg_relay.processor.watch import Watch
from pg_relay.version import __version__
from pg_relay_server.dispatch import protocol
from pg_relay_server.dispatch.protocol import DETACHED, INLINE, POOLED, Answer, Backend, Poll, Report, Run

log = logging.getLogger("pg_relay")

TIDY_SECONDS = 5.0
MAX_HINTS = 16
FIRST_RECONNECT_SECONDS = 0.1
MAX_RECONNECT_SECONDS = 2.0
# After runs are stopped, how long to keep trying to tell the database so.
FAREWELL_SECONDS = 5.0

# After "more to do" comes all that decides a new worker's default settings.
_TIDY = """
    SELECT json_build_array(pgrelay._tidy(), pg_conf_load_time(), (
               SELECT sum(hashtext(s::text)) FROM pg_db_role_setting AS s
               WHERE s.setrole IN (0, 'pgrelay'::regrole::oid)
                 AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))),
           pgrelay._end_stuck_backends($1)"""

_CONNECTION_HINT = "Check --dsn or PGHOST, that the server is up, and that pg_hba.conf admits pgrelay."


class Processor:
    """A worker is one too, with its own login, executors, _register(), _tidy() and _poll_call()."""

    login = PROCESSOR_LOGIN

    def __init__(self, config: Config, executors: Mapping[str, Executor] = EXECUTORS) -> None:
        self.context = Context(config)
        self.polled_at: float | None = None
        """time.monotonic() of the last answered poll; None while there is no connection."""
        self._abilities = abilities(config, executors)
        self._last_resorts = last_resorts(config)
        self.watch = Watch(self.context)
        self._runs = Runs(self.context, executors)
        self._batches = Batches(self.context)
        self._sweeper = Sweeper(self.context)
        self._poll_size = PollSize()
        self._floods = Floods()
        self._hints: dict[str, None] = {}
        self._last_served: set[str] = set()
        self._deferred: list[Report] = []
        self._times = PollTimes()
        self._tidy_at = 0.0
        self._batches_first = False
        self._aborted_at: float | None = None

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
        if self._aborted_at is not None:
            return
        self._aborted_at = time.monotonic()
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
                        return
                    finally:
                        control.close()
                except (Unreachable, ConnectionLost, SqlError) as error:
                    self._connection_failed(error)
                    if isinstance(error, SqlError) and self.login.role == "pgrelay":  # Not a worker.
                        await self.watch.poll_failed(error)
                if self.polled_at is not None:
                    self.polled_at, delay = None, FIRST_RECONNECT_SECONDS
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, MAX_RECONNECT_SECONDS)
        finally:
            self._abort()
            context.pool.close()
            context.logins.close()
            self.watch.close()
            await context.at_exit.aclose()

    def _connection_failed(self, error: Exception) -> None:
        if isinstance(error, SqlError) and error.sqlstate == "RL002":
            raise Refused(f"{error.message}. {error.hint}") from None
        if isinstance(error, Unreachable):
            if self.context.config.once:
                raise Refused(f"cannot connect: {error}. {_CONNECTION_HINT}") from None
            self.context.complain("cannot connect; will keep trying", str(error), _CONNECTION_HINT)
        else:
            self.context.complain("lost the control connection; reconnecting", str(error))

    async def _connect(self) -> tuple[Session, Server]:
        control, server = await open_control(
            self.context.config.dsn, self.login, served_before=bool(self.context.server)
        )
        if self.context.server:
            server.succeed(self.context.server)
        self.context.server = server
        control.on_notify = lambda payload: self._notified(payload.decode(server.encoding, "replace"))
        control.on_close = self.context.want_poll
        try:
            await within(ANSWER_SECONDS, control, "LISTEN pg_relay")
            await self._register(control)
            most = str(self.context.config.most_connections)
            await within(ANSWER_SECONDS, control, "SELECT pgrelay._declare_connections($1)", most)
        except BaseException:
            control.close()
            raise
        where = {name: server.parameters[name] for name in ("host", "port", "dbname")}
        log.info("connected", extra={"fields": where})
        return control, server

    async def _register(self, control: Session) -> None:
        await within(
            ANSWER_SECONDS,
            control,
            "SELECT pgrelay._register_processor($1, $2, $3, $4),"
            " pgrelay._announce(ARRAY(SELECT json_array_elements_text($5)))",
            *(self.context.processor_id, socket.gethostname(), str(os.getpid()), __version__),
            json.dumps(self._abilities),
        )

    def _notified(self, wake_up: str) -> None:
        if self._act_on(wake_up) and not self.context.stopping:
            self._floods.heard(wake_up)

    def _act_on(self, wake_up: str) -> bool:
        """It is a channel with events for a batch, or "poll" and a channel, or empty.

        True if this Processor is known to serve that channel.
        """
        if self._batches.notify(wake_up):
            self.context.wake.set()
            return True
        channel = wake_up.removeprefix("poll ")
        if channel and len(self._hints) < MAX_HINTS:
            self._hints[channel] = None
        if self._runs.active and not wake_up:
            self.context.want_recovery()  # It may have been stop_job().
        else:
            self.context.want_poll()
        return channel in self._last_served

    async def _serve(self, control: Session, server: Server) -> None:
        context, loop = self.context, asyncio.get_running_loop()
        self._floods = Floods()
        context.want_recovery()
        while True:
            context.wake.clear()
            if context.crash:
                raise context.crash
            if time.monotonic() >= self._floods.due_at:
                await self._floods.attend(control, self._act_on)
            # With few workers, leased runs and batches take turns at going first.
            if self._batches_first:
                self._batches.launch(server)
            if context.poll_wanted or time.monotonic() >= self._times.next_at:
                with self._batches.during_poll(server):
                    await self._poll(control, server)
            self._batches.launch(server)
            if time.monotonic() >= self._batches.check_at:
                await self._batches.make_way(control)
            if time.monotonic() >= self._tidy_at and not context.stopping:
                pause_seconds = await self._tidy(control, server)
                self._tidy_at = time.monotonic() + pause_seconds
            if self._may_exit():
                return
            tidy_at = float("inf") if context.stopping else self._tidy_at
            alarm = min(self._times.next_at, tidy_at, self._batches.check_at, self._floods.due_at)
            timer = loop.call_later(alarm - time.monotonic(), context.wake.set)
            await context.wake.wait()
            timer.cancel()

    def _may_exit(self) -> bool:
        context = self.context
        if self._aborted_at is not None and time.monotonic() > self._aborted_at + FAREWELL_SECONDS:
            return True
        if context.running or context.outbox or self._deferred or self._times.dying:
            return False
        has_work = context.poll_wanted or self._batches.turns.pending or self._times.expects_more
        return context.stopping or (context.config.once and not has_work)

    async def _tidy(self, control: Session, server: Server) -> float:
        """Returns how soon to do it again."""
        reply = await within(ANSWER_SECONDS, control, _TIDY, f"{CONTROL_IDLE_SECONDS} s")
        more, *defaults = json.loads(reply.value or b"")
        await self.watch.report(control)
        if not more:
            self.context.spawn(self._maintain_pool(server, defaults))
        return 0 if more else TIDY_SECONDS

    async def _maintain_pool(self, server: Server, defaults: object) -> None:
        with suppress(Refused, Unreachable):
            await self.context.pool.follow_defaults(server, defaults)
        await self.context.pool.maintain(server, self.context.config.max_connections)
        if await self.watch.probe(server):
            self._tidy_at = 0
            self.context.wake.set()

    def _question(self, told: Outbox) -> tuple[Poll, list[Session]]:
        """The next poll, and the idle workers that it offers."""
        context, limit = self.context, 0 if self.context.stopping else self._poll_size.limit
        free = {lane: min(count, limit) for lane, count in context.capacity.free.items()}
        burst_us = self._times.take_burst()
        finished = [worker for worker in told.workers.values() if not worker.closed]
        offered = context.pool.take(max(free[INLINE], 0) + free[DETACHED])
        offered += [worker for worker in finished if worker.kind == POOLED]
        offered += context.logins.offer([worker for worker in finished if worker.kind != POOLED])
        poll = Poll(
            processor_id=context.processor_id,
            free=free,
            reserve=context.capacity.reserve,
            busy=context.capacity.busy,
            shared=context.capacity.shared if limit else {},
            abilities=self._abilities,
            last_resorts=self._last_resorts,
            idle_workers=[Backend(worker.pid, worker.started_us, worker.kind) for worker in offered],
            prefetch=EARLY_PREFETCH if burst_us else self._runs.prefetch,
            as_of_us=burst_us if limit else None,
            quick_roles=context.logins.quick_roles,
            hints=list(self._hints),
            swept=self._sweeper.take(),
            thorough=context.config.once,
            recover=context.recovery_wanted or time.monotonic() >= self._times.recover_at,
            running=list(self._runs.active),
            reports=told.reports,
            notes=told.notes,
            lost_batches=told.lost_batches,
            attachments=[attachment for attachment, _ in told.attachments],
        )
        return poll, offered

    async def _poll(self, control: Session, server: Server) -> None:
        context, asked_at = self.context, time.monotonic()
        told = context.outbox.take(self._poll_size.limit)
        told.reports, self._deferred = told.reports + self._deferred, []
        poll, offered = self._question(told)
        context.poll_wanted = context.recovery_wanted = False
        self._hints = {}
        try:
            answer = await self._ask(control, server, poll)
        except (ConnectionLost, SqlError):
            # The poll may have committed. With these workers gone, leases we never heard of are recovered.
            for worker in offered:
                worker.close()
            context.outbox.put_back(told)
            if time.monotonic() - asked_at >= ANSWER_SECONDS:
                self._poll_size.unanswered()
            raise
        if self._poll_size.answered():
            context.want_poll()

        told.answer_attachments(answer.attached)
        for run_id, ending in answer.endings:
            context.counters.explain(run_id, ending)
        self._deferred = [report for report in told.reports if report.run_id in answer.deferred]
        for run_id in told.workers.keys() & answer.deferred:
            told.workers[run_id].close()
        came_free = context.capacity.free[INLINE] > poll.free[INLINE] and not context.stopping
        self._launch(answer, server, {worker.pid: worker for worker in offered})
        self.polled_at = time.monotonic()
        self._times.learn(answer, asked_at, recovered=poll.recover, stopping=context.stopping)
        is_full = context.capacity.free[INLINE] <= 0 and answer.runs and answer.runs[-1].lane == INLINE
        if (came_free and answer.waiting) or (answer.again and not is_full):
            context.want_poll()
        self._open_workers_ahead(answer, server, poll.free[INLINE])
        if answer.sweep_seconds is not None:
            self._sweeper.start_in(answer.sweep_seconds, server)
        # Leased work was due, and this poll had no worker to give it beyond the reserve.
        spare = poll.free[INLINE] - context.capacity.reserve[INLINE]
        filled = len({run.worker_pid or -run.run_id for run in answer.runs if run.lane == INLINE}) >= spare
        self._batches.others_lack_workers = answer.waiting and filled and not context.stopping

    def _open_workers_ahead(self, answer: Answer, server: Server, free: int) -> None:
        context, limit = self.context, self.context.config.max_connections
        if (wanted := min(answer.workers_wanted, free)) > 0:
            context.spawn(context.pool.grow(server, context.busy_workers + wanted))
        if answer.logins_wanted and not context.stopping:
            context.spawn(context.logins.prepare(server, answer.logins_wanted, limit))

    def _launch(self, answer: Answer, server: Server, offered: dict[int, Session]) -> None:
        by_worker: defaultdict[int, list[Run]] = defaultdict(list)
        for run in answer.runs:
            if run.worker_pid:
                by_worker[run.worker_pid].append(run)
            else:
                self._runs.launch([run], server, None)
        for pid, runs in by_worker.items():
            self._runs.launch(runs, server, offered.pop(pid))
        if self._aborted_at is not None:
            for attempt in self._runs.active.values():
                attempt.abort("shutdown", "its Processor was shut down")
        for worker in offered.values():
            if worker.kind == POOLED:
                self.context.pool.put(worker)
            else:
                self.context.logins.declined(worker, more_is_due=answer.again)
        for run_id in self._runs.active.keys() & answer.to_abort:
            self._runs.active[run_id].give_up()
        for channel in answer.batch_channels:
            self._batches.turns.announce(channel)
        self._batches.others_waiting = answer.waiting
        self._batches_first = bool(answer.runs)
        self._last_served = {run.channel for run in answer.runs} or self._last_served

    async def _ask(self, control: Session, server: Server, poll: Poll) -> Answer:
        request = storable_json(protocol.write(poll), server.encoding)
        reply = await within(ANSWER_SECONDS, control, *self._poll_call(request))
        return protocol.read_answer(json.loads(reply.value or b""))

    def _poll_call(self, request: str) -> tuple[str, ...]:
        return f"SELECT pgrelay._poll({protocol.VERSION}, $1)", request
