-- The common case runs two statements, and leaves the checks' own functions uncalled.
CREATE OR REPLACE FUNCTION pgrelay.notify(
    p_channel text, p_payload text DEFAULT NULL, p_run_at timestamptz DEFAULT now(),
    p_expire_at timestamptz DEFAULT NULL, p_concurrency_key text DEFAULT NULL, p_node text DEFAULT NULL,
    p_merge_key text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_owner text := pgrelay._caller();
    v_by_admin boolean := pg_has_role(v_owner::name, 'pgrelay_admin', 'USAGE');
    v_run_at timestamptz := coalesce(p_run_at, now());
    v_track pgrelay.track := 'event';
    v_key_hash bigint;
    v_merge_hash bigint;
    v_channel record;
    v_wake_up text;
    v_id bigint;
BEGIN
    SELECT senders IS NULL AS is_open, node_restricted, paused INTO v_channel
    FROM pgrelay.channel WHERE name = p_channel AND dropped_at IS NULL;
    IF v_channel.is_open IS NOT TRUE OR octet_length(p_payload) > 1048576 OR NOT pgrelay._in_calendar(v_run_at)
       OR NOT pgrelay._check_encoding(p_payload) OR coalesce(p_merge_key, p_concurrency_key) IS NOT NULL THEN
        BEGIN
            IF v_channel.is_open IS NOT TRUE THEN
                PERFORM pgrelay._check_payload(pgrelay._channel_for(v_owner, p_channel), p_payload);
            END IF;
            PERFORM pgrelay._check_size('the payload', p_payload), pgrelay._check_instant('p_run_at', v_run_at),
                    CASE WHEN p_merge_key IS NOT NULL THEN pgrelay._check_name('the merge key', p_merge_key) END,
                    CASE WHEN p_concurrency_key IS NOT NULL
                         THEN pgrelay._check_name('the concurrency key', p_concurrency_key) END;
        EXCEPTION WHEN OTHERS THEN RAISE;  -- The installer's refusals.sql fills this in.
        END;
    END IF;
    IF p_merge_key IS NOT NULL THEN
        v_merge_hash := pgrelay._key_hash(format('merge %L %L', p_channel, p_merge_key), v_owner, false);
        -- Unless it has a concurrency key too, it waits in line as if this were one.
        v_key_hash := v_merge_hash;
        v_track := 'keyed';
    END IF;
    IF p_concurrency_key IS NOT NULL THEN
        v_key_hash := pgrelay._key_hash(p_concurrency_key, v_owner, v_by_admin);
        v_track := 'keyed';
        -- A key's events start in the order of their calls, and now() is when the transaction began.
        IF v_run_at = now() THEN
            v_run_at := clock_timestamp();
        END IF;
    END IF;

    v_id := pgrelay._enqueue(
        p_channel, v_owner, v_by_admin, p_payload, v_run_at, p_expire_at, p_track := v_track,
        p_concurrency_key := p_concurrency_key, p_key_hash := v_key_hash, p_pinned := v_channel.node_restricted,
        p_node_id := pgrelay._home_for(v_channel.node_restricted, p_node), p_merge_key := p_merge_key,
        p_merge_hash := v_merge_hash);

    -- The wake-up names the event's line.
    IF NOT v_channel.paused AND pgrelay._should_wake(v_run_at) THEN
        v_wake_up := v_track::text || ' ' || p_channel;
        IF pgrelay._is_heeded(v_wake_up) THEN
            PERFORM pg_notify('pg_relay', v_wake_up);
        END IF;
    END IF;
    RETURN v_id;
END
$$;
COMMENT ON FUNCTION pgrelay.notify IS 'Queues an event as part of the caller''s transaction, and returns its id.';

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

    UPDATE pgrelay.queue SET resolved_at = clock_timestamp(), resolution = 'cancelled'
    WHERE id = p_id OR (job_id = p_id AND resolution IS NULL);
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
    'Makes sure that an event or job does not start again, or dismisses its failure. False if there was nothing to do.';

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
