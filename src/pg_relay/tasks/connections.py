"""The connections of atomic handlers.

Every worker process hears of a burst at the same moment, and can count the server's free connections only by
logging in. So each process takes only its share of those, less one for that login, and spaces its logins out.
"""

import asyncio
import time
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from pg_relay.connection import CannotConnect, connect, connect_async, message_of
from pg_relay.processor.postgres.allowance import SPARE, Allowance, Crowded, Idle, Unreachable
from pg_relay.processor.postgres.connecting import Server, with_settings

Connection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

CONTROL_NAME, _NAME = "pg_relay work", "pg_relay handler"
_SPARE_AND_WORKERS = f"""
    SELECT {SPARE}, pg_catalog.count(*) FROM pg_catalog.pg_stat_get_activity(NULL)
    WHERE application_name OPERATOR(pg_catalog.=) '{CONTROL_NAME}'"""
# More workers count as this many, since most may have no atomic handler.
_MOST_WORKERS = 16
# A process leaves this long between its logins for each other worker. A login and its first finish() cost the
# server 15 ms of CPU, and 66 at once made other jobs 300 ms late on two cores.
_LOGIN_SECONDS = 0.025
_LOOK_SECONDS = 0.005
# It makes a backend notice in mid-query that its worker has died. Other settings stay the role's own.
_CHECK_INTERVAL = "client_connection_check_interval"


class HandlersConnection:
    single_use = False

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.used_at = time.monotonic()

    @property
    def closed(self) -> bool:
        return self.connection.closed

    def close(self) -> None:
        self.connection.pgconn.finish()


class Connections:
    """A process's pool. It holds Connections for `def` handlers, and AsyncConnections for `async def`."""

    def __init__(self) -> None:
        self._allowance = Allowance[HandlersConnection]()
        self._idle = Idle[HandlersConnection]()
        self._server: object = None
        self._workers = _MOST_WORKERS  # Until a login has counted them.
        self._login_at = float("-inf")

    async def take(self, server: Server, is_async: bool, timeout: float | None) -> HandlersConnection:
        """Waits for its turn to log in, for at most a tenth of the run's timeout. Raises Unreachable."""
        wait_until = time.monotonic() + (timeout or float("inf")) / 10
        while (held := self._take_idle(server, is_async)) is None:
            turn_at = self._login_at + _LOGIN_SECONDS * (self._workers - 1)
            if time.monotonic() >= min(turn_at, wait_until):
                return await self._open(server, is_async)
            await asyncio.sleep(_LOOK_SECONDS)
        return held

    def put(self, held: HandlersConnection, server: Server) -> None:
        is_clean = held.connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not is_clean or server.sessions is not self._server:
            held.close()
        held.used_at = time.monotonic()
        self._idle.put(held)

    def close(self) -> None:
        self._idle.close()

    def _take_idle(self, server: Server, is_async: bool) -> HandlersConnection | None:
        if server.sessions is not self._server:  # After a failover, these lead to the old primary.
            self.close()
            self._server, self._allowance = server.sessions, Allowance()
        idle = self._idle.connections
        for held in reversed(idle):
            if isinstance(held.connection, psycopg.AsyncConnection) == is_async:
                idle.remove(held)
                return held
        return None

    async def _open(self, server: Server, is_async: bool) -> HandlersConnection:
        async def log_in() -> tuple[HandlersConnection, int]:
            connection, (spare, workers) = await _log_in(server, is_async)
            self._workers = min(max(workers, 1), _MOST_WORKERS)
            return HandlersConnection(connection), (spare + 1) // self._workers - 1

        self._login_at = time.monotonic()
        try:
            return await self._allowance.open(log_in)
        except Crowded:
            self._idle.close()  # They are of the other kind, and this makes room for the next try.
            raise


async def _log_in(server: Server, is_async: bool) -> tuple[Connection, tuple[int, int]]:
    """The connection, and its answer to _SPARE_AND_WORKERS."""
    settings = {name: value for name, value in server.session_settings.items() if name == _CHECK_INTERVAL}
    parameters = with_settings(server.parameters, settings)

    def for_a_thread() -> tuple[Connection, tuple[int, int]]:
        connection = connect(parameters, _NAME)
        return connection, connection.execute(_SPARE_AND_WORKERS).fetchall()[0]

    try:
        if not is_async:
            return await asyncio.to_thread(for_a_thread)
        connection = await connect_async(parameters, _NAME)
        return connection, (await (await connection.execute(_SPARE_AND_WORKERS)).fetchall())[0]
    except CannotConnect as failure:
        raise Unreachable(failure.reason) from None
    except psycopg.Error as error:
        raise Unreachable(message_of(error)) from None
