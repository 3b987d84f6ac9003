-- The rows of a run with p_on_rows, from just before it commits until it has ended.

CREATE TABLE pgrelay._report (
    run_id bigint PRIMARY KEY,
    channel text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    by_admin boolean NOT NULL,
    payload text NOT NULL,
    options jsonb
);
COMMENT ON TABLE pgrelay._report IS 'For each run in progress that has rows to send, the event that will carry them.';
ALTER TABLE pgrelay._report OWNER TO pgrelay_owner;
