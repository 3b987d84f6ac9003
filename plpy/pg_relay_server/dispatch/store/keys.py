"""Finding the free keys of a keyed line: those with a row waiting there, and nothing running.

They are nearly always at the front of the line. When a few keys' backlogs fill the front, two bounded
searches look further, each from where it last stopped. One hops from key to key, and is quick when keys are
few. The other walks over the due rows, and is quick when those are few.
"""

import time
from collections import defaultdict
from dataclasses import dataclass

from pg_relay_server.dispatch.policy.rows import SECOND_US, Line
from pg_relay_server.dispatch.policy.search import POLL_US, SLOW_STEP_US, rest_us
from pg_relay_server.dispatch.store.queue import KEY_IS_FREE, WAITING
from pg_relay_server.dispatch.store.statement import InIndexOrder, Statement, cpu_us

_KEYS_IN_A_HOP = 64
_ROWS_IN_A_WALK = 128
_LOWEST_KEY = -(2**63)

# The keys in k that have nothing running. Those in $3 are left out.
_FREE_KEYS = (
    f"""ARRAY(SELECT key_hash FROM k WHERE key_hash <> ALL ($3) GROUP BY key_hash HAVING {KEY_IS_FREE})"""
)

# Reads $6 rows after the position ($4, $5).
_WALK = Statement(
    f"""
    WITH k AS MATERIALIZED (
        SELECT q.key_hash, q.run_at, q.id FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.channel = $1 AND q.track = 'keyed'
          AND (q.run_at, q.id) > (coalesce(pgrelay._from_micros($4), '-infinity'), $5)
          AND q.run_at <= pgrelay._from_micros($2) AND {WAITING}
        ORDER BY q.run_at, q.id LIMIT $6)
    SELECT {_FREE_KEYS} AS keys, (SELECT count(*) FROM k) = $6 AS more,
           (SELECT ARRAY[pgrelay._to_micros(run_at), id] FROM k ORDER BY run_at DESC, id DESC LIMIT 1) AS last
    """,
    *("text", "bigint", "bigint[]", "bigint", "bigint", "integer"),
)

# The channel is tested last, so that the planner cannot take queue_key and read past other channels' keys.
_NEXT_KEY = f"""
    SELECT following.key_hash FROM (
        SELECT q.channel, q.node_id, q.key_hash FROM pgrelay.queue AS q
        WHERE (q.channel, q.node_id, q.key_hash) {{}} ($1, pgrelay._this_node(), {{}})
          AND q.key_hash IS NOT NULL AND {WAITING}
        ORDER BY q.channel, q.node_id, q.key_hash LIMIT 1) AS following
    WHERE following.channel = $1 AND following.node_id = pgrelay._this_node()"""

_HOP = InIndexOrder(
    f"""
    WITH RECURSIVE hop AS (
        ({_NEXT_KEY.format(">=", "$4")})
        UNION ALL
        SELECT n.* FROM hop CROSS JOIN LATERAL ({_NEXT_KEY.format(">", "hop.key_hash")}) AS n),
    k AS MATERIALIZED (SELECT key_hash FROM hop LIMIT {_KEYS_IN_A_HOP})
    SELECT {_FREE_KEYS} AS keys, count(*) = {_KEYS_IN_A_HOP} AS more, max(key_hash) AS last FROM k
    """,
    *("text", "bigint", "bigint[]", "bigint"),
)


@dataclass
class _Cursors:
    key: int = _LOWEST_KEY
    hop_at: float = 0
    """By time.monotonic(). A hop that has had to step over dead rows is followed by a rest."""
    row: list[int] | None = None
    steps: int = 0
    restart_us: int | None = None
    """Set while the walk waits at the end of the line, where it still sees rows as they fall due."""


_cursors: defaultdict[str, _Cursors] = defaultdict(_Cursors)
# Keys that an open transaction has leased, and until when to leave them alone.
_contended: dict[int, int] = {}


def avoid(key_hash: int, now_us: int) -> None:
    _contended[key_hash] = now_us + SECOND_US


def _avoided(now_us: int) -> list[int]:
    for key in [key for key, until_us in _contended.items() if not 0 < until_us - now_us <= SECOND_US]:
        del _contended[key]
    return list(_contended)


def at_front(line: Line, now_us: int, wanted: int) -> tuple[list[int], bool]:
    """The free keys there, and whether more rows are due behind those that were read."""
    found = _WALK(line.channel, now_us, _avoided(now_us), line.from_us, 0, wanted + 16)[0]
    return found["keys"], found["more"]


def restart(line: Line) -> None:
    _cursors.pop(line.channel, None)


def further_back(line: Line, now_us: int, *, may_rest: bool) -> tuple[list[int], bool]:
    """One step of each search. Returns free keys, and whether there are due rows that neither has reached."""
    cursors, where = _cursors[line.channel], (line.channel, now_us, _avoided(now_us))
    hopped: list[int] = []
    if not may_rest or time.monotonic() >= cursors.hop_at:
        began_us = cpu_us()
        hop = _HOP(*where, cursors.key)[0]
        cost_us = cpu_us() - began_us
        cursors.hop_at = time.monotonic() + rest_us(cost_us) / SECOND_US if cost_us > SLOW_STEP_US else 0
        saw_every_key = cursors.key == _LOWEST_KEY and not hop["more"]
        cursors.key = hop["last"] if hop["more"] else _LOWEST_KEY
        hopped = hop["keys"]
        if saw_every_key:
            return hopped, False

    if cursors.restart_us is not None and now_us >= cursors.restart_us:
        cursors.row, cursors.steps, cursors.restart_us = None, 0, None
    walk = _WALK(*where, *(cursors.row or (line.from_us, 0)), _ROWS_IN_A_WALK)[0]
    cursors.row = walk["last"] or cursors.row
    cursors.steps += 1
    if not walk["more"] and cursors.restart_us is None:
        cursors.restart_us = now_us + rest_us(cursors.steps * POLL_US)
    return hopped + walk["keys"], walk["more"]
