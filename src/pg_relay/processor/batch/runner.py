"""Starting batches, which need no lease and no poll."""

import time
from collections import defaultdict
from collections.abc import Callable

from pg_relay.processor.batch.batch import Batch
from pg_relay.processor.batch.give_way import GiveWay
from pg_relay.processor.batch.pace import MAX_QUICK_SESSIONS, Pace
from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import Server
from pg_relay_server.dispatch.policy.lines import Entry
from pg_relay_server.dispatch.policy.sessions import KEPT_FOR_URGENT
from pg_relay_server.dispatch.protocol import Line

# A new backend costs as much as hundreds of events. Many at once would make jobs late.
MAX_OPENING = 2
# The server starts no event of a batch after this long. So an older batch is waiting, and is not quick.
STUCK_SECONDS = 0.1


class Batches:
    def __init__(self, context: Context, deal: Callable[[], None]) -> None:
        self._context = context
        self._deal = deal
        self._paces: defaultdict[Line, Pace] = defaultdict(Pace)
        self.active: set[Batch] = set()
        self._quick: set[Batch] = set()
        self._usual_size = 1
        self.give_way = GiveWay(context, self.active)

    @property
    def startable(self) -> int:
        """How many batches one deal may start. 0 until a lost one has been reported."""
        if self._context.outbox.lost_batches:
            return 0
        sessions = max(self._context.pool.idle - KEPT_FOR_URGENT, 0) + self._may_open
        return min(sessions, self._quick_room or sessions)

    def must_wait(self, entry: Entry) -> bool:
        return self._is_quick(entry) and not self._quick_room

    @property
    def _quick_room(self) -> int:
        """Quick batches of all lines share a few sessions. More would starve the control backend of CPU."""
        since = time.monotonic() - STUCK_SECONDS
        most = max(MAX_QUICK_SESSIONS, self._context.config.workers // 4)
        return max(most - sum(batch.started > since for batch in self._quick), 0)

    def _is_quick(self, entry: Entry) -> bool:
        """Whether the line's next batch is expected to have several quick events."""
        pace = self._paces[entry.line]
        return self._size(entry) > 1 and (pace.quick or not pace.size)

    def _size(self, entry: Entry) -> int:
        """With more lines due than sessions there is nothing to spread over, so none starts small."""
        many = self._context.lines.due_count > self._context.config.workers
        size = self._paces[entry.line].size or (self._usual_size if many else 1)
        return max(size, 2) if entry.needs_guards else size

    @property
    def _may_open(self) -> int:
        return MAX_OPENING - sum(batch.is_opening for batch in self.active)

    def start(self, entry: Entry, server: Server) -> None:
        """Starts a batch in a slot that was dealt to the line. If none can start, gives the slot back."""
        context, pace = self._context, self._paces[entry.line]
        may_start = pace.may_start and not (entry.needs_guards and pace.running >= pace.places)
        # A backlog leaves one idle session for jobs. Two channels with an event each are no backlog.
        is_backlog = pace.running or len(self.active) > 1
        idle = context.pool.take(1, leaving=KEPT_FOR_URGENT if is_backlog else 0) if may_start else []
        if not idle and not (may_start and self._may_open):
            pace.was_declined = True
            context.capacity.release(entry.share)
            return
        size = self._size(entry)
        pace.running += 1
        pace.sharing += size > 1
        batch = Batch(entry, pace, size, context, server, idle[0] if idle else None)
        self.active.add(batch)
        if self._is_quick(entry):
            self._quick.add(batch)
        context.spawn(self._see_through(batch, entry, pace))
        if size > 1:
            self.give_way.watch(server)

    async def _see_through(self, batch: Batch, entry: Entry, pace: Pace) -> None:
        context = self._context
        did_work = await batch.perform()
        self.active.remove(batch)
        self._quick.discard(batch)
        pace.running -= 1
        pace.sharing -= batch.size > 1
        context.capacity.release(entry.share)
        if did_work:
            self._usual_size = max(pace.size, self._usual_size) if pace.quick else 1
        if did_work and context.config.once:
            context.sweeps.hurry([entry.line.channel])
        if entry.needs_guards and not entry.spells.is_on:
            context.lines.guards_freed(entry.line)
        may_find_more = did_work or not (pace.running or batch.found_none_due)
        if pace.was_declined or (entry.needs_guards and may_find_more):
            pace.was_declined = False
            context.lines.look_again(entry.line)
        if context.outbox.notes or context.outbox.lost_batches:
            context.want_poll()
        self._deal()
        context.wake.set()
