-- The fast path: plain events of a `sql` channel, many to a transaction, with their audit rows.
-- The rules at the top of actions.sql hold here too.

-- A batch's Processor cancels it at the channel's timeout; statement_timeout is for when that Processor is
-- frozen. It must be set by a statement before the batch's own.
CREATE OR REPLACE FUNCTION pgrelay._limit_batch(p_channel text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('statement_timeout', (date_part('epoch', pgrelay._timeout_of(c)) + 0.5)::text || 's', true),
            pgrelay._label_batch()
    FROM pgrelay.channel AS c WHERE name = p_channel;
END
$$;

-- Locks the next plain events of a channel, up to 8 MiB of them. It looks from p_cursor, a [run_at, id].
CREATE OR REPLACE FUNCTION pgrelay._take_events(
    p_channel text, p_limit integer, p_cursor jsonb, OUT action text, OUT timeout interval, OUT ids bigint[],
    OUT run_ids bigint[], OUT payloads text[], OUT due timestamptz[], OUT expiry timestamptz[])
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_line pgrelay._line := ROW(p_channel, 'event', false, '');
    v_from_at timestamptz := pgrelay._cursor_at((p_cursor ->> 0)::bigint);
    v_from_id bigint := coalesce((p_cursor ->> 1)::bigint, 0);
    v_first_at timestamptz;
    v_last_at timestamptz;
    v_next_us bigint;
BEGIN
    SELECT c.action, pgrelay._timeout_of(c) INTO action, timeout
    FROM pgrelay.channel AS c WHERE c.name = p_channel AND c.batched AND pgrelay._is_open(c, 'event', pgrelay._all_paused());
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT array_agg(e.id), array_agg(nextval('pgrelay.log_id_seq')), array_agg(e.payload),
           array_agg(coalesce(e.scheduled_for, e.run_at)), array_agg(e.expire_at), min(e.run_at), max(e.run_at)
    INTO ids, run_ids, payloads, due, expiry, v_first_at, v_last_at
    FROM (
        SELECT *, sum(octet_length(payload)) OVER (ORDER BY run_at, id ROWS UNBOUNDED PRECEDING) AS bytes FROM (
            SELECT q.id, q.payload, q.run_at, q.scheduled_for, q.expire_at FROM pgrelay.queue AS q
            WHERE pgrelay._waits_in(q, v_line) AND q.run_at <= v_now AND (q.run_at, q.id) >= (v_from_at, v_from_id)
            ORDER BY q.run_at, q.id LIMIT p_limit FOR UPDATE SKIP LOCKED) AS locked
    ) AS e
    WHERE coalesce(e.bytes, 0) <= 8 * 1024 * 1024;
    SELECT pgrelay._to_micros(q.run_at) INTO v_next_us FROM pgrelay.queue AS q
    WHERE pgrelay._waits_in(q, v_line)
      AND (q.run_at, q.id) > (coalesce(v_last_at, v_now), coalesce(ids[cardinality(ids)], 9223372036854775807))
    ORDER BY q.run_at, q.id LIMIT 1;
    -- INFO reaches the client at once, whatever client_min_messages says. If the batch is lost, this is
    -- all that anyone knows of it.
    RAISE INFO USING ERRCODE = 'RL001', MESSAGE = json_build_object(
        'ids', coalesce(ids, '{}'), 'first_us', pgrelay._to_micros(v_first_at), 'last_us', pgrelay._to_micros(v_last_at),
        'next_us', v_next_us, 'started_us', pgrelay._to_micros(v_now), 'timeout_seconds', date_part('epoch', timeout))::text;
END
$$;

-- Ends a batch's events. Event i ran from p_times[i] to p_times[i + 1]. p_others describes those that ran and are not in p_ok.
CREATE OR REPLACE FUNCTION pgrelay._record_events(
    p_ids bigint[], p_run_ids bigint[], p_times timestamptz[], p_tags text[], p_ok bigint[], p_others jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    PERFORM pgrelay._consume_events(p_ok, p_ids, p_run_ids, p_times, p_times[2:], p_tags, NULL, pg_backend_pid());
    IF p_others <> '[]' THEN
        PERFORM pgrelay._dispatch('end_events', p_others::text);
    END IF;
END
$$;

-- Runs up to p_limit events, each in a subtransaction, and stops early after 100 ms.
-- pgspot: PS001, PS005, PS017 the action needs the session's search_path, and has the same rights as this code.
CREATE OR REPLACE FUNCTION pgrelay._run_batch(p_channel text, p_limit integer, p_cursor jsonb DEFAULT NULL)
RETURNS json
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_action text;
    v_timeout interval;
    v_ids bigint[];
    v_run_ids bigint[];
    v_payloads text[];
    v_due timestamptz[];
    v_expiry timestamptz[];
    v_times timestamptz[];
    v_tag text;
    v_tags text[];
    v_ok bigint[] := '{}';
    v_others jsonb := '[]';
    v_other jsonb;
    v_count bigint;
    v_stop boolean := false;
    v_collided boolean := false;
    v_detail text;
    v_hint text;
    v_context text;
    v_unused text;
BEGIN
    SELECT t.action, t.timeout, t.ids, t.run_ids, t.payloads, t.due, t.expiry
    INTO v_action, v_timeout, v_ids, v_run_ids, v_payloads, v_due, v_expiry
    FROM pgrelay._take_events(p_channel, p_limit, p_cursor) AS t;
    IF v_ids IS NULL THEN
        RETURN NULL;
    END IF;

    v_unused := pg_catalog.set_config('pgrelay.job_name', '', true);  -- RESET ALL leaves it so.
    v_tag := pgrelay._tag_prefix(v_action);
    v_times := ARRAY[pg_catalog.clock_timestamp()];
    FOR i IN 1 .. pg_catalog.cardinality(v_ids) LOOP
        IF v_expiry[i] <= v_times[i] THEN
            v_other := '{"status": "expired"}';
        ELSE
            BEGIN
                v_unused := pg_catalog.set_config('pgrelay.run_id', v_run_ids[i]::text, true)
                    || pg_catalog.set_config('pgrelay.scheduled_for', pg_catalog.to_json(v_due[i]) #>> '{}', true);
                EXECUTE '/*pg_relay ' || v_run_ids[i]::text || '*/' || v_action USING v_payloads[i];
                GET DIAGNOSTICS v_count = ROW_COUNT;
                v_stop := pg_catalog.current_setting('pgrelay.cancelled', true) IS NOT DISTINCT FROM 'on';
                RESET ALL;
                IF current_user <> session_user OR pg_catalog.pg_my_temp_schema() <> 0::oid THEN
                    RESET ROLE;
                    DISCARD TEMP;
                END IF;
                v_tags[i] := v_tag || v_count::text;
                v_ok := pg_catalog.array_append(v_ok, v_ids[i]);
            EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
                GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT, v_context = PG_EXCEPTION_CONTEXT;
                -- A cancel can land after the line that counts the event as done.
                v_ok := pg_catalog.array_remove(v_ok, v_ids[i]);
                -- The Processor cancels a batch that waits for a lock at once, and one that is slow after a second.
                v_collided := (SQLSTATE = '40P01' AND i > 1) OR (
                    SQLSTATE = '57014' AND pg_catalog.cardinality(v_ids) > 1
                    AND pg_catalog.clock_timestamp() < pg_catalog.statement_timestamp() + interval '1 second');
                v_stop := v_collided OR SQLSTATE = '57014';
                -- The Processor's timer starts with the statement, so measure the first event from there.
                v_other := CASE
                    WHEN SQLSTATE = '57014' AND pg_catalog.clock_timestamp()
                         >= CASE WHEN i = 1 THEN pg_catalog.statement_timestamp() ELSE v_times[i] END + v_timeout
                        THEN pg_catalog.jsonb_build_object(
                            'status', 'timeout', 'timeout_seconds', pg_catalog.date_part('epoch', v_timeout))
                    -- It will be first in a later batch, with no earlier event's locks.
                    WHEN v_collided AND i > 1 THEN NULL
                    -- Or it met a cursor or prepared statement that an earlier event left behind.
                    WHEN v_collided OR (SQLSTATE IN ('42P03', '42P05') AND i > 1) THEN '{"status": "unstarted"}'
                    WHEN SQLSTATE = '57014' AND pg_catalog.cardinality(v_ids) > 1
                        THEN pg_catalog.jsonb_build_object(
                            'status', 'evicted', 'message', 'it held up other events, so it will run on its own')
                    ELSE pg_catalog.jsonb_build_object(
                        'status', 'error', 'sqlstate', SQLSTATE, 'message', pg_catalog.left(SQLERRM, 10000),
                        'detail', pg_catalog.left(v_detail, 10000), 'hint', pg_catalog.left(v_hint, 10000),
                        'context', pg_catalog.left(v_context, 10000))
                END;
            END;
        END IF;
        v_times[i + 1] := pg_catalog.clock_timestamp();
        IF v_other IS NOT NULL THEN
            v_others := v_others || (v_other || pg_catalog.jsonb_build_object(
                'id', v_ids[i], 'run_id', v_run_ids[i], 'started_us', pgrelay._to_micros(v_times[i]),
                'finished_us', pgrelay._to_micros(v_times[i + 1]), 'pid', pg_catalog.pg_backend_pid()));
            v_other := NULL;
        END IF;
        EXIT WHEN v_stop OR v_times[i + 1] > v_times[1] + interval '100 milliseconds';
    END LOOP;

    PERFORM pgrelay._record_events(v_ids, v_run_ids, v_times, v_tags, v_ok, v_others);
    PERFORM pgrelay._reset_session();
    RETURN pg_catalog.json_build_object(
        'ran', pg_catalog.cardinality(v_times) - 1, 'ok', pg_catalog.cardinality(v_ok), 'collided', v_collided,
        'seconds', pg_catalog.date_part('epoch', v_times[pg_catalog.cardinality(v_times)] - v_times[1]),
        'statuses', pg_catalog.jsonb_path_query_array(v_others, '$[*].status'));
END
$$;
