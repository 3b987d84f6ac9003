DO $$
DECLARE
    v_function regprocedure;
BEGIN
    FOR v_function IN
        SELECT oid FROM pg_catalog.pg_proc
        WHERE pronamespace = 'cron'::regnamespace AND proowner <> 'pgrelay_owner'::regrole
          AND proname IN ('schedule', 'schedule_in_database', 'alter_job', 'unschedule', '_schedule_with_ticket',
                          '_alter_with_ticket', '_unschedule_with_ticket', '_write_job', '_run_status')
    LOOP
        EXECUTE format('ALTER FUNCTION %s OWNER TO pgrelay_owner', v_function);
    END LOOP;
END
$$;
ALTER VIEW cron.job OWNER TO pgrelay_owner;
ALTER VIEW cron.job_run_details OWNER TO pgrelay_owner;
ALTER VIEW pgrelay.cron_job OWNER TO pgrelay_owner;
ALTER VIEW pgrelay.cron_job_run_details OWNER TO pgrelay_owner;
ALTER VIEW pgrelay._cron_job_for OWNER TO pgrelay_owner;

GRANT USAGE ON SCHEMA cron TO pgrelay_owner, pgrelay_admin, pgrelay_user;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cron TO pgrelay_owner;

-- As in pg_cron, USAGE on the schema is what admits a role. These check the caller, and none lets it do what
-- pgrelay's own functions would not, except delete the history that it sees.
GRANT EXECUTE ON FUNCTION
    cron.schedule(text, text), cron.schedule(text, text, text), cron.schedule_in_database, cron.alter_job,
    cron.unschedule(bigint), cron.unschedule(text), cron._schedule_with_ticket, cron._alter_with_ticket,
    cron._unschedule_with_ticket, cron._check_given, cron._sees_all, cron._shows_hidden_rows, cron._run_status,
    pgrelay._take_cron_ticket, pgrelay._cron_widening_views
TO PUBLIC;
GRANT INSERT (id) ON pgrelay._cron_ticket TO PUBLIC;
GRANT SELECT ON cron.job, cron.jobid_seq TO PUBLIC;
GRANT SELECT, DELETE ON cron.job_run_details TO PUBLIC;

GRANT INSERT, UPDATE, DELETE ON cron.job TO pgrelay_admin, pgrelay_user;
GRANT SELECT ON pgrelay.cron_job, pgrelay.cron_job_run_details TO pgrelay_admin;
GRANT EXECUTE ON FUNCTION pgrelay._cron_part_findings TO pgrelay_admin, pgrelay_monitor;
