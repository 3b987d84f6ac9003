-- Runs once every part is in place. This release may warn of other specs than the last did.
DO $$ BEGIN PERFORM pgrelay._review_specs(); END $$;

-- Copies of an upgraded database start out paused, even if they are made before a Processor connects to it again.
DO $$ BEGIN PERFORM pgrelay._note_original() WHERE pgrelay._has_launched(); END $$;

-- 0.2.0 could queue a backfill for a job that had no period yet. Its runs must not decide where the job's span starts.
UPDATE pgrelay.queue AS j SET period = (pgrelay._with_span(j)).period
WHERE (j.period).to_at IS NULL AND j.resolution IS NULL
  AND j.id IN (SELECT job_id FROM pgrelay.queue WHERE job_id IS NOT NULL AND backfill IS NOT NULL);

-- After migrations in a cluster, undo before_install.sql and tell the other nodes what this one now has.
DO $$
DECLARE
    v_trigger record;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger
                   WHERE tgfoid = 'pgrelay._on_first_write'::regproc AND tgenabled = 'D') THEN
        RETURN;
    END IF;
    PERFORM pgrelay._complete_settings();
    FOR v_trigger IN
        SELECT tgrelid, tgname FROM pg_catalog.pg_trigger
        WHERE tgfoid IN ('pgrelay._on_setting_changed'::regproc, 'pgrelay._on_first_write'::regproc)
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', v_trigger.tgrelid::regclass, v_trigger.tgname);
    END LOOP;
    PERFORM pgrelay._announce_migrations();
END
$$;
