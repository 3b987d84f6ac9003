-- Signals. One is kept in its run's state under the lock of the run's row, so no pass can miss it. workflow/policy/waits.py
-- explains that state.

CREATE OR REPLACE FUNCTION pgrelay._may_signal(p_owner text, p_by_admin boolean, p_step jsonb) RETURNS boolean
LANGUAGE sql STABLE
RETURN pgrelay._caller_manages(p_owner, p_by_admin)
    OR pgrelay._may_send(pgrelay._caller(), ARRAY(SELECT jsonb_array_elements_text(p_step -> 'senders')));

-- The number of the step of a run that waits for this signal, if the caller may send it.
CREATE OR REPLACE FUNCTION pgrelay._step_to_signal(p_run_id bigint, p_signal text) RETURNS integer
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_step record;
    v_known text[];
BEGIN
    FOR v_step IN
        SELECT s.place - 1 AS number, s.step ->> 'signal' AS signal, pgrelay._may_signal(r.owner, r.by_admin, s.step) AS may_send
        FROM pgrelay._workflow_state AS r JOIN pgrelay._workflow_graph AS g ON g.id = r.graph_id,
             jsonb_array_elements(g.steps) WITH ORDINALITY AS s (step, place)
        WHERE r.run_id = p_run_id AND s.step ? 'signal'
    LOOP
        IF v_step.signal = p_signal AND v_step.may_send THEN
            RETURN v_step.number;
        ELSIF v_step.signal = p_signal THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role "%s" may not send signal "%s" to workflow run %s', pgrelay._caller(), p_signal, p_run_id),
                HINT = 'The workflow''s owner, admins and the roles in the step''s p_senders may.';
        ELSIF v_step.may_send THEN
            v_known := v_known || format('"%s"', v_step.signal);
        END IF;
    END LOOP;
    RAISE undefined_object USING
        MESSAGE = format('there is no workflow run %s that takes signal "%s"', p_run_id, left(p_signal, 200)),
        HINT = coalesce('That run takes ' || array_to_string(v_known[:20], ', ') || '.',
                        'Use a run_id and a signal from pgrelay.workflow_steps.');
END
$$;

-- Whether a step has ended or timed out. A signal kept after that would become the output of a step that never took it.
-- A blocked step has yet to begin, in the run's next round.
CREATE OR REPLACE FUNCTION pgrelay._is_past_its_signal(p_state jsonb, p_step text) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN (substr(p_state ->> 'steps', p_step::integer + 1, 1) NOT IN ('w', 'a', 'b')
        OR (p_state -> 'waits' -> p_step ? 'signal'
            AND (p_state -> 'waits' -> p_step -> 'until_us')::bigint <= pgrelay._to_micros(clock_timestamp()))) IS TRUE;

CREATE OR REPLACE FUNCTION pgrelay.signal_workflow(p_run_id bigint, p_signal text, p_value jsonb DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    -- The check comes before the lock, so that nobody can hold up another role's run by naming it.
    v_step text := pgrelay._step_to_signal(p_run_id, p_signal);
    v_run pgrelay.queue;
    v_sent jsonb;
BEGIN
    SELECT * INTO v_run FROM pgrelay.queue WHERE workflow_run_id = p_run_id AND workflow_id IS NOT NULL FOR UPDATE;
    SELECT state -> 'signals' -> v_step INTO v_sent FROM pgrelay._workflow_state WHERE run_id = p_run_id;
    IF v_sent IS NOT NULL THEN
        IF pgrelay._value_of(p_run_id, (v_sent -> 'id')::bigint, NULL) IS DISTINCT FROM p_value THEN
            PERFORM pgrelay._refuse_state(
                format('role "%s" has already sent signal "%s" to workflow run %s, with another value',
                       v_sent ->> 'by', p_signal, p_run_id),
                'The first one counts. To be asked again, resume the run with that step in p_from.');
        END IF;
        RETURN false;
    ELSIF v_run.id IS NULL OR v_run.options ? 'stop' THEN
        PERFORM pgrelay._refuse_state(format('workflow run %s is over', p_run_id),
                                      'Resume it with pgrelay.retry_workflow(), and send the signal again.');
    ELSIF pgrelay._is_past_its_signal(v_run.options, v_step) THEN
        PERFORM pgrelay._refuse_state(
            format('workflow run %s no longer waits for signal "%s"', p_run_id, p_signal),
            'pgrelay.workflow_steps shows how its step ended. A resumed run takes the signal if it does that step again.');
    END IF;
    PERFORM pgrelay._require_home(v_run);
    v_sent := jsonb_build_object(
        'id', nextval('pgrelay.log_id_seq'), 'by', pgrelay._caller(), 'at_us', pgrelay._to_micros(clock_timestamp()));
    PERFORM pgrelay._keep_value('the signal''s value', p_run_id, (v_sent -> 'id')::bigint, p_value) WHERE p_value IS NOT NULL;
    UPDATE pgrelay.queue SET
        options = jsonb_set(options, '{signals}', coalesce(options -> 'signals', '{}') || jsonb_build_object(v_step, v_sent)),
        run_at = least(run_at, CASE WHEN options -> 'waits' ? v_step THEN clock_timestamp() END)
    WHERE id = v_run.id;
    PERFORM pgrelay._wake();
    RETURN true;
END
$$;
COMMENT ON FUNCTION pgrelay.signal_workflow IS
    'Sends a signal to a run, which keeps it until its step waits for it. False if it had been sent already.';

-- Ids of a workflow's runs that wait for a signal, oldest first. Reading every run's steps would take too long.
CREATE OR REPLACE FUNCTION pgrelay._runs_awaiting_signals(p_name text, p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN ARRAY(
        SELECT q.workflow_run_id FROM pgrelay.queue AS q
        WHERE pgrelay._is_workflow_run(q) AND q.options ->> 'name' = p_name AND q.first_run_at IS NOT NULL
          AND q.options @? '$.waits.* ? (@.phase == "signal")'
          AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin))
        ORDER BY q.first_run_at, q.workflow_run_id LIMIT p_limit);
END
$$;
