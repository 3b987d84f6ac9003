-- The events that are still in the queue, and starting the failed ones again.

-- The view reads past row-level security, so it filters by the caller behind a security barrier.
CREATE OR REPLACE VIEW pgrelay.events WITH (security_barrier) AS
WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
SELECT q.id, q.channel, CASE WHEN m.manages THEN q.payload END AS payload,
       coalesce(nullif(pgrelay._leased_row_state(q.run_id), 'waiting'), q.resolution, 'waiting') AS state,
       q.run_at, q.attempt,
       CASE WHEN m.manages THEN q.concurrency_key END AS concurrency_key,
       CASE WHEN m.manages THEN q.merge_key END AS merge_key,
       (SELECT g.message FROM pgrelay.log AS g WHERE g.queue_id = q.id AND g.status = 'error' AND m.manages
        ORDER BY g.attempt DESC, g.finished_at DESC LIMIT 1) AS last_error,
       q.owner, q.created_at, q.expire_at, q.resolved_at, coalesce(q.merged, 0) AS merged
FROM pgrelay.queue AS q
CROSS JOIN LATERAL (
    SELECT (SELECT is_admin FROM viewer) OR pgrelay._owns((SELECT name FROM viewer), q.owner, q.by_admin)
) AS m (manages)
-- An event that has succeeded is as good as gone.
WHERE pgrelay._kind(q) = 'event' AND pgrelay._leased_row_state(q.run_id) IS DISTINCT FROM 'done'
  AND ((SELECT sees_all FROM viewer) OR m.manages);
COMMENT ON VIEW pgrelay.events IS 'The waiting, running, failed and cancelled events that the caller may see.';

CREATE OR REPLACE FUNCTION pgrelay.retry_events(p_channel text, p_failed_after timestamptz DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_caller text := pgrelay._caller();
    v_is_admin boolean := pgrelay._caller_is_admin();
BEGIN
    PERFORM pgrelay._channel_for(v_caller, p_channel);
    RETURN pgrelay._requeue_events(ARRAY(
        SELECT id FROM pgrelay.queue
        WHERE resolved_at > coalesce(p_failed_after, '-infinity') AND resolution = 'failed' AND channel = p_channel
          AND job_name IS NULL AND job_id IS NULL AND node_id = pgrelay._this_node()
          AND coalesce(expire_at > clock_timestamp(), true)
          AND (v_is_admin OR pgrelay._owns(v_caller, owner, by_admin))
        ORDER BY id FOR UPDATE));
END
$$;
COMMENT ON FUNCTION pgrelay.retry_events IS 'Queues a channel''s failed events again, now, and returns how many.';
