-- So that a user's pages need not read another role's backlog. It adds 1 microsecond and 75 bytes of WAL to each event
-- that a user sends. Only _newest_events() repeats its predicate, so no other query can be planned on it by mistake.
CREATE INDEX queue_event_owner ON pgrelay.queue (owner, id)
    WHERE NOT by_admin AND num_nonnulls(job_name, job_id, workflow_run_id) = 0;
