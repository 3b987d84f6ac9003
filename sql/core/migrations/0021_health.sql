-- What lets `problems` keep a failure until someone has dealt with it, and find stalled work without reading history.

ALTER TABLE pgrelay.queue ADD COLUMN told_at timestamptz;
COMMENT ON COLUMN pgrelay.queue.told_at IS 'When the row''s p_on_failure channel was last told of a failure.';

-- In a pattern of names, ? now stands for one character, and _ for itself.
UPDATE pgrelay._alert SET subjects = array_to_string(ARRAY(
    SELECT CASE token[1] WHEN '_' THEN '?' WHEN E'\\_' THEN '_' WHEN '?' THEN E'\\?' ELSE token[1] END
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

CREATE TABLE pgrelay._missed_period (
    job_id bigint,
    to_at timestamptz,
    from_at timestamptz,
    uncovered tstzmultirange NOT NULL,
    since timestamptz NOT NULL,
    run_id bigint NOT NULL,
    PRIMARY KEY (job_id, to_at, from_at)
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._missed_period IS 'Fixed periods that failed, until runs have covered them. Each node has its own.';
COMMENT ON COLUMN pgrelay._missed_period.run_id IS 'The latest failure, whose audit row is kept for retry().';
ALTER TABLE pgrelay._missed_period OWNER TO pgrelay_owner;

INSERT INTO pgrelay._missed_period
SELECT f.queue_id, f.to_at, f.from_at, rest.uncovered, f.since, f.run_id
FROM (
    SELECT g.queue_id, (g.period).from_at, (g.period).to_at, min(g.finished_at) AS since,
           (array_agg(g.id ORDER BY g.finished_at DESC))[1] AS run_id
    FROM pgrelay.log AS g
    WHERE g.status IN ('error', 'cancelled') AND g.job_name IS NOT NULL AND (g.period).is_fixed
    GROUP BY 1, 2, 3) AS f
CROSS JOIN LATERAL (
    SELECT tstzmultirange(tstzrange(f.from_at, f.to_at))
           - coalesce(range_agg(tstzrange((g.period).from_at, (g.period).to_at)), '{}')
    FROM pgrelay.log AS g
    WHERE (g.status, g.queue_id) = ('ok', f.queue_id) AND (g.period).to_at BETWEEN f.from_at AND f.to_at
      AND g.job_name IS NOT NULL AND (g.period).is_fixed) AS rest (uncovered)
WHERE NOT isempty(rest.uncovered);
