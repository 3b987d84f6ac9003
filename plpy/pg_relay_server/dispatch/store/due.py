"""Locking the rows of a line that are ready to start.

A line without keys is taken from its front. In a keyed line only the oldest row of a free key may start, and
such keys are nearly always at the front too. When a few keys' backlogs fill the front, two bounded searches
look further, a step in each claim. One hops from key to key, and is quick when keys are few. The other walks
over the due rows, and is quick when those are few. The search is over when either reaches its end.
"""

from typing import NamedTuple

from pg_relay_server.dispatch.policy.rows import Due
from pg_relay_server.dispatch.protocol import KeySearch, Want
from pg_relay_server.dispatch.store.queue import is_free
from pg_relay_server.dispatch.store.statement import Record, Statement

# The front of a keyed line is this many rows longer than the claim could take.
_SPARE_ROWS = 16
_KEYS_IN_A_HOP = 64
_ROWS_IN_A_WALK = 128
_LOWEST_KEY = -(2**63)

# Every statement here reads line $1 as at the time $2, from the position ($3, $4).
_IN_LINE = ("pgrelay._line", "bigint", "bigint", "bigint")
_DUE_ROWS = """
    pgrelay.queue AS q WHERE pgrelay._waits_in(q, $1) AND q.run_at <= pgrelay._from_micros($2)
    AND (q.run_at, q.id) >= (pgrelay._cursor_at($3), $4)"""


def _locking(rows: str) -> str:
    """Locks up to $5 of the `rows`, oldest first, and gives the fields of a Due as arrays.

    $6 to $8 are the fields of a PassOver, and $9 is the channel's action type. A retry or manual run also
    locks its job's row, so that two claims cannot take two runs of one job at the same moment. Run ids rise
    in the order of the rows, which later tells recovery which runs were queued behind which.
    """
    return f"""
    SELECT array_agg(id) AS ids, array_agg(nextval('pgrelay.log_id_seq')) AS run_ids,
           array_agg(bytes) AS bytes, array_agg(is_routine) AS are_routine FROM (
        SELECT * FROM (
            SELECT q.id, q.job_id, q.key_hash, q.merge_hash, q.by_admin,
                   coalesce((q.options -> 'claim_bytes')::integer, octet_length(q.payload),
                            (SELECT octet_length(payload) FROM pgrelay.queue WHERE id = q.job_id),
                            0) AS bytes,
                   pgrelay._is_routine_event(q) AND q.merge_hash IS NULL AND q.interruptions = 0
                   AND NOT q.refire AND (q.expire_at <= pgrelay._from_micros($2)) IS NOT TRUE AS is_routine
            FROM {rows}
              AND (q.login IS NOT TRUE OR q.run_as <> ALL ($6)) AND ($7 AND q.options ? 'atomic') IS NOT TRUE
              AND (q.interruptions > $8) IS NOT TRUE
              AND (coalesce(q.job_name, q.merge_key) IS NULL OR {is_free("q.job_name", "q.merge_hash")})
            ORDER BY q.run_at, q.id OFFSET 0 FOR UPDATE SKIP LOCKED) AS q
        WHERE (q.job_id IS NULL OR (
                  SELECT true FROM pgrelay.queue AS j WHERE j.id = q.job_id AND {is_free("j.job_name")}
                  FOR UPDATE SKIP LOCKED))
          AND (q.key_hash IS NULL OR pgrelay._take_guard(q.key_hash, q.by_admin, $9))
          AND (q.merge_hash IS NULL OR pgrelay._take_guard(q.merge_hash, q.by_admin, $9))
        LIMIT $5) AS locked"""


_LOCKING = (*_IN_LINE, "integer", "text[]", "boolean", "integer", "text")
_LOCK_FRONT = Statement(_locking(_DUE_ROWS), *_LOCKING)

# For the keys $10, or else those at the front. IS TRUE hides the test from the planner, which could
# otherwise prefer a partial index to the primary key.
_OLDEST_OF_FREE_KEYS = f"""
    pgrelay.queue AS q WHERE q.id = ANY (ARRAY(
        SELECT pgrelay._oldest_of_key(k.key_hash) FROM unnest((SELECT keys FROM front)) AS k (key_hash)
        WHERE {is_free(key_hash="k.key_hash")}))
    AND (pgrelay._waits_in(q, $1) AND q.run_at <= pgrelay._from_micros($2)) IS TRUE
    AND (q.options ? 'alert' OR (SELECT NOT pgrelay._all_paused()))"""
_LOCK_KEYED = Statement(
    f"""
    WITH front AS MATERIALIZED (
        SELECT coalesce($10, array_agg(DISTINCT key_hash)) AS keys, count(*) = $5 + {_SPARE_ROWS} AS is_full
        FROM (SELECT q.key_hash FROM {_DUE_ROWS} AND $10 IS NULL
              ORDER BY q.run_at, q.id LIMIT $5 + {_SPARE_ROWS}) AS q)
    SELECT * FROM front, ({_locking(_OLDEST_OF_FREE_KEYS)}) AS locked
    """,
    *(*_LOCKING, "bigint[]"),
)

# One step of each search. The hop goes on after the key $5.
_SEARCH = Statement(
    f"""
    WITH hop AS MATERIALIZED (SELECT pgrelay._keys_after(($1).channel, $5, {_KEYS_IN_A_HOP}) AS keys),
    walk AS MATERIALIZED (
        SELECT q.key_hash, q.run_at, q.id FROM {_DUE_ROWS}
          AND (SELECT cardinality(keys) FROM hop) = {_KEYS_IN_A_HOP}
        ORDER BY q.run_at, q.id LIMIT {_ROWS_IN_A_WALK})
    SELECT keys AS hopped, ARRAY(SELECT DISTINCT key_hash FROM walk) AS walked,
           (SELECT ARRAY[pgrelay._to_micros(run_at), id] FROM walk OFFSET {_ROWS_IN_A_WALK - 1}) AS last
    FROM hop
    """,
    *(*_IN_LINE, "bigint"),
)


class PassOver(NamedTuple):
    """The rows that this claimer cannot take just now."""

    logins: list[str]
    """Jobs that log in as these roles."""
    atomic_jobs: bool
    most_interruptions: int
    """Rows that have had more."""


class Locked(NamedTuple):
    rows: list[Due]
    search: KeySearch | None = None
    """Set while there are keys that the search has yet to reach."""


def lock(want: Want, now_us: int, count: int, pass_over: PassOver) -> Locked:
    """Up to `count` rows, with the guards of their keys."""
    where, filters = (want.line, now_us, *want.cursor), (*pass_over, want.action_type)
    if want.line.track != "keyed":
        return Locked(_rows(_LOCK_FRONT(*where, count, *filters)[0]))

    front = _LOCK_KEYED(*where, count, *filters, None)[0]
    rows = _rows(front)
    if len(rows) == count or not front["is_full"] or want.front_only:
        return Locked(rows, want.search if front["is_full"] else None)

    key_hash, *position = want.search or (_LOWEST_KEY, *want.cursor)
    found = _SEARCH(want.line, now_us, *position, key_hash)[0]
    if others := list({*found["hopped"], *found["walked"]} - set(front["keys"])):
        rows += _rows(_LOCK_KEYED(*where, count - len(rows), *filters, others)[0])
    return Locked(rows, found["last"] and KeySearch(found["hopped"][-1], *found["last"]))


def _rows(locked: Record) -> list[Due]:
    return list(map(Due, *(locked[name] or () for name in ("ids", "run_ids", "bytes", "are_routine"))))
