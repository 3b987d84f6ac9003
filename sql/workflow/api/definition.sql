-- Registering a workflow. plpy/pg_relay_server/workflow explains how it runs.

CREATE OR REPLACE FUNCTION pgrelay._ask_workflows(p_what text, p_arguments jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_reply jsonb := pgrelay._dispatch('workflow', jsonb_build_object('what', p_what, 'arguments', p_arguments)::text);
BEGIN
    IF v_reply ? 'refusal' THEN
        PERFORM pgrelay._reject(v_reply ->> 'refusal', v_reply ->> 'hint');
    END IF;
    RETURN v_reply -> 'answer';
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.step(
    p_name text, p_payload text DEFAULT NULL, p_channel text DEFAULT NULL, p_after text[] DEFAULT NULL,
    p_when text DEFAULT NULL, p_wait_for text DEFAULT NULL, p_for_each text DEFAULT NULL,
    p_max_parallel integer DEFAULT 1, p_always boolean DEFAULT false, p_atomic boolean DEFAULT false,
    p_timeout interval DEFAULT NULL, p_max_retries integer DEFAULT NULL,
    p_signal text DEFAULT NULL, p_senders text[] DEFAULT NULL, p_delay interval DEFAULT NULL,
    p_on_rows text DEFAULT NULL, p_fail_on_rows boolean DEFAULT false,
    p_server text DEFAULT NULL, p_database text DEFAULT NULL, p_databases text DEFAULT NULL,
    p_batch boolean DEFAULT NULL
) RETURNS jsonb
LANGUAGE sql STABLE SET intervalstyle = postgres_verbose
RETURN jsonb_strip_nulls(jsonb_build_object(
    'batch', p_batch,
    'name', p_name, 'payload', p_payload, 'channel', p_channel, 'after', p_after, 'when', p_when,
    'wait_for', p_wait_for, 'for_each', p_for_each, 'max_parallel', nullif(p_max_parallel, 1),
    'always', nullif(p_always, false), 'atomic', nullif(p_atomic, false), 'timeout', ltrim(p_timeout::text, '@ '),
    'max_retries', p_max_retries,
    'signal', p_signal, 'senders', p_senders, 'delay', ltrim(p_delay::text, '@ '),
    'on_rows', p_on_rows, 'fail_on_rows', nullif(p_fail_on_rows, false),
    'server', p_server, 'database', p_database, 'databases', p_databases));
COMMENT ON FUNCTION pgrelay.step IS 'Describes one step for schedule_workflow(). Without p_after it follows the one before it.';

-- What the database must say about a step. Each refusal is raised again with the step's name.
CREATE OR REPLACE FUNCTION pgrelay._check_step(p_job pgrelay.queue, p_step jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel;
    v_command text;
    v_hint text;
BEGIN
    PERFORM pgrelay._check_size('p_' || key, p_step ->> key) FROM unnest('{payload,when,wait_for,for_each}'::text[]) AS key;
    PERFORM pgrelay._check_duration('p_' || key, (p_step ->> key)::interval) FROM unnest('{timeout,delay}'::text[]) AS key;
    PERFORM pgrelay._check_name('the signal''s name', p_step ->> 'signal') WHERE p_step ? 'signal';
    PERFORM pgrelay._check_role(jsonb_array_elements_text(p_step -> 'senders'));
    PERFORM pgrelay._channel_for(p_job.owner, p_step ->> 'on_rows') WHERE p_step ? 'on_rows';
    PERFORM pgrelay._refuse_row_options(p_step, 'to a step that has no SQL of its own')
    WHERE p_step ? 'channel' OR NOT p_step ?| '{payload,for_each}';
    PERFORM pgrelay._check_name('p_databases', p_step ->> 'databases') WHERE p_step ? 'databases';
    PERFORM pgrelay._check_place(p_job, coalesce(p_step ->> 'server', p_job.options ->> 'server'), p_step ->> 'database')
    WHERE p_step ?| '{server,database}';
    IF p_step ? 'channel' THEN
        v_channel := pgrelay._channel_for(p_job.owner, p_step ->> 'channel');
        IF p_step ? 'payload' OR NOT p_step ?| '{for_each,databases}' THEN
            PERFORM pgrelay._check_payload(v_channel, p_step ->> 'payload');
        END IF;
    ELSIF p_step ? 'atomic' OR p_job.options ? 'atomic' THEN
        v_command := pgrelay._controls_transaction(p_step ->> 'payload');
        PERFORM pgrelay._reject(format('its SQL has its own %s, which p_atomic does not allow', v_command),
                                'Take it out: p_atomic puts all of the SQL in one transaction.')
        WHERE v_command IS NOT NULL;
    END IF;
EXCEPTION WHEN data_exception OR undefined_object OR insufficient_privilege OR invalid_catalog_name THEN
    GET STACKED DIAGNOSTICS v_hint = PG_EXCEPTION_HINT;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('step "%s": %s', p_step ->> 'name', SQLERRM), HINT = v_hint;
END
$$;

-- _checked_job() calls this for a job with a graph. Its own row takes no session and no key: its steps do.
CREATE OR REPLACE FUNCTION pgrelay._checked_workflow(p_job pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_place(p_job, p_job.options ->> 'server', p_job.database);
    IF num_nonnulls(p_job.payload, p_job.channel) > 0 THEN
        PERFORM pgrelay._reject(format('workflow "%s" has steps, and no payload or channel of its own', p_job.job_name),
                                'To change a step, call pgrelay.schedule_workflow() again.');
    ELSIF (p_job.options -> 'max_runs')::integer > 10000 THEN
        PERFORM pgrelay._reject(format('p_max_runs %s is out of range', p_job.options -> 'max_runs'),
                                'It must be 1 to 10000.');
    ELSIF p_job.options ? 'max_runs' AND NOT p_job.options ? 'catch_up'
          AND (pgrelay._spec_facts(p_job.spec)).form <> 'manual' THEN
        PERFORM pgrelay._reject('p_max_runs above 1 needs p_catch_up, unless the spec is "manual"',
                                'Runs that overlap each need an occurrence of their own. Add p_catch_up := true.');
    ELSIF jsonb_array_length(p_job.options -> 'inputs') > 100 THEN
        PERFORM pgrelay._reject('p_inputs has more than the limit of 100 keys', 'Name only those that a person must give.');
    ELSIF p_job.options -> 'inputs' <> '[]' AND (pgrelay._spec_facts(p_job.spec)).form <> 'manual' THEN
        PERFORM pgrelay._reject('p_inputs needs the spec "manual"', 'A run that the schedule starts has no input.');
    ELSIF EXISTS (SELECT FROM pgrelay.lease WHERE job_name = p_job.job_name) THEN
        RAISE object_in_use USING
            MESSAGE = format('job "%s" is running, so it cannot become a workflow yet', p_job.job_name),
            HINT = 'Let that run finish, or call pgrelay.stop_job().';
    END IF;
    PERFORM pgrelay._refuse_row_options(p_job.options, 'to a workflow as a whole');
    PERFORM pgrelay._check_step(p_job, step)
    FROM pgrelay._workflow_graph AS g, jsonb_array_elements(g.steps) AS step WHERE g.id = (p_job.options -> 'graph')::bigint;
    p_job.channel := 'pg_relay.workflow';
    p_job.track := 'inline';
    p_job.detached := true;
    p_job.pinned := false;
    p_job.key_hash := NULL;
    RETURN pgrelay._with_role(p_job);
END
$$;

-- The id of a graph with these steps: p_graph_id if that has them already.
CREATE OR REPLACE FUNCTION pgrelay._store_graph(p_name text, p_steps jsonb, p_graph_id bigint) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgrelay._workflow_graph WHERE id = p_graph_id AND steps = p_steps) THEN
        INSERT INTO pgrelay._workflow_graph (name, step_names, steps)
        VALUES (p_name, ARRAY(SELECT jsonb_array_elements(p_steps) ->> 'name'), p_steps)
        RETURNING id INTO p_graph_id;
    END IF;
    RETURN p_graph_id;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.schedule_workflow(
    p_name text, p_spec text, p_steps jsonb[], p_max_runs integer DEFAULT 1,
    p_expire_at timestamptz DEFAULT NULL, p_detached boolean DEFAULT true, p_run_as text DEFAULT NULL,
    p_timeout interval DEFAULT NULL, p_timezone text DEFAULT NULL, p_start_at timestamptz DEFAULT NULL,
    p_max_lateness interval DEFAULT NULL, p_max_retries integer DEFAULT NULL, p_concurrency_key text DEFAULT NULL,
    p_settings jsonb DEFAULT NULL, p_database text DEFAULT NULL, p_login boolean DEFAULT false,
    p_on_failure text DEFAULT NULL, p_log text DEFAULT 'all', p_node text DEFAULT NULL,
    p_atomic boolean DEFAULT false, p_jitter interval DEFAULT NULL, p_slow_after interval DEFAULT NULL,
    p_on_success text DEFAULT NULL, p_catch_up boolean DEFAULT false, p_role_defaults boolean DEFAULT false,
    p_inputs text[] DEFAULT NULL,
    p_window text DEFAULT NULL, p_delay interval DEFAULT NULL, p_server text DEFAULT NULL,
    p_batch boolean DEFAULT false,
    p_settle boolean DEFAULT true, p_requires text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._new_job(p_name, p_spec);
    v_steps jsonb := coalesce(to_jsonb(p_steps), '[]');
BEGIN
    PERFORM pgrelay._check_name('the job name', p_name), pgrelay._check_spec_is_given(p_spec);
    IF octet_length(v_steps::text) > 16777216 THEN
        PERFORM pgrelay._reject(format('the steps have %s bytes; the limit is 16 MiB', octet_length(v_steps::text)),
                                'Keep the SQL in functions, and call them.');
    END IF;
    PERFORM pgrelay._check_encoding(v_steps::text);
    v_job.options := jsonb_build_object('graph', pgrelay._store_graph(
        p_name, pgrelay._ask_workflows('check', jsonb_build_object('given', v_steps)),
        ((pgrelay._managed_job(p_name)).options -> 'graph')::bigint));

    -- The two channels come with the first workflow. Only a claimer that knows of workflows is offered their rows.
    INSERT INTO pgrelay.channel (name, action_type, senders, options)
    SELECT name, 'adhoc', '{}', '{"needs": "workflow"}' FROM unnest('{pg_relay.workflow,pg_relay.step}'::text[]) AS c (name)
    WHERE NOT EXISTS (SELECT FROM pgrelay.channel WHERE name = c.name)
    ON CONFLICT DO NOTHING;

    v_job.id := pgrelay._register_job(v_job, jsonb_build_object(
        'max_runs', p_max_runs, 'expire_at', p_expire_at, 'detached', true, 'run_as', p_run_as, 'timeout', p_timeout,
        'timezone', p_timezone, 'start_at', p_start_at, 'max_lateness', p_max_lateness, 'max_retries', p_max_retries,
        'concurrency_key', p_concurrency_key, 'settings', p_settings, 'database', p_database, 'login', p_login,
        'on_failure', p_on_failure, 'log', p_log, 'node', p_node, 'atomic', p_atomic, 'jitter', p_jitter, 'batch', p_batch,
        'slow_after', p_slow_after, 'on_success', p_on_success, 'catch_up', p_catch_up,
        'role_defaults', p_role_defaults,
        'window', p_window, 'delay', p_delay, 'settle', p_settle, 'requires', p_requires,
        'inputs', p_inputs, 'server', p_server));

    -- Runs of one name share its room, so those that an unscheduled namesake left behind become this job's.
    UPDATE pgrelay.queue SET workflow_id = v_job.id, run_at = now()
    WHERE pgrelay._is_workflow_run(queue) AND workflow_id <> v_job.id AND options ->> 'name' = p_name
      AND owner = v_job.owner AND node_id = pgrelay._this_node();
    RETURN v_job.id;
END
$$;
COMMENT ON FUNCTION pgrelay.schedule_workflow IS
    'Registers a job with steps, or updates the one with that name, and returns its id.';

-- The workflows with a step that gives this name to one of these options, as they are registered or in a run.
CREATE OR REPLACE FUNCTION pgrelay._workflows_with_step(p_options text[], p_name text) RETURNS text[]
LANGUAGE sql STABLE
RETURN (SELECT array_agg(DISTINCT g.name::text) FROM pgrelay._workflow_graph AS g
        WHERE g.steps @> ANY (SELECT jsonb_build_array(jsonb_build_object(key, p_name)) FROM unnest(p_options) AS key)
          AND g.id IN (
            SELECT (q.options -> 'graph')::bigint FROM pgrelay.queue AS q
            WHERE q.channel = 'pg_relay.workflow' AND q.resolved_at IS NULL));
