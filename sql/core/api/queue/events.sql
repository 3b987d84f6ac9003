-- Taking an event or a job out of the queue, and putting events back.

CREATE OR REPLACE FUNCTION pgrelay.cancel(p_id bigint) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_row pgrelay.queue;
BEGIN
    SELECT * INTO v_row FROM pgrelay.queue
    WHERE id = p_id AND workflow_run_id IS NOT NULL AND pgrelay._caller_manages(owner, by_admin);
    IF FOUND THEN  -- Its run would wait for it for ever.
        RETURN pgrelay.cancel_workflow(v_row.workflow_run_id);
    END IF;
    -- The job's row first: whoever holds that may change the rows of its runs without waiting.
    PERFORM FROM pgrelay.queue
    WHERE id = (SELECT job_id FROM pgrelay.queue WHERE id = p_id) AND pgrelay._caller_manages(owner, by_admin)
    FOR UPDATE;
    SELECT * INTO v_row FROM pgrelay.queue
    WHERE id = p_id AND pgrelay._caller_manages(owner, by_admin)
      AND (resolution IS NULL OR resolution IN ('broken', 'failed')
           OR (resolution = 'done' AND last_status IN ('skipped', 'error')))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrelay._require_home(v_row);

    -- A workflow's row that waits for room has the run id 0, with which it would never be purged.
    UPDATE pgrelay.queue SET resolved_at = clock_timestamp(), resolution = 'cancelled', run_id = nullif(run_id, 0)
    WHERE id = p_id OR (job_id = p_id AND resolution IS NULL);
    -- An event that a worker or a command is running is stopped, and the end of that run is its audit row.
    UPDATE pgrelay.lease SET ending = 'stop', ending_detail = format('cancelled by %s', pgrelay._caller())
    WHERE run_id = v_row.run_id AND v_row.job_name IS NULL AND v_row.job_id IS NULL
      AND (SELECT action_type FROM pgrelay.channel WHERE name = v_row.channel) IN ('worker', 'command');
    IF FOUND THEN
        PERFORM pgrelay._end_worker(v_row.run_id), pgrelay._wake();
        RETURN true;
    END IF;
    PERFORM pgrelay._audit_withdrawal(v_row, format(
        '%s by %s', CASE WHEN v_row.resolution IN ('failed', 'done') THEN 'dismissed'
                         WHEN pgrelay._kind(v_row) <> 'job' THEN 'cancelled' ELSE 'unscheduled' END, pgrelay._caller()));
    PERFORM pgrelay._record_change(p_id, 'unscheduled', pgrelay._definition(v_row)) WHERE pgrelay._kind(v_row) = 'job';
    -- An action may cancel a later event of its own batch; _run_batch() stops when it sees this.
    PERFORM set_config('pgrelay.cancelled', 'on', true);
    RETURN true;
END
$$;
COMMENT ON FUNCTION pgrelay.cancel IS
    'Makes sure that an event or job does not start again, or dismisses its failure. It also stops an event that a '
    'worker or a command is running. False if there was nothing to do.';

-- Makes events due now, and returns how many. The caller has locked them, and none is running.
CREATE OR REPLACE FUNCTION pgrelay._requeue_events(p_ids bigint[]) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.queue
    SET run_at = now(), scheduled_for = coalesce(scheduled_for, run_at), resolved_at = NULL, resolution = NULL,
        attempt = attempt + (resolution IS NOT NULL)::integer
    WHERE id = ANY (p_ids);
    SELECT pgrelay._wake();
    SELECT cardinality(p_ids)
$$;
