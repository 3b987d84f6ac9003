-- Telling a copy of a database from the original, so that staging does not run production's jobs.
--
--                                system identifier   database OID   the row's xmin
--   dump and restore             any                 any            new
--   CREATE DATABASE TEMPLATE     same                new            same
--   pg_upgrade                   new                 same           same
--   standby, base backup         same                same           same
--
-- The first two are copies. A base backup that is started for staging looks just like a promoted standby.

-- A restore on a young server can meet the same transaction id by chance, so the table's OID has to match too.
CREATE OR REPLACE FUNCTION pgrelay._row_stamp(p_table oid, p_xmin xid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN  -- In SQL it could not be inlined, and every poll would spend 0.06 ms on planning it.
    RETURN format('%s/%s/%s', (SELECT oid FROM pg_database WHERE datname = current_database()), p_table, p_xmin);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._has_launched() RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pgrelay.lease)
    OR EXISTS (SELECT FROM pgrelay.log WHERE status IN ('ok', 'error', 'interrupted'))
    OR EXISTS (SELECT FROM pgrelay.queue WHERE job_name IS NOT NULL AND run_count > 0);

-- Every poll asks this, and stops at the first or second test. The third is for a table that was rewritten in place.
-- Part-way through a restore the table is empty, and that counts as a copy.
CREATE OR REPLACE FUNCTION pgrelay._is_paused_copy() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_original record;
BEGIN
    SELECT origin, pauses_copies, row_stamp = pgrelay._row_stamp(tableoid, xmin) AS is_unmoved INTO v_original
    FROM pgrelay._original WHERE singleton;
    IF NOT FOUND THEN
        RETURN true;
    ELSIF v_original.is_unmoved OR v_original.origin IS NULL THEN
        RETURN false;
    ELSIF v_original.origin = pgrelay._origin() THEN
        RETURN false;
    END IF;
    RETURN coalesce(v_original.pauses_copies, pgrelay._has_launched());
END
$$;

-- The only writer of the row, since any write changes its xmin. The first statement learns what that will be:
-- inside a savepoint it is not pg_current_xact_id().
CREATE OR REPLACE FUNCTION pgrelay._become_original(p_pauses_copies boolean) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgrelay._original AS o (origin, pauses_copies) VALUES (pgrelay._origin(), p_pauses_copies)
    ON CONFLICT (singleton) DO UPDATE
        SET origin = excluded.origin, pauses_copies = coalesce(excluded.pauses_copies, o.pauses_copies);
    UPDATE pgrelay._original SET row_stamp = pgrelay._row_stamp(tableoid, xmin) WHERE singleton
$$;

-- Called before a claimer's first launch, so that a database made from a template does not then take itself for a
-- copy. Called again before each purge, which could remove all that _has_launched() goes by. It never waits.
CREATE OR REPLACE FUNCTION pgrelay._note_original() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM pgrelay._original
    WHERE singleton AND CASE
        WHEN row_stamp IS DISTINCT FROM pgrelay._row_stamp(tableoid, xmin) OR origin <> pgrelay._origin()
            THEN NOT pgrelay._is_paused_copy()
        WHEN pauses_copies IS NULL THEN pgrelay._has_launched() END
    FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        PERFORM pgrelay._become_original(coalesce(pauses_copies, nullif(pgrelay._has_launched(), false)))
        FROM pgrelay._original WHERE singleton;
    END IF;
END
$$;

-- Deployment scripts run against copies too, so this never resumes one.
CREATE OR REPLACE FUNCTION pgrelay.pause_copies(p_enabled boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_enabled IS NULL THEN
        PERFORM pgrelay._reject('p_enabled is NULL', 'Give true or false.');
    ELSIF pgrelay._is_paused_copy() THEN
        RAISE WARNING 'this database is a paused copy, so nothing has changed'
            USING HINT = 'If it is meant to run the original''s jobs, call pgrelay.resume_all() first.';
    ELSE
        PERFORM pgrelay._become_original(p_enabled);
    END IF;
END
$$;
COMMENT ON FUNCTION pgrelay.pause_copies IS 'Decides whether a copy of this database starts out paused. By default it does.';
