"""The short way through a lease, for the plain events of webhook, email and worker channels.

The policy has nothing to decide about such an event when it starts, nor when it succeeds. So one statement
leases a poll's worth of them, and one ends them. Whatever these leave takes the usual way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import plpy
from pg_relay_server.dispatch.policy.fairness import LAST_CHANCE_INTERRUPTIONS, channel_source
from pg_relay_server.dispatch.protocol import DELIVERY, Report, Run
from pg_relay_server.dispatch.store.candidates import Wanted
from pg_relay_server.dispatch.store.leases import this_backend, uptime_at
from pg_relay_server.dispatch.store.queue import GENERATION, WAITING, message_key, row_with_id
from pg_relay_server.dispatch.store.statement import Statement

_PLAIN = "num_nonnulls(q.job_name, q.job_id, q.options, q.period) = 0"

# It stops at the first row that needs the policy, so that the line is still served in order.
_LEASE = Statement(
    f"""
    WITH due AS MATERIALIZED (
        SELECT q.id, q.run_at, coalesce(octet_length(q.payload), 0) + $5 AS bytes,
               {_PLAIN} AND q.interruptions < {LAST_CHANCE_INTERRUPTIONS}
               AND (q.expire_at <= (SELECT pgrelay._from_micros($2))) IS NOT TRUE AS is_plain
        FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.channel = $1 AND q.track = 'event' AND {WAITING}
          AND q.run_at BETWEEN coalesce(pgrelay._from_micros($3), '-infinity') AND pgrelay._from_micros($2)
        ORDER BY q.run_at, q.id LIMIT $4 FOR UPDATE SKIP LOCKED),
    taken AS (
        UPDATE pgrelay.queue AS q SET run_id = nextval('pgrelay.log_id_seq')
        WHERE q.id = ANY (ARRAY(
            SELECT id FROM (SELECT id, bool_and(is_plain) OVER so_far AND sum(bytes) OVER so_far - bytes < $6
                            FROM due WINDOW so_far AS (ORDER BY run_at, id ROWS UNBOUNDED PRECEDING)
                           ) AS due (id, fits)
            WHERE fits))
        RETURNING q.run_id, q.id, q.run_at, coalesce(q.scheduled_for, q.run_at) AS scheduled_for, q.attempt,
                  pgrelay._cause(q) AS cause, q.spec_version, q.payload,
                  {message_key("coalesce(q.scheduled_for, q.run_at)")} AS message_key),
    leased AS (
        INSERT INTO pgrelay.lease (
            run_id, queue_id, node_id, channel, due_at, scheduled_for, cause, attempt, spec_version,
            skipped_slots, launched_at, deadline_at, launched_uptime, processor_id, claimer_pid,
            claimer_started_at, origin, prefetched, generation)
        SELECT run_id, id, pgrelay._this_node(), $1, run_at, scheduled_for, cause, attempt, spec_version,
               0, (SELECT pgrelay._from_micros($2)), (SELECT pgrelay._from_micros($2) + $7 * interval '1 s'),
               $8, $9, pg_backend_pid(), (SELECT pgrelay._from_micros($10)), $11, false, {GENERATION}
        FROM taken)
    SELECT run_id, id, attempt, payload, to_json(scheduled_for) #>> '{{}}' AS scheduled_for,
           message_key, coalesce(octet_length(payload), 0) + $5 AS bytes
    FROM taken ORDER BY run_at, id
    """,
    *("text", "bigint", "bigint", "integer", "integer", "bigint"),
    *("float8", "float8", "uuid", "bigint", "text"),
)

_CHANNEL = Statement(
    """SELECT c.action_type, c.action, coalesce(octet_length(c.action), 0) AS bytes,
              date_part('epoch', pgrelay._timeout_of(c)) AS timeout_seconds
       FROM pgrelay.channel AS c WHERE c.name = $1""",
    "text",
)

_END = Statement(
    f"""
    WITH ended AS MATERIALIZED (
        SELECT array_agg(run.queue_id) AS ids, array_agg(r.run_id) AS run_ids, array_agg(r.tag) AS tags,
               array_agg(r.detail) AS details, array_agg(run.launched_at) AS started,
               array_agg(clock_timestamp()) AS finished
        FROM unnest($1, $2, $3) AS r (run_id, tag, detail) CROSS JOIN LATERAL (
            SELECT l.queue_id, l.launched_at
            FROM pgrelay.lease AS l JOIN {row_with_id("q", "l.queue_id")}
            WHERE l.run_id = r.run_id AND l.processor_id = $4 AND l.worker_pid IS NULL AND {_PLAIN}
              AND (q.run_id, q.node_id) IS NOT DISTINCT FROM (l.run_id, l.node_id)
            FOR UPDATE OF q, l SKIP LOCKED) AS run),
    released AS (DELETE FROM pgrelay.lease WHERE run_id = ANY ((SELECT run_ids FROM ended)::bigint[]))
    SELECT run_ids, pgrelay._consume_events(ids, ids, run_ids, started, finished, tags, details, NULL)
    FROM ended WHERE ids IS NOT NULL
    """,
    *("bigint[]", "text[]", "text[]", "uuid"),
)

_UNIQUE_VIOLATION = "23505"


class Leased(NamedTuple):
    runs: list[Run]
    bytes: int


def lease(wanted: Wanted, processor_id: str | None) -> Leased:
    """Leases the plain events at the front of a line to this backend."""
    line, backend = wanted.line, this_backend()
    channel = next(iter(_CHANNEL(line.channel)), None)
    if channel is None or channel["action_type"] != line.action_type:  # It has just been registered anew.
        return Leased([], 0)
    action, timeout_seconds = channel["action"], channel["timeout_seconds"]
    source, uptime = channel_source(line.channel), uptime_at(wanted.now_us)
    try:
        records = _LEASE(
            *(line.channel, wanted.now_us, line.from_us, wanted.rows, channel["bytes"], wanted.bytes),
            *(timeout_seconds, uptime, processor_id, backend["started_us"], backend["origin"]),
        )
    except plpy.SPIError as error:
        if error.sqlstate != _UNIQUE_VIOLATION:  # The sequence is behind the tables, as after a restore.
            raise
        records = []
    runs = [
        Run(
            record["run_id"],
            record["id"],
            line.channel,
            line.action_type,
            record["attempt"],
            record["scheduled_for"],
            action=action,
            payload=record["payload"],
            timeout_seconds=timeout_seconds,
            message_key=record["message_key"],
            lane=DELIVERY,
            source=source,
        )
        for record in records
    ]
    return Leased(runs, sum(record["bytes"] for record in records))


def end_successes(reports: Sequence[Report], processor_id: str) -> list[Report]:
    """Audits and removes the plain events that have succeeded. Returns the other reports."""
    successes = [
        (run_id, result.command_tag, result.detail)
        for run_id, result, pid in reports
        if result.status == "ok" and not (pid or result.message or result.notices)
    ]
    found = _END.column(*map(list, zip(*successes, strict=True)), processor_id) if successes else []
    ended: set[int] = set(*found)
    return [report for report in reports if report.run_id not in ended]
