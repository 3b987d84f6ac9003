-- What lets a claim pass by the dead rows that an old snapshot keeps. See api/dispatch/56_old_snapshots.sql.

ALTER TABLE pgrelay.queue ADD COLUMN written_by xid8;
COMMENT ON COLUMN pgrelay.queue.written_by IS 'On a waiting row with a key, the transaction that last wrote it.';
CREATE INDEX queue_written_by ON pgrelay.queue (written_by)
    WHERE written_by IS NOT NULL AND resolved_at IS NULL AND run_id IS NULL AND NOT paused;

CREATE TABLE pgrelay._lease_generation (number bigint PRIMARY KEY);
COMMENT ON TABLE pgrelay._lease_generation IS 'One row: the generation that all of this node''s leases are in.';
ALTER TABLE pgrelay._lease_generation OWNER TO pgrelay_owner;
INSERT INTO pgrelay._lease_generation VALUES (0);

-- In steps, because a column cannot be added with its default while functions take the table's row type.
ALTER TABLE pgrelay.lease ADD COLUMN generation bigint;
UPDATE pgrelay.lease SET generation = 0;
ALTER TABLE pgrelay.lease ALTER generation SET DEFAULT 0, ALTER generation SET NOT NULL;
COMMENT ON COLUMN pgrelay.lease.generation IS 'Sets live leases apart from dead ones that VACUUM may not remove yet.';

DROP INDEX pgrelay.lease_job, pgrelay.lease_key, pgrelay.lease_merge, pgrelay.lease_channel;
CREATE UNIQUE INDEX lease_job ON pgrelay.lease (job_name, node_id, generation) WHERE job_name IS NOT NULL;
CREATE UNIQUE INDEX lease_key ON pgrelay.lease (key_hash, node_id, generation) WHERE key_hash IS NOT NULL;
CREATE UNIQUE INDEX lease_merge ON pgrelay.lease (merge_hash, node_id, generation) WHERE merge_hash IS NOT NULL;
-- The predicate is always true, but only a query that repeats it can use this index. So a search for one key's lease
-- cannot be planned as a scan of them all.
CREATE INDEX lease_channel ON pgrelay.lease (node_id, generation, channel) WHERE generation >= 0;
