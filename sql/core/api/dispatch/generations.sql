-- Under an old snapshot, every lease that has ended stays in the indexes. Recovery would step over them all each
-- second, and a claim over all that its key, job or limited channel ever had: a heap page for every few dozen.
-- With 100,000 dead leases, recovery takes 10 ms and a limited claim 19; in a new generation, 0.6 and 1.7.
--
-- So the indexes include a generation. All of a node's live leases are in its current one, and housekeeping moves
-- them on to the next when 2,000 dead ones have gathered. The unique indexes prevent overlap only within a
-- generation, so it moves under a lock on the table, which waits for every transaction that has inserted a lease.

-- For finding one lease by its job or key.
CREATE OR REPLACE FUNCTION pgrelay._current_leases() RETURNS SETOF pgrelay.lease
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay.lease AS l
    WHERE l.node_id = pgrelay._this_node() AND l.generation = (SELECT max(number) FROM pgrelay._lease_generation);
END;

-- For reading many. Only this has the predicate of the index lease_channel, so the search for one lease cannot be
-- planned as a scan of them all.
CREATE OR REPLACE FUNCTION pgrelay._leases_here() RETURNS SETOF pgrelay.lease
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay._current_leases() AS l WHERE l.generation >= 0;
END;

-- How many dead leases a scan of the current generation steps over. The first scan clears away those that it can.
CREATE OR REPLACE FUNCTION pgrelay._dead_leases() RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_index constant regclass := 'pgrelay.lease_channel';
    v_read_before bigint;
    v_live bigint;
BEGIN
    FOR scan IN 1 .. 2 LOOP
        v_read_before := pg_stat_get_xact_tuples_returned(v_index);
        SELECT count(*) INTO v_live FROM pgrelay._leases_here();
    END LOOP;
    RETURN pg_stat_get_xact_tuples_returned(v_index) - v_read_before - v_live;
END
$$;

-- Runs that start or end meanwhile wait for its lock, so it gives up soon, and its caller commits at once.
CREATE OR REPLACE FUNCTION pgrelay._next_lease_generation() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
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
