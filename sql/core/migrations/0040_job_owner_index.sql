-- Every job has an owner, but only a query that names one can now use this index. When statistics said that the queue
-- was empty, the search for a job by its name could be planned as a scan of all this index, which had the same predicate.
DROP INDEX pgrelay.queue_job_owner;
CREATE INDEX queue_job_owner ON pgrelay.queue (owner, run_at)
    WHERE job_name IS NOT NULL AND (resolution IS NULL OR resolution = 'broken') AND owner IS NOT NULL;
