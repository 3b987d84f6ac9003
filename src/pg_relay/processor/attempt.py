"""One leased run in this Processor: what an executor is given, and how it is cut short."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from pg_relay.processor.context import Context
from pg_relay.processor.notices import Notices
from pg_relay.processor.postgres.allowance import FIRST_FEW, Crowded
from pg_relay.processor.postgres.connecting import Refused, Server, Unreachable
from pg_relay.processor.postgres.pool import match_plans
from pg_relay.processor.postgres.session import ConnectionLost, Session, cancel
from pg_relay_server.dispatch.policy.sessions import KEPT_FOR_URGENT
from pg_relay_server.dispatch.protocol import (
    POOLED,
    SQL_ACTION_TYPES,
    Attachment,
    Result,
    Run,
    Sighting,
    Target,
)

# A run that gets no connection is given back only after this long, or a full server would be asked in a loop.
NO_CONNECTION_SECONDS = 1.0
_TRY_AGAIN_SECONDS = 0.02
# After the database has ended a run, how long to wait for a result that may already be on its way.
LAST_WORDS_SECONDS = 1.0

# Recovery ends a run at its timeout. If it has not this much later, as when pg_relay's tables are locked,
# the Processor ends the run itself.
OWN_TIMEOUT_SECONDS = 0.25

UNSTARTED = Result("unstarted")
_TIMED_OUT = Result("timeout")
RECORDED = Result("recorded")
"""The run was audited in its action's own transaction, so there is nothing to report."""

# A connection that fails has no SQLSTATE, only words.
_SERVER_IS_FULL = ("too many clients", "connection slots are reserved")

_Connection = TypeVar("_Connection")


class _CannotStart(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class Attempt:
    def __init__(
        self, run: Run, is_urgent: bool, context: Context, server: Server, session: Session | None
    ) -> None:
        self.run = run
        self._is_urgent = is_urgent
        self.context = context
        self.session = session
        self._begun = self.over = False
        self.server = server
        self._attached = session is not None
        self._launched_at = time.monotonic()
        self.attached_at: float | None = None
        """When its SQL could begin."""
        self.poll_seconds = 0.0
        """On another server, how long it waited for a poll to attach its session. Infinite while it waits."""
        self.aborted: Result | None = None
        self._task: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @cached_property
    def notices(self) -> Notices:
        return Notices()

    @property
    def is_overdue(self) -> bool:
        """By this process's clock, which starts a moment after the database's."""
        timeout = self.run.timeout_seconds
        return timeout is not None and time.monotonic() - self._launched_at >= timeout - OWN_TIMEOUT_SECONDS

    async def perform(self, execute: Callable[["Attempt"], Awaitable[Result]]) -> Result:
        """SQL is cut short by closing its session, and anything else by cancelling its task."""
        self._begun = True
        if self.run.timeout_seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(self.run.timeout_seconds, self._overdue)
        try:
            if self.aborted:
                return UNSTARTED
            if self.run.action_type in SQL_ACTION_TYPES:
                result = await execute(self)
                if self.aborted is _TIMED_OUT and result.status == "error" and not result.committed:
                    return _TIMED_OUT._replace(notices=result.notices, context=result.context)
                return result
            self._task = asyncio.current_task()
            return await execute(self)
        except asyncio.CancelledError:
            if not self.aborted:
                raise
            return self.aborted
        except _CannotStart as refusal:
            return refusal.result
        except ConnectionLost as error:
            result = self.aborted or Result("lost", f"its session was lost: {error}")
            return result._replace(notices=self.notices.lines(), context=error.context)
        finally:
            self.over = True
            self._task = None
            if self._timer:
                self._timer.cancel()
            # After an abort, a cancel may still be on its way.
            if self.session and (self.aborted or self.session.single_use):
                self.session.close()

    def _overdue(self) -> None:
        self.context.want_recovery()
        loop = asyncio.get_running_loop()
        seconds = LAST_WORDS_SECONDS if self.run.server else OWN_TIMEOUT_SECONDS  # A lookout has to log in.
        self._timer = loop.call_later(seconds, lambda: self.context.spawn(self._time_out()))

    async def _time_out(self) -> None:
        """Touches no table: a cancel, and then the connection."""
        if self.over or self.aborted:
            return
        self.aborted = _TIMED_OUT
        if self.session and not self.session.closed:
            await cancel(self.session)
        if not self.over:
            self.abort("timeout", "it timed out")

    def abort(self, status: str, message: str) -> None:
        self.aborted = self.aborted or Result(status, message)
        if self.session:
            self.session.close(message)
        if self._task:
            self._task.cancel()

    def give_up(self) -> None:
        """The database has ended the run, or found its session gone."""
        if not self._begun:  # It is waiting behind other runs, which may go on.
            self.aborted = UNSTARTED
            return
        asyncio.get_running_loop().call_later(
            LAST_WORDS_SECONDS if self.session else 0, self._abort_if_active
        )

    def _abort_if_active(self) -> None:
        if not self.over:
            self.abort("lost", "its session went silent")

    async def connect(self) -> Session:
        """The run's session. It must be attached before it executes anything of the user's."""
        try:
            self.session = self.session or await self.wait_for_connection(self._open_session)
        except (Unreachable, Refused) as error:
            raise _CannotStart(await self._without_session(error)) from None
        await match_plans(self.session, self.run.settings or {})
        if self.session.closed:
            raise _CannotStart(UNSTARTED)
        return self.session

    async def _open_session(self) -> Session:
        run, urgent = self.run, self._is_urgent
        if run.server and run.target:
            remote = self.context.remote(run.server, Target(*run.target))
            return await remote.open_session(run.login_kind, urgent=urgent)
        if self.run.session_kind == POOLED:
            kept = KEPT_FOR_URGENT if self.context.config.workers else 0  # There may be no inline lane.
            return await self.context.pool.take_or_open(self.server, urgent=urgent, leaving=kept)
        # A process may always have its first few connections, but the pool's are no use to a login.
        urgent |= self.server.sessions.count <= FIRST_FEW
        return await self.server.open_session(self.run.login_kind, urgent=urgent)

    async def wait_for_connection(self, take: Callable[[], Awaitable[_Connection]]) -> _Connection:
        """On a crowded server, another run may soon free one. The wait uses little of this run's timeout."""
        seconds = min(NO_CONNECTION_SECONDS, (self.run.timeout_seconds or float("inf")) / 10)
        while time.monotonic() < self._launched_at + seconds:
            with suppress(Crowded):
                return await take()
            await asyncio.sleep(_TRY_AGAIN_SECONDS)
        return await take()

    async def give_back(self, problem: str, reason: str) -> Result:
        """For a run that has no connection. It stays unstarted, even if its timeout passes meanwhile."""
        self.context.complain(problem, reason)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(self._launched_at + NO_CONNECTION_SECONDS - time.monotonic())
        return UNSTARTED

    async def attach(self, session: Session, xact_id: str | None = None) -> None:
        """Puts the session on the lease, so that the lease lasts as long as the SQL may be executing."""
        remote = session.remote and session.remote._replace(xact_id=xact_id)
        attachment = Attachment(self.run.run_id, session.pid, xact_id, remote)
        is_attached = self._attached and xact_id is None and remote is None
        if is_attached or (not self.aborted and await self._attach(attachment)):
            self.attached_at = time.monotonic()
            return
        timeout = self.run.timeout_seconds
        if timeout is None or time.monotonic() - self._launched_at < timeout:
            raise _CannotStart(UNSTARTED)
        # Giving back a run whose timeout passed while it connected would only repeat that, unaudited.
        self.abort("lost", "it timed out while connecting")
        raise ConnectionLost

    async def _attach(self, attachment: Attachment) -> bool:
        if not attachment.remote:
            return await self.context.attach(attachment)
        asked_at, self.poll_seconds = time.monotonic(), float("inf")
        is_attached = await self.context.attach(attachment)
        self.poll_seconds = time.monotonic() - asked_at
        return is_attached

    def cannot_have_committed(self, session: Session, xact_id: str) -> None:
        """Tells recovery that COMMIT was never sent, which the other server may be unable to show."""
        if backend := session.remote and session.remote._replace(xact_id=xact_id):
            self.context.outbox.sightings.append(Sighting(self.run.run_id, backend, {"xact_id": None}))

    async def _without_session(self, error: Exception) -> Result:
        """The run fails if its own server, role or database refused the login. Otherwise it is given back."""
        reason = str(error)
        is_full = isinstance(error, Crowded) or any(words in reason for words in _SERVER_IS_FULL)
        if self.run.server and not is_full:
            hint = (
                "Check that server, its DSN and the Processor's password. pg_relay doctor tries each server."
            )
            return Result(
                "error", f'cannot connect to server "{self.run.server}": {reason}', "08001", hint=hint
            )
        if (self.run.login or self.run.database) and not is_full:
            with suppress(Unreachable, Refused):
                self.context.pool.put(await self.server.open_session())
                hint = "Check the role, the database, pg_hba.conf and the Processor's password file."
                return Result("error", reason, "08001", hint=hint)
        return await self.give_back("cannot open a session", reason)
