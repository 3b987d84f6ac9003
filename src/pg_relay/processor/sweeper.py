"""Sweeping the lines on a worker, when dead rows would make a poll that did so keep all work waiting."""

import asyncio
import json
from contextlib import suppress

from pg_relay.processor.context import Context
from pg_relay.processor.postgres.connecting import Refused, Server, Unreachable
from pg_relay.processor.postgres.session import ConnectionLost, SqlError, within
from pg_relay_server.dispatch.protocol import Sweep, read

_PATIENCE_SECONDS = 60


class Sweeper:
    """A sweep that fails needs no remedy: polls go back to sweeping when none is reported."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._is_busy = False
        self._found: Sweep | None = None

    def take(self) -> Sweep | None:
        found, self._found = self._found, None
        return found

    def start_in(self, seconds: float, server: Server) -> None:
        if not self._is_busy:
            self._is_busy = True
            self._context.spawn(self._sweep_in(seconds, server))

    async def _sweep_in(self, seconds: float, server: Server) -> None:
        await asyncio.sleep(seconds)
        with suppress(Refused, Unreachable):
            worker = await self._context.pool.take_or_open(server)
            try:
                reply = await within(_PATIENCE_SECONDS, worker, "SELECT pgrelay._sweep_lines()")
                self._found = read(Sweep, json.loads(reply.value or b""))
                self._context.want_poll()
            except (ConnectionLost, SqlError):
                worker.close()
            self._context.pool.put(worker)
        self._is_busy = False
