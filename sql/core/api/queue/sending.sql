-- Sending events: one, many, or those of a watermark table. The planner inlines the functions that are in SQL.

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
RETURN (pgrelay._is_too_large(p_payload) OR NOT pgrelay._in_calendar(p_run_at)
        OR NOT pgrelay._check_encoding(p_payload)) IS NOT TRUE;

-- Raises unless the role may send all of these events. Returns their channel.
CREATE OR REPLACE FUNCTION pgrelay._channel_for_events(
    p_role text, p_channel text, p_payloads text[], p_run_at timestamptz, p_concurrency_keys text[] DEFAULT NULL,
    p_merge_keys text[] DEFAULT NULL) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_channel pgrelay.channel := pgrelay._channel_for(p_role, p_channel);
BEGIN
    PERFORM pgrelay._reject(
        format('%s has %s keys for %s payloads', k.name, k.count, coalesce(cardinality(p_payloads), 0)),
        'Give one for each payload, with NULL for none.')
    FROM (VALUES ('p_concurrency_keys', cardinality(p_concurrency_keys)), ('p_merge_keys', cardinality(p_merge_keys)))
        AS k (name, count)
    WHERE k.count NOT IN (0, coalesce(cardinality(p_payloads), 0));
    PERFORM pgrelay._check_event(payload, p_run_at, NULL, NULL) FROM (SELECT unnest(p_payloads)) AS e (payload)
    WHERE NOT pgrelay._is_ordinary(payload, p_run_at);
    PERFORM pgrelay._check_event(NULL, p_run_at, key, merge_key)
    FROM (SELECT DISTINCT * FROM unnest(p_concurrency_keys, p_merge_keys)) AS e (key, merge_key);
    IF pgrelay._takes_fields(v_channel) THEN
        PERFORM pgrelay._check_payload(v_channel, payload) FROM unnest(p_payloads) AS payload;
    END IF;
    RETURN v_channel;
END
$$;

-- The hash of a concurrency key. An event that has only a merge key waits in line as if that were one. It is not in SQL,
-- because notify() would pay 0.01 ms to set the expression up even for an event with no key.
-- pgspot: PS005 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._event_key_hash(
    p_channel text, p_key text, p_merge_key text, p_owner text, p_by_admin boolean) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pgrelay._key_hash(coalesce(p_key, pg_catalog.format('merge %L %L', p_channel, p_merge_key)), p_owner,
                             p_by_admin AND p_key IS NOT NULL);
END
$$;

-- The wake-up names the events' line.
CREATE OR REPLACE FUNCTION pgrelay._wake_line(p_channel text, p_track pgrelay.track) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN CASE WHEN pgrelay._is_heeded(p_track::text || ' ' || p_channel)
            THEN pg_notify('pg_relay', p_track::text || ' ' || p_channel) IS NOT NULL END;

-- Inserts events that have been checked, wakes their lines, and returns their ids in order. The arrays have an
-- element for each event, or none.
-- pgspot: PS001, PS005 its callers have pinned the search_path, and notify() would pay for doing it twice.
CREATE OR REPLACE FUNCTION pgrelay._send(
    p_channel text, p_is_paused boolean, p_pinned boolean, p_owner text, p_payloads text[], p_run_at timestamptz,
    p_expire_at timestamptz DEFAULT NULL, p_keys text[] DEFAULT NULL, p_merge_keys text[] DEFAULT NULL,
    p_node text DEFAULT NULL, p_scheduled_for timestamptz[] DEFAULT NULL) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_by_admin boolean := pg_catalog.pg_has_role(p_owner::pg_catalog.name, 'pgrelay_admin', 'USAGE');
    v_node_id smallint := pgrelay._home_for(p_pinned, p_node);
    -- A key's events start in the order of their calls, and now() is when the transaction began.
    v_keyed_run_at timestamptz := CASE WHEN p_run_at = pg_catalog.now() THEN pg_catalog.clock_timestamp() ELSE p_run_at END;
    v_ids bigint[];
    v_tracks pgrelay.track[];
    v_track pgrelay.track;
    v_woke boolean;
BEGIN
    WITH sent AS (
        INSERT INTO pgrelay.queue (
            channel, owner, by_admin, payload, run_at, expire_at, track, concurrency_key, key_hash, pinned, node_id,
            merge_key, merge_hash, sent_at, scheduled_for)
        SELECT p_channel, p_owner, v_by_admin, payload, CASE WHEN key IS NULL THEN p_run_at ELSE v_keyed_run_at END,
               p_expire_at, CASE WHEN coalesce(key, merge_key) IS NULL THEN 'event'::pgrelay.track ELSE 'keyed' END, key,
               CASE WHEN coalesce(key, merge_key) IS NOT NULL
                    THEN pgrelay._event_key_hash(p_channel, key, merge_key, p_owner, v_by_admin) END,
               p_pinned, v_node_id, merge_key,
               CASE WHEN merge_key IS NOT NULL THEN pgrelay._event_key_hash(p_channel, NULL, merge_key, p_owner, false) END,
               CASE WHEN merge_key IS NOT NULL THEN pg_catalog.clock_timestamp() END, scheduled_for
        FROM (SELECT pg_catalog.unnest(p_payloads), pg_catalog.unnest(p_keys), pg_catalog.unnest(p_merge_keys),
                     pg_catalog.unnest(p_scheduled_for)) AS e (payload, key, merge_key, scheduled_for)
        RETURNING id, track)
    SELECT coalesce(pg_catalog.array_agg(id), '{}'), pg_catalog.array_agg(track) INTO v_ids, v_tracks FROM sent;

    IF NOT p_is_paused AND pgrelay._should_wake(p_run_at) THEN
        FOREACH v_track IN ARRAY ARRAY['event', 'keyed']::pgrelay.track[] LOOP
            CONTINUE WHEN pg_catalog.array_position(v_tracks, v_track) IS NULL;
            v_woke := pgrelay._wake_line(p_channel, v_track);  -- PERFORM would cost a statement.
        END LOOP;
    END IF;
    RETURN v_ids;
END
$$;

-- The common case runs two statements, and leaves the checks' own functions uncalled.
CREATE OR REPLACE FUNCTION pgrelay.notify(
    p_channel text, p_payload text DEFAULT NULL, p_run_at timestamptz DEFAULT now(),
    p_expire_at timestamptz DEFAULT NULL, p_concurrency_key text DEFAULT NULL, p_node text DEFAULT NULL,
    p_merge_key text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_owner text := pgrelay._caller();
    v_run_at timestamptz := coalesce(p_run_at, now());
    v_channel record;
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
    RETURN (pgrelay._send(p_channel, v_channel.paused, v_channel.node_restricted, v_owner, ARRAY[p_payload], v_run_at,
                          p_expire_at, ARRAY[p_concurrency_key], ARRAY[p_merge_key], p_node))[1];
END
$$;
COMMENT ON FUNCTION pgrelay.notify IS 'Queues an event as part of the caller''s transaction, and returns its id.';

CREATE OR REPLACE FUNCTION pgrelay.notify_many(
    p_channel text, p_payloads text[], p_run_at timestamptz DEFAULT NULL, p_concurrency_keys text[] DEFAULT NULL,
    p_merge_keys text[] DEFAULT NULL, p_expire_at timestamptz DEFAULT NULL
) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_owner text := pgrelay._caller();
    v_run_at timestamptz := coalesce(p_run_at, now());
    v_channel pgrelay.channel;
BEGIN
    BEGIN
        v_channel := pgrelay._channel_for_events(v_owner, p_channel, p_payloads, v_run_at, p_concurrency_keys, p_merge_keys);
    EXCEPTION WHEN OTHERS THEN RAISE;  -- The installer's refusals.sql fills this in.
    END;
    RETURN pgrelay._send(p_channel, v_channel.paused, v_channel.node_restricted, v_owner, p_payloads, v_run_at,
                         p_expire_at, p_concurrency_keys, p_merge_keys);
END
$$;
COMMENT ON FUNCTION pgrelay.notify_many IS 'As notify(), for many events of one channel. Returns their ids, in order.';

-- For relay_due(). The events are due now, so an outage does not make them look late or put them ahead of
-- others. Each is scheduled for the time at which its row fell due.
CREATE OR REPLACE FUNCTION pgrelay._notify_for(p_channel text, p_payloads text[], p_due timestamptz[])
RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_owner text := pgrelay._caller();
    v_channel pgrelay.channel := pgrelay._channel_for_events(v_owner, p_channel, p_payloads, now());
BEGIN
    RETURN cardinality(pgrelay._send(
        p_channel, v_channel.paused, v_channel.node_restricted, v_owner, p_payloads, now(), p_scheduled_for := ARRAY(
            SELECT CASE WHEN due <= now() AND pgrelay._in_calendar(due) THEN due END
            FROM unnest(p_due) AS due LIMIT coalesce(cardinality(p_payloads), 0))));
END
$$;
