"""Noticing code that goes on after its run was cut short. Only the end of its process can stop it."""

import asyncio
import logging
import time
from collections.abc import Callable

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.context import Context
from pg_relay.processor.observe.counters import STATUSES
from pg_relay.tasks import tracing
from pg_relay.tasks.event_loop import Threads
from pg_relay.tasks.vitals import Vitals

log = logging.getLogger("pg_relay.tasks")

LOOK_SECONDS = 0.25
# How long code has to stop once its run is cut short. A thread has not been told, so it only gets the time
# to fail on a connection that was closed. A coroutine was cancelled, and may have tidying to do.
THREAD_SECONDS, COROUTINE_SECONDS = 0.5, 5.0
_STUCK = "a run has not stopped, so its process will end"


class Overruns:
    """It also keeps the process's vitals, by which the supervisor acts when the process itself cannot."""

    def __init__(self, context: Context, vitals: Vitals) -> None:
        self._context, self._vitals = context, vitals
        self._deadlines = memoryview(vitals.deadlines).cast("B").cast("d")
        self._free = list(range(context.config.deliveries))
        self._calls: dict[int, tuple[Attempt, Threads]] = {}
        self._cut_short_at: dict[int, float] = {}
        self._stuck: set[int] = set()
        vitals.worker_id = context.processor_id.encode()
        vitals.figures.concurrency = context.config.deliveries

    def begin(self, attempt: Attempt, threads: Threads) -> int:
        """Before any of the handler's code, which may never let the event loop have another turn."""
        slot = self._free.pop()
        self._calls[slot] = attempt, threads
        if (seconds := attempt.run.timeout_seconds) is not None:
            self._deadlines[slot] = time.monotonic() + seconds
        return slot

    def end(self, slot: int) -> None:
        del self._calls[slot]
        self._deadlines[slot] = 0.0
        self._free.append(slot)
        if self._cut_short_at:
            self._cut_short_at.pop(slot, None)
            self._stuck.discard(slot)
            self._context.stuck = len(self._stuck)

    def watch(self, retire: Callable[[bool], None]) -> None:
        """From now on. `retire` is told whether the process must end at once, as the run has no lease."""
        asyncio.get_running_loop().call_later(LOOK_SECONDS, self.watch, retire)
        context, now = self._context, time.monotonic()
        self._publish(now)
        for slot, (attempt, threads) in self._calls.items():
            if not attempt.aborted:
                continue
            waited = now - self._cut_short_at.setdefault(slot, now)
            if waited < (THREAD_SECONDS if threads else COROUTINE_SECONDS):
                continue
            run = attempt.run
            if slot not in self._stuck:
                self._stuck.add(slot)
                context.stuck = len(self._stuck)
                context.wake.set()
                if attempt.is_overdue:
                    error = TimeoutError(f'a run on channel "{run.channel}" has outlasted its timeout')
                    tracing.report(_STUCK, error, run)
                else:
                    log.warning(_STUCK, extra={"fields": {"run_id": run.run_id, "channel": run.channel}})
            retire(run.run_id not in context.launched_us)

    def _publish(self, now: float) -> None:
        context, figures = self._context, self._vitals.figures
        self._vitals.beat_at = now
        if context.server:
            figures.polled_at = context.polled_at or 0
        figures.running = context.running
        figures.runs[:] = [context.counters.by_status[status] for status in STATUSES]
