-- Runs that wait for room start in the order of their run ids, so a resumed run comes before those that began after it.
DROP INDEX pgrelay.queue_workflow;
CREATE INDEX queue_workflow ON pgrelay.queue (workflow_id, first_run_at, workflow_run_id) WHERE workflow_id IS NOT NULL;
