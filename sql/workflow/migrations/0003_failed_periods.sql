-- For _half_done_runs(), which a backfill asks before each of its periods.
CREATE INDEX workflow_run_failed ON pgrelay._workflow_run (name, ((period).to_at)) WHERE status <> 'ok';
