"""One connection, driven through libpq so that any SQL can be run in bounded memory."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg import pq
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from pg_relay.processor.notices import MAX_MESSAGE_CHARACTERS, Notices
from pg_relay.processor.postgres import libpq
from pg_relay_server.dispatch.protocol import POOLED, RemoteBackend, Result

Query = tuple[str, Sequence[str | None]]
"""One statement, and its arguments as text."""

# SQLSTATEs of a broken connection, of an operator or a shutdown, and of a Processor that went silent.
_ENDED_FROM_OUTSIDE = ("08", "57P", "25P03")
# Where the user's statement and the reset stand among those that `enclosed` sends.
_STATEMENT, _RESET = 2, 5
_HUGE_BYTES = 1 << 20
# libpq may receive a whole error or notice in one call, and parses it in another: 100 and 230 ms for 100 MB.
# So that other runs start on time, a thread receives once this much is waiting in the socket. It also parses
# a message that took longer than _HUGE_SECONDS to receive.
_BACKED_UP_BYTES = 1 << 15
_HUGE_SECONDS = 0.005
_CONNECTED = pq.ConnStatus.OK
_SUCCEEDED = {ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK, ExecStatus.EMPTY_QUERY}


class ConnectionLost(Exception):
    """The connection is closed. What was sent on it may have run, or may still be running."""

    def __init__(self, reason: str = "", context: str | None = None) -> None:
        super().__init__(reason)
        self.context = context
        """Where the statement was when the server ended it."""


def diagnostic(result: PGresult, field: DiagnosticField) -> str | None:
    value = libpq.start_of_field(result, field, MAX_MESSAGE_CHARACTERS)
    return None if value is None else value.decode(errors="replace")


def collect(notices: Notices, notice: PGresult) -> None:
    severity = diagnostic(notice, DiagnosticField.SEVERITY_NONLOCALIZED)
    notices.add(severity or "NOTICE", diagnostic(notice, DiagnosticField.MESSAGE_PRIMARY) or "")


class SqlError(Exception):
    def __init__(self, result: PGresult) -> None:
        self.sqlstate = diagnostic(result, DiagnosticField.SQLSTATE)
        self.message = diagnostic(result, DiagnosticField.MESSAGE_PRIMARY) or "unknown error"
        self.detail = diagnostic(result, DiagnosticField.MESSAGE_DETAIL)
        self.hint = diagnostic(result, DiagnosticField.MESSAGE_HINT)
        self.context = diagnostic(result, DiagnosticField.CONTEXT)
        self.is_fatal = diagnostic(result, DiagnosticField.SEVERITY_NONLOCALIZED) == "FATAL"
        super().__init__(self.message)

    @property
    def ended_own_session(self) -> bool:
        """As under transaction_timeout or exit_on_error. That is a failure, and no interruption."""
        return self.is_fatal and not (self.sqlstate or "").startswith(_ENDED_FROM_OUTSIDE)

    def result(self) -> Result:
        return Result("error", self.message, self.sqlstate, self.detail, self.hint, context=self.context)


@dataclass
class Reply:
    """The end of the last statement."""

    command_tag: str | None = None
    value: bytes | None = None
    """The first column of the first row, unless rows were discarded."""
    returned_rows: int = -1


def _encoded(arguments: Sequence[str | None]) -> list[bytes | None]:
    return [None if argument is None else argument.encode() for argument in arguments]


class Session:
    """Reads its socket all the time, so it notices at once when an idle connection dies."""

    def __init__(self, connection: psycopg.AsyncConnection[tuple[object, ...]]) -> None:
        self.connection = connection
        self.pid = connection.pgconn.backend_pid
        self.started_us = 0
        self.kind = POOLED
        self.remote: RemoteBackend | None = None
        """Its backend, if that is on another server. `pid` is then a negative handle, and no real pid."""
        self.settings_of_runs: dict[str, str] = {}
        """The settings that are applied for each run, as they were not known at its login."""
        self.settings_of_plans: Mapping[str, object] = {}
        """The p_settings under which its backend made the plans that it has cached."""
        self.search_path = ""
        """What its role and database start with."""
        self.hidden_lock_timeout: str | None = None
        """The default lock_timeout, which a pooled session turns off at login. Its jobs get it back."""
        self.single_use = False
        self.opened_at = self.used_at = self.heard_at = time.monotonic()
        self.closed = False
        self.in_transaction = False
        """As of the last answer. The connection may have closed since, and rolled that transaction back."""
        self.on_notice: Callable[[PGresult], None] | None = None
        self.on_result: Callable[[PGresult], None] | None = None
        """Gets each row that is being discarded, and the end of each statement."""
        self.on_notify: Callable[[bytes], None] | None = None
        self.on_close: Callable[[], None] | None = None

        self._pgconn = connection.pgconn
        libpq.keep_only_fields(self._pgconn)
        self._pgconn.notice_handler = self._notice
        self._socket = self._pgconn.socket
        self._is_shared = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)
        self._waiter: asyncio.Future[None] | None = None
        self._reply = Reply()
        self._discarded_rows = 0
        self._error: SqlError | None = None
        self._position: int | None = None
        """Which statement of an `enclosed` exchange the next result belongs to."""
        self._reason = ""
        self._receiving_seconds = 0.0
        """A thread's CPU time since the last whole message."""
        self._is_in_thread = False
        """A thread is using the connection."""

    @property
    def info(self) -> psycopg.ConnectionInfo:
        if self.closed:
            raise ConnectionLost(self._reason)
        return self.connection.info

    async def call(self, sql: str, *arguments: str | None) -> Reply:
        """One statement, with its arguments bound as text."""
        return await self._exchange(lambda: self._pgconn.send_query_params(sql.encode(), _encoded(arguments)))

    async def script(self, sql: str, *, discard_rows: bool = False) -> Reply:
        """Any number of statements, sent as `psql -c` sends them."""

        def send() -> None:
            self._pgconn.send_query(sql.encode())
            if discard_rows:
                self._pgconn.set_single_row_mode()

        return await self._exchange(send)

    async def enclosed(self, before: Query, sql: str, after: Query, reset: str) -> Reply:
        """One statement between two others in a transaction, and then `reset`, in a single round trip.

        An error leaves the transaction open, and the rest undone.
        """
        queries = [("BEGIN", ()), before, (sql, ()), after, ("COMMIT", ()), (reset, ())]
        return await self._pipeline(queries, 0)

    async def commit(self, *resets: Query) -> None:
        """In one round trip. If a reset fails, the transaction has committed, and the session is closed."""
        await self._pipeline([("COMMIT", ()), *resets], _RESET - 1)

    async def _pipeline(self, queries: Sequence[Query], position: int) -> Reply:
        def send() -> None:
            pgconn = self._pgconn
            pgconn.enter_pipeline_mode()
            for sql, arguments in queries:
                pgconn.send_query_params(sql.encode(), _encoded(arguments) if arguments else None)
            pgconn.pipeline_sync()
            self._position = position

        return await self._exchange(send)

    def share_socket(self) -> int:
        """A descriptor for a child process to hold. It is watched in place of libpq's from now on.

        libpq closes its own on an error. While the child had the socket open, epoll would go on reporting
        that number, to whatever had been given it next.
        """
        shared = os.dup(self._socket)
        self._loop.remove_reader(self._socket)
        self._loop.add_reader(shared, self._read)
        self._socket, self._is_shared = shared, True
        return shared

    def close(self, reason: str = "the connection was closed") -> None:
        if self.closed:
            return
        self.closed, self._reason = True, reason
        if not self._is_in_thread:  # There libpq may have closed the socket, whose number is then reused.
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._pgconn.finish()
        if self._is_shared:
            os.close(self._socket)
        if (self._position or 0) >= _RESET and not self._error:
            self._complete()  # It has committed.
        self._wake()
        if self.on_close:
            self.on_close()

    async def _exchange(self, send: Callable[[], None]) -> Reply:
        if self.closed:
            raise ConnectionLost(self._reason)
        self._reply, self._error, self._discarded_rows = Reply(), None, 0
        waiter = self._waiter = self._loop.create_future()
        try:
            send()
            self._flush()
        except psycopg.OperationalError as error:
            self._fail(error)
        try:
            await waiter
        except asyncio.CancelledError:
            self.close()
            raise
        if self._waiter is waiter and not (self._error and self._error.ended_own_session):
            raise ConnectionLost(self._reason, self._error.context if self._error else None)
        if self._error:
            raise self._error
        return self._reply

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: BaseException) -> None:
        said = self._error.message if self._error and self._waiter else self._reason
        self.close(said or " ".join(str(error).split()))

    def _flush(self) -> None:
        if self._pgconn.flush():
            self._loop.add_writer(self._socket, self._write)

    def _write(self) -> None:
        self._loop.remove_writer(self._socket)
        try:
            self._flush()
        except psycopg.OperationalError as error:
            self._fail(error)

    def _read(self) -> None:
        """Takes in two buffers' worth at most, so that a flood on one connection starves no other.

        uvloop calls a reader just once after a reset. The second read finds one behind a last message.
        """
        self.heard_at = time.monotonic()
        try:
            for _ in range(2):
                if self._waiter and self.on_notice and (self._receiving_seconds or self._is_backed_up()):
                    self._read_in_thread()
                    return
                self._pgconn.consume_input()
                self._take_results()
                while notification := self._pgconn.notifies():
                    if self.on_notify:
                        self.on_notify(notification.extra)
                if self.closed:
                    return
        except psycopg.OperationalError as error:
            self._fail(error)

    def _is_backed_up(self) -> bool:
        import fcntl  # Windows has neither, and doctor loads this module there.
        import termios

        waiting = fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4))
        return int.from_bytes(waiting, sys.byteorder) >= _BACKED_UP_BYTES

    def _read_in_thread(self) -> None:
        """Nothing else may use libpq's connection meanwhile. Its caller is waiting, and so sends nothing."""
        self._is_in_thread = True
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._loop.run_in_executor(None, self._receive).add_done_callback(self._received)

    def _receive(self) -> None:
        began = time.thread_time()
        libpq.consume_input(self._pgconn)
        self._receiving_seconds += time.thread_time() - began
        if self._receiving_seconds > _HUGE_SECONDS:
            self._pgconn.is_busy()

    def _received(self, thread: asyncio.Future[None]) -> None:
        if error := thread.exception():
            self._fail(error)
        self._is_in_thread = False
        if self.closed:
            self._pgconn.finish()
            return
        self._loop.add_reader(self._socket, self._read)
        try:
            self._flush()
            self._take_results()
        except psycopg.OperationalError as error:
            self._fail(error)

    def _take_results(self) -> None:
        pgconn = self._pgconn
        while self._waiter and not pgconn.is_busy():
            result, self._receiving_seconds = pgconn.get_result(), 0
            if result is None:  # That statement has no more results.
                if pgconn.status != _CONNECTED:
                    raise psycopg.OperationalError("the server closed the connection")
                if self._position is None:
                    self._complete()
                    continue
                self._position += 1
                if self._position == _STATEMENT and not self._error:
                    pgconn.set_single_row_mode()
            elif (status := result.status) in _SUCCEEDED:
                if self._position in (None, _STATEMENT):
                    self._take_reply(result)
            elif status == ExecStatus.SINGLE_TUPLE:
                self._discarded_rows += 1
                if self.on_result:
                    self.on_result(result)
            elif status == ExecStatus.PIPELINE_SYNC:
                self._position = None
                pgconn.exit_pipeline_mode()
                self._complete()
            elif status == ExecStatus.FATAL_ERROR and (self._position or 0) >= _RESET:
                self.close()
            elif status == ExecStatus.FATAL_ERROR:
                self._note_size(result)
                self._error = self._error or SqlError(result)
            elif status == ExecStatus.COPY_OUT:
                while (size := pgconn.get_copy_data(1)[0]) > 0:
                    pass
                if size == 0:
                    return
            elif status == ExecStatus.COPY_IN:
                pgconn.put_copy_end(b"a job has no standard input")
                self._flush()

    def _take_reply(self, result: PGresult) -> None:
        if self.on_result:
            self.on_result(result)
        tag = result.command_status
        self._reply = Reply(
            tag.decode() if tag else None,
            result.get_value(0, 0) if result.ntuples else None,
            self._discarded_rows + result.ntuples if result.status == ExecStatus.TUPLES_OK else -1,
        )
        self._discarded_rows = 0

    def _complete(self) -> None:
        self.in_transaction = not self.closed and self._pgconn.transaction_status != pq.TransactionStatus.IDLE
        self._wake()
        self._waiter = None

    def _note_size(self, message: PGresult) -> None:
        """libpq never shrinks its buffer, so a connection that has had a huge message is not kept."""
        self.single_use |= libpq.size_of(message) > _HUGE_BYTES

    def _notice(self, result: PGresult) -> None:
        async def on_the_loop() -> None:
            self._take_notice(result)

        if self._is_in_thread:  # libpq frees the notice when this returns, so the thread waits.
            asyncio.run_coroutine_threadsafe(on_the_loop(), self._loop).result()
        else:
            self._take_notice(result)

    def _take_notice(self, result: PGresult) -> None:
        self._receiving_seconds = 0
        self._note_size(result)
        if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
            self._reason = diagnostic(result, DiagnosticField.MESSAGE_PRIMARY) or ""
        elif self.on_notice:
            self.on_notice(result)


def literal(text: str) -> str:
    """For a script, which can have no arguments. It needs no connection: every session speaks UTF-8."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array(texts: Iterable[str]) -> str:
    """For an argument of type text[]."""
    return "{" + ",".join('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts) + "}"


async def within(seconds: float, session: Session, sql: str, *arguments: str | None) -> Reply:
    """A call that gives up on a connection that has gone silent."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def last_second() -> None:
        """Timed apart, so that an answer is still read if it was this process that stood still."""
        nonlocal timer
        timer = loop.call_later(1, session.close, f"no answer within {seconds:g} s")

    timer = loop.call_later(seconds - 1, last_second)
    try:
        return await session.call(sql, *arguments)
    finally:
        timer.cancel()


async def call_or_close(seconds: float, session: Session, sql: str, *arguments: str) -> None:
    """For housekeeping, whose failure only means that the session is not to be used again."""
    try:
        await within(seconds, session, sql, *arguments)
    except (ConnectionLost, SqlError):
        session.close()


async def cancel(session: Session) -> None:
    with suppress(psycopg.Error):
        await session.connection.cancel_safe(timeout=1)
