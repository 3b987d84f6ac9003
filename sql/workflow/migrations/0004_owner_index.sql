-- A user's runs are found without reading the history of all the others. Core's 0008_monitoring.sql explains n_distinct.
CREATE INDEX workflow_run_owner ON pgrelay._workflow_run (owner, run_id);
ALTER TABLE pgrelay._workflow_run ALTER owner SET (n_distinct = 1000);
