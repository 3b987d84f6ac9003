"""Idle sessions: connections as pgrelay to the Processor's own database."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from pg_relay.processor.postgres.allowance import FIRST_FEW, Idle
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    SESSION_IDLE_SECONDS,
    Refused,
    Server,
    Unreachable,
)
from pg_relay.processor.postgres.session import ConnectionLost, Query, Session, SqlError, call_or_close

# After this a session is replaced, which frees whatever its backend has cached.
LIFETIME_SECONDS = 600
# A session that has missed its pings is near the server's idle timeout, which would interrupt its run.
STALE_SECONDS = SESSION_IDLE_SECONDS - 3

RESET = "SELECT pgrelay._reset_session()"


def resets(session: Session) -> list[Query]:
    if session.kind.database or session.remote:  # Our functions are not there.
        return [("DISCARD ALL", ()), ("SELECT pg_catalog.setseed($1)", [str(random.uniform(-1, 1))])]
    return [(RESET, ())]


async def reset(session: Session) -> None:
    """Lets nothing of a run reach the next. A session that cannot be reset is closed."""
    try:
        if session.in_transaction:
            await session.script("ROLLBACK")
        for sql, arguments in resets(session):
            await session.call(sql, *arguments)
    except (ConnectionLost, SqlError):
        session.close()


async def match_plans(session: Session, settings: Mapping[str, object]) -> None:
    """Discards the plans that were made under other p_settings than these, or else closes the session.

    A function's plan outlives a reset, and keeps the planner settings and the time zone of its first call.
    """
    if session.settings_of_plans != settings:
        session.settings_of_plans = settings
        await call_or_close(ANSWER_SECONDS, session, "DISCARD PLANS")


async def warm_up(session: Session) -> None:
    """Calls our functions on a new, idle session: a backend's first calls cost as much as twenty runs."""
    await call_or_close(ANSWER_SECONDS, session, f"{RESET}, pgrelay._mark_committed(NULL, NULL)")


class Pool:
    def __init__(self) -> None:
        self._idle = Idle[Session]()
        self._defaults: object = None
        self._defaults_changed_at = 0.0

    @property
    def idle(self) -> int:
        return len(self._idle.connections)

    def take(self, count: int, leaving: int = 0) -> list[Session]:
        """Up to `count` sessions, the most recently used last."""
        taken: list[Session] = []
        self._idle.close_spares()  # Its timer misses sessions that are offered to one poll after another.
        while len(self._idle.connections) > leaving and len(taken) < count:
            session = self._idle.connections.pop()
            if time.monotonic() - session.heard_at > STALE_SECONDS:
                session.close()
            if not session.closed:
                taken.append(session)
        return taken[::-1]

    async def take_or_open(self, server: Server, *, urgent: bool = True, leaving: int = 0) -> Session:
        for session in self.take(1, 0 if urgent else leaving):
            return session
        return await server.open_session(urgent=urgent)

    async def lend(self, server: Server, chore: Callable[[Session], Awaitable[object]]) -> None:
        """Does a chore of our own on a session. If none can be had, or it fails, the chore is left undone."""
        with suppress(Refused, Unreachable):
            session = await self.take_or_open(server)
            try:
                await chore(session)
            except (ConnectionLost, SqlError):
                session.close()
            self.put(session)

    def put(self, session: Session) -> None:
        if session.opened_at < max(time.monotonic() - LIFETIME_SECONDS, self._defaults_changed_at):
            session.close()
        self._idle.put(session)

    def close(self) -> None:
        self._idle.close()

    async def follow_defaults(self, server: Server, defaults: object) -> None:
        """A session keeps the defaults that it started with, so a change to them empties the pool."""
        if self._defaults not in (None, defaults):
            await server.reread_defaults()
            self._defaults_changed_at = time.monotonic()
            self.close()
        self._defaults = defaults

    async def maintain(self, server: Server, limit: int) -> None:
        """Keeps a few sessions ready, and pings them so that the server's idle timeout spares them."""
        now, idle = time.monotonic(), self._idle.connections
        quiet = [session for session in idle if now - session.heard_at > SESSION_IDLE_SECONDS / 2]
        self._idle.connections = [session for session in idle if session not in quiet]
        if quiet:
            await asyncio.gather(*map(self._ping, quiet))
        await self.grow(server, min(FIRST_FEW, limit))

    async def grow(self, server: Server, count: int) -> None:
        """Opens sessions until there are `count`, busy ones included. A run will report any failure."""
        for session in self._idle.connections[::-1][:count]:  # Or they might close just before their use.
            session.used_at = time.monotonic()
        with suppress(Refused, Unreachable):
            for _ in range(count):
                if server.sessions.count >= count:
                    return
                session = await server.open_session(urgent=False)
                if server.sessions.count > count:  # Runs have opened their own meanwhile.
                    session.close()
                await warm_up(session)
                self.put(session)

    async def _ping(self, session: Session) -> None:
        await call_or_close(ANSWER_SECONDS, session, "")
        self.put(session)
