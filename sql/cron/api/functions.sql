-- The names, types and defaults of the arguments are those of pg_cron 1.6. Each function takes a ticket with its
-- caller's rights, and hands the work to a definer function.

CREATE OR REPLACE FUNCTION cron._schedule_with_ticket(
    p_jobname text, p_schedule text, p_command text, p_database text, p_username text, p_active boolean)
RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint := cron._schedule(p_jobname, p_schedule, p_command, p_database, p_username, p_active);
BEGIN
    PERFORM cron._drop_ticket();
    RETURN v_id;
END
$$;

CREATE OR REPLACE FUNCTION cron._alter_with_ticket(
    p_id bigint, p_schedule text, p_command text, p_database text, p_username text, p_active boolean) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._reject('there is nothing to change', 'Give a schedule, command, database, username or active.')
    WHERE num_nonnulls(p_schedule, p_command, p_database, p_username, p_active) = 0;
    SELECT cron._alter(p_id, NULL, p_schedule, p_command, p_database, p_username, p_active);
    SELECT cron._drop_ticket()
$$;

CREATE OR REPLACE FUNCTION cron._unschedule_with_ticket(p_id bigint, p_jobname text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint := coalesce(p_id, pgrelay._pg_cron_id(p_jobname, pgrelay._caller()));
BEGIN
    IF v_id IS NULL THEN
        PERFORM cron._no_such_job(format('''%s''', p_jobname));
    END IF;
    PERFORM cron._unschedule(v_id);
    PERFORM cron._drop_ticket();
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._take_cron_ticket();
    RETURN cron._schedule_with_ticket(NULL, schedule, command, NULL, NULL, true);
END
$$;
COMMENT ON FUNCTION cron.schedule(text, text) IS 'Adds an unnamed job that runs as the caller, and returns its id.';

CREATE OR REPLACE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM cron._check_given('job_name', job_name), pgrelay._take_cron_ticket();
    RETURN cron._schedule_with_ticket(job_name, schedule, command, NULL, NULL, true);
END
$$;
COMMENT ON FUNCTION cron.schedule(text, text, text) IS
    'Adds a job that runs as the caller, or updates the caller''s job of that name, and returns its id.';

CREATE OR REPLACE FUNCTION cron.schedule_in_database(
    job_name text, schedule text, command text, database text, username text DEFAULT NULL,
    active boolean DEFAULT true) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM cron._check_given('job_name', job_name), pgrelay._take_cron_ticket();
    RETURN cron._schedule_with_ticket(job_name, schedule, command, database, username, active);
END
$$;
COMMENT ON FUNCTION cron.schedule_in_database IS 'Like cron.schedule, for any database of this server and any role.';

CREATE OR REPLACE FUNCTION cron.alter_job(
    job_id bigint, schedule text DEFAULT NULL, command text DEFAULT NULL, database text DEFAULT NULL,
    username text DEFAULT NULL, active boolean DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM cron._check_given('job_id', job_id::text), pgrelay._take_cron_ticket();
    PERFORM cron._alter_with_ticket(job_id, schedule, command, database, username, active);
END
$$;
COMMENT ON FUNCTION cron.alter_job IS 'Changes what is given of a job, and keeps the rest.';

CREATE OR REPLACE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._take_cron_ticket();
    RETURN cron._unschedule_with_ticket(job_id, NULL);
END
$$;
COMMENT ON FUNCTION cron.unschedule(bigint) IS 'Withdraws the job with that id. A run in progress finishes.';

CREATE OR REPLACE FUNCTION cron.unschedule(job_name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._take_cron_ticket();
    RETURN cron._unschedule_with_ticket(NULL, job_name);
END
$$;
COMMENT ON FUNCTION cron.unschedule(text) IS 'Withdraws the caller''s job of that name. A run in progress finishes.';
