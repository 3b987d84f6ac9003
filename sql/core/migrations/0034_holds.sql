-- Rows that are due and must wait, and freezes. See api/holds/.

ALTER TABLE pgrelay.queue ADD COLUMN held_from timestamptz, ADD COLUMN held_until timestamptz, ADD COLUMN hold jsonb;
COMMENT ON COLUMN pgrelay.queue.held_from IS 'When a held row came due.';
COMMENT ON COLUMN pgrelay.queue.held_until IS 'The run_at that its hold gave the row. With any other, it is not held.';
COMMENT ON COLUMN pgrelay.queue.hold IS 'Why the row is held, or what it must remember of its last hold.';
CREATE INDEX queue_hold ON pgrelay.queue ((hold ->> 'key') COLLATE "C", run_at) WHERE hold IS NOT NULL;

-- Not a range, whose text follows DateStyle: a cluster shares these rows as JSON.
CREATE TABLE pgrelay._freeze (
    name text COLLATE "C" PRIMARY KEY,
    from_at timestamptz NOT NULL,
    to_at timestamptz NOT NULL,
    jobs text NOT NULL,
    jobs_like text NOT NULL,
    version uuid NOT NULL DEFAULT gen_random_uuid()
);
COMMENT ON TABLE pgrelay._freeze IS 'Times in which some jobs start nothing. See add_freeze().';
COMMENT ON COLUMN pgrelay._freeze.version IS 'New with each change, so that the rows which an earlier one held can be found.';
CREATE INDEX freeze_end ON pgrelay._freeze (to_at);
ALTER TABLE pgrelay._freeze OWNER TO pgrelay_owner;

-- An index on the queue would do, but notify() would pay for it.
CREATE TABLE pgrelay._requirement (
    id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'),
    name text COLLATE "C" NOT NULL,
    required_by text COLLATE "C" NOT NULL
);
COMMENT ON TABLE pgrelay._requirement IS 'For each job, those that have ever named it in p_requires.';
CREATE INDEX requirement_name ON pgrelay._requirement (name, required_by);
ALTER TABLE pgrelay._requirement OWNER TO pgrelay_owner;
