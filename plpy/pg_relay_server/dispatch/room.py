"""How a claim shares the claimer's free workers."""

from collections import Counter

INLINE, DETACHED = "inline", "detached"


def channel_holder(channel: str) -> str:
    return f"channel:{channel}"


def role_holder(role: str) -> str:
    return f"role:{role}"


class Room:
    """Free workers by lane.

    A holder is a source that can flood the queue: a channel's events, or the jobs of a non-admin role.
    One that already has a run here leaves the last `reserve` workers of the lane to everybody else.
    """

    def __init__(
        self, free: dict[str, int], reserve: dict[str, int] | None = None, busy: dict[str, int] | None = None
    ) -> None:
        self.free = dict(free)
        self._reserve = reserve or {INLINE: 0, DETACHED: 0}
        self.busy = Counter(busy)

    def available(self, lane: str, holder: str | None = None) -> int:
        free = self.free[lane]
        if holder is None:
            return free
        return max(free - self._reserve[lane], 0 if self.busy[holder] else min(free, 1))

    def take(self, lane: str, holder: str | None) -> bool:
        if self.available(lane, holder) <= 0:
            return False
        self.free[lane] -= 1
        if holder:
            self.busy[holder] += 1
        return True

    def crowding_roles(self) -> list[str]:
        """Each role whose jobs cannot have another worker in a lane, as "lane:role"."""
        prefix = role_holder("")
        return [
            f"{lane}:{holder.removeprefix(prefix)}"
            for lane in self.free
            for holder in self.busy
            if holder.startswith(prefix) and not self.available(lane, holder)
        ]
