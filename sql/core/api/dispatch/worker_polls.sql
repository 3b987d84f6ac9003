-- What `pg_relay work` calls, as a role that is trusted with its own channels and no more.

-- Leases are found by their Processor's id, which monitors can read. A worker's is mixed with its role, so
-- that it can speak for no other role's leases.
CREATE OR REPLACE FUNCTION pgrelay._worker_id(p_role text, p_id uuid) RETURNS uuid
LANGUAGE sql STABLE
RETURN left(encode(sha256(uuid_send(p_id) || convert_to(p_role, 'UTF8')), 'hex'), 32)::uuid;

-- As _poll(), for a worker. A channel that it may no longer claim from is left out.
CREATE OR REPLACE FUNCTION pgrelay._poll_as_worker(p_id uuid, p_channels text[], p_request json, p_protocol integer DEFAULT 0)
RETURNS text
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_caller text := pgrelay._caller();
    v_channels text[];
    v_abilities text[];
BEGIN
    PERFORM pgrelay._require_protocol(p_protocol, 'worker'), pgrelay._require_read_committed();
    IF p_id IS NULL THEN
        PERFORM pgrelay._reject('the worker has no id', 'This function is for pg_relay work. Use pgrelay.claim().');
    END IF;
    SELECT coalesce(array_agg(DISTINCT c.name), '{}'), coalesce(array_agg(need), '{}') INTO v_channels, v_abilities
    FROM pgrelay.channel AS c, unnest(pgrelay._channel_needs(c)) AS need
    WHERE c.name = ANY (p_channels) AND pgrelay._may_work(v_caller, c);
    PERFORM pgrelay._announce(v_abilities);
    RETURN pgrelay._dispatch('poll_as_worker', json_build_object(
        'id', pgrelay._worker_id(v_caller, p_id), 'channels', v_channels, 'abilities', v_abilities,
        'poll', p_request)::text);
END
$$;

-- A worker's process is about to end with handlers still running. It keeps their leases until it has, but they
-- are then no crash of theirs. Its supervisor says so for a process that cannot.
CREATE OR REPLACE FUNCTION pgrelay._announce_shutdown(p_id uuid) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.lease AS l
    SET (ending, ending_detail) = (
        SELECT CASE WHEN overdue THEN 'timeout' ELSE 'shutdown' END,
               CASE WHEN overdue IS NOT TRUE THEN 'its worker was shut down' END
        FROM (SELECT pgrelay._overdue_by(l, NULL) >= '0') AS o (overdue))
    WHERE run_id = ANY (ARRAY(
        SELECT run_id FROM pgrelay.lease
        WHERE processor_id = (SELECT pgrelay._worker_id(pgrelay._caller(), p_id)) AND ending IS NULL
        FOR UPDATE SKIP LOCKED))
$$;

-- An atomic handler's success, in one round trip. Its deferred checks run first, as whatever role it chose.
-- pgspot: PS005 a SET clause would change what its triggers see, and it has only its caller's rights.
CREATE OR REPLACE FUNCTION pgrelay._finish_handler(p_run_id bigint, p_output text) RETURNS boolean
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    RESET ROLE;
    RETURN pgrelay.finish(p_run_id, p_output := p_output);
END
$$;
