ALTER TABLE pgrelay.log ADD COLUMN output text;
COMMENT ON COLUMN pgrelay.log.output IS 'What a worker''s run returned, as JSON.';

CREATE TABLE pgrelay._declared_job (
    job_id bigint PRIMARY KEY,
    app text NOT NULL,
    declared_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    was_withdrawn boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE pgrelay._declared_job IS 'The periodic jobs of Python apps, and when each was last seen in the code.';
ALTER TABLE pgrelay._declared_job OWNER TO pgrelay_owner;
