"""Merge keys: an event that starts takes the place of the others that ask for the same work."""

from pg_relay_server.dispatch.store.statement import Statement

# The event that stays takes the newest payload, the most attempts and the latest expiry. It now stands for
# more work than it may have sent, so it becomes a new message. Events from before 0.3 have no sent_at.
_ABSORB = Statement(
    """
    WITH gone AS (
        DELETE FROM pgrelay.queue WHERE id = ANY (ARRAY(
            SELECT q.id FROM pgrelay.queue AS e JOIN pgrelay.queue AS q ON q.merge_hash = e.merge_hash
            WHERE e.id = $1 AND q.id <> $1 AND q.resolved_at IS NULL AND q.run_id IS NULL
              AND (q.node_id, q.channel, q.owner, q.merge_key) = (e.node_id, e.channel, e.owner, e.merge_key)
            LIMIT $2 FOR UPDATE OF q SKIP LOCKED))
        RETURNING id, payload, coalesce(sent_at, created_at) AS sent_at, attempt, merged, expire_at),
    newest AS (
        SELECT id, payload, sent_at FROM gone WHERE (expire_at <= clock_timestamp()) IS NOT TRUE
        ORDER BY sent_at DESC, id DESC LIMIT 1),
    total AS (
        SELECT count(*) AS rows, sum(coalesce(merged, 0) + 1) AS events, max(attempt) AS attempt,
               max(coalesce(expire_at, 'infinity')) AS expire_at
        FROM gone)
    UPDATE pgrelay.queue AS e
    SET merged = coalesce(e.merged, 0) + total.events,
        message_prefix = concat_ws(
            '.', e.id, pgrelay._to_micros(e.created_at), coalesce(e.merged, 0) + total.events),
        payload = CASE WHEN (newest.sent_at, newest.id) > (coalesce(e.sent_at, e.created_at), e.id)
                       THEN newest.payload ELSE e.payload END,
        sent_at = greatest(coalesce(e.sent_at, e.created_at), newest.sent_at),
        attempt = greatest(e.attempt, total.attempt),
        expire_at = nullif(greatest(coalesce(e.expire_at, 'infinity'), total.expire_at), 'infinity')
    FROM total LEFT JOIN newest ON true WHERE e.id = $1 AND total.rows > 0
    RETURNING total.rows, coalesce(octet_length(e.payload), 0) AS bytes
    """,
    *("bigint", "integer"),
)


def absorb(event_id: int, limit: int) -> tuple[int, int]:
    """Removes up to `limit` waiting events with the merge key of this locked one.

    They were committed before its run begins, so the run sees whatever their senders changed. Returns how
    many they were, and if any, the size of the payload that it now has.
    """
    found = _ABSORB(event_id, limit)
    return (found[0]["rows"], found[0]["bytes"]) if found else (0, 0)
