-- The one way into pgrelay.queue, but for sent events and a workflow's tasks, which go in many at a time. Callers
-- check their arguments and rights first, and wake Processors after.

-- Returns the new row's id. Without p_node_id, the row goes to the node that would dispatch one made here.
-- p_job makes the row a job, with that row's name, schedule and options. The result is then NULL if another
-- transaction has taken the name. For a workflow's run, p_job has options of a job but no name.
-- pgspot: PS005 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._enqueue(
    p_channel text, p_owner text, p_by_admin boolean, p_payload text DEFAULT NULL,
    p_run_at timestamptz DEFAULT now(), p_expire_at timestamptz DEFAULT NULL, p_track pgrelay.track DEFAULT 'event',
    p_concurrency_key text DEFAULT NULL, p_key_hash bigint DEFAULT NULL, p_pinned boolean DEFAULT false,
    p_node_id smallint DEFAULT NULL, p_options jsonb DEFAULT NULL, p_job_id bigint DEFAULT NULL,
    p_attempt integer DEFAULT 1, p_scheduled_for timestamptz DEFAULT NULL, p_paused boolean DEFAULT false,
    p_job pgrelay.queue DEFAULT NULL, p_period pgrelay._period DEFAULT NULL, p_detached boolean DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_node_id smallint := coalesce(p_node_id, pgrelay._home_for(p_pinned, NULL));
    v_id bigint;
BEGIN
    -- Only a job can conflict, and ON CONFLICT would cost every event a second WAL record.
    IF p_job.workflow_run_id IS NOT NULL THEN
        INSERT INTO pgrelay.queue (
            channel, owner, by_admin, payload, run_at, track, concurrency_key, key_hash, pinned, node_id, options,
            scheduled_for, period, detached, run_as, login, settings, timeout, max_retries, log_mode, workflow_id,
            workflow_run_id)
        VALUES (
            p_channel, p_owner, p_by_admin, p_payload, p_run_at, p_track, p_concurrency_key, p_key_hash, p_pinned,
            v_node_id, p_options, p_scheduled_for, p_period, p_job.detached, p_job.run_as, p_job.login, p_job.settings,
            p_job.timeout, p_job.max_retries, p_job.log_mode, p_job.workflow_id, p_job.workflow_run_id)
        RETURNING id INTO v_id;
    ELSIF p_job.job_name IS NULL THEN
        INSERT INTO pgrelay.queue (
            channel, owner, by_admin, payload, run_at, expire_at, track, concurrency_key, key_hash, pinned, node_id,
            options, job_id, attempt, scheduled_for, paused, period, detached)
        VALUES (
            p_channel, p_owner, p_by_admin, p_payload, p_run_at, p_expire_at, p_track, p_concurrency_key, p_key_hash,
            p_pinned, v_node_id, p_options, p_job_id, p_attempt, p_scheduled_for, p_paused, p_period, p_detached)
        RETURNING id INTO v_id;
    ELSE
        INSERT INTO pgrelay.queue (
            channel, owner, by_admin, payload, run_at, expire_at, track, concurrency_key, key_hash, pinned, node_id,
            options, job_name, spec, timezone, start_at, detached, run_as, login, database, settings, timeout,
            max_lateness, max_retries, on_failure, log_mode, spec_version, run_count)
        VALUES (
            p_channel, p_owner, p_by_admin, p_payload, p_run_at, p_expire_at, p_track, p_concurrency_key, p_key_hash,
            p_pinned, v_node_id, p_options, p_job.job_name, p_job.spec, p_job.timezone, p_job.start_at,
            p_job.detached, p_job.run_as, p_job.login, p_job.database, p_job.settings, p_job.timeout,
            p_job.max_lateness, p_job.max_retries, p_job.on_failure, p_job.log_mode, 1, 0)
        ON CONFLICT DO NOTHING
        RETURNING id INTO v_id;
    END IF;
    RETURN v_id;
END
$$;

-- A job's retries and manual runs go one at a time, so they wait under a key: the job's, or else one of their own.
-- However many there are, a claim then passes them by as it does any busy key.
CREATE OR REPLACE FUNCTION pgrelay._key_of_runs(p_job pgrelay.queue) RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(p_job.key_hash, pgrelay._key_hash(format('runs of job %s', p_job.id), p_job.owner, p_job.by_admin));

-- Queues one more run of a job: a retry, or with no p_scheduled_for a manual run. The caller has locked the job's row.
CREATE OR REPLACE FUNCTION pgrelay._add_run(
    p_job_id bigint, p_run_at timestamptz, p_attempt integer, p_scheduled_for timestamptz,
    p_paused boolean DEFAULT false, p_period pgrelay._period DEFAULT NULL) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._wake(p_run_at);
    SELECT pgrelay._enqueue(
        j.channel, j.owner, j.by_admin, p_run_at := p_run_at, p_track := 'keyed', p_key_hash := pgrelay._key_of_runs(j),
        p_detached := j.detached, p_pinned := j.pinned, p_node_id := j.node_id, p_options := j.options, p_job_id := j.id,
        p_attempt := p_attempt, p_scheduled_for := p_scheduled_for, p_paused := p_paused, p_period := p_period)
    FROM pgrelay.queue AS j WHERE j.id = p_job_id
$$;
