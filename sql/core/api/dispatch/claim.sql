-- The way in to claim-and-advance, which is Python: see plpy/pg_relay_server/dispatch.

-- Where a cursor in a line points. One at the calendar's start also reaches the earlier rows that were clamped to it.
CREATE OR REPLACE FUNCTION pgrelay._cursor_at(p_micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN p_micros > -2208988800000000 THEN pgrelay._from_micros(p_micros) ELSE '-infinity' END;

-- The queue swings between empty and huge while plans stay cached, so the planner is left no choice but
-- the indexes that these statements were written for.
CREATE OR REPLACE FUNCTION pgrelay._dispatch(p_operation text, p_request text) RETURNS text
LANGUAGE plpython3u VOLATILE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_sort = on
AS $python$ pg_relay_server.operations:dispatch $python$;

CREATE OR REPLACE FUNCTION pgrelay._require_read_committed() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('work cannot be claimed or finished at isolation level %s',
                             current_setting('transaction_isolation')),
            HINT = 'Use BEGIN ISOLATION LEVEL READ COMMITTED: a claim must see leases committed while it runs.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.claim(
    p_limit integer DEFAULT 1, p_detached_limit integer DEFAULT 1, p_channels text[] DEFAULT NULL)
RETURNS TABLE (
    run_id bigint, queue_id bigint, job_name text, channel text, action_type text, action text, payload text,
    scheduled_for timestamptz, attempt integer, detached boolean, timeout interval, run_as text, login boolean,
    database text, settings jsonb)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM pgrelay._require_read_committed(), pgrelay._check_count('p_limit', p_limit, 0),
            pgrelay._check_count('p_detached_limit', p_detached_limit, 0);
    RETURN QUERY
    SELECT r.run_id, r.queue_id, r.job_name, r.channel, r.action_type, r.action, r.payload, r.scheduled_for,
           r.attempt, r.detached IS TRUE, r.timeout_seconds * interval '1 second', r.run_as, r.login IS TRUE, r.database,
           r.settings
    FROM json_to_recordset(pgrelay._dispatch('claim', json_build_object(
        'limits', json_build_object('inline', coalesce(p_limit, 1), 'detached', coalesce(p_detached_limit, 1)),
        'channels', CASE WHEN p_channels IS NOT NULL THEN ARRAY(SELECT unnest(p_channels)) END,
        'abilities', pgrelay._abilities_for(p_channels))::text)::json) AS r (
        run_id bigint, queue_id bigint, job_name text, channel text, action_type text, action text, payload text,
        scheduled_for timestamptz, attempt integer, detached boolean, timeout_seconds float8, run_as text,
        login boolean, database text, settings jsonb);
END
$$;
COMMENT ON FUNCTION pgrelay.claim IS
    'Leases due rows to this connection and advances the jobs among them, in the caller''s transaction.';

CREATE OR REPLACE FUNCTION pgrelay.attach(p_run_id bigint, p_backend_pid integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_started_at timestamptz;
BEGIN
    PERFORM pg_stat_clear_snapshot();
    v_started_at := pgrelay._backend_started_at(p_backend_pid);
    UPDATE pgrelay.lease SET worker_pid = p_backend_pid, worker_started_at = v_started_at
    WHERE run_id = (SELECT run_id FROM pgrelay.lease WHERE run_id = p_run_id FOR UPDATE SKIP LOCKED)
      AND claimer_pid = pg_backend_pid() AND worker_pid IS NULL AND ending IS NULL AND v_started_at IS NOT NULL;
    RETURN FOUND;
END
$$;
COMMENT ON FUNCTION pgrelay.attach IS
    'Puts the backend that will execute a run on its lease. Commit it, and run the SQL only if it gave true.';

-- A Processor or worker of another release stops claiming and exits with this message. Recovery then ends its runs.
CREATE OR REPLACE FUNCTION pgrelay._require_protocol(p_protocol integer, p_who text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_current constant integer := 3;  -- VERSION in dispatch/protocol.py.
BEGIN
    IF p_protocol <> v_current THEN
        RAISE SQLSTATE 'RL002' USING
            MESSAGE = format('this %s is too %s for the pg_relay in database "%s"', p_who,
                             CASE WHEN p_protocol < v_current THEN 'old' ELSE 'new' END, current_database()),
            HINT = CASE WHEN p_protocol < v_current THEN format('Upgrade the %s''s package, and start it again.', p_who)
                        ELSE 'Upgrade the database with pg_relay install.' END;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._poll(p_protocol integer, p_request text) RETURNS text
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._require_protocol(p_protocol, 'Processor');
    IF pgrelay._in_cluster() THEN
        PERFORM pgrelay._beat();
    END IF;
    IF NOT current_setting('track_activities')::boolean THEN
        PERFORM pgrelay._note_poll();
    END IF;
    RETURN pgrelay._dispatch('poll', p_request);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._register_processor(p_id uuid, p_host text, p_pid integer, p_version text)
RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._advance_ids();
    INSERT INTO pgrelay.processor (id, host, pid, version, timezone, backend_pid, backend_started_at)
    VALUES (p_id, p_host, p_pid, p_version, current_setting('TimeZone'), pg_backend_pid(),
            pgrelay._backend_started_at(pg_backend_pid()))
    ON CONFLICT (id) DO UPDATE
        SET timezone = excluded.timezone, backend_pid = excluded.backend_pid,
            backend_started_at = excluded.backend_started_at
$$;
