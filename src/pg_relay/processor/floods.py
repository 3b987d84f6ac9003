"""Sparing senders their wake-ups while those come thick and fast.

Transactions that NOTIFY commit one at a time. So a Processor that is flooded with one wake-up mutes it for
a second, and meanwhile acts as if it came a hundred times a second. If the flood goes on, it mutes it again.
That way 32 senders commit 6,580 events a second, and otherwise 1,390.

A sender that was muted may commit long after. So the Processor goes on looking at longer and longer
intervals, and such an event waits at most a quarter as long as its transaction stayed open.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pg_relay.processor.postgres.connecting import ANSWER_SECONDS
from pg_relay.processor.postgres.session import Session, within

# So many wake-ups in so long are a flood.
FLOOD_SIZE, FLOOD_SECONDS = 20, 0.1
MUTE_SECONDS = 1.0
LOOK_SECONDS = 0.01
# By then the usual polls are as frequent.
FADE_SECONDS = 4.0


@dataclass
class _Flood:
    unmute_at: float
    look_at: float = 0
    is_muted: bool = True


class Floods:
    """Those of one control connection, whose end unmutes them all."""

    def __init__(self) -> None:
        self._heard: Counter[str] = Counter()
        self._heard_since = 0.0
        self._to_mute: set[str] = set()
        self._floods: dict[str, _Flood] = {}

    def heard(self, wake_up: str) -> None:
        """Only for work that this Processor does, since muting keeps it from the others too."""
        if (now := time.monotonic()) > self._heard_since + FLOOD_SECONDS:
            self._heard, self._heard_since = Counter(), now
        self._heard[wake_up] += 1
        if self._heard[wake_up] == FLOOD_SIZE:
            self._to_mute.add(wake_up)

    @property
    def due_at(self) -> float:
        """When `attend` is next due."""
        if self._to_mute:
            return 0
        return min((flood.look_at for flood in self._floods.values()), default=float("inf"))

    async def attend(self, control: Session, act_on: Callable[[str], object]) -> None:
        while self._to_mute:
            known = self._floods.get(wake_up := self._to_mute.pop())
            # Advisory locks stack, so one that was muted twice would stay muted.
            if not (known and known.is_muted) and await _set_muted(control, wake_up, True):
                self._floods[wake_up] = _Flood(time.monotonic() + MUTE_SECONDS)
        for wake_up, flood in list(self._floods.items()):
            if (now := time.monotonic()) < flood.look_at:
                continue
            if flood.is_muted and now >= flood.unmute_at:
                await _set_muted(control, wake_up, False)
                flood.is_muted = False
            flood.look_at = now + max(LOOK_SECONDS, (now - flood.unmute_at) / 4)
            if now > flood.unmute_at + FADE_SECONDS:
                del self._floods[wake_up]
            act_on(wake_up)


async def _set_muted(control: Session, wake_up: str, muted: bool) -> bool:
    """False if another Processor has muted it."""
    reply = await within(ANSWER_SECONDS, control, "SELECT pgrelay._mute($1, $2)", wake_up, str(muted))
    return reply.value == b"t"
