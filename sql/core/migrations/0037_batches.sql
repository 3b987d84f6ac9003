-- A channel with no p_batch of its own is batched if its action suits that, whatever its limits. The API is not in place yet.
CREATE FUNCTION pgrelay._migrated_suits_batches(text) RETURNS boolean
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:suits_batches $python$;

UPDATE pgrelay.channel SET batched = NOT batched
WHERE action_type = 'sql' AND options -> 'batch' IS NULL AND batched <> pgrelay._migrated_suits_batches(action);

DROP FUNCTION pgrelay._migrated_suits_batches;

CREATE TABLE pgrelay._unlogged_success (
    channel text COLLATE "C",
    finished_at timestamptz,
    run_id bigint,
    PRIMARY KEY (channel, finished_at, run_id)
) WITH (autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
COMMENT ON TABLE pgrelay._unlogged_success IS 'About when each channel whose p_log is "errors" last succeeded on this node.';
ALTER TABLE pgrelay._unlogged_success OWNER TO pgrelay_owner;
