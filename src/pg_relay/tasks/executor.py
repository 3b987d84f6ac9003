"""Calling the handler of a leased run: `async def` on the worker's own loop, and `def` on a thread."""

import asyncio
import re
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

from pg_relay.processor.attempt import RECORDED, UNSTARTED, Attempt
from pg_relay.processor.postgres.allowance import Unreachable
from pg_relay.tasks import results, transactions
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.transactions import Connection, Connections, LeaseLost
from pg_relay_server.dispatch.protocol import OK, Attachment, Result, Run

_FRACTION = re.compile(r"\.\d{1,5}(?=[+-])")


class Handlers:
    def __init__(self, by_channel: Mapping[str, Handler], concurrency: int) -> None:
        self._by_channel = by_channel
        self._threads = ThreadPoolExecutor(concurrency, "pg_relay handler")
        self._connections = Connections()

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._connections.close()

    async def execute(self, attempt: Attempt) -> Result:
        handler = self._by_channel[attempt.run.channel]
        if handler.atomic:
            return await self._in_transaction(handler, attempt)
        event = _event(attempt.run)
        try:
            if handler.is_async:
                returned = await handler.function(event)
            else:
                returned = await self._on_thread(lambda: handler.function(event))
            results.check_returned(returned)
        except BaseException as error:
            return _failure(error, attempt)
        return OK

    async def _in_transaction(self, handler: Handler, attempt: Attempt) -> Result:
        try:
            held = await attempt.wait_for_connection(
                lambda: self._connections.take(attempt.server, handler.is_async)
            )
        except Unreachable as error:
            return await attempt.give_back("cannot open a connection for a handler", str(error))
        connection = held.connection
        if not await _attach(connection, attempt):
            return UNSTARTED
        event = _event(attempt.run, connection)
        try:
            if handler.is_async:
                await transactions.call_async(handler, event)
            else:
                await self._on_thread(lambda: transactions.call(handler, event))
        except BaseException as error:
            if connection.closed or isinstance(error, LeaseLost):
                # Only the database knows whether that was a timeout, a stop, or a commit that went through.
                connection.pgconn.finish()
                return attempt.aborted or Result("lost", "its handler's connection was lost")
            return _failure(error, attempt)
        finally:
            self._connections.put(held, attempt.server)
        return RECORDED

    async def _on_thread(self, call: Callable[[], object]) -> object:
        """A thread cannot be cancelled. Waiting for it keeps the lease, so that nothing can overlap it."""
        done = asyncio.wrap_future(self._threads.submit(_outcome_of, call))
        while not done.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(done)
        returned, error = done.result()
        if error is not None:
            raise error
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
        return attempt.aborted
    return results.of_exception(error)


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
