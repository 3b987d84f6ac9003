-- What `running` and `problems` say of workflows. A run has no lease, so core's sources do not see it.

-- As in: waits for signal "approve". Signals come first, as they wait for a person. NULL if it waits for nothing.
CREATE OR REPLACE FUNCTION pgrelay._spell_waits(p_state jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN p_state ? 'gave_way' AND NOT p_state ? 'is_idle' THEN 'waits for an earlier run to make room' ELSE (
    SELECT 'waits ' || string_agg(CASE wait ->> 'phase'
        WHEN 'signal' THEN format('for signal "%s"', wait ->> 'signal')
        WHEN 'delay' THEN 'until ' || to_char(pgrelay._from_micros((wait -> 'until_us')::bigint), 'YYYY-MM-DD HH24:MI:SS TZ')
        ELSE 'for its condition' END, ' and ')
    FROM (SELECT value FROM jsonb_each(p_state -> 'waits') ORDER BY value ->> 'phase' <> 'signal', key LIMIT 5) AS w (wait)) END;

-- As in: 2 of 6 steps done, at "sales", "customers".
CREATE OR REPLACE FUNCTION pgrelay._spell_progress(p_state jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT format('%s of %s steps done', count(*) FILTER (WHERE s.letter NOT IN ('w', 'a')), count(*))
           || coalesce(', at ' || array_to_string((array_agg('"' || s.name || '"') FILTER (WHERE s.letter = 'a'))[:5], ', '), '')
           || coalesce('; ' || pgrelay._spell_waits(p_state), '')
    FROM pgrelay._workflow_graph AS g,
         unnest(g.step_names, string_to_array(p_state ->> 'steps', NULL)) AS s (name, letter)
    WHERE g.id = (p_state -> 'graph')::bigint);

-- When a run would have started, had it never rested.
CREATE OR REPLACE FUNCTION pgrelay._working_since(p_run pgrelay.queue) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN p_run.first_run_at + coalesce((p_run.options -> 'rested_us')::float8, 0) * interval '1 microsecond';

-- Of each workflow, only the run that has worked longest is looked at: waiting for a signal or a delay does not count.
-- A workflow that catches up is also overdue while it is behind.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_slow_workflows(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_run pgrelay.queue;
    v_job pgrelay.queue;
    v_job_id bigint := 0;
    v_since timestamptz;
    v_is_held boolean;
    v_usual interval;
    v_limit interval;
    v_blocker integer;
BEGIN
    LOOP
        SELECT * INTO v_run FROM pgrelay.queue WHERE workflow_id > v_job_id ORDER BY workflow_id, first_run_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        v_job_id := v_run.workflow_id;
        CONTINUE WHEN v_run.first_run_at IS NULL OR v_run.node_id <> pgrelay._this_node() OR v_run.owner <> p_owner;
        SELECT * INTO v_job FROM pgrelay.queue WHERE id = v_run.workflow_id;
        v_is_held := EXISTS (SELECT FROM pgrelay.queue AS t WHERE t.workflow_run_id = v_run.workflow_run_id AND pgrelay._is_held(t));
        IF v_job.options ? 'catch_up' AND v_job.run_id = 0 AND v_job.run_at < v_now - pgrelay._late_after()
           AND v_job.resolution IS NULL AND NOT v_job.paused AND NOT pgrelay._all_paused() AND NOT v_is_held
           AND v_job.id NOT IN (SELECT * FROM pgrelay._excused_rows()) THEN
            RETURN QUERY SELECT
                'overdue', v_job.job_name::text, 'problem', v_job.run_at,
                format('Workflow "%s" is late by %s: it has fallen behind, and its next run waits for room.',
                       v_job.job_name, pgrelay._spell_duration(v_now - v_job.run_at)),
                'If the gap grows, make its runs quicker, or raise p_max_runs.',
                pgrelay._owning_user(v_job.owner, v_job.by_admin), NULL, NULL, NULL;
        END IF;
        CONTINUE WHEN v_job.options ? 'slow_after' IS NOT TRUE
            AND (v_is_held OR v_run.first_run_at > v_now - pgrelay._least_slow_after());
        IF v_run.options ?| '{resting_since_us,rested_us}' THEN
            SELECT * INTO v_run FROM pgrelay.queue
            WHERE workflow_id = v_job_id AND first_run_at IS NOT NULL AND NOT options ? 'resting_since_us'
            ORDER BY pgrelay._working_since(queue) LIMIT 1;
            CONTINUE WHEN NOT FOUND;
        END IF;
        v_since := pgrelay._working_since(v_run);
        v_usual := pgrelay._usual_duration(v_job.job_name, v_job.id);
        v_limit := pgrelay._slow_after(v_job, v_usual);
        CONTINUE WHEN v_since + v_limit >= v_now;

        SELECT min(pgrelay._root_blocker(pgrelay._executing_pid(l))) INTO v_blocker
        FROM pgrelay.queue AS q JOIN pgrelay.lease AS l ON l.run_id = q.run_id
        WHERE q.workflow_run_id = v_run.workflow_run_id;
        RETURN QUERY SELECT
            'slow', v_run.options ->> 'name', pgrelay._severity_of_slow(v_job, v_run.scheduled_for),
            v_since + v_limit,
            concat(format('Run %s of workflow "%s" has lasted %s', v_run.workflow_run_id, v_run.options ->> 'name',
                          pgrelay._spell_duration(v_now - v_since)),
                   ', and one usually takes ' || pgrelay._spell_duration(v_usual),
                   ': ', pgrelay._spell_progress(v_run.options), '.',
                   ' It waits for a lock held by ' || pgrelay._spell_backend(v_blocker) || '.'),
            coalesce(pgrelay._how_to_end(v_blocker), format(
                'pgrelay.workflow_steps shows what it waits for. If this is normal, set p_slow_after. To end it, run '
                'SELECT pgrelay.cancel_workflow(%s);', v_run.workflow_run_id)),
            pgrelay._owning_user(v_run.owner, v_run.by_admin), NULL, NULL, NULL;
    END LOOP;
END
$$;

-- Workflows with something due for over a minute, and no step at work. Steps on users' channels are left to the
-- problems of those channels. A line has the rows of one workflow, so only its head is read.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_late_steps(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH late AS MATERIALIZED (
        SELECT DISTINCT ON (q.name) q.*
        FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._due_lines(c.name) AS head
        CROSS JOIN LATERAL (
            SELECT id, run_at, options ->> 'name' AS name, options ->> 'step_name' AS step, workflow_run_id,
                   pgrelay._owning_user(owner, by_admin) AS owner
            FROM pgrelay.queue WHERE id = head.id AND run_at < v_now - pgrelay._late_after() LIMIT 1) AS q
        WHERE c.name IN ('pg_relay.workflow', 'pg_relay.step') AND NOT c.paused AND NOT pgrelay._all_paused()
          AND q.id NOT IN (SELECT * FROM pgrelay._excused_rows()) AND q.name IS NOT NULL AND (p_owner IS NULL OR q.owner = p_owner)
        ORDER BY q.name, q.run_at),
    at_work AS MATERIALIZED (
        SELECT q.options ->> 'name' AS name FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id
        WHERE pgrelay._kind(q) = 'task' AND pgrelay._lease_status(l) = 'running'),
    general AS MATERIALIZED (SELECT * FROM pgrelay._why_nothing_starts())
    SELECT 'overdue', s.name, 'problem', s.run_at,
           format('%s %s of workflow "%s" is late by %s: %s.', coalesce('Step "' || s.step || '" in run', 'Run'),
                  s.workflow_run_id, s.name, pgrelay._spell_duration(v_now - s.run_at),
                  coalesce((SELECT cause FROM general), why.cause)),
           coalesce((SELECT hint FROM general), why.hint), s.owner, NULL, NULL, NULL
    FROM late AS s CROSS JOIN LATERAL pgrelay._why_waiting(s.id) AS why
    WHERE NOT EXISTS (SELECT FROM at_work AS w WHERE w.name = s.name);
END
$$;
