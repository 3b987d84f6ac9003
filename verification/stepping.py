"""A Processor's polls, one at a time on the caller's connection, for tests and for timing a claim.

It uses the Processor's own lines, deals and sweeps. It executes nothing, so every slot is free at each poll.
"""

import json
import time
import uuid
from typing import Any

import psycopg

from pg_relay_server.dispatch import protocol, wire
from pg_relay_server.dispatch.policy.capacity import Capacity
from pg_relay_server.dispatch.policy.lines import WORKFLOW_LANE, Clock, Lines
from pg_relay_server.dispatch.policy.sweeps import Sweeps
from pg_relay_server.dispatch.policy.turns import Lane
from pg_relay_server.dispatch.protocol import DELIVERY, DETACHED, INLINE, WORKFLOW_ROWS, Answer, Poll

PROCESSOR_ID = str(uuid.UUID(int=1))
ABILITIES = (*protocol.BASIC_ABILITIES, "workflow")


class Stepper:
    """With `channels`, an SQL array, it polls as `pg_relay work` does."""

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        workers: int = 8,
        detached: int = 32,
        deliveries: int = 200,
        channels: str | None = None,
    ) -> None:
        self._connection, self._channels = connection, channels
        sizes = {INLINE: workers, DETACHED: detached, DELIVERY: deliveries}
        lanes = {name: Lane(size) for name, size in sizes.items()}
        self._capacity = Capacity(lanes | {WORKFLOW_ROWS: WORKFLOW_LANE})
        self.lines, self._sweeps = Lines(self._capacity), Sweeps()
        self._clock_watch: protocol.ClockWatch | None = None

    def poll(self, **told: Any) -> Answer:
        """The next poll that a Processor would make. `told` are further fields of it."""
        self.lines.fire_timers(time.monotonic())
        dealt, sweeping = self.lines.deal(), self._sweeps.take(time.monotonic())
        wants = [self.lines.want(entry, slots) for entry, slots in dealt]
        answer, clock = self._ask(**{"wants": wants, "sweep": sweeping and sweeping[1]} | told)
        for (entry, slots), front in zip(dealt, answer.fronts, strict=True):
            self._capacity.release(entry.share, slots)
            self.lines.answered(entry, front, clock)
        if sweeping and answer.swept:
            self.lines.swept(answer.swept.heads, clock)
            sweeping[0].answered(answer.swept, time.monotonic())
        return answer

    def tell(self, **told: Any) -> Answer:
        """A poll that claims nothing."""
        return self._ask(**told)[0]

    def sweep(self) -> None:
        """A whole sweep, now. The next comes when a Processor's would."""
        self._sweeps = Sweeps()
        while not self._sweeps.is_complete:
            round_, step = self._sweeps.take(time.monotonic())
            answer, clock = self._ask(sweep=step)
            self.lines.swept(answer.swept.heads, clock)
            round_.answered(answer.swept, time.monotonic())

    def claim(self, **told: Any) -> Answer:
        """The poll that follows a whole sweep."""
        self.sweep()
        return self.poll(**told)

    def _ask(self, **fields: Any) -> tuple[Answer, Clock]:
        poll = Poll(PROCESSOR_ID, **{"abilities": ABILITIES, "clock": self._clock_watch} | fields)
        request, asked_at = json.dumps(wire.write(poll)), time.monotonic()
        if self._channels is None:
            cursor = self._connection.execute("SELECT pgrelay._poll(%s, %s)", [protocol.VERSION, request])
        else:
            arguments = [PROCESSOR_ID, self._channels, request, protocol.VERSION]
            cursor = self._connection.execute("SELECT pgrelay._poll_as_worker(%s, %s, %s, %s)", arguments)
        answer = wire.read_answer(json.loads(cursor.fetchall()[0][0]))
        self._clock_watch = answer.clock
        return answer, Clock(asked_at, answer.now_us)
