"""Sessions for p_login, p_database and p_server, which last only while jobs of their kind are waiting.

An idle one would block DROP DATABASE, and outlast a revoked login. So one that has finished is offered to
the poll that reports its run, and is closed unless that poll gives it more. In a burst that saves nearly
every login, and a lone job still gets a new session.
"""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from pg_relay.processor.postgres.connecting import Refused, Server, Unreachable
from pg_relay.processor.postgres.pool import warm_up
from pg_relay.processor.postgres.remote import RemoteServer
from pg_relay.processor.postgres.session import Session
from pg_relay_server.dispatch.protocol import SessionKind

# How long after its login a session may still be given work, so that a change to its role soon counts.
LIFETIME_SECONDS = 4
# About what a login costs on a busy server. Longer jobs are better spread over more sessions.
LOGIN_SECONDS = 0.025


class Logins:
    def __init__(self) -> None:
        self._ready: list[Session] = []
        """Opened for a burst that is about to be due, or waiting for a poll that follows at once."""
        self._opening: set[str | None] = set()
        """The servers on which it is logging in. Ours is None."""
        self._quick_until: WeakKeyDictionary[Session, float] = WeakKeyDictionary()

    def offer(self, finished: list[Session]) -> list[Session]:
        """The sessions that the next poll may give runs to. Call `declined` with those that get none."""
        for session in self._ready + finished:
            if time.monotonic() - session.opened_at > LIFETIME_SECONDS:
                session.close()
        offered, self._ready = [each for each in self._ready + finished if not each.closed], []
        return offered

    def declined(self, session: Session, *, more_is_due: bool) -> None:
        if more_is_due or session.used_at == session.opened_at:
            self._ready.append(session)
        else:
            session.close()

    def note_pace(self, session: Session, last_run_seconds: float, patience_seconds: float) -> None:
        """If its last run was quick, it is expected to end the next within `patience_seconds`."""
        is_quick = last_run_seconds < LOGIN_SECONDS
        self._quick_until[session] = time.monotonic() + patience_seconds if is_quick else 0

    @property
    def quick_roles(self) -> list[str]:
        now = time.monotonic()
        kinds = {each.kind for each, until in self._quick_until.items() if until > now and not each.closed}
        return list({kind.role for kind in kinds if kind.role and not kind.database})

    def has_ready(self, kind: SessionKind) -> bool:
        return any(session.kind == kind for session in self._ready)

    async def prepare(self, server: Server | RemoteServer, kinds: Sequence[SessionKind], limit: int) -> None:
        """Logs in ahead of a burst, up to `limit` sessions in all. A run will report any failure."""
        if kinds[0].server in self._opening:
            return
        self._opening.add(kinds[0].server)
        for kind in (Counter(kinds) - Counter(session.kind for session in self._ready)).elements():
            with suppress(Refused, Unreachable):
                if server.sessions.count < limit:
                    session = await server.open_session(kind, urgent=False)
                    if not kind.server:
                        await warm_up(session)
                    self.note_pace(session, 0, LIFETIME_SECONDS)
                    self._ready.append(session)
        self._opening.remove(kinds[0].server)

    def close(self) -> None:
        for session in self.offer([]):
            session.close()
