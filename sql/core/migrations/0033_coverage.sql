-- The record of what each recurring job has covered. api/jobs/coverage.sql explains it.

COMMENT ON COLUMN pgrelay.queue.period IS
    'On a job, its span: from the start of its first period to the end of its latest. Before its first period, '
    'from_at alone may say when it was registered. On any other row, the time that it is to run for.';

CREATE TABLE pgrelay._coverage (
    key text PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    from_at timestamptz NOT NULL,
    to_at timestamptz NOT NULL CHECK (to_at > from_at),
    state text NOT NULL CHECK (state IN ('gap', 'dismissed', 'covered')),
    since timestamptz NOT NULL,
    run_id bigint
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._coverage IS 'Where a job''s coverage differs from its span. The rows of one name never overlap.';
COMMENT ON COLUMN pgrelay._coverage.key IS 'to_at and name in one column, by which nodes share the row.';
COMMENT ON COLUMN pgrelay._coverage.run_id IS 'A gap''s latest failure for good, whose audit row is kept for retry().';
CREATE INDEX coverage_name ON pgrelay._coverage (name, to_at);
CREATE INDEX coverage_gap ON pgrelay._coverage (name, to_at) WHERE state = 'gap';

CREATE TABLE pgrelay._past_job (
    name text COLLATE "C" PRIMARY KEY,
    owning_user text,
    span pgrelay._period,
    created_at timestamptz NOT NULL,
    job_id bigint NOT NULL,
    ended_at timestamptz NOT NULL
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._past_job IS 'The span of a recurring job whose row has left the queue, for its next namesake.';
CREATE INDEX past_job_ended ON pgrelay._past_job (ended_at);
CREATE INDEX queue_ended_job ON pgrelay.queue (job_name, created_at) WHERE job_name IS NOT NULL AND resolved_at IS NOT NULL;

-- The name is not unique, or a run that inserts it would make other steps of its workflow wait for its commit.
CREATE TABLE pgrelay._period_caller (
    id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'),
    name text COLLATE "C" NOT NULL
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._period_caller IS 'The jobs of which a run has called period().';
CREATE INDEX period_caller_name ON pgrelay._period_caller (name);

ALTER TABLE pgrelay._coverage OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._past_job OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._period_caller OWNER TO pgrelay_owner;

-- A job's row had only its latest period. Its span now starts with the first that the log still has.
UPDATE pgrelay.queue AS j SET period.from_at = least((j.period).from_at, (
    SELECT min((g.period).from_at) FROM pgrelay.log AS g
    WHERE g.queue_id = j.id AND (g.cause IN ('schedule', 'manual') OR NOT (g.period).is_fixed)))
WHERE j.job_name IS NOT NULL AND (j.period).to_at IS NOT NULL;

-- A job that ran before there were periods owes nothing for that time.
UPDATE pgrelay.queue SET period = ROW(now(), NULL, NULL)
WHERE spec IS NOT NULL AND run_at <> 'infinity' AND (period).to_at IS NULL AND run_count > 0;

-- A backfill that is under way was asked to run every occurrence.
UPDATE pgrelay.queue SET backfill = backfill || '{"again": true}' WHERE backfill IS NOT NULL;

-- One pass along the edges of each job's fixed periods, counting how many successes and other runs each stretch is in.
-- Only a failure, or a workflow's run in progress, makes a gap: p_log and the purge leave successes out of the log.
WITH job AS (
    SELECT DISTINCT ON (job_name) id, job_name, coalesce((period).from_at, created_at) AS starts_at
    FROM pgrelay.queue WHERE job_name IS NOT NULL ORDER BY job_name, created_at DESC, id DESC),
run AS (
    SELECT queue_id AS job_id, period, status = 'ok' AS is_ok, id, finished_at FROM pgrelay.log
    WHERE job_name IS NOT NULL AND (period).to_at IS NOT NULL
      AND (status = 'ok' OR ((period).is_fixed AND status IN ('error', 'cancelled', 'skipped')))
    UNION ALL
    SELECT workflow_id, period, false, NULL, NULL FROM pgrelay.queue WHERE workflow_id IS NOT NULL AND (period).is_fixed),
edge AS (
    SELECT r.job_id, e.at, sum(e.step) FILTER (WHERE r.is_ok) AS successes, sum(e.step) FILTER (WHERE NOT r.is_ok) AS others,
           max(r.id) FILTER (WHERE e.step = 1 AND NOT r.is_ok) AS run_id,
           min(r.finished_at) FILTER (WHERE e.step = 1 AND NOT r.is_ok) AS since
    FROM run AS r, LATERAL (VALUES ((r.period).from_at, 1), ((r.period).to_at, -1)) AS e (at, step)
    GROUP BY r.job_id, e.at),
stretch AS (
    SELECT j.job_name, j.starts_at, e.at AS from_at, lead(e.at) OVER along AS to_at, e.run_id, e.since,
           coalesce(sum(e.successes) OVER along, 0) > 0 AS is_covered, sum(e.others) OVER along > 0 AS was_tried
    FROM edge AS e JOIN job AS j ON j.id = e.job_id WINDOW along AS (PARTITION BY e.job_id ORDER BY e.at)),
found (name, from_at, to_at, state, since, run_id) AS (
    SELECT job_name, from_at, to_at, 'gap', since, run_id FROM stretch WHERE was_tried AND NOT is_covered
    UNION ALL
    SELECT job_name, lower(part), upper(part), 'covered', NULL, NULL
    FROM (SELECT job_name, unnest(range_agg(tstzrange(from_at, least(to_at, starts_at)))) AS part FROM stretch
          WHERE is_covered AND from_at < starts_at GROUP BY job_name) AS earlier)
INSERT INTO pgrelay._coverage
SELECT extract(epoch FROM to_at) || ' ' || name, name, from_at, to_at, state, coalesce(since, now()), run_id FROM found;

DROP INDEX pgrelay.log_fixed_period;
