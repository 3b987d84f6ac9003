-- Exactly once: a run leaves a mark in its own transaction, and recovery believes the mark.

-- Any role may call this, since a job can run as any role; only the session on the lease succeeds. The session passes
-- its backend's start time, which a later backend with the same pid cannot know, and which is slow to look up.
-- A new session calls it with NULL, to have it planned before its first run.
-- The mark is an INSERT because an UPDATE of the lease could fail under repeatable read.
CREATE OR REPLACE FUNCTION pgrelay._mark_committed(p_run_id bigint, p_started_us bigint) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET lock_timeout = 0 AS $$
BEGIN
    -- A transaction that has been read-only throughout has no effect to repeat, and could not leave a mark.
    IF current_setting('transaction_read_only') = 'on'
       AND (pg_current_xact_id_if_assigned() IS NULL OR current_setting('default_transaction_read_only') = 'on') THEN
        RETURN;
    END IF;
    INSERT INTO pgrelay._commit_mark (run_id, finished_at)
    SELECT run_id, clock_timestamp() FROM pgrelay.lease
    WHERE run_id = p_run_id AND worker_pid = pg_backend_pid() AND worker_started_at = pgrelay._from_micros(p_started_us);
    IF NOT FOUND AND p_run_id IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the run has lost its lease';
    END IF;
END
$$;

-- A run in another database can leave no mark, so its lease names its transaction instead. On another server,
-- a Processor has to ask what became of that.
CREATE OR REPLACE FUNCTION pgrelay._has_committed(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pgrelay._commit_mark AS m WHERE m.run_id = p_lease.run_id)
    OR p_lease.remote ->> 'fate' IS NOT DISTINCT FROM 'committed'
    OR CASE WHEN p_lease.xact_id < pg_snapshot_xmax(pg_current_snapshot()) AND p_lease.origin = pgrelay._origin()
            THEN pg_xact_status(p_lease.xact_id) END IS NOT DISTINCT FROM 'committed';

-- A session starts a prefetched run only after marking every run before it. One on another server is on no lease
-- until it starts the run.
CREATE OR REPLACE FUNCTION pgrelay._is_queued_behind(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE sql STABLE
RETURN p_lease.prefetched IS TRUE AND p_lease.remote IS NULL AND (p_lease.worker_pid IS NULL OR EXISTS (
    SELECT FROM pgrelay.lease AS earlier
    WHERE earlier.run_id < p_lease.run_id AND earlier.launched_at = p_lease.launched_at
      AND (earlier.worker_pid, earlier.worker_started_at) = (p_lease.worker_pid, p_lease.worker_started_at)
      AND NOT pgrelay._has_committed(earlier)));
