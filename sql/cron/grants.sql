ALTER FUNCTION cron.schedule(text, text) OWNER TO pgrelay_owner;
ALTER FUNCTION cron.schedule(text, text, text) OWNER TO pgrelay_owner;
ALTER FUNCTION cron.schedule_in_database OWNER TO pgrelay_owner;
ALTER FUNCTION cron.alter_job OWNER TO pgrelay_owner;
ALTER FUNCTION cron.unschedule(bigint) OWNER TO pgrelay_owner;
ALTER FUNCTION cron.unschedule(text) OWNER TO pgrelay_owner;
ALTER FUNCTION cron._viewer OWNER TO pgrelay_owner;
ALTER FUNCTION cron._leased_runs OWNER TO pgrelay_owner;
ALTER FUNCTION cron._write_job OWNER TO pgrelay_owner;
ALTER FUNCTION cron._delete_run OWNER TO pgrelay_owner;
ALTER VIEW cron.job OWNER TO pgrelay_owner;
ALTER VIEW cron.job_run_details OWNER TO pgrelay_owner;

GRANT USAGE ON SCHEMA cron TO pgrelay_owner, pgrelay_admin, pgrelay_user;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cron TO pgrelay_owner;

-- None of this lets a role do what pgrelay's own functions would not, except delete its own history.
GRANT EXECUTE ON FUNCTION
    cron.schedule(text, text), cron.schedule(text, text, text), cron.schedule_in_database, cron.alter_job,
    cron.unschedule(bigint), cron.unschedule(text), cron._viewer, cron._leased_runs
TO pgrelay_admin, pgrelay_user;
GRANT SELECT, INSERT, UPDATE, DELETE ON cron.job TO pgrelay_admin, pgrelay_user;
GRANT SELECT, DELETE ON cron.job_run_details TO pgrelay_admin, pgrelay_user;
