-- Every table that the nodes of a cluster share. One that is not listed stays on its node. To share another,
-- give it a primary key, make pgrelay_owner its owner, and add a line here. A new column of a shared table must be
-- nullable or have a default: rows that were sent before an upgrade may arrive after it.
--
--   live      Each row has one writer, the node that `key` computes from the primary key. Draw ids from
--             log_id_seq, which gives each node its own range.
--   history   The same, but deletions are not sent: each node purges its own copy.
--   setting   Any node may change any row, and the last change wins. `key` is the primary key's one column.
--
-- With outlives_writer, a joining node is also given the rows of nodes that have been removed.
-- A table of a part that is not installed is left out.
CREATE OR REPLACE FUNCTION pgrelay._shared_tables()
RETURNS TABLE (name text, kind text, key text, outlives_writer boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM (VALUES
        ('queue', 'live', 'term % 1024', false),
        ('_takeover', 'live', 'term % 1024', false),
        ('lease', 'live', 'run_id / 1000000000000000', false),
        ('_report', 'live', 'run_id / 1000000000000000', false),
        ('_heartbeat', 'live', 'observer_id', false),
        ('_shared_setting', 'live', 'node_id', true),
        ('_turn_request', 'history', NULL, false),
        ('log', 'history', 'id / 1000000000000000', true),
        ('health_snapshot', 'history', 'id / 1000000000000000', true),
        ('_workflow_graph', 'history', 'id / 1000000000000000', true),
        ('_workflow_run', 'history', 'log_id / 1000000000000000', true),
        ('_workflow_result', 'history', 'id / 1000000000000000', true),
        ('_workflow_item', 'history', 'list_id / 1000000000000000', true),
        ('_workflow_value', 'history', 'id / 1000000000000000', true),
        ('_period_caller', 'history', 'id / 1000000000000000', true),
        ('_coverage', 'setting', 'key', true),
        ('_past_job', 'setting', 'name', true),
        ('_requirement', 'history', 'id / 1000000000000000', true),
        ('channel', 'setting', 'name', true),
        ('_freeze', 'setting', 'name', true),
        ('_server', 'setting', 'name', true),
        ('retention', 'setting', 'singleton', true),
        ('node', 'setting', 'id', true),
        ('cluster', 'setting', 'singleton', true),
        ('_pg_cron_job', 'setting', 'job_id', true)
    ) AS t (name, kind, key, outlives_writer)
    WHERE to_regclass('pgrelay.' || name) IS NOT NULL
$$;

-- Nodes that agree on these have the same shared tables. The parts that are left out add none:
-- the others are _SHARED_PARTS in src/pg_relay/cluster/membership.py.
CREATE OR REPLACE FUNCTION pgrelay._shared_migrations() RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT part || '/' || migration FROM pgrelay._installed_migration
             WHERE part NOT IN ('base', 'schedule', 'cron') ORDER BY part COLLATE "C", migration COLLATE "C");
