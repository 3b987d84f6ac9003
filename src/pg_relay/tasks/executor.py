"""Calling the handler of a leased run: `async def` on the worker's own loop, and `def` on a thread."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from datetime import datetime
from functools import partial
from typing import Any

from pg_relay.processor.attempt import RECORDED, UNSTARTED, Attempt
from pg_relay.processor.postgres.allowance import Unreachable
from pg_relay.tasks import event_loop, hooks, results, tracing, transactions
from pg_relay.tasks.connections import Connection, Connections
from pg_relay.tasks.event_loop import Threads
from pg_relay.tasks.handler import Event, Handler, Retry
from pg_relay.tasks.orm_lease import OrmLease
from pg_relay.tasks.overruns import Overruns
from pg_relay.tasks.transactions import CONNECTION_LOST, LeaseLost
from pg_relay_server.dispatch.protocol import Attachment, Result, Run

_FRACTION = re.compile(r"\.\d{1,5}(?=[+-])")


class Handlers:
    def __init__(
        self,
        by_channel: Mapping[str, Handler],
        middlewares: Sequence[hooks.Middleware],
        concurrency: int,
        overruns: Overruns,
    ) -> None:
        self._by_channel = by_channel
        self._middlewares = middlewares
        self._scopes = tracing.scopes()
        self._overruns = overruns
        self._threads = ThreadPoolExecutor(concurrency, "pg_relay handler")
        self._connections = Connections()

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._connections.close()

    async def execute(self, attempt: Attempt) -> Result:
        """Returns, and so ends the lease, only once the run's code has stopped on every thread."""
        handler = self._by_channel[attempt.run.channel]
        if self._middlewares:
            handler = hooks.around(self._middlewares, handler)
        perform = self._in_transaction if handler.atomic else self._plainly
        if handler.uses_orm:
            perform = self._with_orm
        threads: Threads = set()
        event_loop.threads.set(threads)  # Each run is a task, with a context of its own.
        slot = self._overruns.begin(attempt, threads)
        try:
            if not self._scopes:
                return await perform(handler, attempt)
            with ExitStack() as scopes:
                for scope in self._scopes:
                    scopes.enter_context(scope(attempt.run))
                return await perform(handler, attempt)
        finally:
            while threads:
                with suppress(asyncio.CancelledError):
                    await _finished(threads)
            self._overruns.end(slot)

    async def _plainly(self, handler: Handler, attempt: Attempt) -> Result:
        event = _event(attempt.run)
        try:
            return results.of_return(await self._call(handler.function, handler.is_async, event))
        except BaseException as error:
            return _failure(error, attempt)

    async def _with_orm(self, handler: Handler, attempt: Attempt) -> Result:
        event = _event(attempt.run)
        lease = event._lease = OrmLease(attempt)
        try:
            returned = await self._call(handler.function, handler.is_async, event)
            return lease.result or results.of_return(returned)
        except BaseException as error:
            if lease.result and lease.result is not RECORDED:
                return _cut_short(error, attempt, lease.result)
            failure = _failure(error, attempt)  # It is logged even if it came after the commit.
            return lease.result or failure

    async def _in_transaction(self, handler: Handler, attempt: Attempt) -> Result:
        try:
            held = await attempt.wait_for_connection(
                lambda: self._connections.take(attempt.server, handler.is_async, attempt.run.timeout_seconds)
            )
        except Unreachable as error:
            return await attempt.give_back("cannot open a connection for a handler", str(error))
        connection = held.connection
        if not await _attach(connection, attempt):
            return UNSTARTED
        event = _event(attempt.run, connection)
        try:
            if handler.is_async:
                whole = handler._replace(function=partial(_with_its_threads, handler.function))
                await self._call(partial(transactions.call_async, whole), True, event)
            else:
                await self._call(partial(transactions.call, handler), False, event)
        except BaseException as error:
            if connection.closed or isinstance(error, LeaseLost):
                connection.pgconn.finish()
                return _cut_short(error, attempt, attempt.aborted or CONNECTION_LOST)
            return _failure(error, attempt)
        finally:
            self._connections.put(held, attempt.server)
        return RECORDED

    def _call(self, function: Callable[[Event], Any], is_async: bool, event: Event) -> Awaitable[object]:
        call = function if is_async else partial(self._on_thread, function)
        return hooks.outside(self._middlewares, call, event) if self._middlewares else call(event)

    async def _on_thread(self, function: Callable[[Event], object], event: Event) -> object:
        """A thread cannot be cancelled. If it ends before its process is ended, its own result counts."""
        call = partial(copy_context().run, function, event)
        done = asyncio.get_running_loop().run_in_executor(self._threads, _outcome_of, call)
        while not done.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(done)
        returned, error = done.result()
        if error is not None:
            raise error
        return returned


async def _finished(threads: Threads) -> None:
    if calls := threads.copy():
        await asyncio.gather(*map(asyncio.shield, map(asyncio.wrap_future, calls)), return_exceptions=True)
        threads -= calls


async def _with_its_threads(function: Callable[[Event], Awaitable[object]], event: Event) -> object:
    """An atomic run's commit ends its lease, so that must wait too."""
    returned = await function(event)
    while threads := event_loop.threads.get():
        await _finished(threads)
    return returned


def _outcome_of(call: Callable[[], object]) -> tuple[object, BaseException | None]:
    """An asyncio future cannot carry every exception: StopIteration would leave it waiting for ever."""
    try:
        return call(), None
    except BaseException as error:
        return None, error


async def _attach(connection: Connection, attempt: Attempt) -> bool:
    """Puts the connection on the lease, which then lasts as long as the handler's SQL may be executing."""
    attached = False
    try:
        attached = await attempt.context.attach(Attachment(attempt.run.run_id, connection.info.backend_pid))
    finally:
        if not attached:
            connection.pgconn.finish()
    return attached


def _failure(error: BaseException, attempt: Attempt) -> Result:
    """Even sys.exit() fails one run and no more, and so does a cancellation that the worker did not cause."""
    if attempt.aborted and isinstance(error, asyncio.CancelledError):
        return _cut_short(error, attempt, attempt.aborted)
    if not isinstance(error, Retry):
        tracing.report("a handler failed", error, attempt.run)
    return results.of_exception(error)


def _cut_short(error: BaseException, attempt: Attempt, result: Result) -> Result:
    """A timeout is a failure, and its traceback says where the time went. A stop or a shutdown is none."""
    if attempt.is_overdue:
        tracing.report("a handler timed out", error, attempt.run)
    return result


def _event(run: Run, connection: Connection | None = None) -> Event:
    return Event(
        id=run.queue_id,
        payload=run.payload,
        attempt=run.attempt,
        scheduled_for=_instant(run.scheduled_for),
        channel=run.channel,
        job_name=run.job_name,
        run_id=run.run_id,
        period=(_instant(run.period[0]), _instant(run.period[1])) if run.period else None,
        message_key=run.message_key,
        _connection=connection,
    )


def _instant(text: str) -> datetime:
    """PostgreSQL drops a fraction's trailing zeros and an offset's zero minutes, which Python 3.10 needs."""
    if sys.version_info < (3, 11):
        text = _FRACTION.sub(lambda match: match[0].ljust(7, "0"), text)
        text += ":00" if text[-3] in "+-" else ""
    return datetime.fromisoformat(text)
