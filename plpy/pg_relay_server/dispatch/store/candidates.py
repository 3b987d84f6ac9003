"""Locking the due rows at the front of a line."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pg_relay_server.dispatch.policy.fairness import Capacity
from pg_relay_server.dispatch.policy.rows import Candidate, Line
from pg_relay_server.dispatch.protocol import Run, read
from pg_relay_server.dispatch.store.queue import (
    LEASED_HERE,
    ROW_COLUMNS,
    WAITING,
    micros,
    read_row,
    row_with_id,
)
from pg_relay_server.dispatch.store.statement import Record, Statement


class Wanted(NamedTuple):
    line: Line
    now_us: int
    rows: int
    bytes: int
    abilities: Sequence[str]
    only_jobs: bool
    except_logins: Sequence[str] = ()


def _locking(which: str, *types: str) -> Statement:
    """Locks up to $3 rows of channel $1 that are due at $2, and their jobs. Returns about $6 bytes of them.

    It leaves out each lane:role in $4, and rows that need more than the abilities in $5. The job's row lock
    keeps two claims from taking two runs of one job at the same moment.
    """
    sql = f"""
        WITH due AS MATERIALIZED (
            SELECT {ROW_COLUMNS}, q.run_at, j.by_admin, q.key_hash, q.merge_hash,
                   coalesce(j.expire_at <= pgrelay._from_micros($2), false) AS expired,
                   {micros("j.max_lateness")} AS max_lateness_us, j.resolution,
                   c.action_type, c.action, j.payload, coalesce(j.detached, false) AS detached,
                   coalesce(octet_length(c.action), 0) + coalesce(octet_length(j.payload), 0) AS bytes,
                   date_part('epoch', coalesce(j.timeout, CASE
                       WHEN j.detached IS NOT TRUE OR c.action_type = 'webhook' THEN pgrelay._timeout_of(c)
                   END)) AS timeout_seconds,
                   j.run_as, coalesce(j.login, false) AS login, j.database, j.settings::text
            FROM pgrelay.queue AS q
            JOIN {row_with_id("j", "coalesce(q.job_id, q.id)")}
            JOIN pgrelay.channel AS c ON c.name = $1
            WHERE {which} AND q.node_id = pgrelay._this_node() AND q.channel = $1
              AND q.run_at <= pgrelay._from_micros($2) AND pgrelay._job_needs(j.options) <@ $5
              AND (q.by_admin OR j.job_name IS NULL
                   OR CASE WHEN j.detached THEN 'detached:' ELSE 'inline:' END || q.owner <> ALL ($4))
              AND (j.job_name IS NULL OR (
                  SELECT true FROM pgrelay.lease AS l
                  WHERE l.job_name = j.job_name AND {LEASED_HERE}) IS NULL)
              AND (q.merge_hash IS NULL OR (
                  SELECT true FROM pgrelay.lease AS l
                  WHERE l.merge_hash = q.merge_hash AND {LEASED_HERE}) IS NULL)
            ORDER BY q.run_at, q.id LIMIT $3
            FOR UPDATE OF q, j SKIP LOCKED)
        SELECT *, nextval('pgrelay.log_id_seq') AS run_id,
               CASE WHEN run_as IS NOT NULL OR ((job_name IS NOT NULL OR cause = 'step') AND NOT by_admin)
                    THEN pgrelay._launch_refusal(owner, by_admin, run_as, channel,
                                                 CASE WHEN resolution IS NOT NULL THEN job_name END)
               END AS refusal
        FROM (SELECT *, sum(bytes) OVER (ORDER BY run_at, id) - bytes AS bytes_before FROM due) AS due
        WHERE bytes_before < $6
        ORDER BY run_at, id
    """
    return Statement(sql, "text", "bigint", "integer", "text[]", "text[]", "bigint", *types)


_LOCK_FRONT = _locking(
    f"""q.track = $7 AND q.run_at >= coalesce(pgrelay._from_micros($8), '-infinity') AND {WAITING}
        AND (q.login IS NOT TRUE OR q.run_as <> ALL ($9))""",
    *("pgrelay.track", "bigint", "text[]"),
)
# The test for waiting is spelled so that the planner cannot prefer a partial index to the primary key.
_LOCK_BY_ID = _locking(
    """q.id = ANY ($7) AND num_nonnulls(q.resolved_at, q.run_id, nullif(q.paused, false)) = 0
       AND coalesce(j.detached, false) = ANY ($8) AND (j.job_name IS NOT NULL OR NOT $9)
       AND (q.options ? 'alert' OR (SELECT NOT pgrelay._all_paused()))""",
    *("bigint[]", "boolean[]", "boolean"),
)


def lock(wanted: Wanted, capacity: Capacity, ids: list[int] | None = None) -> list[Candidate]:
    """Rows that may start now, oldest first: from the front of the line, or else of those with these ids."""
    line, roles = wanted.line, capacity.roles_at_limit()
    limits = (line.channel, wanted.now_us, wanted.rows, roles, list(wanted.abilities), wanted.bytes)
    if ids is None:
        records = _LOCK_FRONT(*limits, line.track, line.from_us, list(wanted.except_logins))
    else:
        detached = [each for each in (False, True) if capacity.available(capacity.lane_of(line, each))]
        records = _LOCK_BY_ID(*limits, ids, detached, wanted.only_jobs) if ids and detached else []
    return [_candidate(record, capacity.lane_of(line, record["detached"])) for record in records]


def _candidate(record: Record, lane: str) -> Candidate:
    row = read_row(record)
    # Numbers stay text: jsonb holds some that Python would round, or refuse to read or write.
    settings = record["settings"] and json.loads(record["settings"], parse_int=str, parse_float=str)
    run = read(
        Run,
        record,
        queue_id=row.history_id,
        job_name=row.options["name"] if row.is_step else row.job_name,
        lane=lane,
        settings=settings,
        atomic=row.options.get("atomic", False),
        role_defaults=row.options.get("role_defaults", False),
    )
    return read(Candidate, record, row=row, run=run)
