-- An import has three steps, and a job is active on at most one side after each:
--   1. register it here, paused    2. deactivate the original    3. resume it here
-- import_pg_cron() takes them in one transaction. Between two databases, pg_relay import-cron commits each.

-- The third step. p_stopped are the originals known to be inactive from p_stopped_at on, by pg_cron's clock.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_take_over(p_report jsonb, p_stopped bigint[], p_stopped_at timestamptz)
RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_row jsonb;
    v_rows jsonb[] := '{}';
    v_id bigint;
BEGIN
    FOR v_row IN SELECT jsonb_array_elements(p_report) LOOP
        IF v_row ->> 'status' <> 'ready' THEN
            NULL;
        ELSIF (v_row ->> 'jobid')::bigint = ANY (p_stopped) THEN
            v_id := (pgrelay._pg_cron_locked((v_row ->> 'job_id')::bigint)).id;
            UPDATE pgrelay._pg_cron_job SET awaits_handover = false WHERE job_id = v_id AND awaits_handover;
            IF FOUND THEN
                PERFORM pgrelay._pg_cron_resume(v_id, p_stopped_at);
            END IF;
            v_row := v_row || '{"status": "imported"}';
        ELSE
            v_row := v_row || jsonb_build_object('status', 'waiting', 'notes', (v_row -> 'notes') || to_jsonb(
                'pg_cron is running it or has just changed it, so it stays there; import again later'::text));
        END IF;
        v_rows := array_append(v_rows, v_row);
    END LOOP;
    RETURN to_jsonb(v_rows);
END
$$;

-- pg_cron goes on launching until import_pg_cron() commits, however long its caller waits. So the
-- schedule is counted from the commit.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_count_from_commit() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('pgrelay.importing', true) = 'on' AND NOT (pgrelay._pg_cron_job_by_id(NEW.job_id)).paused THEN
        PERFORM pgrelay._pg_cron_resume(NEW.job_id, clock_timestamp());
    END IF;
    RETURN NULL;
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger
                   WHERE tgrelid = 'pgrelay._pg_cron_job'::regclass AND tgname = 'count_from_commit') THEN
        CREATE CONSTRAINT TRIGGER count_from_commit AFTER UPDATE ON pgrelay._pg_cron_job INITIALLY DEFERRED
        FOR EACH ROW WHEN (OLD.awaits_handover AND NOT NEW.awaits_handover)
        EXECUTE FUNCTION pgrelay._pg_cron_count_from_commit();
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.import_pg_cron(
    p_dry_run boolean DEFAULT true, p_roles jsonb DEFAULT NULL, p_max_lateness interval DEFAULT '1 hour')
RETURNS TABLE (
    jobid bigint, jobname text, status text, job_id bigint, name text, schedule text, spec text, timezone text,
    run_as text, database text, active boolean, next_runs timestamptz[], notes text[])
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_survey jsonb;
    v_report jsonb;
    v_stopped jsonb;
BEGIN
    IF NOT current_setting('is_superuser')::boolean THEN
        RAISE insufficient_privilege USING MESSAGE = 'importing from pg_cron takes a superuser',
            DETAIL = 'It registers jobs that log in as other roles.';
    ELSIF NOT pgrelay._has_real_pg_cron() THEN
        RAISE undefined_object USING MESSAGE = format('pg_cron is not in database "%s"', current_database()),
            HINT = 'To import from another database, use pg_relay import-cron --from DSN.';
    END IF;

    IF p_dry_run IS NOT FALSE THEN
        v_report := pgrelay._pg_cron_stage(pgrelay._pg_cron_survey(), true, p_roles, p_max_lateness);
        RAISE NOTICE 'this was a dry run, and changed nothing' USING HINT = 'To apply it, add p_dry_run := false.';
    ELSE
        -- No job may change between being read and being deactivated. pg_cron's launcher only reads.
        LOCK TABLE cron.job IN SHARE ROW EXCLUSIVE MODE;
        v_survey := pgrelay._pg_cron_survey();
        v_report := pgrelay._pg_cron_stage(v_survey, false, p_roles, p_max_lateness);
        v_stopped := pgrelay._pg_cron_deactivate(to_jsonb(ARRAY(
            SELECT job FROM jsonb_array_elements(v_survey -> 'jobs') AS job
            JOIN jsonb_array_elements(v_report) AS r ON r -> 'jobid' = job -> 'jobid' WHERE r ->> 'status' = 'ready')));
        PERFORM set_config('pgrelay.importing', 'on', true);
        v_report := pgrelay._pg_cron_take_over(
            v_report, ARRAY(SELECT jsonb_array_elements_text(v_stopped -> 'jobids')::bigint), clock_timestamp());
    END IF;
    RETURN QUERY SELECT * FROM jsonb_to_recordset(v_report) AS r (
        jobid bigint, jobname text, status text, job_id bigint, name text, schedule text, spec text, timezone text,
        run_as text, database text, active boolean, next_runs timestamptz[], notes text[]);
END
$$;
COMMENT ON FUNCTION pgrelay.import_pg_cron IS
    'Moves this database''s pg_cron jobs to pg_relay and reports on each. A dry run unless p_dry_run is false.';
