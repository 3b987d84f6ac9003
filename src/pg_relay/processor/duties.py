"""What sets `pg_relay run` apart from `pg_relay work`, which share one loop."""

import json
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from pg_relay.processor.context import Context
from pg_relay.processor.executors.registry import EXECUTORS, abilities, last_resorts
from pg_relay.processor.observe.watch import Watch
from pg_relay.processor.postgres.connecting import (
    ANSWER_SECONDS,
    CONTROL_IDLE_SECONDS,
    PROCESSOR_LOGIN,
    Login,
    Refused,
    Server,
    Unreachable,
)
from pg_relay.processor.postgres.session import Session, SqlError, within
from pg_relay.version import __version__
from pg_relay_server.dispatch import protocol

# After "more to do" comes all that decides a new session's default settings.
_TIDY = """
    SELECT json_build_array(pgrelay._tidy(), pg_conf_load_time(), (
               SELECT sum(hashtext(s::text)) FROM pg_db_role_setting AS s
               WHERE s.setrole IN (0, 'pgrelay'::regrole::oid)
                 AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))),
           pgrelay._end_stuck_backends($1)"""


class Duties(Protocol):
    login: Login
    abilities: Sequence[str]
    last_resorts: Sequence[str]

    def poll_call(self, request: str) -> tuple[str, ...]:
        """The SQL that sends a poll, and its arguments."""

    def serves(self, channel: str) -> bool:
        """False if no row of the channel can be for this process."""

    async def register(self, control: Session) -> None:
        """On each new control connection, before its first poll."""

    async def tidy(self, control: Session, server: Server) -> bool:
        """Every few seconds. True to be called again at once."""

    async def poll_failed(self, error: SqlError) -> None: ...

    async def leave(self, control: Session) -> None:
        """After the last poll, while the control connection still holds any leases."""


class ProcessorDuties:
    """Besides running work, a Processor keeps house in the database, and publishes its own troubles."""

    login = PROCESSOR_LOGIN

    def __init__(self, context: Context) -> None:
        self._context = context
        self.watch = Watch(context)
        context.at_exit.callback(self.watch.close)
        self.abilities: Sequence[str] = abilities(context.config, EXECUTORS)
        self.last_resorts: Sequence[str] = last_resorts(context.config)

    def poll_call(self, request: str) -> tuple[str, ...]:
        return f"SELECT pgrelay._poll({protocol.VERSION}, $1)", request

    def serves(self, channel: str) -> bool:
        return True

    async def register(self, control: Session) -> None:
        await within(
            ANSWER_SECONDS,
            control,
            "SELECT pgrelay._register_processor($1, $2, $3, $4),"
            " pgrelay._announce(ARRAY(SELECT json_array_elements_text($5)))",
            *(self._context.processor_id, socket.gethostname(), str(os.getpid()), __version__),
            json.dumps(self.abilities),
        )

    async def tidy(self, control: Session, server: Server) -> bool:
        reply = await within(ANSWER_SECONDS, control, _TIDY, f"{CONTROL_IDLE_SECONDS} s")
        more, *defaults = json.loads(reply.value or b"")
        await self.watch.publish(control)
        if not more:
            self._context.spawn(self._maintain_pool(server, defaults))
        return bool(more)

    async def _maintain_pool(self, server: Server, defaults: object) -> None:
        context = self._context
        with suppress(Refused, Unreachable):
            await context.pool.follow_defaults(server, defaults)
        await context.pool.maintain(server, context.config.max_sessions)
        if await self.watch.probe(server):
            context.tidy_at = 0
            context.wake.set()

    async def poll_failed(self, error: SqlError) -> None:
        await self.watch.poll_failed(error)

    async def leave(self, control: Session) -> None:
        pass
