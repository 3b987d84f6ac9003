-- Each node draws ids from its own range of 10^15, so rows made on different nodes never collide.
CREATE SEQUENCE pgrelay.queue_id_seq AS bigint;
CREATE SEQUENCE pgrelay.log_id_seq AS bigint;

CREATE TABLE pgrelay.channel (
    name text COLLATE "C" PRIMARY KEY,
    action_type text NOT NULL,
    action text,
    max_retries integer NOT NULL DEFAULT 0,
    retry_delay interval NOT NULL DEFAULT '10 seconds',
    max_concurrency integer,
    timeout interval,
    senders text[],
    node_restricted boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,
    -- Whether plain events may share a transaction.
    batched boolean NOT NULL DEFAULT false,
    -- The row outlives drop_channel(), so an event whose transaction commits just after it still runs.
    dropped_at timestamptz
);
COMMENT ON TABLE pgrelay.channel IS 'What to do with the rows of each channel. See list_channels().';

INSERT INTO pgrelay.channel (name, action_type, action, senders) VALUES
    ('pg_relay.adhoc', 'adhoc', NULL, '{}'),
    ('pg_relay.health', 'health', 'SELECT pgrelay._snapshot_health()', '{}');

-- Rows that wait for different things stand in different lines, so no claim walks past a backlog.
--   inline, detached: runs of jobs, by lane      event: plain events
--   keyed: anything with a concurrency key       solo: plain events that must not share a batch
CREATE TYPE pgrelay.track AS ENUM ('inline', 'detached', 'keyed', 'solo', 'event');

-- No CHECK or foreign key: only pg_relay's functions write here, and notify() would pay for each.
CREATE TABLE pgrelay.queue (
    id bigint PRIMARY KEY DEFAULT nextval('pgrelay.queue_id_seq'),
    run_at timestamptz NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    track pgrelay.track NOT NULL,
    attempt integer NOT NULL DEFAULT 1,
    interruptions smallint NOT NULL DEFAULT 0,
    node_id smallint NOT NULL,
    pinned boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,
    refire boolean NOT NULL DEFAULT false,
    by_admin boolean NOT NULL,
    channel text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    payload text,
    expire_at timestamptz,
    concurrency_key text,
    key_hash bigint,
    run_id bigint,
    resolved_at timestamptz,
    resolution text,
    job_id bigint,
    scheduled_for timestamptz,

    job_name text COLLATE "C",
    spec text,
    timezone text,
    start_at timestamptz,
    spec_version integer,
    run_count bigint,
    first_run_at timestamptz,
    last_run_at timestamptz,
    last_run_id bigint,
    last_status text,
    detached boolean,
    run_as text,
    login boolean,
    database text,
    settings jsonb,
    timeout interval,
    max_lateness interval,
    max_retries integer,
    on_failure text,
    log_mode text
) WITH (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0,
    -- Giving empty pages back takes a lock that would stall notify() and every claim.
    vacuum_truncate = off, vacuum_index_cleanup = on
);
COMMENT ON TABLE pgrelay.queue IS 'Events, jobs, and the retries and manual runs of jobs.';
COMMENT ON COLUMN pgrelay.queue.run_at IS 'When the row becomes due; for a job, its next occurrence.';
COMMENT ON COLUMN pgrelay.queue.expire_at IS 'A launch from this instant on is discarded.';
COMMENT ON COLUMN pgrelay.queue.interruptions IS 'How many runs in a row were cut short.';
COMMENT ON COLUMN pgrelay.queue.node_id IS 'The node that dispatches the row.';
COMMENT ON COLUMN pgrelay.queue.pinned IS 'No other node may adopt the row.';
COMMENT ON COLUMN pgrelay.queue.refire IS 'The last run was cut short, so the next is never too late.';
COMMENT ON COLUMN pgrelay.queue.by_admin IS 'The owner was a pgrelay_admin when it made the row.';
COMMENT ON COLUMN pgrelay.queue.key_hash IS 'The concurrency key within its owner''s namespace.';
COMMENT ON COLUMN pgrelay.queue.run_id IS 'The lease under which the row is running.';
COMMENT ON COLUMN pgrelay.queue.resolution IS 'Why it will not run again: done, failed, cancelled or broken.';
COMMENT ON COLUMN pgrelay.queue.job_id IS 'On a retry or manual run, the job whose options and history it shares.';
COMMENT ON COLUMN pgrelay.queue.scheduled_for IS 'On a retry, when the first attempt was due.';
COMMENT ON COLUMN pgrelay.queue.spec IS 'NULL on a job from schedule_once().';
COMMENT ON COLUMN pgrelay.queue.spec_version IS 'Rises when the job is given a new schedule.';
COMMENT ON COLUMN pgrelay.queue.run_count IS 'Scheduled launches, without retries and manual runs.';

CREATE INDEX queue_due ON pgrelay.queue (node_id, channel, track, run_at, id)
    WHERE resolved_at IS NULL AND run_id IS NULL AND NOT paused;
CREATE INDEX queue_key ON pgrelay.queue (node_id, key_hash, run_at, id)
    WHERE key_hash IS NOT NULL AND resolved_at IS NULL AND run_id IS NULL AND NOT paused;
CREATE INDEX queue_channel_key ON pgrelay.queue (channel, node_id, key_hash)
    WHERE key_hash IS NOT NULL AND resolved_at IS NULL AND run_id IS NULL AND NOT paused;
-- In a cluster _enrol() replaces it, because a clash between nodes must not stop replication.
CREATE UNIQUE INDEX queue_job_name ON pgrelay.queue (job_name)
    WHERE job_name IS NOT NULL AND (resolution IS NULL OR resolution = 'broken');
CREATE INDEX queue_job_id ON pgrelay.queue (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX queue_resolved ON pgrelay.queue (resolved_at) WHERE resolved_at IS NOT NULL;

-- The unique indexes are the last word on overlap. Advisory locks would not do: any role can take one.
CREATE TABLE pgrelay.lease (
    run_id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'),
    queue_id bigint NOT NULL,
    node_id smallint NOT NULL,
    channel text COLLATE "C" NOT NULL,
    job_name text COLLATE "C",
    key_hash bigint,
    due_at timestamptz NOT NULL,
    scheduled_for timestamptz NOT NULL,
    cause text NOT NULL,
    attempt integer NOT NULL,
    spec_version integer,
    skipped_slots bigint NOT NULL,
    launched_at timestamptz NOT NULL,
    deadline_at timestamptz,
    processor_id uuid,
    claimer_pid integer,
    claimer_started_at timestamptz,
    worker_pid integer,
    worker_started_at timestamptz,
    login_role text,
    orphaned_at timestamptz,
    ending text,
    ending_detail text,
    outcome text
) WITH (autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
COMMENT ON TABLE pgrelay.lease IS 'Runs in progress. A lease lasts as long as either of its two backends.';
COMMENT ON COLUMN pgrelay.lease.due_at IS 'The row''s run_at before the claim, for putting it back.';
COMMENT ON COLUMN pgrelay.lease.orphaned_at IS 'When the worker was first seen to outlive the claimer.';
COMMENT ON COLUMN pgrelay.lease.ending IS 'Why the worker is being ended: stop, timeout, shutdown or lost.';
COMMENT ON COLUMN pgrelay.lease.outcome IS 'The result of a run that ended while its row was locked, as JSON.';

CREATE UNIQUE INDEX lease_job ON pgrelay.lease (job_name, node_id) WHERE job_name IS NOT NULL;
CREATE UNIQUE INDEX lease_key ON pgrelay.lease (key_hash, node_id) WHERE key_hash IS NOT NULL;
CREATE INDEX lease_channel ON pgrelay.lease (channel);

CREATE TABLE pgrelay.log (
    id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'),
    queue_id bigint NOT NULL,
    scheduled_for timestamptz,
    started_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    skipped_slots bigint NOT NULL DEFAULT 0,
    attempt integer NOT NULL,
    node_id smallint NOT NULL,
    status text NOT NULL,
    cause text NOT NULL,
    channel text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    job_name text COLLATE "C",
    command_tag text,
    sqlstate text,
    message text,
    detail text,
    hint text,
    notices text[],
    backend_pid integer
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);
COMMENT ON TABLE pgrelay.log IS 'One row for each result. See scheduled_job_runs().';
COMMENT ON COLUMN pgrelay.log.id IS 'The run id.';
COMMENT ON COLUMN pgrelay.log.queue_id IS 'The event or the job; retries and manual runs keep it.';
COMMENT ON COLUMN pgrelay.log.status IS 'ok, error, interrupted, cancelled, expired or skipped.';
COMMENT ON COLUMN pgrelay.log.cause IS 'What the run was: schedule, manual, retry or event.';
COMMENT ON COLUMN pgrelay.log.skipped_slots IS 'Occurrences that passed while this run was late or running.';

CREATE INDEX log_queue_id ON pgrelay.log (queue_id);
CREATE INDEX log_finished ON pgrelay.log (finished_at);
CREATE INDEX log_job ON pgrelay.log (job_name, started_at) WHERE job_name IS NOT NULL;
CREATE INDEX log_job_started ON pgrelay.log (started_at) WHERE job_name IS NOT NULL;

CREATE TABLE pgrelay.processor (
    id uuid PRIMARY KEY,
    host text NOT NULL,
    pid integer NOT NULL,
    version text NOT NULL,
    timezone text NOT NULL,
    backend_pid integer NOT NULL,
    backend_started_at timestamptz NOT NULL
);
COMMENT ON TABLE pgrelay.processor IS 'Processors connected to this node; one is live while its backend is.';

CREATE TABLE pgrelay.health_snapshot (
    id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'),
    taken_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    node_id smallint NOT NULL,
    healthy boolean NOT NULL,
    processors integer NOT NULL,
    due_depth bigint NOT NULL,
    oldest_due_age interval,
    overdue_jobs bigint NOT NULL,
    failing_jobs bigint NOT NULL,
    running bigint NOT NULL
);
COMMENT ON TABLE pgrelay.health_snapshot IS 'Rows of health(), stored by the channel pg_relay.health.';
CREATE INDEX health_snapshot_taken ON pgrelay.health_snapshot (taken_at);

CREATE TABLE pgrelay.retention (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    queue interval NOT NULL DEFAULT '7 days',
    log interval NOT NULL DEFAULT '30 days',
    snapshots interval NOT NULL DEFAULT '30 days'
);
COMMENT ON TABLE pgrelay.retention IS 'How long Processors keep old rows. See set_retention().';
INSERT INTO pgrelay.retention DEFAULT VALUES;

ALTER TABLE pgrelay.queue ENABLE ROW LEVEL SECURITY;
ALTER TABLE pgrelay.log ENABLE ROW LEVEL SECURITY;
CREATE POLICY every_row ON pgrelay.queue FOR SELECT TO pgrelay_admin USING (true);
CREATE POLICY every_row ON pgrelay.log FOR SELECT TO pgrelay_admin USING (true);
CREATE POLICY own_rows ON pgrelay.queue FOR SELECT TO pgrelay_user USING (owner = current_user::text);
CREATE POLICY own_rows ON pgrelay.log FOR SELECT TO pgrelay_user USING (owner = current_user::text);

ALTER SEQUENCE pgrelay.queue_id_seq OWNER TO pgrelay_owner;
ALTER SEQUENCE pgrelay.log_id_seq OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.channel OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.queue OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.lease OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.log OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.processor OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.health_snapshot OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.retention OWNER TO pgrelay_owner;
