-- What a step's SQL may call. Any role may, since a job can run as any: the backend says which run is meant.

-- The task that this backend is running: one that its batch has locked, or that of its lease. Raises unless the task is
-- in one of p_phases. _own_lease() also compares the backend's start time, so that another role cannot pass with a dead
-- backend's pid. That doubles the cost, so for a session that logged in as pgrelay the pid is enough.
-- pgspot: PS001, PS005, PS016 its callers have pinned the search_path, and every step would pay for doing it twice.
CREATE OR REPLACE FUNCTION pgrelay._own_task(p_function text, p_phases text[] DEFAULT NULL) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_row_id bigint;
    v_task pgrelay.queue;
BEGIN
    IF session_user = 'pgrelay' AND current_setting('pgrelay.task_id', true) <> '' THEN
        SELECT * INTO v_task FROM pgrelay._batched_task();
        IF v_task.options ->> 'phase' = ANY (coalesce(p_phases, '{work}')) THEN
            RETURN v_task;
        END IF;
    ELSIF session_user = 'pgrelay' THEN
        SELECT queue_id INTO v_row_id FROM pgrelay.lease
        WHERE run_id = nullif(current_setting('pgrelay.run_id', true), '')::bigint AND (worker_pid = pg_backend_pid()) IS TRUE;
    END IF;
    IF v_row_id IS NULL THEN
        v_row_id := (pgrelay._own_lease()).queue_id;
    END IF;
    SELECT * INTO v_task FROM pgrelay.queue WHERE id = v_row_id AND pgrelay._kind(queue) = 'task';
    IF NOT FOUND OR v_task.options ->> 'phase' <> ALL (p_phases) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('pgrelay.%s() cannot be called %s', p_function,
                             CASE WHEN FOUND THEN 'from this part of a step' ELSE 'outside a workflow''s step' END),
            HINT = 'From elsewhere, read pgrelay.workflow_runs and pgrelay.workflow_steps.';
    END IF;
    RETURN v_task;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._run_row_of(p_task pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run pgrelay.queue;
BEGIN
    SELECT * INTO v_run FROM pgrelay.queue WHERE id = (p_task.options -> 'run_row')::bigint;
    RETURN v_run;
END
$$;

-- Stores the answer of a condition or a list, in the task's own transaction: it is kept exactly when the task's effects are.
CREATE OR REPLACE FUNCTION pgrelay._hand_in(p_task pgrelay.queue, p_answer jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgrelay._workflow_answer VALUES (p_task.id, p_answer)
    ON CONFLICT (row_id) DO UPDATE SET answer = excluded.answer;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.input() RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_task pgrelay.queue := pgrelay._own_task('input');
BEGIN
    -- This is _input_of() written out, which spares every step two function calls.
    RETURN coalesce((SELECT value FROM pgrelay._workflow_value WHERE run_id = v_task.workflow_run_id AND task_id = 0),
                    (SELECT payload::jsonb FROM pgrelay.queue WHERE id = (v_task.options -> 'run_row')::bigint));
END
$$;
COMMENT ON FUNCTION pgrelay.input IS 'Inside a step, what start_workflow() was given for this run.';

-- pgspot: PS001, PS005 as for _own_task().
CREATE OR REPLACE FUNCTION pgrelay._item_of(p_task pgrelay.queue) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT value FROM pgrelay._workflow_item
            WHERE run_id = p_task.workflow_run_id AND list_id = (p_task.options ->> 'list_id')::bigint
              AND item = (p_task.options -> 'item')::integer);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.item() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_task pgrelay.queue := pgrelay._own_task('item');
BEGIN
    RETURN pgrelay._item_of(v_task);
END
$$;
COMMENT ON FUNCTION pgrelay.item IS 'Inside a step with p_for_each, the row that this run of it is for, as text.';

CREATE OR REPLACE FUNCTION pgrelay.output(p_step text) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_run pgrelay.queue := pgrelay._run_row_of(pgrelay._own_task('output'));
    v_number integer := (SELECT array_position(step_names, p_step) - 1 FROM pgrelay._workflow_graph
                         WHERE id = (v_run.options -> 'graph')::bigint);
    v_fan jsonb := v_run.options -> 'fans' -> v_number::text;
    v_letter text := substr(v_run.options ->> 'steps', v_number + 1, 1);
BEGIN
    IF v_number IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('this run has no step "%s"', left(p_step, 200)),
            HINT = 'Names are exact. pgrelay.workflow_steps lists them.';
    ELSIF v_letter = 'a' THEN  -- So a step's own SQL can read its signal.
        RETURN pgrelay._signal_value(v_run.workflow_run_id, v_run.options, v_number);
    ELSIF v_letter = 'w' THEN
        RETURN NULL;
    ELSIF v_fan IS NOT NULL THEN
        RETURN (SELECT coalesce(jsonb_agg(i.output ORDER BY i.place), '[]')
                FROM pgrelay._items_of(v_run.workflow_run_id, v_number, v_fan, false) AS i);
    END IF;
    RETURN (SELECT coalesce(pgrelay._value_of(r.run_id, r.task_id, r.output),
                            pgrelay._signal_value(r.run_id, v_run.options, v_number))
            FROM pgrelay._workflow_result AS r
            WHERE (r.run_id, r.step, r.item) = (v_run.workflow_run_id, v_number, 0) AND v_letter IN ('o', 's', 'e', 'c')
            ORDER BY r.round DESC, r.finished_at DESC LIMIT 1);
END
$$;
COMMENT ON FUNCTION pgrelay.output IS
    'Inside a step, the output of a step of this run that has ended. For one with p_for_each, an array of them.';

CREATE OR REPLACE FUNCTION pgrelay.set_output(p_output jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_task pgrelay.queue := pgrelay._own_task('set_output', '{work}');
BEGIN
    DELETE FROM pgrelay._workflow_value WHERE run_id = v_task.workflow_run_id AND task_id = v_task.id;
    PERFORM pgrelay._keep_value('the output', v_task.workflow_run_id, v_task.id, p_output);
END
$$;
COMMENT ON FUNCTION pgrelay.set_output IS 'Inside a step, sets its output, which commits with the step''s own effects.';

-- Stores what a task sent back with its result: a Python task's return value, or the answer of a condition or a list that
-- ran elsewhere. A value that cannot be stored must not fail the whole poll, so this returns the error's message.
CREATE OR REPLACE FUNCTION pgrelay._keep_returned(p_task_id bigint, p_output text) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_task pgrelay.queue := (SELECT q FROM pgrelay.queue AS q WHERE q.id = p_task_id);
BEGIN
    IF v_task.options ->> 'phase' = 'work' THEN
        PERFORM pgrelay._keep_value('the output', v_task.workflow_run_id, v_task.id, p_output::jsonb)
        WHERE p_output <> 'null';  -- A task that returns None leaves the step's output as it is.
    ELSE
        PERFORM pgrelay._keep_answer(v_task, p_output::jsonb);
    END IF;
    RETURN NULL;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    RETURN SQLERRM;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._answer_condition(p_holds boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM pgrelay._hand_in(pgrelay._own_task('_answer_condition', '{when,wait_for}'), to_jsonb(p_holds));
END
$$;

-- A row of a p_for_each, as its query gives it. p_list_bytes counts it and the rows before it.
CREATE OR REPLACE FUNCTION pgrelay._checked_item(p_value text, p_list_bytes bigint) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(p_value) > 65536 THEN
        RAISE invalid_parameter_value USING HINT = 'List keys, not the data itself.',
            MESSAGE = format('a row has %s bytes; the limit is 64 KiB', octet_length(p_value));
    ELSIF p_list_bytes > 67108864 THEN
        RAISE invalid_parameter_value USING HINT = 'List keys, not the data itself.',
            MESSAGE = 'the query gives more than the limit of 64 MiB';
    END IF;
    RETURN p_value;
END
$$;

-- Lists the rows of a p_for_each, without those that an earlier round has done. With NULL, they are the rows that
-- the last round listed. A custom plan would hold copies of them all.
CREATE OR REPLACE FUNCTION pgrelay._keep_list(p_task pgrelay.queue, p_values text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = on SET enable_hashjoin = on SET enable_mergejoin = on AS $$
DECLARE
    v_step integer := p_task.options -> 'step';
    v_fan jsonb := (pgrelay._run_row_of(p_task)).options -> 'fans' -> v_step::text;
    v_list_id bigint := nextval('pgrelay.log_id_seq');
    v_length bigint;
    v_longest integer;
BEGIN
    IF cardinality(p_values) > 100000 THEN
        PERFORM pgrelay._reject('the query gives more than the limit of 100,000 rows', 'Let each row stand for a batch.');
    END IF;
    -- Any task of this phase may call _list_items(), with rows that _checked_item() has not seen.
    PERFORM pgrelay._checked_item(value, sum(octet_length(value)) OVER (ROWS UNBOUNDED PRECEDING)) IS NULL,
            pgrelay._check_encoding(value)
    FROM unnest(p_values) AS value;

    WITH earlier AS (SELECT * FROM pgrelay._items_of(p_task.workflow_run_id, v_step, v_fan, false)),
    -- Of equal values, as many are left out as have succeeded. Those have no position here.
    listed AS (
        SELECT *, count(position) OVER equals AS nth, count(*) FILTER (WHERE position IS NULL) OVER equals AS done
        FROM (SELECT * FROM unnest(p_values) WITH ORDINALITY
              UNION ALL SELECT value, NULL FROM earlier WHERE status = 'ok') AS v (value, position)
        WINDOW equals AS (PARTITION BY value COLLATE "C" ORDER BY position NULLS FIRST)),
    remaining AS (
        SELECT place AS position, attempt, value FROM earlier WHERE p_values IS NULL AND status <> 'ok'
        UNION ALL
        SELECT position, 0, value FROM listed WHERE nth > done),
    kept AS (
        INSERT INTO pgrelay._workflow_item (run_id, list_id, item, position, earlier_attempts, value)
        SELECT p_task.workflow_run_id, v_list_id, row_number() OVER (ORDER BY position), * FROM remaining
        RETURNING octet_length(value) AS bytes)
    SELECT count(*), coalesce(max(bytes), 0) INTO v_length, v_longest FROM kept;
    PERFORM pgrelay._hand_in(p_task, jsonb_build_array(v_list_id, v_length, v_longest));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._list_items(p_values text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM pgrelay._keep_list(pgrelay._own_task('_list_items', '{for_each}'), p_values);
END
$$;

-- What a condition or a list selected elsewhere. A list is null to be taken from the last round, and false if too long.
CREATE OR REPLACE FUNCTION pgrelay._keep_answer(p_task pgrelay.queue, p_answer jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_task.options ->> 'phase' <> 'for_each' THEN
        PERFORM pgrelay._hand_in(p_task, p_answer);
    ELSIF p_answer = 'null' THEN
        PERFORM pgrelay._keep_list(p_task, NULL);
    ELSIF p_answer = 'false' OR p_answer -> 10000 IS NOT NULL THEN
        PERFORM pgrelay._reject('in another database, a query may give 10,000 rows and 1 MiB at most', '');
    ELSE
        PERFORM pgrelay._keep_list(p_task, ARRAY(SELECT jsonb_array_elements_text(p_answer)));
    END IF;
END
$$;
