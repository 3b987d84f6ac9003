-- A user's objects that depend on every public table, view and function of the installed release.

CREATE SCHEMA dependant;
DO $$
DECLARE
    v_statement text;
BEGIN
    FOR v_statement IN
        SELECT format('CREATE VIEW dependant.%I AS SELECT * FROM %s', 'all_of_' || relname, oid::regclass)
        FROM pg_class
        WHERE relnamespace::regnamespace::text IN ('pgrelay', 'cron') AND relkind IN ('r', 'v') AND relname !~ '^_'
        UNION ALL
        SELECT format('CREATE FUNCTION dependant.%I() RETURNS bigint BEGIN ATOMIC
                       SELECT count(*) FROM (SELECT * FROM %s.%I(%s)) AS result; END',
                      concat(pronamespace::regnamespace, '_', proname, '_', oid), pronamespace::regnamespace, proname,
                      (SELECT string_agg(concat(CASE WHEN n = pronargs AND provariadic <> 0 THEN 'VARIADIC ' END,
                                                'NULL::', type::regtype), ', ' ORDER BY n)
                       FROM unnest(proargtypes) WITH ORDINALITY AS argument (type, n)))
        FROM pg_proc
        WHERE pronamespace::regnamespace::text IN ('pgrelay', 'cron') AND (proname !~ '^_' OR proname = '_next_run')
          AND proname <> 'configure_cron'  -- Removed in 0.3.0.
          AND prokind = 'f' AND NOT proargtypes::oid[] && ARRAY(SELECT oid FROM pg_type WHERE typtype = 'p')
    LOOP
        EXECUTE v_statement;
    END LOOP;
END
$$;

CREATE VIEW app.jobs AS SELECT * FROM pgrelay.list_scheduled_jobs();
CREATE VIEW app.runs AS SELECT * FROM pgrelay.scheduled_job_runs(p_limit := NULL);
CREATE VIEW app.channels AS SELECT * FROM pgrelay.list_channels();
CREATE VIEW app.occurrences AS
SELECT name, schedule, pgrelay.describe(schedule), pgrelay.prev_run(schedule, '2030-03-30 12:00+00'),
       pgrelay.next_run(schedule, '2030-03-30 12:00+00'),
       -- preview() takes text, in which a zone with its sign reversed is refused.
       ARRAY(SELECT pgrelay.preview(schedule, 8, '2030-03-30 12:00+00', 'UTC') WHERE name !~ 'POSIX')
FROM app.calendar;

CREATE FUNCTION app.run_soon(name text) RETURNS bigint BEGIN ATOMIC
    SELECT pgrelay.schedule_once(name, now(), app.mark(name), p_max_retries := 1);
END;
CREATE FUNCTION app.send(what text) RETURNS bigint BEGIN ATOMIC
    SELECT pgrelay.notify('mark', what);
END;
