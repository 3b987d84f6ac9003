-- Keeping the sequence ahead of the ids in use. Logical replication copies tables and not sequences, so an
-- upgrade by that route leaves it behind, and so does a restore of some tables alone.

-- Each node draws ids from a range of its own.
CREATE OR REPLACE FUNCTION pgrelay._advance_ids() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_range constant bigint := 1000000000000000;
    -- Others may be drawing ids, and setval() must not take the sequence back past theirs.
    v_margin constant bigint := 10000;
    v_end bigint := (pgrelay._this_node() + 1) * v_range;
    v_drawn bigint := coalesce(pg_sequence_last_value('pgrelay.log_id_seq'), v_end - v_range);
    v_used bigint;
BEGIN
    v_used := greatest(
        (SELECT max(id) FROM pgrelay.queue WHERE id > v_drawn AND id < v_end),
        (SELECT max(id) FROM pgrelay.log WHERE id > v_drawn AND id < v_end),
        (SELECT max(queue_id) FROM pgrelay.log WHERE queue_id > v_drawn AND queue_id < v_end),
        (SELECT max(run_id) FROM pgrelay.lease WHERE run_id > v_drawn AND run_id < v_end),
        (SELECT max(id) FROM pgrelay.health_snapshot WHERE id > v_drawn AND id < v_end));
    IF v_used > coalesce(pg_sequence_last_value('pgrelay.log_id_seq'), 0) THEN
        PERFORM setval('pgrelay.log_id_seq', v_used + v_margin);
        RAISE LOG 'pg_relay moved the sequence pgrelay.log_id_seq past %, the highest id in use', v_used;
    END IF;
END
$$;

DO $$
BEGIN
    PERFORM pgrelay._advance_ids();
END
$$;
