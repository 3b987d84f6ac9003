"""The oldest waiting row of a key, found without stepping over all the dead rows that the key ever had.

A Processor's backend remembers a floor for each key: the run_at of its head, when it last looked. A row can
turn up below that, for one because its transaction commits late, and must then still go first. So each look
is followed by a read of the keyed rows written since the look before, which lowers their keys' floors.
"""

from typing import NamedTuple

from pg_relay_server.dispatch.store.queue import KEY_IS_FREE, WAITING
from pg_relay_server.dispatch.store.statement import InIndexOrder

# Past either of these the floors are forgotten, and each key is searched from its start once more.
_MAX_FLOORS = 20_000
_MAX_WRITTEN = 2000

# Of the keys $1, each from its floor in $2. _to_micros() clamps old times, so one before 1970 is ignored.
# The test for a lease is repeated in this snapshot: a row that was leased meanwhile may yet be given back.
_HEADS = InIndexOrder(
    f"""
    SELECT k.key_hash, head.id, head.channel, pgrelay._to_micros(head.run_at) AS run_at_us
    FROM unnest($1, $2) AS k (key_hash, floor_us) CROSS JOIN LATERAL (
        SELECT q.id, q.channel, q.run_at FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.key_hash = k.key_hash AND {WAITING}
          AND q.run_at >= CASE WHEN k.floor_us > 0 THEN pgrelay._from_micros(k.floor_us) ELSE '-infinity' END
        ORDER BY q.run_at, q.id LIMIT 1) AS head
    WHERE {KEY_IS_FREE}
    """,
    *("bigint[]", "bigint[]"),
)

# The keyed rows of transactions that have ended since the snapshot $1, which the transaction $2 took.
# A snapshot does not list its own transaction. If that one rolled back, the rows that it leased are waiting
# again under their old written_by, so no floor can be trusted.
_WRITTEN_SINCE = InIndexOrder(
    f"""
    WITH writers (first, last) AS (
        SELECT pg_snapshot_xmax($1), pg_snapshot_xmax(pg_current_snapshot())
        UNION SELECT x, x FROM pg_snapshot_xip($1) AS x WHERE pg_visible_in_snapshot(x, pg_current_snapshot())
        UNION SELECT x, x FROM unnest(ARRAY[$2, pg_current_xact_id_if_assigned()]) AS x),
    written AS (
        SELECT q.* FROM writers CROSS JOIN LATERAL (
            SELECT q.key_hash, q.run_at FROM pgrelay.queue AS q
            WHERE q.written_by BETWEEN writers.first AND writers.last AND {WAITING}
            ORDER BY q.written_by LIMIT {_MAX_WRITTEN}) AS q
        LIMIT {_MAX_WRITTEN})
    SELECT pg_current_snapshot()::text AS snapshot, pg_current_xact_id_if_assigned()::text AS xact_id,
           coalesce(sum(rows), 0) = {_MAX_WRITTEN} OR pg_xact_status($2) = 'aborted' IS TRUE AS lost_track,
           array_agg(key_hash) AS keys, array_agg(pgrelay._to_micros(run_at)) AS earliest_us
    FROM (SELECT key_hash, min(run_at) AS run_at, count(*) AS rows FROM written GROUP BY key_hash) AS by_key
    """,
    *("pg_snapshot", "xid8"),
)


class Head(NamedTuple):
    key_hash: int
    id: int
    channel: str
    run_at_us: int


def search(keys: list[int], floors: list[int | None] | None = None) -> list[Head]:
    return [Head(**record) for record in _HEADS(keys, floors)] if keys else []


class _Floors:
    """Only for polls. A caller of claim() could roll back to a savepoint, and we would not know."""

    def __init__(self) -> None:
        self._floor_us: dict[int, int] = {}
        self._last_look: tuple[str | None, str | None] = None, None

    def search(self, keys: list[int]) -> list[Head]:
        if not keys:
            return []
        if self._last_look[0] is None or len(self._floor_us) > _MAX_FLOORS:
            self._floor_us.clear()
            self._lower()
        used = {key: self._floor_us.get(key) for key in keys}
        heads = search(keys, list(used.values()))
        self._floor_us |= {head.key_hash: head.run_at_us for head in heads}
        self._lower()
        too_high = {key for key, at_us in used.items() if at_us and self._floor_us.get(key, 0) < at_us}
        return [head for head in heads if head.key_hash not in too_high] + self.search(list(too_high))

    def _lower(self) -> None:
        last_look, self._last_look = self._last_look, (None, None)  # If this fails, the floors are void.
        written = _WRITTEN_SINCE(*last_look)[0]
        if written["lost_track"]:
            self._floor_us.clear()
        for key, at_us in zip(written["keys"] or (), written["earliest_us"] or (), strict=True):
            if at_us < self._floor_us.get(key, at_us):
                self._floor_us[key] = at_us
        self._last_look = written["snapshot"], written["xact_id"]


floors = _Floors()
