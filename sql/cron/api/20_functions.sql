-- The names, types and defaults of the arguments are those of pg_cron 1.6.

CREATE OR REPLACE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint
LANGUAGE sql VOLATILE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT cron._schedule(NULL, schedule, command, NULL, NULL, true)
$$;
COMMENT ON FUNCTION cron.schedule(text, text) IS 'Adds an unnamed job that runs as the caller, and returns its id.';

CREATE OR REPLACE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT cron._check_given('job_name', job_name);
    SELECT cron._schedule(job_name, schedule, command, NULL, NULL, true)
$$;
COMMENT ON FUNCTION cron.schedule(text, text, text) IS
    'Adds a job that runs as the caller, or updates the caller''s job of that name, and returns its id.';

CREATE OR REPLACE FUNCTION cron.schedule_in_database(
    job_name text, schedule text, command text, database text, username text DEFAULT NULL,
    active boolean DEFAULT true) RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT cron._check_given('job_name', job_name);
    SELECT cron._schedule(job_name, schedule, command, database, username, active)
$$;
COMMENT ON FUNCTION cron.schedule_in_database IS 'Like cron.schedule, for any database of this server and any role.';

CREATE OR REPLACE FUNCTION cron.alter_job(
    job_id bigint, schedule text DEFAULT NULL, command text DEFAULT NULL, database text DEFAULT NULL,
    username text DEFAULT NULL, active boolean DEFAULT NULL) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT cron._check_given('job_id', job_id::text);
    SELECT pgrelay._reject('there is nothing to change', 'Give a schedule, command, database, username or active.')
    WHERE num_nonnulls(schedule, command, database, username, active) = 0;
    SELECT cron._alter(job_id, NULL, schedule, command, database, username, active)
$$;
COMMENT ON FUNCTION cron.alter_job IS 'Changes what is given of a job, and keeps the rest.';

CREATE OR REPLACE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean
LANGUAGE sql VOLATILE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT cron._unschedule(job_id)
$$;
COMMENT ON FUNCTION cron.unschedule(bigint) IS 'Withdraws the job with that id. A run in progress finishes.';

CREATE OR REPLACE FUNCTION cron.unschedule(job_name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint := pgrelay._pg_cron_id(job_name, pgrelay._caller());
BEGIN
    IF v_id IS NULL THEN
        PERFORM cron._no_such_job(format('''%s''', job_name));
    END IF;
    RETURN cron._unschedule(v_id);
END
$$;
COMMENT ON FUNCTION cron.unschedule(text) IS 'Withdraws the caller''s job of that name. A run in progress finishes.';
