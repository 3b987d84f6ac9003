-- p_requires: a run starts only once other jobs have covered its period.

CREATE OR REPLACE FUNCTION pgrelay._required_by(p_job pgrelay.queue) RETURNS SETOF text
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT jsonb_array_elements_text(p_job.options -> 'requires');
END;

-- Checks a job that is being registered, and notes that the jobs which it requires use periods.
-- Unless p_are_named, the call only keeps the job's requirements, and one of those may have been withdrawn since.
CREATE OR REPLACE FUNCTION pgrelay._register_requirements(p_job pgrelay.queue, p_are_named boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_name text;
    v_other pgrelay.queue;
BEGIN
    IF jsonb_array_length(p_job.options -> 'requires') > 100 THEN
        PERFORM pgrelay._reject('p_requires has more than the limit of 100 jobs', 'Require a few jobs that each require others.');
    END IF;
    FOR v_name IN SELECT pgrelay._required_by(p_job) LOOP
        v_other := pgrelay._job_named(v_name);
        IF (pgrelay._spec_facts(p_job.spec)).form = 'manual' THEN
            PERFORM pgrelay._reject(format('job "%s" is manual, so it has no period for p_requires to wait for', p_job.job_name),
                                    'Give it a schedule, or make it a step of a workflow.');
        ELSIF p_job.job_name IN (
            WITH RECURSIVE reached (name) AS (
                SELECT v_name
                UNION
                SELECT next FROM reached, pgrelay._job_named(reached.name) AS j, pgrelay._required_by(j) AS next)
            TABLE reached
        ) THEN
            PERFORM pgrelay._reject(
                format('job "%s" would wait for itself%s', p_job.job_name, ', by way of "' || nullif(v_name, p_job.job_name) || '"'),
                'Jobs cannot require each other in a circle.');
        ELSIF p_are_named AND v_other.id IS NULL THEN
            RAISE undefined_object USING
                MESSAGE = format('p_requires names "%s", and there is no such job', left(v_name, 200)),
                HINT = coalesce('Did you mean "' || pgrelay._nearest_job(v_name) || '"?', 'Register that job first.');
        ELSIF p_are_named AND NOT pgrelay._recurs(v_other) THEN
            PERFORM pgrelay._reject(format('p_requires names job "%s", which does not recur, and so covers no time', v_name),
                                    'A manual or one-off job cannot be required.');
        END IF;
        INSERT INTO pgrelay._requirement (name, required_by) SELECT v_name, p_job.job_name
        WHERE NOT EXISTS (SELECT FROM pgrelay._requirement AS r WHERE (r.name, r.required_by) = (v_name, p_job.job_name));
    END LOOP;
END
$$;

-- Why a job will not cover p_time by itself, or is late in doing so. NULL if it is on its way.
CREATE OR REPLACE FUNCTION pgrelay._why_not_covering(p_job pgrelay.queue, p_time tstzrange) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before timestamptz := statement_timestamp() - pgrelay._late_after();
BEGIN
    RETURN CASE
        WHEN p_job.id IS NULL OR p_job.resolution IS NOT NULL OR (
            pgrelay._due_at(p_job) = 'infinity' AND NOT pgrelay._has_workflow_runs(p_job.job_name)) THEN 'is no longer scheduled'
        WHEN EXISTS (SELECT FROM pgrelay._gaps(p_job, 1, p_time)) THEN 'has a gap in its period'
        WHEN p_job.paused THEN 'is paused'
        WHEN pgrelay._severity_of_failure(p_job, p_job.failing_since) = 'problem' AND p_job.failing_since IS NOT NULL
            THEN 'has failed'
        WHEN pgrelay._late_since(p_job) < v_before
             OR (p_job.run_at < v_before AND p_job.id NOT IN (SELECT * FROM pgrelay._excused_rows())) THEN 'is late'
    END;
END
$$;

-- Of these jobs, one that has not covered p_period from its own first period on. One that is in trouble comes first.
CREATE OR REPLACE FUNCTION pgrelay._unmet_requirement(p_names text[], p_period tstzrange) RETURNS TABLE (name text, trouble text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT n.name, pgrelay._why_not_covering(j, owed.time)
    FROM unnest(p_names) WITH ORDINALITY AS n (name, place), pgrelay._job_named(n.name) AS j,
         LATERAL (SELECT p_period * tstzrange(coalesce(
             pgrelay._first_period_at(j), ((pgrelay._latest_holder(n.name)).span).from_at), NULL) OFFSET 0) AS owed (time)
    WHERE NOT isempty(owed.time) AND NOT pgrelay._has_covered(n.name, owed.time)
    ORDER BY pgrelay._why_not_covering(j, owed.time) IS NULL, n.place LIMIT 1;
END
$$;
