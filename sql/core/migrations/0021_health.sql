-- What lets `problems` keep a failure until someone has dealt with it, and find stalled work without reading history.

ALTER TABLE pgrelay.queue ADD COLUMN told_at timestamptz;
COMMENT ON COLUMN pgrelay.queue.told_at IS 'When the row''s p_on_failure channel was last told of a failure.';

-- Alerts' subjects were LIKE patterns. In a pattern of names, ? and * are wildcards, and _ stands for itself.
UPDATE pgrelay._alert SET subjects = array_to_string(ARRAY(
    SELECT CASE token[1] WHEN '_' THEN '?' WHEN E'\\_' THEN '_' WHEN '?' THEN E'\\?' WHEN '*' THEN E'\\*'
                         ELSE token[1] END
    FROM regexp_matches(subjects, E'\\\\.|.', 'g') AS token), '');

ALTER TABLE pgrelay._open_alert ADD COLUMN sent_at timestamptz NOT NULL DEFAULT now();

ALTER TABLE pgrelay.processor ADD COLUMN served_since timestamptz, ADD COLUMN reported_at timestamptz;
COMMENT ON COLUMN pgrelay.processor.served_since IS
    'Since when this Processor, or those that it overlapped, have been connected without a break.';
COMMENT ON COLUMN pgrelay.processor.reported_at IS 'When served_since was set. It is void after a reconnection.';

-- Lists and counts the late and the paused jobs without visiting their rows.
CREATE INDEX queue_job_due ON pgrelay.queue (paused, run_at) INCLUDE (id, node_id, run_id, by_admin, job_name, channel, owner)
    WHERE job_name IS NOT NULL AND resolution IS NULL;
-- With run_at, it also finds each job's oldest retry, manual run or backfill.
DROP INDEX pgrelay.queue_job_id;
CREATE INDEX queue_job_id ON pgrelay.queue (job_id, run_at) WHERE job_id IS NOT NULL;
-- Events that are being retried, and failed events that no channel was told of. One index serves both, because
-- notify() pays for each index of the queue.
CREATE INDEX queue_event_trouble ON pgrelay.queue (channel, resolution, resolved_at, merged)
    WHERE job_name IS NULL AND job_id IS NULL
      AND ((resolution IS NULL AND attempt > 1) OR (resolution = 'failed' AND (told_at >= resolved_at) IS NOT TRUE));
-- When each of the users' channels last succeeded, and when it failed.
CREATE INDEX log_channel ON pgrelay.log (channel, status, finished_at) WHERE channel NOT LIKE E'pg\\_relay.%';
