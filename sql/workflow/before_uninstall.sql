DO $$
DECLARE
    v_workflows bigint;
BEGIN
    LOCK TABLE pgrelay.queue;
    SELECT count(*) INTO v_workflows FROM pgrelay.queue AS j
    WHERE j.channel = 'pg_relay.workflow' AND pgrelay._is_live_job(j);
    IF NOT current_setting('pgrelay.force')::boolean
       AND (v_workflows > 0 OR EXISTS (SELECT FROM pgrelay._workflow_state)) THEN
        RAISE object_in_use USING
            MESSAGE = format('part "workflow" holds %s workflows and %s runs',
                             v_workflows, (SELECT count(*) FROM pgrelay._workflow_state)),
            HINT = 'To discard them, add FORCE=1 to make uninstall, or --force to pg_relay uninstall.';
    END IF;
    -- Recovery drops a lease whose row has gone, once it has ended the session.
    UPDATE pgrelay.lease SET ending = 'stop'
    WHERE queue_id IN (SELECT id FROM pgrelay.queue WHERE workflow_run_id IS NOT NULL);
    DELETE FROM pgrelay.queue WHERE channel = 'pg_relay.workflow' OR workflow_run_id IS NOT NULL;
    DELETE FROM pgrelay.channel WHERE name IN ('pg_relay.workflow', 'pg_relay.step');
END
$$;
