-- Under an old snapshot every event and lease that has ended stays in the indexes. Each claim of a key, a job or a
-- limited channel would step over all that it ever had.

-- For events, a claim remembers where each key's live rows begin (store/key_heads.py), and so needs to hear of every
-- keyed row that starts to wait: from any function, a subscription, or a manual UPDATE.
CREATE OR REPLACE FUNCTION pgrelay._note_writer() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.written_by := pg_current_xact_id();
    RETURN NEW;
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = 'pgrelay.queue'::regclass AND tgname = 'note_writer') THEN
        CREATE TRIGGER note_writer BEFORE INSERT OR UPDATE ON pgrelay.queue
        FOR EACH ROW WHEN (NEW.key_hash IS NOT NULL AND NEW.run_id IS NULL) EXECUTE FUNCTION pgrelay._note_writer();
        ALTER TABLE pgrelay.queue ENABLE ALWAYS TRIGGER note_writer;
    END IF;
END
$$;

-- For leases, the indexes include a generation. All of a node's live leases are in its current one, and moving them
-- to the next leaves the dead ones behind.
--
-- The unique indexes prevent overlap only within a generation. So whoever inserts a lease locks the table IN ROW SHARE
-- MODE first, and then reads the generation, which cannot change until that transaction ends.
-- "generation >= 0" is the predicate of the index lease_channel.

-- How many dead leases a scan of the current generation steps over. The first scan clears away those that it can.
CREATE OR REPLACE FUNCTION pgrelay._dead_leases() RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_index constant regclass := 'pgrelay.lease_channel';
    v_generation bigint := (SELECT max(number) FROM pgrelay._lease_generation);
    v_read_before bigint;
    v_live bigint;
BEGIN
    FOR scan IN 1 .. 2 LOOP
        v_read_before := pg_stat_get_xact_tuples_returned(v_index);
        SELECT count(*) INTO v_live FROM pgrelay.lease
        WHERE node_id = pgrelay._this_node() AND generation = v_generation AND generation >= 0;
    END LOOP;
    RETURN pg_stat_get_xact_tuples_returned(v_index) - v_read_before - v_live;
END
$$;

-- Runs that start or end meanwhile wait for its lock, so it gives up soon, and its caller commits at once.
CREATE OR REPLACE FUNCTION pgrelay._next_lease_generation() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '20ms' AS $$
DECLARE
    v_generation bigint;
BEGIN
    PERFORM pgrelay._require_read_committed();
    LOCK TABLE pgrelay.lease IN EXCLUSIVE MODE;
    v_generation := (SELECT max(number) FROM pgrelay._lease_generation);
    UPDATE pgrelay._lease_generation SET number = number + 1 WHERE number = v_generation;
    UPDATE pgrelay.lease SET generation = generation + 1
    WHERE node_id = pgrelay._this_node() AND generation = v_generation AND generation >= 0;
EXCEPTION WHEN lock_not_available THEN
    NULL;  -- A later round tries again.
END
$$;
