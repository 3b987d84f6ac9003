-- Other servers that jobs and steps run on. See api/jobs/servers.sql.

CREATE TABLE pgrelay._server (
    name text COLLATE "C" PRIMARY KEY,
    dsn text NOT NULL,
    users text[],
    registered_by text NOT NULL
);
COMMENT ON TABLE pgrelay._server IS 'The servers that p_server can name. See the view servers.';
ALTER TABLE pgrelay._server OWNER TO pgrelay_owner;

ALTER TABLE pgrelay.lease ADD COLUMN remote jsonb;
COMMENT ON COLUMN pgrelay.lease.remote IS
    'On another server: the backend and the transaction of the run, and what a Processor last saw of them.';

-- Each server's rows wait in lines of their own. The expression is that of _source().
DROP INDEX pgrelay.queue_due;
CREATE INDEX queue_due ON pgrelay.queue (
    node_id, channel, track, (detached IS TRUE),
    (CASE WHEN workflow_run_id IS NULL AND job_name IS NULL AND job_id IS NULL THEN ''
          ELSE CASE WHEN by_admin THEN 'admin' ELSE 'user' END || coalesce('@' || (options ->> 'server'), '')
              || CASE WHEN workflow_run_id IS NULL THEN ':jobs:' || owner
                      ELSE ':workflow:' || owner || ':' || coalesce(options ->> 'name', '') END END) COLLATE "C",
    run_at, id)
    WHERE resolved_at IS NULL AND run_id IS NULL AND NOT paused;
