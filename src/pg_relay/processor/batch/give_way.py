"""Cancelling batches that wait for a lock. With their earlier events' locks, they could deadlock.

The loop checks on the control connection, which works however full the server is. While a poll keeps that
connection, as on a stalled disk, a session stands in.
"""

import asyncio
import time
from collections.abc import Collection

from pg_relay.processor.batch.batch import Batch
from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Server
from pg_relay.processor.postgres.session import Session, array, within

# How often a batch of several events that is still running is asked whether it is waiting for a lock.
GIVE_WAY_SECONDS = 0.03

# A cancel, because an action's EXCEPTION WHEN OTHERS would swallow a lock_timeout and report success.
# A session has the database's search_path, so every name is qualified.
_CANCEL_IF_WAITING = """
    SELECT pg_catalog.string_agg(a.pid::pg_catalog.text, ' ')
    FROM pg_catalog.unnest($1::integer[]) AS p (pid), pg_catalog.pg_stat_get_activity(p.pid) AS a
    WHERE CASE WHEN a.wait_event_type OPERATOR(pg_catalog.=) 'Lock'
                AND a.wait_event OPERATOR(pg_catalog.<>) 'extend'
               THEN pg_catalog.pg_cancel_backend(a.pid) END"""


class GiveWay:
    def __init__(self, context: Context, batches: Collection[Batch]) -> None:
        """`batches` are the ones that are running, at any time."""
        self._context, self._batches = context, batches
        self._checked_at = 0.0
        self._is_checking = self._is_watching = False

    @property
    def check_at(self) -> float:
        started = min((batch.started for batch in self._batches if batch.size > 1), default=float("inf"))
        return max(started, self._checked_at) + GIVE_WAY_SECONDS

    async def check(self, session: Session) -> None:
        self._checked_at = time.monotonic()
        before = self._checked_at - GIVE_WAY_SECONDS
        slow = {batch.pid: batch for batch in self._batches if batch.is_shared and batch.started <= before}
        if not slow or self._is_checking:
            return
        self._is_checking = True
        for batch in slow.values():
            batch.checked.clear()
        cancelled = set(slow)
        try:
            reply = await within(ANSWER_SECONDS, session, _CANCEL_IF_WAITING, array(map(str, slow)))
            cancelled = set(map(int, (reply.value or b"").split()))
        finally:
            self._is_checking = False
            for pid, batch in slow.items():
                batch.cancels += pid in cancelled
                batch.checked.set()

    def watch(self, server: Server) -> None:
        """Keeps a stand-in ready for as long as any batch may have several events."""
        if not self._is_watching:
            self._is_watching = True
            self._context.spawn(self._stand_in(server))

    async def _stand_in(self, server: Server) -> None:
        while any(batch.size > 1 for batch in self._batches):
            await asyncio.sleep(GIVE_WAY_SECONDS)
            is_overdue = time.monotonic() > self.check_at + GIVE_WAY_SECONDS and not self._is_checking
            if is_overdue and any(batch.is_shared for batch in self._batches):
                await self._context.pool.lend(self._context.server or server, self.check)
        self._is_watching = False
