"""How many connections a Processor or a worker may open and keep, so that others can still log in."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

# A process may open this many however full the server is, and keep them idle for good.
FIRST_FEW = 2
# Beyond those, urgent work may borrow this many on a crowded server, each for one run.
MOST_BORROWED = 3
IDLE_SECONDS = 4
_LOOK_SECONDS = 0.25

# What a login has learnt of the server's free connections is believed for this long.
_FRESH_SECONDS = 1.0
# Only a login that has succeeded can count, so a process risks this part of what is spare at one time.
_PART_AT_ONCE = 16
_TURN_SECONDS = 0.005

# A role's own search_path is in force, so operators are qualified too.
FOR_RUNS = """(
    SELECT most OPERATOR(pg_catalog.-) greatest(10, most OPERATOR(pg_catalog./) 10)
           OPERATOR(pg_catalog.-) pg_catalog.current_setting('superuser_reserved_connections')::integer
           OPERATOR(pg_catalog.-) coalesce(pg_catalog.current_setting('reserved_connections', true), '0')::int
    FROM CAST(pg_catalog.current_setting('max_connections') AS integer) AS most)"""
"""SQL for how full runs may make the server. A tenth, and at least ten, stay free for any role."""
SPARE = f"""(
    SELECT {FOR_RUNS} OPERATOR(pg_catalog.-) pg_catalog.count(*)
    FROM pg_catalog.pg_stat_get_activity(NULL) WHERE datid IS NOT NULL AND usesysid IS NOT NULL)"""
"""SQL for how many more connections may be opened. It is negative if the one that asks is one too many."""


class Unreachable(Exception):
    """Trying again may help."""


class Crowded(Unreachable):
    def __init__(self) -> None:
        super().__init__("the server's last free connections are left to others; raise max_connections")


class Connection(Protocol):
    used_at: float
    single_use: bool
    """It is closed after its run."""

    @property
    def closed(self) -> bool: ...

    def close(self) -> None: ...


_Connection = TypeVar("_Connection", bound=Connection)


class Allowance(Generic[_Connection]):
    """One process's connections for runs, on one server."""

    def __init__(self) -> None:
        self._opened: WeakSet[_Connection] = WeakSet()
        self._logins: list[tuple[float, bool]] = []
        """When each login in progress began, and whether it may end in borrowing."""
        self._opening = 0
        """Those, and the ones that wait for their turn."""
        self._most = sys.maxsize
        self._fresh_until = 0.0

    @property
    def live(self) -> list[_Connection]:
        return [connection for connection in self._opened if not connection.closed]

    @property
    def count(self) -> int:
        return len(self.live) + self._opening

    @property
    def is_used_up(self) -> bool:
        """By what the last login learnt, one more connection could only be borrowed."""
        return len(self.live) >= self._most

    async def open(
        self, log_in: Callable[[], Awaitable[tuple[_Connection, int]]], *, urgent: bool = False
    ) -> _Connection:
        """`log_in` returns a connection, and this process's share of SPARE. Raises Crowded."""
        self._opening += 1
        try:
            return await self._open(log_in, urgent)
        finally:
            self._opening -= 1

    async def _open(
        self, log_in: Callable[[], Awaitable[tuple[_Connection, int]]], urgent: bool
    ) -> _Connection:
        while not (may_borrow := urgent and self._may_borrow()) and not self._may_log_in():
            await asyncio.sleep(_TURN_SECONDS)
        self._logins.append(login := (time.monotonic(), may_borrow))
        try:
            connection, spare = await log_in()
        finally:
            self._logins.remove(login)
        kept = sum(not each.single_use for each in self.live)
        self._most, self._fresh_until = len(self.live) + 1 + spare, time.monotonic() + _FRESH_SECONDS
        if spare < 0 and kept >= FIRST_FEW:
            if not may_borrow:
                connection.close()
                raise Crowded
            connection.single_use = True
        self._opened.add(connection)
        return connection

    def _may_borrow(self) -> bool:
        borrowed = sum(each.single_use for each in self.live)
        return borrowed + sum(may_borrow for _, may_borrow in self._logins) < MOST_BORROWED

    def _may_log_in(self) -> bool:
        """False while other logins should end first. One that hangs is not waited for. Raises Crowded."""
        if len(self.live) + len(self._logins) < FIRST_FEW:
            return True
        now = time.monotonic()
        spare = self._most - len(self.live) if now < self._fresh_until else 1
        if spare <= 0:
            raise Crowded
        recent = sum(now - began < _FRESH_SECONDS for began, _ in self._logins)
        return recent < max(spare // _PART_AT_ONCE, 1)


class Idle(Generic[_Connection]):
    """Connections that wait for a run, the most recently used last. All but the first few close in time."""

    def __init__(self) -> None:
        self.connections: list[_Connection] = []
        self._timer: asyncio.TimerHandle | None = None

    def put(self, connection: _Connection) -> None:
        if connection.single_use:
            connection.close()
        if not connection.closed:
            self.connections.append(connection)
        self._look_again_soon()

    def close_spares(self) -> None:
        unused_since = time.monotonic() - IDLE_SECONDS
        for connection in self.connections[:-FIRST_FEW]:
            if connection.used_at < unused_since:
                connection.close()
        self.connections = [connection for connection in self.connections if not connection.closed]

    def _look_again_soon(self) -> None:
        if len(self.connections) > FIRST_FEW and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._timer = None
        self.close_spares()
        self._look_again_soon()

    def close(self) -> None:
        while self.connections:
            self.connections.pop().close()
