"""A claimer's lanes, and who has their slots now."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pg_relay_server.dispatch.policy.turns import Ask, Lane, Rota, Source, deal


class Share(NamedTuple):
    """The lane whose slots a line's runs take, and the source that is charged with them."""

    lane: str
    source: Source


class Capacity:
    def __init__(self, lanes: Mapping[str, Lane]) -> None:
        self.lanes = dict(lanes)
        self.free = {name: lane.size for name, lane in lanes.items()}
        self.running: dict[str, Counter[Source]] = {name: Counter() for name in lanes}
        self.rotas = dict.fromkeys(lanes, Rota())

    def lane_on(self, server: str, like: str) -> str:
        """Another server's copy of the lane `like`, so that a silent server fills no slots but its own."""
        if (name := f"{like}@{server}") not in self.lanes:
            self.lanes[name] = self.lanes[like]
            self.free[name], self.running[name], self.rotas[name] = self.lanes[like].size, Counter(), Rota()
        return name

    def deal(self, lane: str, asks: Sequence[Ask], most_batches: int) -> list[int]:
        """The slots that each ask has now taken."""
        dealt, self.rotas[lane] = deal(
            self.lanes[lane], self.running[lane], asks, self.rotas[lane], most_batches
        )
        for ask, slots in zip(asks, dealt, strict=True):
            self.take(Share(lane, ask.source), slots)
        return dealt

    def take(self, share: Share, slots: int = 1) -> None:
        running = self.running[share.lane]
        self.free[share.lane] -= slots
        running[share.source] += slots
        if not running[share.source]:
            del running[share.source]

    def release(self, share: Share, slots: int = 1) -> None:
        self.take(share, -slots)
