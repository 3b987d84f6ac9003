DO $$
DECLARE
    v_function regprocedure;
BEGIN
    FOR v_function IN
        SELECT oid FROM pg_catalog.pg_proc
        WHERE pronamespace = 'pgrelay'::regnamespace AND prosecdef AND proname = ANY (
            '{schedule_workflow,start_workflow,retry_workflow,cancel_workflow,signal_workflow,input,output,set_output,item,'
            '_answer_condition,_list_items,_visible_steps,_find_workflow_runs,_find_items,_workflow_run_of,'
            '_runs_awaiting_signals}')
    LOOP
        EXECUTE format('ALTER FUNCTION %s OWNER TO pgrelay_owner', v_function);
    END LOOP;
END
$$;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgrelay TO pgrelay_owner;
GRANT SELECT ON pgrelay._workflow_state TO pgrelay_owner;

-- A step runs as whatever role its job does.
GRANT EXECUTE ON FUNCTION
    pgrelay.step, pgrelay.input, pgrelay.output, pgrelay.set_output, pgrelay.item, pgrelay._answer_condition,
    pgrelay._checked_item, pgrelay._list_items
TO PUBLIC;
-- A step's p_senders may name any role.
GRANT EXECUTE ON FUNCTION pgrelay.signal_workflow TO PUBLIC;
GRANT EXECUTE ON FUNCTION
    pgrelay.schedule_workflow, pgrelay.start_workflow, pgrelay.retry_workflow, pgrelay.cancel_workflow,
    pgrelay._steps_by_name
TO pgrelay_admin, pgrelay_user;
GRANT SELECT ON pgrelay.workflows, pgrelay.workflow_runs, pgrelay.workflow_steps
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION
    pgrelay._visible_steps, pgrelay._find_workflow_runs, pgrelay._find_items, pgrelay._workflow_run_of,
    pgrelay._runs_awaiting_signals
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
