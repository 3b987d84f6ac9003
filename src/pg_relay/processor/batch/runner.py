"""Starting batches, which need no lease and no poll."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pg_relay.processor.batch.batch import Batch
from pg_relay.processor.batch.channels import Channel, Turns
from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Server
from pg_relay.processor.postgres.session import Session, within
from pg_relay_server.dispatch.protocol import INLINE

# How often a batch of several events that is still running is asked whether it is waiting for a lock.
GIVE_WAY_SECONDS = 0.03
# A new backend costs as much as hundreds of events. Many at once would make jobs late.
MAX_OPENING = 2

# A cancel, because an action's EXCEPTION WHEN OTHERS would swallow a lock_timeout and report success.
_CANCEL_IF_WAITING = """
    SELECT string_agg(a.pid::text, ' ')
    FROM unnest(string_to_array($1, ' ')::integer[]) AS p (pid), pg_stat_get_activity(p.pid) AS a
    WHERE CASE WHEN a.wait_event_type = 'Lock' AND a.wait_event <> 'extend'
               THEN pg_cancel_backend(a.pid) END"""


class Batches:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.turns = Turns()
        self.active: set[Batch] = set()
        self._usual_size = 1
        self._checked_at = 0.0
        self._polling: Server | None = None
        self.others_waiting = False
        self.others_lack_workers = False
        """Then even a batch that found nothing frees a worker that is worth a poll."""

    def notify(self, name: str) -> bool:
        """False unless a poll has vouched for the channel: any role can send a NOTIFY."""
        if name in self.turns.known:
            self.turns.announce(name)
        return name in self.turns.known

    @property
    def _may_launch(self) -> bool:
        """Until a poll has dealt with a lost batch, another would only meet the same event."""
        return not self._context.stopping and not self._context.outbox.lost_batches

    def launch(self, server: Server) -> None:
        """Channels with no batch running go first. It reads no further than it has workers for."""
        if not self._may_launch:
            return
        capacity, idle, busy = self._context.capacity, list[Channel](), list[Channel]()
        for channel in self.turns.pending.values():
            if len(idle) >= capacity.free[INLINE]:
                break
            if channel.may_start:
                (busy if channel.running else idle).append(channel)
        ready = idle + sorted(busy, key=lambda each: each.running)
        while ready:
            ready = [channel for channel in ready if self._start(channel, server)]

    @contextmanager
    def during_poll(self, server: Server) -> Iterator[None]:
        """A poll is offered every free worker. Meanwhile a batch that ends hands its own to the next."""
        self._polling = server if self._may_launch else None
        try:
            yield
        finally:
            self._polling = None

    def _start(self, channel: Channel, server: Server, *, replaces: bool = False) -> bool:
        """False if the channel wants no more batches, or there is no worker for one yet."""
        context = self._context
        if not channel.may_start or not context.capacity.available(INLINE, channel.source):
            return False
        # The worker is taken now, or the next poll would be offered it and the batch would open another.
        # A backlog leaves one, so that a job need not wait for a new backend.
        worker = next(iter(context.pool.take(1, leaving=0 if replaces else min(channel.running, 1))), None)
        if worker is None and sum(batch.is_opening for batch in self.active) >= MAX_OPENING:
            return False
        context.capacity.enter(INLINE, channel.source)
        # With more channels than workers there is nothing to spread over, and starting small would be slow.
        many = len(self.turns.pending) > context.lane_sizes[INLINE]
        size = channel.size or (self._usual_size if many else 1)
        channel.running += 1
        self.turns.started(channel)
        channel.sharing += size > 1
        batch = Batch(channel, size, self.turns, context, server, worker)
        self.active.add(batch)
        context.spawn(self._see_through(batch, channel))
        return True

    async def _see_through(self, batch: Batch, channel: Channel) -> None:
        context = self._context
        did_work = await batch.perform()
        self.active.remove(batch)
        channel.running -= 1
        channel.sharing -= batch.size > 1
        if did_work:
            self._usual_size = max(channel.size, self._usual_size) if channel.quick else 1
        context.capacity.leave(INLINE, channel.source)
        frees_others = self.others_lack_workers or (did_work and self.others_waiting)
        if context.outbox or frees_others or (did_work and context.config.once):
            context.want_poll()
        if self._polling and did_work:
            self._hand_on(self._polling)
        context.wake.set()

    def _hand_on(self, server: Server) -> None:
        following = next((channel for channel in self.turns.pending.values() if channel.may_start), None)
        if following and self._may_launch and not self.others_lack_workers:
            self._start(following, server, replaces=True)

    @property
    def check_at(self) -> float:
        """When `make_way` is next due."""
        started = min((batch.started for batch in self.active if batch.size > 1), default=float("inf"))
        return max(started, self._checked_at) + GIVE_WAY_SECONDS

    async def make_way(self, control: Session) -> None:
        """A batch holds its earlier events' locks, so waiting for another lock could deadlock."""
        self._checked_at = time.monotonic()
        before = self._checked_at - GIVE_WAY_SECONDS
        slow = {batch.pid: batch for batch in self.active if batch.is_shared and batch.started <= before}
        if not slow:
            return
        for batch in slow.values():
            batch.checked.clear()
        cancelled = set(slow)
        try:
            reply = await within(ANSWER_SECONDS, control, _CANCEL_IF_WAITING, " ".join(map(str, slow)))
            cancelled = set(map(int, (reply.value or b"").split()))
        finally:
            for pid, batch in slow.items():
                batch.cancels += pid in cancelled
                batch.checked.set()
