"""How many sessions a workflow's steps are worth.

Every leased step passes through the control backend. Sessions beyond those that it can keep busy only cost a
login each, and take CPU from it.
"""

import asyncio
import time
from collections import deque
from weakref import WeakKeyDictionary

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.context import Context
from pg_relay_server.dispatch.policy.lines import Entry
from pg_relay_server.dispatch.policy.rows import STEPS

# The fewest sessions for a line of steps. With four, the control backend stood idle a third of the time.
# A line that also has batches leases only a few tasks, and so needs fewer.
FEWEST_SESSIONS, FEWEST_BESIDE_BATCHES = 8, 3
# About what the control backend needs to lease a task, end it and queue the next.
TASK_SECONDS = 0.0004
RUNS_MEASURED = 32
# A busy CPU or a new backend can add this much to a run. So for a shorter run, the best time that the same
# SQL has had is counted instead.
NOISE_SECONDS = 0.1
STATEMENTS_KEPT = 2000
# A run is slow once its SQL has taken SLOW_SECONDS, or its login and SQL together SLOW_LOGIN_SECONDS.
SLOW_SECONDS, SLOW_LOGIN_SECONDS = NOISE_SECONDS, 0.5
SESSIONS_FOR_A_SLOW_RUN = 4


class _Line:
    def __init__(self, fewest: int) -> None:
        self._fewest = fewest
        self.seconds: deque[float] = deque([0.0] * RUNS_MEASURED, RUNS_MEASURED)
        self.quickest: dict[int, float] = {}
        self.in_progress: dict[Attempt, float] = {}
        self.timer: asyncio.TimerHandle | None = None

    def useful_sessions(self, now: float) -> int:
        slow = sum(
            now >= min((attempt.attached_at or now) + SLOW_SECONDS, began_at + SLOW_LOGIN_SECONDS)
            for attempt, began_at in self.in_progress.items()
        )
        mean = sum(self.seconds) / RUNS_MEASURED
        return max(self._fewest, int(mean / TASK_SECONDS)) + SESSIONS_FOR_A_SLOW_RUN * slow

    def learn(self, sql: str | None, seconds: float) -> None:
        if len(self.quickest) >= STATEMENTS_KEPT:
            self.quickest.clear()
        known = self.quickest.get(hash(sql))
        self.quickest[hash(sql)] = quickest = min(seconds, known or seconds)
        self.seconds.append(seconds if seconds > NOISE_SECONDS else quickest)


class StepPace:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: WeakKeyDictionary[Entry, _Line] = WeakKeyDictionary()

    def began(self, entry: Entry, attempt: Attempt) -> None:
        if line := self._lines.get(entry):
            line.in_progress[attempt] = time.monotonic()

    def ended(self, entry: Entry, attempt: Attempt) -> None:
        if (line := self._lines.get(entry)) and line.in_progress.pop(attempt) and attempt.attached_at:
            line.learn(attempt.run.payload, time.monotonic() - attempt.attached_at)

    def trim(self, entry: Entry, slots: int) -> int:
        """How many of the slots that were just dealt to a line it keeps. The others are given back."""
        if entry.line.channel != STEPS:
            return slots
        if entry not in self._lines:
            self._lines[entry] = _Line(FEWEST_BESIDE_BATCHES if entry.may_batch else FEWEST_SESSIONS)
        line, capacity = self._lines[entry], self._context.capacity
        running = capacity.running[entry.share.lane][entry.share.source] - slots
        kept = min(max(line.useful_sessions(time.monotonic()) - running, 0), slots)
        capacity.release(entry.share, slots - kept)
        if not kept and line.timer is None:
            line.timer = asyncio.get_running_loop().call_later(SLOW_SECONDS / 3, self._ask_again, entry)
        return kept

    def _ask_again(self, entry: Entry) -> None:
        self._lines[entry].timer = None
        self._context.lines.look_again(entry.line)
        self._context.wake.set()
