-- Each source gets lines of its own, and keys and limits get guards. See api/common/rows.sql and api/dispatch/guards.sql.

CREATE TYPE pgrelay._line AS (channel text COLLATE "C", track pgrelay.track, detached boolean, source text COLLATE "C");
COMMENT ON TYPE pgrelay._line IS 'Names the waiting rows that can start in the order of their run_at, without hiding others.';

-- The expression is that of _source(). A query that differs from it would read the whole channel.
DROP INDEX pgrelay.queue_due;
CREATE INDEX queue_due ON pgrelay.queue (
    node_id, channel, track, (detached IS TRUE),
    (CASE WHEN workflow_run_id IS NULL AND job_name IS NULL AND job_id IS NULL THEN ''
          ELSE CASE WHEN by_admin THEN 'admin:' ELSE 'user:' END
              || CASE WHEN workflow_run_id IS NULL THEN 'jobs:' || owner
                      ELSE 'workflow:' || owner || ':' || coalesce(options ->> 'name', '') END END) COLLATE "C",
    run_at, id)
    WHERE resolved_at IS NULL AND run_id IS NULL AND NOT paused;

CREATE TABLE pgrelay._guard (number smallint PRIMARY KEY);
COMMENT ON TABLE pgrelay._guard IS 'Rows that never change. A claim locks one to decide on a key or on a channel''s limits.';
INSERT INTO pgrelay._guard SELECT generate_series(0, 16383);
ALTER TABLE pgrelay._guard OWNER TO pgrelay_owner;

DROP TRIGGER IF EXISTS note_writer ON pgrelay.queue;
DROP INDEX pgrelay.queue_written_by;
COMMENT ON COLUMN pgrelay.queue.written_by IS 'Unused. It stays for the views that select every column.';
