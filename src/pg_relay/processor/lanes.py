"""Counting the workers in use."""

from collections import Counter

from pg_relay.processor.messages import DETACHED, INLINE


class Lanes:
    """A holder is a source of work that can flood a lane. Once it has a run, it may not use the reserve."""

    def __init__(self, inline: int, detached: int) -> None:
        self.size = {INLINE: inline, DETACHED: detached}
        self.free = dict(self.size)
        self.reserve = {lane: max(size // 4, int(size > 1)) for lane, size in self.size.items()}
        self.busy: Counter[str] = Counter()

    @property
    def in_use(self) -> int:
        return sum(self.size.values()) - sum(self.free.values())

    def has_room(self, lane: str, holder: str) -> bool:
        return self.free[lane] > (self.reserve[lane] if self.busy[holder] else 0)

    def enter(self, lane: str, holder: str | None) -> None:
        self.free[lane] -= 1
        if holder:
            self.busy[holder] += 1

    def leave(self, lane: str, holder: str | None) -> None:
        self.free[lane] += 1
        if holder:
            self.busy[holder] -= 1
            if not self.busy[holder]:
                del self.busy[holder]
