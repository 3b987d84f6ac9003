-- pg_cron's jobs go with its extension, and scripts that drop and recreate it rely on that. The stub of
-- pg_relay cron-stub has no members, so an event trigger does the same for it.

CREATE OR REPLACE FUNCTION pgrelay._on_cron_stub_dropped() RETURNS event_trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job record;
    v_withdrawn text[];
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                   WHERE object_type = 'extension' AND object_name = 'pg_cron') THEN
        RETURN;
    ELSIF nullif(current_setting('pgrelay.keep_cron_jobs', true), '')::boolean THEN
        RETURN;
    END IF;
    -- DDL stays on its node, so in a cluster the other nodes keep their extension and their jobs.
    FOR v_job IN
        SELECT j.id, j.job_name FROM pgrelay._pg_cron_job AS c, pgrelay._pg_cron_job_by_id(c.job_id) AS j
        WHERE j.id IS NOT NULL AND c.is_native IS NOT TRUE AND j.node_id = pgrelay._this_node() ORDER BY j.id
    LOOP
        PERFORM cron.unschedule(v_job.id);
        v_withdrawn := v_withdrawn || format('"%s"', v_job.job_name);
    END LOOP;
    IF v_withdrawn IS NOT NULL THEN
        RAISE WARNING 'dropping pg_cron unschedules its jobs: %', array_to_string(v_withdrawn, ', ')
            USING HINT = 'To drop the extension and keep the jobs, first run SET pgrelay.keep_cron_jobs = on.';
    END IF;
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pg_relay_cron_stub') THEN
        CREATE EVENT TRIGGER pg_relay_cron_stub ON sql_drop WHEN TAG IN ('DROP EXTENSION')
        EXECUTE FUNCTION pgrelay._on_cron_stub_dropped();
        -- Migration tools often set session_replication_role to replica.
        ALTER EVENT TRIGGER pg_relay_cron_stub ENABLE ALWAYS;
    END IF;
END
$$;
