-- Queueing the row of a run. It carries its own copy of the job's role and settings, which its tasks take from it,
-- so a run goes on as it began whatever becomes of the job.

-- Queues a run that waits for room, and returns its id. p_state has its cause, or all that it is to resume from.
CREATE OR REPLACE FUNCTION pgrelay._queue_run(
    p_job pgrelay.queue, p_state jsonb, p_scheduled_for timestamptz, p_period pgrelay._period DEFAULT NULL,
    p_input jsonb DEFAULT NULL, p_run_id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run pgrelay.queue;
BEGIN
    v_run.workflow_id := p_job.id;
    v_run.workflow_run_id := coalesce(p_run_id, nextval('pgrelay.log_id_seq'));
    v_run.run_as := p_job.run_as;
    v_run.login := p_job.login;
    v_run.settings := p_job.settings;
    v_run.timeout := p_job.timeout;
    v_run.max_retries := p_job.max_retries;
    v_run.log_mode := p_job.log_mode;
    PERFORM pgrelay._enqueue(
        'pg_relay.workflow', p_job.owner, p_job.by_admin, p_input::text, clock_timestamp(), p_track := 'inline',
        p_concurrency_key := p_job.concurrency_key, p_node_id := p_job.node_id, p_scheduled_for := p_scheduled_for,
        p_period := p_period, p_job := v_run, p_options := jsonb_build_object(
            'graph', p_job.options -> 'graph', 'name', p_job.job_name, 'round', 1)
            || p_state || jsonb_build_object(
                'atomic_steps', p_job.options ? 'atomic', 'role_default_steps', p_job.options ? 'role_defaults',
                'batch_steps', p_job.options ? 'batch', 'place', jsonb_build_array(p_job.options -> 'server', p_job.database)));
    RETURN v_run.workflow_run_id;
END
$$;

-- Queues word of tasks that have ended, for a later claim. p_row is their run's row, or one of them.
CREATE OR REPLACE FUNCTION pgrelay._queue_report(p_row pgrelay.queue, p_options jsonb, p_payload text, p_run_at timestamptz)
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_report pgrelay.queue;
BEGIN
    v_report.workflow_run_id := p_row.workflow_run_id;
    PERFORM pgrelay._enqueue(
        'pg_relay.workflow', p_row.owner, p_row.by_admin, p_payload, p_run_at, p_track := 'inline',
        p_node_id := p_row.node_id, p_job := v_report,
        p_options := p_options || jsonb_build_object('graph', p_row.options -> 'graph', 'name', p_row.options -> 'name'));
END
$$;

-- Stores a task's output, or with task 0 a run's input. The poll reads it for a summary, and must not run out of stack.
CREATE OR REPLACE FUNCTION pgrelay._keep_value(p_what text, p_run_id bigint, p_task_id bigint, p_value jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_size(p_what, p_value::text);
    IF p_value @? 'strict $.**{101}' THEN
        PERFORM pgrelay._reject(format('%s is nested deeper than the limit of 100 levels', p_what),
                                'Keep it in a table, and pass its key.');
    END IF;
    INSERT INTO pgrelay._workflow_value (run_id, task_id, value) VALUES (p_run_id, p_task_id, p_value);
END
$$;

-- The input of the run that has this row.
CREATE OR REPLACE FUNCTION pgrelay._input_of(p_run_row bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT pgrelay._value_of(r.workflow_run_id, 0, r.payload::jsonb) FROM pgrelay.queue AS r WHERE r.id = p_run_row);
END
$$;

-- The payload of a channel's step that has none. The input and outputs are left out if they would not fit.
-- The poll builds it, so they are measured first, and only a short summary is indented, which can multiply its size.
CREATE OR REPLACE FUNCTION pgrelay._summary_of(p_run pgrelay.queue) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_summary jsonb;
    v_with_values boolean;
    v_graph_id bigint := p_run.options -> 'graph';
    v_input jsonb := pgrelay._value_of(p_run.workflow_run_id, 0, p_run.payload::jsonb);
    v_value_bytes bigint := coalesce(octet_length(v_input::text), 0);
    v_output jsonb;
BEGIN
    FOR v_output IN SELECT output FROM pgrelay._steps_of(p_run.workflow_run_id, v_graph_id, p_run.options) LOOP
        v_value_bytes := v_value_bytes + coalesce(octet_length(v_output::text), 0);
        EXIT WHEN v_value_bytes > 1048576;
    END LOOP;
    FOREACH v_with_values IN ARRAY ARRAY[v_value_bytes <= 1048576, false] LOOP
        SELECT jsonb_build_object(
            'workflow', p_run.options -> 'name', 'run_id', p_run.workflow_run_id,
            'status', CASE WHEN p_run.options ? 'failure' THEN 'error' ELSE 'ok' END,
            'text', format('Workflow "%s", run %s: %s', p_run.options ->> 'name', p_run.workflow_run_id,
                           coalesce(p_run.options #>> '{failure,0}', 'no step has failed.')),
            'period', CASE WHEN (p_run.period).is_fixed THEN jsonb_build_object(
                'from', (p_run.period).from_at, 'to', (p_run.period).to_at) END,
            'input', CASE WHEN v_with_values THEN v_input END,
            'steps', jsonb_agg(jsonb_build_object(
                'step', s.step, 'status', s.status, 'started_at', s.started_at, 'finished_at', s.finished_at,
                'message', left(s.message, 100 + 400 * v_with_values::integer),
                'output', CASE WHEN v_with_values THEN s.output END) ORDER BY s.number))
        INTO v_summary
        FROM pgrelay._steps_of(p_run.workflow_run_id, v_graph_id, p_run.options) AS s;
        EXIT WHEN octet_length(v_summary::text) <= 1048576;
    END LOOP;
    IF octet_length(v_summary::text) <= 65536 THEN
        IF octet_length(jsonb_pretty(v_summary)) <= 1048576 THEN
            RETURN jsonb_pretty(v_summary);
        END IF;
    END IF;
    RETURN v_summary::text;
END
$$;

-- The summary as that channel takes it, and the options of its row. An email has it in prose.
CREATE OR REPLACE FUNCTION pgrelay._summary_for(p_run pgrelay.queue, p_channel text, OUT payload text, OUT options jsonb)
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel := (SELECT c FROM pgrelay.channel AS c WHERE c.name = p_channel);
    v_summary jsonb;
BEGIN
    payload := pgrelay._summary_of(p_run);
    IF v_channel.action_type = 'notify' THEN
        v_summary := payload;
        options := jsonb_build_object('subject', format(
            '%s: workflow %s (%s)', CASE v_summary ->> 'status' WHEN 'ok' THEN 'Summary' ELSE 'Failed' END,
            v_summary ->> 'workflow', pgrelay._this_database()));
        SELECT concat_ws(
            E'\n\n', v_summary ->> 'text',
            'Period: ' || (v_summary #>> '{period,from}') || ' to ' || (v_summary #>> '{period,to}'),
            'Input: ' || left(v_summary ->> 'input', 500),
            string_agg(concat_ws(E'\n    ', format('%s: %s', s.step ->> 'step', s.step ->> 'status'),
                                 s.step ->> 'message', 'Output: ' || left(s.step ->> 'output', 500)),
                       E'\n' ORDER BY s.number),
            format(E'It runs in database %s.\n', pgrelay._this_database()))
        INTO payload
        FROM jsonb_array_elements(v_summary -> 'steps') WITH ORDINALITY AS s (step, number);
    END IF;
    payload := pgrelay._payload_saying(v_channel, payload);
END
$$;
