-- The views in schema cron read past row-level security, so each filters by the caller behind a security barrier.
--
-- Whoever may delete from a view may LOCK it, which locks its tables in order with the rights of the view's
-- owner. So each view starts with pg_database, which that owner may not lock, or any user could stop the queue.

CREATE OR REPLACE VIEW pgrelay.cron_job AS
SELECT j.id AS jobid,
       CASE WHEN c.spec = j.spec THEN c.schedule ELSE j.spec END AS schedule,
       j.payload AS command,
       'localhost'::text AS nodename,
       current_setting('port')::integer AS nodeport,
       coalesce(j.database, current_database()::text) COLLATE "default" AS database,
       coalesce(j.run_as, 'pgrelay') AS username,
       NOT j.paused AND j.resolution IS NULL AS active,
       CASE WHEN c.job_id IS NULL THEN j.job_name ELSE c.jobname END COLLATE "default" AS jobname,
       j.owner
FROM pgrelay.queue AS j LEFT JOIN pgrelay._pg_cron_job AS c ON c.job_id = j.id
WHERE pgrelay._is_live_job(j) AND j.channel = 'pg_relay.adhoc' AND j.spec IS NOT NULL
  AND j.options ? 'server' IS NOT TRUE;  -- A script that clears out cron.job means this server's.
COMMENT ON VIEW pgrelay.cron_job IS 'cron.job with every role''s rows, to build views on.';

-- The role that a job was scheduled for. It sees the job even if, being outside pgrelay_user, it cannot own it.
CREATE OR REPLACE VIEW pgrelay._cron_job_for AS
SELECT c.job_id AS jobid, c.username
FROM pgrelay._pg_cron_job AS c JOIN pgrelay.queue AS j ON j.id = c.job_id AND j.login AND j.run_as = c.username;

CREATE OR REPLACE VIEW cron.job WITH (security_barrier) AS
SELECT j.jobid, j.schedule, j.command, j.nodename, j.nodeport, j.database, j.username, j.active, j.jobname
FROM pg_catalog.pg_database AS d JOIN pgrelay.cron_job AS j ON d.datname = current_database()
WHERE (SELECT cron._sees_all()) OR j.owner = (SELECT current_user::text)
   OR j.jobid IN (SELECT f.jobid FROM pgrelay._cron_job_for AS f WHERE f.username = current_user::text)
   OR (SELECT cron._shows_hidden_rows('job'))
ORDER BY j.jobid;
COMMENT ON VIEW cron.job IS 'The recurring SQL jobs that the caller may see. It can be written to.';

-- Scripts from before cron.alter_job() write to the table.
CREATE OR REPLACE FUNCTION cron._write_job() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        PERFORM cron._unschedule(OLD.jobid);
        PERFORM cron._drop_ticket();
        RETURN OLD;
    ELSIF NOT pgrelay._pg_cron_is_local(NEW.nodename) OR NEW.nodeport <> current_setting('port')::integer THEN
        PERFORM pgrelay._reject('nodename and nodeport cannot name another server',
                                'Jobs run on this one. Install pg_relay on the other, and schedule the job there.');
    ELSIF NEW.jobid IS DISTINCT FROM OLD.jobid THEN
        PERFORM pgrelay._reject('jobid cannot be chosen or changed', 'Leave it out.');
    END IF;

    IF TG_OP = 'INSERT' THEN
        IF pgrelay._pg_cron_id(NEW.jobname, coalesce(NEW.username, pgrelay._caller())) IS NOT NULL THEN
            PERFORM cron._check_may_act_for(NEW.username);
            RAISE unique_violation USING MESSAGE = format('there is already a job "%s"', NEW.jobname),
                HINT = 'cron.schedule() updates a job of the same name.';
        END IF;
        NEW.jobid := cron._schedule(NEW.jobname, NEW.schedule, NEW.command, NEW.database, NEW.username, NEW.active);
        SELECT coalesce(j.database, current_database()), j.run_as, NOT j.paused, 'localhost', current_setting('port')
        INTO NEW.database, NEW.username, NEW.active, NEW.nodename, NEW.nodeport
        FROM pgrelay.queue AS j WHERE j.id = NEW.jobid;
    ELSIF num_nulls(NEW.schedule, NEW.command, NEW.database, NEW.username, NEW.active) > 0
          OR (NEW.jobname IS NULL AND OLD.jobname IS NOT NULL) THEN
        RAISE not_null_violation USING MESSAGE = 'a column of cron.job cannot be set to NULL',
            HINT = 'Leave the column out to keep its value.';
    ELSE
        PERFORM cron._alter(OLD.jobid, nullif(NEW.jobname, OLD.jobname), nullif(NEW.schedule, OLD.schedule),
                            nullif(NEW.command, OLD.command), nullif(NEW.database, OLD.database),
                            nullif(NEW.username, OLD.username), nullif(NEW.active, OLD.active));
    END IF;
    PERFORM cron._drop_ticket();
    RETURN NEW;
END
$$;

CREATE OR REPLACE FUNCTION cron._take_ticket() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._take_cron_ticket();
    RETURN coalesce(NEW, OLD);
END
$$;

-- Triggers fire in the order of their names.
CREATE OR REPLACE TRIGGER take_ticket INSTEAD OF INSERT OR UPDATE OR DELETE ON cron.job
FOR EACH ROW EXECUTE FUNCTION cron._take_ticket();
CREATE OR REPLACE TRIGGER write_job INSTEAD OF INSERT OR UPDATE OR DELETE ON cron.job
FOR EACH ROW EXECUTE FUNCTION cron._write_job();
