-- What the steps of the workload's workflows call. A run's label is its input, or else when it was due.
GRANT SELECT ON witness.resumed, witness.effect TO pgrelay;

CREATE FUNCTION witness.label(p_input jsonb, p_due timestamptz) RETURNS text LANGUAGE sql
RETURN coalesce(p_input ->> 'label', 'at' || extract(epoch FROM p_due));

CREATE FUNCTION witness.label() RETURNS text LANGUAGE sql
RETURN witness.label(pgrelay.input(), current_setting('pgrelay.scheduled_for')::timestamptz);

CREATE FUNCTION witness.resumptions() RETURNS bigint LANGUAGE sql
RETURN (SELECT count(*) FROM witness.resumed WHERE label = (SELECT witness.label()));

CREATE FUNCTION witness.order_for(p_step text) RETURNS jsonb LANGUAGE sql
RETURN (SELECT jsonb_build_object('name', name, 'seconds', CASE WHEN p_step ~ 'batched' THEN 0 ELSE 0.15 END,
                                  'seats', ARRAY[ARRAY[name]])
        FROM format('step-%s-%s', p_step, witness.label()) AS name);

-- Its output is its own name. p_knows is what the step must find in the outputs of earlier ones.
CREATE FUNCTION witness.step(p_step text, p_knows boolean DEFAULT true, p_fails boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p_knows IS NOT TRUE THEN
        RAISE 'the output of an earlier step is wrong';
    ELSIF p_fails THEN
        RAISE SQLSTATE 'WT001' USING MESSAGE = 'failing on purpose';
    END IF;
    PERFORM pgrelay.set_output(to_jsonb(p_step)), witness.act(witness.order_for(p_step));
END
$$;

-- A step that is interrupted three times fails. Its run can be resumed only once no other step waits for it.
CREATE FUNCTION witness.script_is_over() RETURNS boolean LANGUAGE sql SECURITY DEFINER
RETURN EXISTS (SELECT FROM witness.effect WHERE name = (SELECT witness.order_for('script') ->> 'name'))
    OR EXISTS (SELECT FROM pgrelay.queue AS task
               JOIN pgrelay._workflow_result AS result ON result.run_id = task.workflow_run_id
               WHERE task.run_id = current_setting('pgrelay.run_id')::bigint
                 AND result.step = 3 AND result.status = 'error');

-- pipelines.py has the order that the witness must see. script_is_over() counts on the place of `script`.
CREATE FUNCTION witness.steps() RETURNS jsonb[] LANGUAGE sql RETURN ARRAY[
    pgrelay.step('load', $$SELECT witness.step('lone-load')$$),
    pgrelay.step('atomic', $$SELECT 1; SELECT witness.step('atomic', pgrelay.output('load') = '"lone-load"')$$,
                 p_atomic := true),
    pgrelay.step('fragile', $$SELECT witness.step('lone-fragile',
                                  p_fails := pgrelay.input() @> '{"fails": true}' AND witness.resumptions() = 0)$$,
                 p_when := 'true'),
    pgrelay.step('script', $$BEGIN; SELECT witness.step('script'); COMMIT$$, p_after := '{load}'),
    pgrelay.step('unwanted', $$SELECT witness.step('lone-unwanted')$$, p_when := 'false'),
    pgrelay.step('items', $$SELECT witness.step('lone-item' || pgrelay.item())$$, p_after := '{load}',
                 p_for_each := 'SELECT generate_series(1, 3)', p_max_parallel := 2),
    pgrelay.step('sent', p_channel := 'plain', p_for_each := $$SELECT witness.order_for('lone-sent')$$),
    pgrelay.step('patient', $$SELECT witness.step('lone-patient')$$, p_after := '{atomic}',
                 p_wait_for := 'witness.script_is_over()'),
    pgrelay.step('batched', $$SELECT witness.step('lone-batched' || pgrelay.item())$$, p_after := '{load}',
                 p_for_each := 'SELECT generate_series(1, 20)', p_max_parallel := 20, p_batch := true),
    pgrelay.step('join', $$SELECT witness.step(
                             'lone-join', pgrelay.output('items') = '["lone-item1", "lone-item2", "lone-item3"]')$$,
                 p_after := '{fragile,unwanted,sent,patient,batched}'),
    -- Each resumption does this one again.
    pgrelay.step('always', $$SELECT witness.step('lone-always' || witness.resumptions())$$, p_always := true)
];
