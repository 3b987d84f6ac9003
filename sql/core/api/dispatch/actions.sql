-- What a session calls around a user's SQL.
--
-- _run_action() here and _run_batch() execute that SQL, so they have the caller's rights and search_path.
-- Every operator in them must match one of pg_catalog exactly, or a user's in schema public would win.
-- Only pgrelay may call them. Each action starts with a comment that names its run: PostgreSQL repeats
-- it in the context of a notice, which is how the Processor knows whose notice it is.

-- Lets nothing of one run reach the next. It is DISCARD ALL, except that it keeps the plans that make the
-- next run quick, and also undoes setseed().
-- pgspot: PS001, PS005, PS017 a SET clause would undo the RESET, and it has only its caller's rights.
CREATE OR REPLACE FUNCTION pgrelay._reset_session() RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RESET SESSION AUTHORIZATION;
    RESET ROLE;
    RESET ALL;
    EXECUTE 'CLOSE ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES';
    PERFORM pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed(
        pg_catalog.uuid_hash_extended(pg_catalog.gen_random_uuid(), 0)::float8 / '9223372036854775808'::float8);
END
$$;

-- EXECUTE gives a row count but no tag, so the tag is known only for a lone, plain statement.
CREATE OR REPLACE FUNCTION pgrelay._tag_prefix(p_action text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN strpos(rtrim(p_action, E'; \t\r\n'), ';') = 0 THEN
    CASE upper(left(ltrim(p_action, E' \t\r\n'), 6))
        WHEN 'INSERT' THEN 'INSERT 0 ' WHEN 'UPDATE' THEN 'UPDATE '
        WHEN 'DELETE' THEN 'DELETE ' WHEN 'SELECT' THEN 'SELECT '
    END
END;

-- True if the job was locked, so that the result has been left on the lease.
-- pgspot: PS001, PS005, PS017 the action needs the session's search_path, and has the same rights as this code.
CREATE OR REPLACE FUNCTION pgrelay._run_action(
    p_run_id bigint, p_job_name text, p_scheduled_for text, p_action text, p_payload text) RETURNS boolean
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_rows bigint;
    v_tag text;
BEGIN
    PERFORM pg_catalog.set_config('pgrelay.run_id', p_run_id::text, true),
            pg_catalog.set_config('pgrelay.job_name', coalesce(p_job_name, ''), true),
            pg_catalog.set_config('pgrelay.scheduled_for', p_scheduled_for, true),
            CASE WHEN p_job_name IS NOT NULL
                 THEN pg_catalog.set_config('application_name', pg_catalog.concat('pg_relay job ', p_job_name), true) END;
    EXECUTE pg_catalog.concat('/*pg_relay ', p_run_id, '*/', p_action) USING p_payload;
    GET DIAGNOSTICS v_rows = ROW_COUNT;
    SET CONSTRAINTS ALL IMMEDIATE;
    PERFORM pgrelay._reset_session();
    v_tag := pgrelay._tag_prefix(p_action) || v_rows::text;
    IF p_job_name IS NULL AND pg_catalog.cardinality(pgrelay._end_routine_successes(ARRAY[p_run_id], ARRAY[v_tag])) = 1 THEN
        RETURN false;
    ELSIF NOT pgrelay.finish(p_run_id, p_command_tag := v_tag) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the run has lost its lease';
    END IF;
    RETURN EXISTS (SELECT FROM pgrelay.lease WHERE run_id = p_run_id);
END
$$;
