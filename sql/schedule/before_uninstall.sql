DO $$
DECLARE
    v_names text[];
BEGIN
    IF to_regclass('pgrelay.queue') IS NULL OR 'core' IN (SELECT part FROM pg_temp.plan) THEN
        RETURN;
    END IF;
    v_names := ARRAY(SELECT job_name FROM pgrelay.queue
                     WHERE job_name IS NOT NULL AND resolution IS NULL AND pgrelay._is_value(spec) ORDER BY 1);
    IF v_names <> '{}' THEN
        RAISE WARNING 'jobs with a pgrelay.schedule value will stop when they are next due (%): %',
            cardinality(v_names), array_to_string(v_names[:20], ', ')
            USING HINT = 'Give them other specs before then, or install the "schedule" part again.';
    END IF;
END
$$;
