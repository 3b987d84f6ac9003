"""One batch: a call of pgrelay._run_batch(), watched until it ends.

A batch has no lease, so nothing in the database shows what it is running. It says that in a notice, which is
all that the Processor has to report if the batch is lost.
"""

import asyncio
import json
import logging
import re
import time
from collections import defaultdict
from typing import Any

from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from pg_relay.processor.batch.pace import MAX_BATCH, Pace
from pg_relay.processor.context import Context
from pg_relay.processor.notices import Notices
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    Refused,
    Server,
    Unreachable,
    without_our_schema,
)
from pg_relay.processor.postgres.pool import match_plans
from pg_relay.processor.postgres.session import (
    ConnectionLost,
    Session,
    SqlError,
    cancel,
    collect,
    diagnostic,
    literal,
    within,
)
from pg_relay_server.dispatch.policy.lines import Clock, Entry, recent_position
from pg_relay_server.dispatch.policy.rows import WORKFLOWS
from pg_relay_server.dispatch.protocol import Front, Line, LostBatch, Result
from pg_relay_server.dispatch.wire import read

log = logging.getLogger("pg_relay")

# How long one event may keep the others of its batch waiting before it is sent to run alone.
EVICT_SECONDS = 1.0
# A batch with guards also keeps its keys, or its whole channel, waiting. So it gives way sooner.
GUARDED_SECONDS = 0.5
# How long a cancel has to work before the backend is ended.
CANCEL_SECONDS = 1.0
# How long a line starts no batch after one could not begin.
TROUBLE_SECONDS = 1.0

_END_BACKEND = """
    SELECT pg_catalog.pg_terminate_backend(pid, 2000) FROM pg_catalog.pg_stat_get_activity($1)
    WHERE pg_catalog.int8(pg_catalog.numeric_mul(extract(epoch FROM backend_start), 1000000)) = $2
"""
# The SQLSTATEs of the notices by which a batch says how it stands.
_TAKEN, _ROLLED_BACK, _AUDITING = b"RL001", b"RL003", b"RL004"
_NUMBER = re.compile(rb"\d+")
_RUN_COMMENT = re.compile(rb"/\*pg_relay (\d+)\*/")


def _run_id_of(notice: PGresult) -> int | None:
    """The run whose action raised a notice: pgrelay._run_batch() starts each action with its id."""
    for part in (DiagnosticField.CONTEXT, DiagnosticField.INTERNAL_QUERY):
        if ids := _RUN_COMMENT.findall(notice.error_field(part) or b""):
            return int(ids[-1])
    return None


class Batch:
    def __init__(
        self, entry: Entry, pace: Pace, size: int, context: Context, server: Server, session: Session | None
    ) -> None:
        self.size = size
        self.started = self._sent_at = time.monotonic()
        self.is_opening = session is None
        """It needs a new session, and has not yet heard from it."""
        self.found_none_due = False
        """Its workflow had no task due. More may soon be queued, so this does not end the spell."""
        self.cancels = 0
        """Requests to give way that were sent to its session."""
        self.checked = asyncio.Event()
        """Clear while `GiveWay.check` may be sending it a cancel."""
        self.checked.set()
        self._entry, self._pace, self._channel = entry, pace, entry.line.channel
        self._context = context
        self._server = server
        self._cursor = context.lines.want(entry, 1).cursor
        self._session = session
        self._taken: dict[str, Any] | None = None
        self._notices: defaultdict[int, Notices] = defaultdict(Notices)
        self._watchdog: asyncio.TimerHandle | None = None
        self._verdict: Result | None = None
        """Why the Processor is cutting the batch short, if it is."""

    @property
    def pid(self) -> int:
        return self._session.pid if self._session else 0

    @property
    def is_shared(self) -> bool:
        """Whether it is running several events."""
        return bool(self._taken and len(self._taken["ids"]) > 1 and not self._verdict and self._watchdog)

    def abort(self, message: str) -> None:
        self._verdict = Result("shutdown", message)
        if self._session:
            self._session.close(message)

    async def perform(self) -> bool:
        """True if any event was taken."""
        context = self._context
        try:
            session = self._session = self._session or await self._server.open_session()
        except (Unreachable, Refused) as error:
            await self._back_off("cannot open a session", str(error))
            return False
        await match_plans(session, {})
        if self._verdict:
            context.pool.put(session)
            return False

        session.on_notice, self._sent_at = self._notice, time.monotonic()
        self._watch(ANSWER_SECONDS, session.close, "it went silent")
        line, name = self._entry.line, literal(self._channel)
        where = [
            json.dumps(self._cursor),
            line.track,
            line.source,
            without_our_schema(session.search_path, ""),
        ]
        sql = (
            f"/*batch of {context.processor_id}*/"
            f"SELECT pgrelay._limit_batch({name}, {literal(line.track)});"
            f"SELECT pgrelay._run_batch({name}, {self.size}, {', '.join(map(literal, where))})"
        )
        try:
            reply = await session.script(sql)
        except (ConnectionLost, SqlError) as error:
            await self._lose(session, error)
            return self._taken is not None
        finally:
            self._stop_watching(session)

        session.used_at = time.monotonic()
        await self.checked.wait()
        result = json.loads(reply.value) if reply.value else {}
        if self._verdict or self.cancels > result.get("gave_way", False):
            session.close()  # A cancel may still be on its way.
        context.pool.put(session)
        if result and self._taken:
            self._learn(result, self._taken)
        elif self._pace.running == 1 and not self.found_none_due:
            self._entry.spells.found_nothing(time.monotonic())
        return self._taken is not None

    def _notice(self, result: PGresult) -> None:
        sqlstate = result.error_field(DiagnosticField.SQLSTATE)
        if self._taken is None:
            if sqlstate == _TAKEN:
                self._begin(json.loads(diagnostic(result, DiagnosticField.MESSAGE_PRIMARY) or ""))
        elif run_id := _run_id_of(result):
            if run_id in self._notices or len(self._notices) < MAX_BATCH:
                collect(self._notices[run_id], result)
        elif sqlstate == _ROLLED_BACK:
            for undone in _NUMBER.findall(result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b""):
                self._notices.pop(int(undone), None)  # It will raise them all again.
            if self._verdict and self._session:  # The cancel has worked, so the batch may finish.
                self._watch(ANSWER_SECONDS, self._session.close)
        elif sqlstate == _AUDITING:
            self._watch(ANSWER_SECONDS, self._cancel)

    def _begin(self, taken: dict[str, Any]) -> None:
        """Acts on the notice that says which rows the batch has locked.

        If more are due, the line is made due again at once, so that another batch can start beside this one.
        """
        now_us, next_us = taken["started_us"], taken["next_us"]
        more = taken["more"] = bool(taken["ids"]) and next_us is not None and next_us <= now_us
        # The next batch starts where this one ended, and so passes no row that this one has locked.
        cursor = (taken["last_us"], taken["ids"][-1]) if more else recent_position(now_us)
        self._pace.places, self.found_none_due = taken["places"], bool(taken["is_empty"])
        line = self._entry.line
        if self._entry.needs_guards and (line.track == "keyed" or line.source or not more):
            cursor = self._cursor  # It may have passed over rows. The next claim moves the cursor on.
        asks_now = more and self._pace.may_start
        self._pace.was_declined |= more and not asks_now
        front = Front(bool(taken["ids"]), asks_now, cursor=cursor, next_us=None if more else next_us)
        self._context.lines.answered(self._entry, front, Clock(self._sent_at, now_us))
        if asks_now or self.is_opening or front.next_us is not None:
            self._context.wake.set()
        self.is_opening = False
        if not taken["ids"]:
            return
        self._taken = taken
        timeout = taken["timeout_seconds"]
        patience = GUARDED_SECONDS if self._entry.needs_guards else EVICT_SECONDS
        self._watch(timeout if len(taken["ids"]) == 1 else min(timeout, patience), self._cancel)

    def _watch(self, seconds: float, *call: Any) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = asyncio.get_running_loop().call_later(seconds, *call)

    def _stop_watching(self, session: Session) -> None:
        session.on_notice = None
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = None

    def _cancel(self) -> None:
        if self._session and not self._session.closed:
            self._verdict = Result("timeout", "an event of its batch would not stop")
            self._context.spawn(cancel(self._session))
            self._watch(CANCEL_SECONDS, self._session.close)

    def _learn(self, result: dict[str, Any], taken: dict[str, Any]) -> None:
        context = self._context
        ran, seconds, spells = result["ran"], result["seconds"], self._entry.spells
        self._pace.learn(ran, taken["more"] or self._entry.needs_guards, seconds, result["gave_way"])
        if result["gave_way"]:
            spells.rest(time.monotonic())
        else:
            sessions = context.config.workers
            spells.batch_ended(time.monotonic(), ran, seconds, min(taken["width"] or sessions, sessions))
        if ran < len(taken["ids"]) or result["gave_way"]:
            context.lines.look_again(self._entry.line, (taken["first_us"], 0))
        elif taken["more"]:
            context.lines.look_again(self._entry.line)

        context.counters.count("ok", result["ok"])
        for run_id, notices in self._notices.items():
            context.outbox.note(run_id, notices)
        for status in result["statuses"]:
            context.counters.count(status)
        if failures := sum(status != "unstarted" for status in result["statuses"]):
            log.warning(
                "events did not succeed", extra={"fields": {"channel": self._channel, "count": failures}}
            )
        if result["statuses"]:  # Retries and notifications may have been queued.
            context.sweeps.hurry([self._channel])
        if source := self._entry.line.source:  # A batch of steps has queued its results for their workflow.
            context.lines.look_again(Line(WORKFLOWS, "inline", False, source))
            context.sweeps.hurry()

    async def _lose(self, session: Session, error: ConnectionLost | SqlError) -> None:
        """The batch rolled back, or its answer was lost. Either way the rows that remain are not done."""
        self._stop_watching(session)
        session.close()
        pace = self._pace
        if self._taken is None:
            if not self._verdict:
                await self._back_off("cannot run events", str(error))
            return

        pace.size = 1
        self._entry.spells.rest(time.monotonic())
        pace.in_trouble += 1
        if isinstance(error, SqlError) and not self._verdict:
            result = error.result()
        else:
            result = self._verdict or Result("lost", f"its session was lost: {error}")
            await self._end_backend(session)
        pace.in_trouble -= 1
        if len(self._taken["ids"]) == 1:
            self._context.counters.count(result.status)
        elif result.status != "error":
            self._context.counters.count("evicted", len(self._taken["ids"]))
        log.warning(
            "a batch was lost", extra={"fields": {"channel": self._channel, "count": len(self._taken["ids"])}}
        )
        self._context.outbox.lost_batches.append(read(LostBatch, self._taken, pid=session.pid, result=result))

    async def _end_backend(self, session: Session) -> None:
        """Waits for the backend to go, because only then are its rows unlocked.

        If that cannot be done, client_connection_check_interval ends it.
        """
        backend = str(session.pid), str(session.started_us)
        await self._context.pool.lend(
            self._server, lambda other: within(ANSWER_SECONDS, other, _END_BACKEND, *backend)
        )

    async def _back_off(self, problem: str, reason: str) -> None:
        self._context.complain(problem, reason)
        self._entry.spells.rest(time.monotonic())
        self._pace.in_trouble += 1
        await asyncio.sleep(TROUBLE_SECONDS)
        self._pace.in_trouble -= 1
        self._context.lines.look_again(self._entry.line, self._cursor)
