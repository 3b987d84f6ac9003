-- The fast path: events of a `sql` channel, or tasks of a step, many to a transaction, with their audit rows.
-- batch_rows.sql says which. The rules at the top of actions.sql hold here too.

-- A batch's Processor cancels it at the channel's timeout; statement_timeout is for when that Processor is
-- frozen. It must be set by a statement before the batch's own. A batch with guards must not keep them that long.
CREATE OR REPLACE FUNCTION pgrelay._limit_batch(p_channel text, p_track pgrelay.track DEFAULT 'event') RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('statement_timeout', least(
                date_part('epoch', pgrelay._timeout_of(c)) + 0.5, CASE WHEN pgrelay._needs_guards(c, p_track) THEN 5 END
            )::text || 's', true),
            pgrelay._label_batch()
    FROM pgrelay.channel AS c WHERE name = p_channel;
END
$$;

-- Plans an action once for a batch, and returns the statement that runs it on the setting pgrelay.payload: as a literal, a
-- payload would be quoted in the server's log. NULL unless the action is one plain statement that can be prepared.
-- An UPDATE by primary key then takes half the time. The plan goes with the batch, so it follows the size of the table.
-- pgspot: PS001, PS005, PS017 the action needs the session's search_path, and has the same rights as this code.
CREATE OR REPLACE FUNCTION pgrelay._prepare_action(p_action text) RETURNS text
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_prepare text := 'PREPARE pg_relay_action (text) AS '::text || pg_catalog.rtrim(p_action, E'; \t\r\n');
BEGIN
    IF pgrelay._tag_prefix(p_action) IS NULL THEN
        RETURN NULL;
    END IF;
    BEGIN
        EXECUTE v_prepare || E'\nRETURNING 1'::text;  -- Of a prepared statement, only returned rows are counted.
    EXCEPTION WHEN syntax_error THEN
        EXECUTE v_prepare;  -- It returns rows already.
    END;
    RETURN 'EXECUTE pg_relay_action (pg_catalog.current_setting(''pgrelay.payload''))';
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END
$$;

-- What an error means for the event at p_place of a batch of p_size, as a Result for policy/finish.py.
-- `ends_batch` keeps later events from running. `gave_way` means that a cancel or a deadlock made it release its locks.
CREATE OR REPLACE FUNCTION pgrelay._failure_in_batch(
    p_error jsonb, p_place integer, p_size integer, p_starts integer, p_started timestamptz, p_timeout interval,
    OUT failure jsonb, OUT ends_batch boolean, OUT gave_way boolean)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_sqlstate text := p_error ->> 'sqlstate';
    v_is_cancel boolean := v_sqlstate = '57014';
    -- An earlier event, or this one before its group ran again, left a cursor or a prepared statement behind, or removed ours.
    v_met_litter boolean := v_sqlstate IN ('42P03', '42P05', '26000') AND p_starts > 1;
BEGIN
    -- The Processor cancels a batch that waits for a lock at once, and evicts a slow event after a second.
    gave_way := (v_sqlstate = '40P01' AND p_place > 1)
        OR (v_is_cancel AND p_size > 1 AND clock_timestamp() < statement_timestamp() + interval '1 second');
    ends_batch := gave_way OR v_is_cancel OR v_met_litter;
    failure := CASE
        -- The Processor's timer starts with the statement, so measure the first event from there.
        WHEN v_is_cancel AND clock_timestamp() >= CASE p_place WHEN 1 THEN statement_timestamp() ELSE p_started END + p_timeout
            THEN jsonb_build_object('status', 'timeout', 'timeout_seconds', date_part('epoch', p_timeout))
        -- The event stays as it is, and will be first in a later batch, with no earlier event's locks.
        WHEN gave_way AND p_place > 1 THEN NULL
        WHEN gave_way OR v_met_litter THEN '{"status": "unstarted"}'
        WHEN v_is_cancel AND p_size > 1
            THEN '{"status": "evicted", "message": "it held up other events, so it will run on its own"}'
        ELSE p_error || '{"status": "error"}'
    END;
END
$$;

-- Runs up to p_limit events, and stops early after 100 ms.
--
-- Past 64 subtransactions, every snapshot on the server gets slower. So a batch has at most 60 groups of events, each in
-- one subtransaction. When an event fails, its group is rolled back and runs again without it.
-- pgspot: PS001, PS005, PS017 the action needs the session's search_path, and has the same rights as this code.
CREATE OR REPLACE FUNCTION pgrelay._run_batch(
    p_channel text, p_limit integer, p_cursor jsonb DEFAULT NULL, p_track pgrelay.track DEFAULT 'event',
    p_source text DEFAULT '', p_role_path text DEFAULT NULL) RETURNS json
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_action text;
    v_timeout interval;
    v_ids bigint[];
    v_run_ids bigint[];
    v_payloads text[];
    v_due timestamptz[];
    v_expiry timestamptz[];
    v_settings text[];
    v_setting text[];
    v_started timestamptz[];
    v_finished timestamptz[];
    v_tags text[];
    v_failures jsonb[];
    v_tag text;
    v_prepared text;
    v_group_size integer;
    v_first integer := 1;  -- Of the group that is running.
    v_last integer;  -- Of the batch. Lowering it leaves the later events in the queue.
    v_failed integer := 0;  -- The furthest event that has failed.
    i integer;
    v_starts integer := 0;
    v_began timestamptz;
    v_deadline timestamptz;
    v_now timestamptz;
    v_count bigint;
    v_verdict record;
    v_gave_way boolean := false;
    v_statuses jsonb;
    v_detail text;
    v_hint text;
    v_context text;
    v_unused text;
BEGIN
    SELECT t.action, t.timeout, t.ids, t.run_ids, t.payloads, t.due, t.expiry, t.settings
    INTO v_action, v_timeout, v_ids, v_run_ids, v_payloads, v_due, v_expiry, v_settings
    FROM pgrelay._take_events(p_channel, p_limit, p_cursor, p_track, p_source, p_role_path) AS t;
    IF v_ids IS NULL THEN
        RETURN NULL;
    END IF;

    v_unused := pg_catalog.set_config('pgrelay.job_name', '', true);  -- Once is enough: RESET ALL leaves it empty.
    v_tag := pgrelay._tag_prefix(v_action);
    v_last := pg_catalog.cardinality(v_ids);
    v_group_size := (v_last + 59) / 60;
    v_failures := pg_catalog.array_fill(NULL::jsonb, ARRAY[v_last]);
    v_tags := pg_catalog.array_fill(NULL::text, ARRAY[v_last]);
    v_began := pg_catalog.clock_timestamp();
    v_deadline := v_began + interval '100 milliseconds';
    WHILE v_first <= v_last LOOP
        i := v_first;
        v_now := pg_catalog.clock_timestamp();
        BEGIN
            -- PREPARE may wait for a lock, so it is in this block, which catches a cancel. It is no use for a NULL payload,
            -- which a setting cannot hold, or for tasks, which set their own search_path.
            IF v_starts = 0 AND v_group_size > 1 AND v_prepared IS NULL AND v_settings IS NULL
               AND pg_catalog.array_position(v_payloads, NULL) IS NULL THEN
                v_prepared := pgrelay._prepare_action(v_action);
            END IF;
            LOOP
                IF v_failures[i] IS NOT NULL THEN
                    IF i > v_first THEN  -- Its audit row must not come before those of the events that have run again.
                        v_started[i] := v_now;
                        v_finished[i] := v_now;
                    END IF;
                ELSIF v_expiry[i] <= v_now THEN
                    v_started[i] := v_now;
                    v_finished[i] := v_now;
                    v_failures[i] := '{"status": "expired"}';
                ELSE
                    v_started[i] := v_now;
                    v_starts := v_starts + 1;
                    IF v_prepared IS NOT NULL THEN
                        v_unused := pg_catalog.set_config('pgrelay.payload', v_payloads[i], true);
                    END IF;
                    v_unused := pg_catalog.set_config('pgrelay.run_id', v_run_ids[i]::text, true)
                        || pg_catalog.set_config('pgrelay.scheduled_for', pg_catalog.btrim(pg_catalog.to_json(v_due[i])::text, '"'), true);
                    IF v_settings IS NOT NULL THEN
                        FOREACH v_setting SLICE 1 IN ARRAY v_settings[i]::text[] LOOP
                            v_unused := pg_catalog.set_config(v_setting[1], v_setting[2], true);
                        END LOOP;
                    END IF;
                    EXECUTE '/*pg_relay ' || v_run_ids[i]::text || '*/' || coalesce(v_prepared, v_action) USING v_payloads[i];
                    GET DIAGNOSTICS v_count = ROW_COUNT;
                    v_now := pg_catalog.clock_timestamp();
                    IF (v_now > v_deadline AND i > v_failed) OR pg_catalog.current_setting('pgrelay.cancelled', true) = 'on' THEN
                        v_last := i;
                    END IF;
                    RESET ALL;
                    IF current_user <> session_user OR pg_catalog.pg_my_temp_schema() <> 0::oid THEN
                        RESET ROLE;
                        DISCARD TEMP;
                    END IF;
                    v_tags[i] := v_tag || v_count::text;
                    v_finished[i] := v_now;
                END IF;
                EXIT WHEN i = v_last OR i = v_first + v_group_size - 1;
                i := i + 1;
            END LOOP;
        EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
            GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT, v_context = PG_EXCEPTION_CONTEXT;
            v_started[i] := coalesce(v_started[i], v_now);  -- A cancel can land anywhere.
            v_finished[i] := pg_catalog.clock_timestamp();
            v_verdict := pgrelay._failure_in_batch(pg_catalog.jsonb_build_object(
                'sqlstate', SQLSTATE, 'message', pg_catalog.left(SQLERRM, 10000), 'detail', pg_catalog.left(v_detail, 10000),
                'hint', pg_catalog.left(v_hint, 10000), 'context', pg_catalog.left(v_context, 10000)),
                i, pg_catalog.cardinality(v_ids), v_starts, v_started[i], v_timeout);
            IF v_prepared IS NOT NULL AND pg_catalog.left(SQLSTATE, 2) = ANY ('{0A,HV,XX}'::text[]) THEN
                v_prepared := NULL;  -- mysql_fdw and others refuse our RETURNING only now. Run the action as it was written.
            ELSE
                v_failures[i] := v_verdict.failure;
                v_failed := greatest(v_failed, i);
                v_gave_way := v_gave_way OR v_verdict.gave_way;
                IF v_verdict.ends_batch OR v_finished[i] > v_deadline THEN
                    v_last := i - (v_verdict.failure IS NULL)::integer;
                END IF;
            END IF;
            -- The Processor drops the notices of the events that will run again.
            RAISE INFO USING ERRCODE = 'RL003', MESSAGE = pg_catalog.to_json(ARRAY(
                SELECT v_run_ids[n] FROM pg_catalog.generate_series(v_first, i) AS n WHERE v_failures[n] IS NULL))::text;
            CONTINUE;
        END;
        v_first := i + 1;
    END LOOP;

    v_now := pg_catalog.clock_timestamp();
    v_statuses := pgrelay._record_events(
        p_channel, v_starts, v_ids[:v_last], v_run_ids, v_started, v_finished, v_tags, v_failures);
    PERFORM pgrelay._reset_session();
    RETURN pg_catalog.json_build_object(
        'ran', v_last, 'ok', v_last - pg_catalog.jsonb_array_length(v_statuses), 'gave_way', v_gave_way,
        'seconds', pg_catalog.date_part('epoch', v_now - v_began), 'statuses', v_statuses);
END
$$;
