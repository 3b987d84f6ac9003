-- The rules for sending, which notify() and notify_many() share. The planner inlines those that are in SQL.

CREATE OR REPLACE FUNCTION pgrelay._check_event(
    p_payload text, p_run_at timestamptz, p_concurrency_key text, p_merge_key text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_size('the payload', p_payload), pgrelay._check_instant('p_run_at', p_run_at),
            CASE WHEN p_merge_key IS NOT NULL THEN pgrelay._check_name('the merge key', p_merge_key) END,
            CASE WHEN p_concurrency_key IS NOT NULL THEN pgrelay._check_name('the concurrency key', p_concurrency_key) END;
END
$$;

-- Whether _check_event() is sure to pass an event that has no keys.
CREATE OR REPLACE FUNCTION pgrelay._is_ordinary(p_payload text, p_run_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN (octet_length(p_payload) > 1048576 OR NOT pgrelay._in_calendar(p_run_at)
        OR NOT pgrelay._check_encoding(p_payload)) IS NOT TRUE;

-- An event with no concurrency key waits in line as if this were the hash of one.
CREATE OR REPLACE FUNCTION pgrelay._merge_hash(p_channel text, p_merge_key text, p_owner text) RETURNS bigint
LANGUAGE sql STABLE
RETURN pgrelay._key_hash(format('merge %L %L', p_channel, p_merge_key), p_owner, false);

-- A key's events start in the order of their calls, and now() is when the transaction began.
CREATE OR REPLACE FUNCTION pgrelay._in_order_of_calls(p_run_at timestamptz) RETURNS timestamptz
LANGUAGE sql VOLATILE
RETURN CASE WHEN p_run_at = now() THEN clock_timestamp() ELSE p_run_at END;

-- The wake-up names the events' line.
CREATE OR REPLACE FUNCTION pgrelay._wake_line(p_channel text, p_track pgrelay.track) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN CASE WHEN pgrelay._is_heeded(p_track::text || ' ' || p_channel)
            THEN pg_notify('pg_relay', p_track::text || ' ' || p_channel) IS NOT NULL END;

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
    v_woke boolean;
    v_id bigint;
BEGIN
    SELECT senders IS NULL OR (action_type = 'worker' AND v_owner = ANY (senders)) AS is_open, node_restricted, paused
    INTO v_channel
    FROM pgrelay.channel WHERE name = p_channel AND dropped_at IS NULL;
    IF v_channel.is_open IS NOT TRUE OR NOT pgrelay._is_ordinary(p_payload, v_run_at)
       OR coalesce(p_merge_key, p_concurrency_key) IS NOT NULL THEN
        BEGIN
            IF v_channel.is_open IS NOT TRUE THEN
                PERFORM pgrelay._check_payload(pgrelay._channel_for(v_owner, p_channel), p_payload);
            END IF;
            PERFORM pgrelay._check_event(p_payload, v_run_at, p_concurrency_key, p_merge_key);
        EXCEPTION WHEN OTHERS THEN RAISE;  -- The installer's refusals.sql fills this in.
        END;
    END IF;
    IF p_merge_key IS NOT NULL THEN
        v_merge_hash := pgrelay._merge_hash(p_channel, p_merge_key, v_owner);
        v_key_hash := v_merge_hash;
        v_track := 'keyed';
    END IF;
    IF p_concurrency_key IS NOT NULL THEN
        v_key_hash := pgrelay._key_hash(p_concurrency_key, v_owner, v_by_admin);
        v_track := 'keyed';
        v_run_at := pgrelay._in_order_of_calls(v_run_at);
    END IF;

    v_id := pgrelay._enqueue(
        p_channel, v_owner, v_by_admin, p_payload, v_run_at, p_expire_at, p_track := v_track,
        p_concurrency_key := p_concurrency_key, p_key_hash := v_key_hash, p_pinned := v_channel.node_restricted,
        p_node_id := pgrelay._home_for(v_channel.node_restricted, p_node), p_merge_key := p_merge_key,
        p_merge_hash := v_merge_hash);

    IF NOT v_channel.paused AND pgrelay._should_wake(v_run_at) THEN
        v_woke := pgrelay._wake_line(p_channel, v_track);  -- PERFORM would cost a statement.
    END IF;
    RETURN v_id;
END
$$;
COMMENT ON FUNCTION pgrelay.notify IS 'Queues an event as part of the caller''s transaction, and returns its id.';

CREATE OR REPLACE FUNCTION pgrelay.notify_many(
    p_channel text, p_payloads text[], p_run_at timestamptz DEFAULT NULL, p_concurrency_keys text[] DEFAULT NULL,
    p_merge_keys text[] DEFAULT NULL, p_expire_at timestamptz DEFAULT NULL
) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    v_owner text := pgrelay._caller();
    v_by_admin boolean := pgrelay._caller_is_admin();
    v_run_at timestamptz := coalesce(p_run_at, now());
    v_keyed_run_at timestamptz := pgrelay._in_order_of_calls(v_run_at);
    v_channel pgrelay.channel;
    v_node_id smallint;
    v_ids bigint[];
    v_tracks pgrelay.track[];
BEGIN
    BEGIN
        v_channel := pgrelay._channel_for(v_owner, p_channel);
        PERFORM pgrelay._reject(
            format('%s has %s keys for %s payloads', k.name, k.count, coalesce(cardinality(p_payloads), 0)),
            'Give one for each payload, with NULL for none.')
        FROM (VALUES ('p_concurrency_keys', cardinality(p_concurrency_keys)), ('p_merge_keys', cardinality(p_merge_keys)))
            AS k (name, count)
        WHERE k.count NOT IN (0, coalesce(cardinality(p_payloads), 0));
        PERFORM pgrelay._check_event(payload, v_run_at, NULL, NULL) FROM (SELECT unnest(p_payloads)) AS e (payload)
        WHERE NOT pgrelay._is_ordinary(payload, v_run_at);
        PERFORM pgrelay._check_event(NULL, v_run_at, key, merge_key)
        FROM (SELECT DISTINCT * FROM unnest(p_concurrency_keys, p_merge_keys)) AS e (key, merge_key);
        IF pgrelay._takes_fields(v_channel) THEN
            PERFORM pgrelay._check_payload(v_channel, payload) FROM unnest(p_payloads) AS payload;
        END IF;
    EXCEPTION WHEN OTHERS THEN RAISE;  -- The installer's refusals.sql fills this in.
    END;
    v_node_id := pgrelay._home_for(v_channel.node_restricted, NULL);

    WITH sent AS (
        INSERT INTO pgrelay.queue (
            channel, owner, by_admin, payload, run_at, expire_at, track, concurrency_key, key_hash, pinned, node_id,
            merge_key, merge_hash, sent_at)
        SELECT p_channel, v_owner, v_by_admin, payload, CASE WHEN key IS NULL THEN v_run_at ELSE v_keyed_run_at END,
               p_expire_at, CASE WHEN coalesce(key, merge_key) IS NULL THEN 'event'::pgrelay.track ELSE 'keyed' END, key,
               CASE WHEN key IS NULL THEN merge_hash ELSE pgrelay._key_hash(key, v_owner, v_by_admin) END,
               v_channel.node_restricted, v_node_id, merge_key, merge_hash,
               CASE WHEN merge_key IS NOT NULL THEN clock_timestamp() END
        FROM (SELECT unnest(p_payloads), unnest(p_concurrency_keys), unnest(p_merge_keys)) AS e (payload, key, merge_key)
        CROSS JOIN LATERAL (SELECT CASE WHEN merge_key IS NOT NULL THEN pgrelay._merge_hash(p_channel, merge_key, v_owner) END)
            AS m (merge_hash)
        RETURNING id, track)
    SELECT coalesce(array_agg(id), '{}'), ARRAY[min(track), max(track)] INTO v_ids, v_tracks FROM sent;

    IF NOT v_channel.paused AND pgrelay._should_wake(v_run_at) THEN
        PERFORM pgrelay._wake_line(p_channel, track) FROM unnest(v_tracks) AS track WHERE track IS NOT NULL;
    END IF;
    RETURN v_ids;
END
$$;
COMMENT ON FUNCTION pgrelay.notify_many IS 'As notify(), for many events of one channel. Returns their ids, in order.';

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
