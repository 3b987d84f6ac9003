-- Removing old rows. A NULL p_limit means all of them.

-- Called when a p_on_failure channel is told of the failure of this event or job, whose row the caller has locked.
CREATE OR REPLACE FUNCTION pgrelay._note_told(p_id bigint) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.queue SET told_at = clock_timestamp() WHERE id = p_id
$$;

-- Whether a p_on_failure channel was told of the row's latest failure.
CREATE OR REPLACE FUNCTION pgrelay._was_told(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (p_row.told_at >= coalesce(p_row.last_run_at, p_row.resolved_at)) IS TRUE;

-- Whether the row has ended with work undone that nobody has heard of. It is a `problem`, and is kept with its
-- audit rows, until someone retries or dismisses it.
CREATE OR REPLACE FUNCTION pgrelay._needs_attention(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE p_row.resolution
    WHEN 'broken' THEN true
    WHEN 'failed' THEN NOT pgrelay._was_told(p_row)
        AND (p_row.job_name IS NULL OR p_row.last_status = 'error' OR p_row.failing_since IS NOT NULL)
    WHEN 'done' THEN p_row.last_status = 'skipped' OR (p_row.last_status = 'error' AND NOT pgrelay._was_told(p_row))
END IS TRUE;

-- A row stays while it is running, or while a retry or manual run still needs its options.
CREATE OR REPLACE FUNCTION pgrelay._purge_queue(
    p_from timestamptz, p_before timestamptz, p_limit integer, p_failures_too boolean) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay.queue WHERE id = ANY (ARRAY(
            SELECT q.id FROM pgrelay.queue AS q
            WHERE q.resolved_at BETWEEN p_from AND p_before AND q.run_id IS NULL AND q.node_id = pgrelay._this_node()
              AND (p_failures_too OR NOT (pgrelay._needs_attention(q) OR (q.spec IS NOT NULL AND pgrelay._ended_with_gaps(q))))
              AND NOT EXISTS (SELECT FROM pgrelay.queue AS r
                              WHERE r.job_id = q.id AND (r.resolved_at IS NULL OR r.run_id IS NOT NULL))
            ORDER BY q.resolved_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING CASE WHEN job_name IS NOT NULL THEN queue END AS job)
    SELECT count(CASE WHEN (job).id IS NULL THEN true ELSE pgrelay._remember_job(job) END) FROM purged
$$;

-- Whether `problems` or retry() may still need this audit row, however old it is: a job's latest result, the errors
-- of an event that is still to be dealt with, a job's errors since it last succeeded if a run that was interrupted or
-- skipped has followed them, and the failure that left a gap.
CREATE OR REPLACE FUNCTION pgrelay._is_still_needed(p_run pgrelay.log) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgrelay.queue AS q
        WHERE q.id = p_run.queue_id AND (q.resolution IS NULL OR pgrelay._needs_attention(q) OR pgrelay._ended_with_gaps(q)) AND (
            q.last_run_id = p_run.id
            OR (p_run.status = 'error'
                AND (q.job_name IS NULL OR (q.last_status <> 'error' AND p_run.started_at >= q.failing_since)))
            OR CASE WHEN p_run.status <> 'ok' AND (p_run.period).is_fixed AND EXISTS (
                SELECT FROM pgrelay._coverage_within(q.job_name, pgrelay._period_range(p_run.period)) AS c
                WHERE c.run_id = p_run.id) THEN pgrelay._uses_periods(q) END));
END
$$;

-- Most rows are events that succeeded, which are told by a look at the row alone.
CREATE OR REPLACE FUNCTION pgrelay._purge_log(p_from timestamptz, p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay.log WHERE id = ANY (ARRAY(
            SELECT g.id FROM pgrelay.log AS g
            WHERE g.finished_at BETWEEN p_from AND p_before
              AND ((g.job_name IS NULL AND g.status <> 'error') OR NOT pgrelay._is_still_needed(g))
            ORDER BY g.finished_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

-- Housekeeping would read the rows that stay again on every round. So for each table the session remembers how far
-- it has got past them, and starts again each hour.
CREATE OR REPLACE FUNCTION pgrelay._purge_cursor(p_table text) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN coalesce((nullif(current_setting('pgrelay.' || p_table || '_cursor', true), '')::jsonb
                 ->> floor(extract(epoch FROM now()) / 3600)::text)::timestamptz, '-infinity');

CREATE OR REPLACE FUNCTION pgrelay._move_purge_cursor(p_table text, p_past timestamptz) RETURNS text
LANGUAGE sql VOLATILE
RETURN set_config('pgrelay.' || p_table || '_cursor', jsonb_build_object(
    floor(extract(epoch FROM now()) / 3600)::text, p_past + interval '1 microsecond')::text, false);

-- This and the next purge among the next p_limit old rows, and are true if there are more.
CREATE OR REPLACE FUNCTION pgrelay._sweep_log(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_from timestamptz := pgrelay._purge_cursor('log');
    v_last timestamptz := (SELECT finished_at FROM pgrelay.log WHERE finished_at BETWEEN v_from AND p_before
                           ORDER BY finished_at OFFSET p_limit - 1 LIMIT 1);
BEGIN
    IF pgrelay._purge_log(v_from, coalesce(v_last, p_before), p_limit) < p_limit AND v_last IS NOT NULL THEN
        PERFORM pgrelay._move_purge_cursor('log', v_last);
    END IF;
    RETURN v_last IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._sweep_queue(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_from timestamptz := pgrelay._purge_cursor('queue');
    v_last timestamptz := (SELECT resolved_at FROM pgrelay.queue WHERE resolved_at BETWEEN v_from AND p_before
                           ORDER BY resolved_at OFFSET p_limit - 1 LIMIT 1);
BEGIN
    IF pgrelay._purge_queue(v_from, coalesce(v_last, p_before), p_limit, false) < p_limit AND v_last IS NOT NULL THEN
        PERFORM pgrelay._move_purge_cursor('queue', v_last);
    END IF;
    RETURN v_last IS NOT NULL;
END
$$;

-- A paused job's pause stays, because it says since when.
CREATE OR REPLACE FUNCTION pgrelay._purge_job_changes(p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay._job_change WHERE id = ANY (ARRAY(
            SELECT c.id FROM pgrelay._job_change AS c
            WHERE c.changed_at <= p_before AND (c.change = 'paused' AND (
                SELECT j.paused AND j.resolution IS NULL FROM pgrelay.queue AS j WHERE j.id = c.job_id)) IS NOT TRUE
            ORDER BY c.changed_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

-- A receipt is kept while its email can be retried: a job's or a step's as long as the audit log, and an event's
-- as long as the event too.
CREATE OR REPLACE FUNCTION pgrelay._purge_email_receipts(p_before timestamptz, p_limit integer) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM pgrelay._email_receipt WHERE message_key = ANY (ARRAY(
        SELECT r.message_key FROM pgrelay._email_receipt AS r
        WHERE r.kept_at <= p_before AND (
            SELECT true FROM pgrelay.queue AS q WHERE q.id = r.queue_id AND q.job_name IS NULL) IS NULL
          AND (SELECT true FROM pgrelay.queue AS q WHERE q.job_id = r.queue_id LIMIT 1) IS NULL
        ORDER BY r.kept_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
$$;

CREATE OR REPLACE FUNCTION pgrelay._has_workflows() RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regclass('pgrelay._workflow_run') IS NOT NULL;

-- True if it purged any, and so may have left some.
CREATE OR REPLACE FUNCTION pgrelay._purge_workflows(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgrelay._has_workflows() THEN
        RETURN false;
    END IF;
    RETURN pgrelay._purge_workflow_runs(p_before, p_limit) > 0;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.purge_queue(p_older_than interval DEFAULT '7 days') RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_duration('p_older_than', nullif(p_older_than, '0'));
    -- A job that calls this is automatic, so it keeps what housekeeping keeps.
    SELECT pgrelay._purge_queue('-infinity', clock_timestamp() - p_older_than, NULL,
                                p_failures_too := coalesce(current_setting('pgrelay.run_id', true), '') = '')
$$;
COMMENT ON FUNCTION pgrelay.purge_queue IS 'Removes rows resolved that long ago, and returns how many.';

CREATE OR REPLACE FUNCTION pgrelay.purge_log(p_older_than interval DEFAULT '30 days') RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_duration('p_older_than', nullif(p_older_than, '0'));
    SELECT pgrelay._purge_job_changes(clock_timestamp() - p_older_than, NULL),
           pgrelay._purge_email_receipts(clock_timestamp() - p_older_than, NULL),
           pgrelay._purge_workflows(clock_timestamp() - p_older_than, NULL);
    SELECT pgrelay._purge_log('-infinity', clock_timestamp() - p_older_than, NULL)
$$;
COMMENT ON FUNCTION pgrelay.purge_log IS
    'Removes audit rows that old, except each live job''s latest and those of open failures, and returns how many.';

CREATE OR REPLACE FUNCTION pgrelay._check_retention(p_what text, p_value interval) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_duration(p_what, p_value);
    IF p_value < '10 minutes' THEN
        RAISE WARNING '% is % seconds, and Processors will remove whatever is older', p_what, date_part('epoch', p_value)
            USING HINT = 'A number without a unit is seconds. For days, write it as in "90 days".';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.set_retention(
    p_queue interval DEFAULT NULL, p_log interval DEFAULT NULL, p_snapshots interval DEFAULT NULL,
    OUT queue interval, OUT log interval, OUT snapshots interval)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_retention('p_queue', p_queue), pgrelay._check_retention('p_log', p_log),
           pgrelay._check_retention('p_snapshots', p_snapshots);
    UPDATE pgrelay.retention AS r
    SET queue = coalesce(p_queue, r.queue), log = coalesce(p_log, r.log), snapshots = coalesce(p_snapshots, r.snapshots)
    RETURNING r.queue, r.log, r.snapshots
$$;
COMMENT ON FUNCTION pgrelay.set_retention IS
    'Sets how long Processors keep resolved rows, audit rows and health snapshots. NULL leaves one as it is.';

-- One small round of housekeeping. True if there is more to do.
CREATE OR REPLACE FUNCTION pgrelay._tidy() RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    v_batch constant integer := 1000;
    v_keep pgrelay.retention;
    v_suspects uuid[];
    v_snapshots bigint;
    v_has_more boolean;
BEGIN
    PERFORM pgrelay._advance_ids(), pgrelay._note_original();
    SELECT * INTO v_keep FROM pgrelay.retention;
    -- A Processor may reconnect meanwhile, so only a look at the backends after the lock can declare it gone.
    v_suspects := ARRAY(SELECT id FROM pgrelay.processor WHERE NOT pgrelay._alive(backend_pid, backend_started_at)
                        FOR UPDATE SKIP LOCKED);
    PERFORM pg_stat_clear_snapshot();
    DELETE FROM pgrelay.processor WHERE id = ANY (v_suspects) AND NOT pgrelay._alive(backend_pid, backend_started_at);
    -- NOT EXISTS would be planned as a join, which stale statistics can turn into a scan of the leases for each mark.
    DELETE FROM pgrelay._commit_mark WHERE run_id = ANY (ARRAY(
        SELECT m.run_id FROM pgrelay._commit_mark AS m
        WHERE (SELECT true FROM pgrelay.lease AS l WHERE l.run_id = m.run_id) IS NULL FOR UPDATE SKIP LOCKED));
    DELETE FROM pgrelay.health_snapshot WHERE id = ANY (ARRAY(
        SELECT id FROM pgrelay.health_snapshot WHERE taken_at <= now() - v_keep.snapshots
        ORDER BY taken_at LIMIT v_batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_snapshots = ROW_COUNT;
    PERFORM pgrelay._purge_email_receipts(now() - v_keep.log, v_batch);
    v_has_more := pgrelay._sweep_log(now() - v_keep.log, v_batch)
        OR pgrelay._purge_workflows(now() - v_keep.log, v_batch);
    v_has_more := pgrelay._sweep_queue(now() - v_keep.queue, v_batch) OR v_has_more;
    v_has_more := greatest(v_snapshots, pgrelay._purge_past_jobs(v_batch),
                           pgrelay._purge_job_changes(now() - v_keep.log, v_batch)) >= v_batch OR v_has_more;
    v_has_more := pgrelay._review_frozen_rows(v_batch) >= v_batch OR v_has_more;
    -- Not while rounds come one after another: each try holds up the start and end of runs for a moment.
    IF NOT v_has_more AND pgrelay._dead_leases() > 2000 THEN
        PERFORM pgrelay._next_lease_generation();
    END IF;
    RETURN v_has_more;
END
$$;
