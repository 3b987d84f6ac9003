-- The rows of a batch: locking them before batch.sql runs them, and ending them after.

-- Whether an event with a key may be in a batch of p_line. It is hidden from the planner, which could otherwise read
-- a key's rows through the line's index.
CREATE OR REPLACE FUNCTION pgrelay._fits_keyed_batch(p_row pgrelay.queue, p_line pgrelay._line, p_now timestamptz)
RETURNS boolean
LANGUAGE sql STABLE
RETURN (p_row.channel = p_line.channel AND p_row.track = p_line.track AND pgrelay._is_waiting(p_row) AND p_row.run_at <= p_now
        AND pgrelay._is_routine_event(p_row) AND p_row.merge_hash IS NULL AND NOT p_row.refire) IS TRUE;

-- Takes the guards of the free keys at the front of a line, and returns those keys. A backlog of a few keys can fill the
-- front, so then the channel's other keys are tried too. Unrelated keys hash to the same 4,096 guards, and wait while a
-- batch has theirs, so a batch takes at most 64 keys.
CREATE OR REPLACE FUNCTION pgrelay._take_keys(
    p_line pgrelay._line, p_from_at timestamptz, p_from_id bigint, p_now timestamptz, p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_sort = off SET enable_hashjoin = off AS $$
DECLARE
    v_most constant integer := 64;
    v_front_rows constant integer := 2 * v_most;
    v_keys bigint[];
    v_rows bigint;
BEGIN
    SELECT array_agg(k.key_hash ORDER BY k.first_at), sum(k.waiting) INTO v_keys, v_rows FROM (
        SELECT front.key_hash, min(front.run_at) AS first_at, count(*) AS waiting FROM (
            SELECT q.key_hash, q.run_at FROM pgrelay.queue AS q
            WHERE pgrelay._waits_in(q, p_line) AND q.run_at <= p_now AND (q.run_at, q.id) >= (p_from_at, p_from_id)
            ORDER BY q.run_at, q.id LIMIT v_front_rows) AS front
        GROUP BY 1) AS k;
    IF v_rows = v_front_rows AND cardinality(v_keys) < v_most THEN
        v_keys := v_keys || ARRAY(
            SELECT unnest(pgrelay._keys_after(p_line.channel, '-9223372036854775808', v_most)) EXCEPT SELECT unnest(v_keys));
    END IF;
    RETURN ARRAY(
        SELECT k.key_hash FROM unnest(v_keys) AS k (key_hash) CROSS JOIN LATERAL (
            SELECT q.by_admin, pgrelay._fits_keyed_batch(q, p_line, p_now) AS fits FROM pgrelay._rows_of_key(k.key_hash) AS q
            LIMIT 1) AS oldest
        WHERE CASE WHEN oldest.fits AND (SELECT true FROM pgrelay._leases_in_the_way(NULL, NULL, k.key_hash) LIMIT 1) IS NULL
                   THEN pgrelay._take_key_for_batch(k.key_hash, oldest.by_admin) END
        LIMIT least(p_limit, v_most));
END
$$;

-- Locks about p_limit rows of the keys whose guards this transaction has: of each key that has no lease, an unbroken run
-- from its oldest. This statement's snapshot is later than the guards, so it sees every lease.
CREATE OR REPLACE FUNCTION pgrelay._lock_rows_of_keys(p_keys bigint[], p_line pgrelay._line, p_now timestamptz, p_limit integer)
RETURNS TABLE (id bigint, payload text, run_at timestamptz, scheduled_for timestamptz, expire_at timestamptz)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_sort = off SET enable_hashjoin = off AS $$
BEGIN
    RETURN QUERY
    SELECT run.id, run.payload, run.run_at, run.scheduled_for, run.expire_at
    FROM unnest(p_keys) AS k (key_hash) CROSS JOIN LATERAL (
        SELECT r.id, r.payload, r.run_at, r.scheduled_for, r.expire_at, bool_and((
            SELECT true FROM pgrelay.queue AS q
            WHERE q.id = r.id AND pgrelay._fits_keyed_batch(q, p_line, p_now)
              AND (q.run_at = r.run_at AND q.node_id = r.node_id) IS TRUE
            FOR UPDATE SKIP LOCKED) IS TRUE) OVER (ORDER BY r.run_at, r.id ROWS UNBOUNDED PRECEDING) AS is_unbroken
        FROM (SELECT * FROM pgrelay._rows_of_key(k.key_hash) LIMIT p_limit / cardinality(p_keys)) AS r) AS run
    WHERE run.is_unbroken AND (SELECT true FROM pgrelay._leases_in_the_way(NULL, NULL, k.key_hash) LIMIT 1) IS NULL;
END
$$;

-- Locks the next events of a channel's line, up to 8 MiB of them. It looks from p_cursor, a [run_at, id].
-- A batch that needs guards leaves a lone event to a claim, since a lease holds no guard however long its run takes.
-- With p_source they are a workflow's tasks, each with `settings`. p_role_path is the search_path for p_run_as.
CREATE OR REPLACE FUNCTION pgrelay._take_events(
    p_channel text, p_limit integer, p_cursor jsonb, p_track pgrelay.track DEFAULT 'event',
    p_source text DEFAULT '', p_role_path text DEFAULT NULL,
    OUT action text, OUT timeout interval, OUT ids bigint[], OUT run_ids bigint[], OUT payloads text[],
    OUT due timestamptz[], OUT expiry timestamptz[], OUT settings text[])
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_line pgrelay._line := ROW(p_channel, p_track, p_source <> '', p_source);
    v_from_at timestamptz := pgrelay._cursor_at((p_cursor ->> 0)::bigint);
    v_from_id bigint := coalesce((p_cursor ->> 1)::bigint, 0);
    v_channel pgrelay.channel;
    v_limit integer := p_limit;
    v_keys bigint[];
    v_tasks bigint[];
    v_is_empty boolean;
    v_first_at timestamptz;
    v_last_at timestamptz;
    v_next_us bigint;
BEGIN
    SELECT * INTO v_channel FROM pgrelay.channel AS c
    WHERE c.name = p_channel AND pgrelay._has_batches(c, v_line) AND pgrelay._is_open(c, 'event', pgrelay._all_paused());
    IF NOT FOUND THEN
        RETURN;
    END IF;
    action := v_channel.action;
    timeout := pgrelay._timeout_of(v_channel);
    IF pgrelay._has_limits(v_channel) THEN
        v_limit := least(v_limit, pgrelay._take_room_for_batch(v_channel, v_now));
    END IF;
    IF p_track = 'keyed' THEN
        v_keys := pgrelay._take_keys(v_line, v_from_at, v_from_id, v_now, v_limit);
    ELSIF p_source <> '' THEN
        SELECT t.ids, t.action, coalesce(t.timeout, pgrelay._timeout_of(v_channel)), t.is_empty
        INTO v_tasks, action, timeout, v_is_empty FROM pgrelay._lock_tasks(v_line, v_from_at, v_from_id, v_now, v_limit) AS t;
    END IF;

    SELECT array_agg(e.id), array_agg(nextval('pgrelay.log_id_seq')), array_agg(e.payload),
           array_agg(coalesce(e.scheduled_for, e.run_at)), array_agg(e.expire_at), min(e.run_at), max(e.run_at)
    INTO ids, run_ids, payloads, due, expiry, v_first_at, v_last_at
    FROM (
        SELECT *, sum(octet_length(payload)) OVER (ORDER BY run_at, id ROWS UNBOUNDED PRECEDING) AS bytes FROM (
            SELECT * FROM (
                SELECT q.id, q.payload, q.run_at, q.scheduled_for, q.expire_at FROM pgrelay.queue AS q
                WHERE p_track = 'event' AND p_source = '' AND pgrelay._waits_in(q, v_line) AND q.run_at <= v_now
                  AND (q.run_at, q.id) >= (v_from_at, v_from_id)
                ORDER BY q.run_at, q.id LIMIT v_limit FOR UPDATE SKIP LOCKED) AS plain
            UNION ALL
            SELECT * FROM pgrelay._lock_rows_of_keys(v_keys, v_line, v_now, v_limit) WHERE v_keys <> '{}'
            UNION ALL
            SELECT q.id, q.payload, q.run_at, q.scheduled_for, q.expire_at FROM pgrelay.queue AS q WHERE q.id = ANY (v_tasks)
        ) AS locked
    ) AS e
    WHERE coalesce(e.bytes, 0) <= 8 * 1024 * 1024;
    IF cardinality(ids) = 1 AND pgrelay._needs_guards(v_channel, p_track) THEN
        ids := NULL;
    ELSIF v_tasks IS NOT NULL THEN
        settings := pgrelay._settings_of_tasks(ids, p_role_path);
    END IF;
    SELECT pgrelay._to_micros(q.run_at) INTO v_next_us FROM pgrelay.queue AS q
    WHERE pgrelay._waits_in(q, v_line)
      AND (q.run_at, q.id) > (coalesce(v_last_at, v_now), coalesce(ids[cardinality(ids)], 9223372036854775807))
    ORDER BY q.run_at, q.id LIMIT 1;
    -- INFO reaches the client at once, whatever client_min_messages says. If the batch is lost, this is
    -- all that anyone knows of it.
    RAISE INFO USING ERRCODE = 'RL001', MESSAGE = json_build_object(
        'ids', coalesce(ids, '{}'), 'first_us', pgrelay._to_micros(v_first_at), 'last_us', pgrelay._to_micros(v_last_at),
        'next_us', v_next_us, 'started_us', pgrelay._to_micros(v_now), 'timeout_seconds', date_part('epoch', timeout),
        'width', least(cardinality(v_keys), v_channel.max_concurrency, CASE WHEN p_source <> '' THEN 4 END),
        'is_empty', v_is_empty,
        'places', CASE WHEN p_track = 'keyed' THEN 1 WHEN p_source <> '' THEN 2 ELSE pgrelay._places_for_batches(v_channel) END)::text;
END
$$;

-- Ends the events that a batch has run, and returns the statuses of those that did not succeed. The arrays are in the
-- order of p_ids. p_failures has NULL for a success, and otherwise what the policy is told. p_starts counts repeats too.
CREATE OR REPLACE FUNCTION pgrelay._record_events(
    p_channel text, p_starts integer, p_ids bigint[], p_run_ids bigint[], p_started timestamptz[],
    p_finished timestamptz[], p_tags text[], p_failures jsonb[]) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_ok bigint[];
    v_others jsonb;
BEGIN
    SELECT array_agg(CASE WHEN e.failure IS NULL THEN e.id END),
           jsonb_agg(e.failure || jsonb_build_object(
               'id', e.id, 'run_id', p_run_ids[i], 'started_us', pgrelay._to_micros(p_started[i]),
               'finished_us', pgrelay._to_micros(p_finished[i]), 'pid', pg_backend_pid())) FILTER (WHERE e.failure IS NOT NULL)
    INTO v_ok, v_others FROM unnest(p_ids, p_failures) WITH ORDINALITY AS e (id, failure, i) WHERE e.id IS NOT NULL;
    IF p_channel = 'pg_relay.step' THEN
        PERFORM pgrelay._report_tasks(v_ok, p_started, p_finished);
    END IF;
    PERFORM pgrelay._consume_events(v_ok, p_run_ids, p_started, p_finished, p_tags, NULL, pg_backend_pid());
    IF v_others IS NOT NULL THEN
        -- A new backend must first load Python, slowly on a busy server. The Processor must not take that for a slow event.
        RAISE INFO USING ERRCODE = 'RL004', MESSAGE = 'auditing';
        PERFORM pgrelay._dispatch('end_events', v_others::text);
    END IF;
    PERFORM pgrelay._note_batch_starts(p_channel, p_starts);
    RETURN jsonb_path_query_array(coalesce(v_others, '[]'), '$[*].status');
END
$$;
