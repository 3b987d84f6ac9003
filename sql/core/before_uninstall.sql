DO $$
BEGIN
    LOCK TABLE pgrelay.queue, pgrelay.log;
    IF NOT current_setting('pgrelay.force')::boolean
       AND (EXISTS (SELECT FROM pgrelay.queue) OR EXISTS (SELECT FROM pgrelay.log)) THEN
        RAISE object_in_use USING
            MESSAGE = format('part "core" holds %s jobs or events and %s rows of history',
                             (SELECT count(*) FROM pgrelay.queue), (SELECT count(*) FROM pgrelay.log)),
            HINT = 'To discard them, add FORCE=1 to make uninstall, or --force to pg_relay uninstall.';
    END IF;
    PERFORM pgrelay._leave_cluster();
END
$$;
