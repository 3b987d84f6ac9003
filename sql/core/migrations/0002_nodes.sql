-- Several writable nodes. On a single node these tables stay empty, and no trigger or index is added.

ALTER TABLE pgrelay.queue ADD COLUMN term bigint;
COMMENT ON COLUMN pgrelay.queue.term IS
    'In a cluster, rises when another node starts to write the row. Modulo 1024, it is that node.';

UPDATE pgrelay.channel SET node_restricted = true WHERE name = 'pg_relay.health';

ALTER TABLE pgrelay.health_snapshot
    ADD COLUMN node text, ADD COLUMN node_state text, ADD COLUMN absent_nodes integer,
    ADD COLUMN replication_lag interval;

CREATE TABLE pgrelay.cluster (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    mode text NOT NULL,
    leader_id smallint NOT NULL,
    silence interval NOT NULL DEFAULT '15 seconds',
    adopt_alone boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE pgrelay.cluster IS 'Empty on a single node. See configure_cluster().';

CREATE TABLE pgrelay.node (
    id smallint PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    address text NOT NULL,
    -- The row stays, because history names the node and its range of ids must not be given out again.
    removed_at timestamptz
);
COMMENT ON TABLE pgrelay.node IS 'Every node that has been in the cluster. See list_nodes().';

CREATE TABLE pgrelay._identity (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    node_id smallint NOT NULL,
    cluster_id uuid NOT NULL,
    joined boolean NOT NULL,
    beat_at timestamptz NOT NULL DEFAULT '-infinity',
    awake_at timestamptz NOT NULL DEFAULT '-infinity',
    catching_up boolean NOT NULL DEFAULT false,
    launch_until timestamptz NOT NULL DEFAULT '-infinity'
);
COMMENT ON TABLE pgrelay._identity IS 'Which node this database is. Not replicated.';
COMMENT ON COLUMN pgrelay._identity.awake_at IS 'When it began to beat after a break.';
COMMENT ON COLUMN pgrelay._identity.catching_up IS 'One of two nodes, back and not yet sure what was adopted.';
COMMENT ON COLUMN pgrelay._identity.launch_until IS 'After this it launches only pinned rows.';

-- The clocks of two nodes are never compared: a beat is echoed back to the node whose clock made it.
CREATE TABLE pgrelay._heartbeat (
    observer_id smallint,
    node_id smallint,
    beat_at timestamptz,
    heard_at timestamptz,
    in_contact boolean NOT NULL DEFAULT false,
    fenced boolean NOT NULL DEFAULT false,
    backed_beat_at timestamptz,
    backed_at timestamptz NOT NULL,
    heir_id smallint,
    heir_ids smallint[] NOT NULL DEFAULT '{}',
    released_at timestamptz,
    adopted_at timestamptz,
    PRIMARY KEY (observer_id, node_id)
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._heartbeat IS 'What each node knows of each node, itself included. The observer writes it.';
COMMENT ON COLUMN pgrelay._heartbeat.beat_at IS 'The node''s latest beat to arrive, by the node''s clock.';
COMMENT ON COLUMN pgrelay._heartbeat.heard_at IS 'When that beat arrived.';
COMMENT ON COLUMN pgrelay._heartbeat.in_contact IS 'The node has echoed a recent beat of the observer.';
COMMENT ON COLUMN pgrelay._heartbeat.fenced IS 'On a node''s row about itself: it launches only pinned rows.';
COMMENT ON COLUMN pgrelay._heartbeat.backed_beat_at IS 'The latest beat after which the observer promised not to vote.';
COMMENT ON COLUMN pgrelay._heartbeat.backed_at IS 'When it promised.';
COMMENT ON COLUMN pgrelay._heartbeat.heir_id IS 'The observer''s vote for who adopts the node''s rows.';
COMMENT ON COLUMN pgrelay._heartbeat.heir_ids IS 'All that it has voted for since it last backed the node.';
COMMENT ON COLUMN pgrelay._heartbeat.released_at IS 'The beat with which it withdrew its vote.';
COMMENT ON COLUMN pgrelay._heartbeat.adopted_at IS 'The observer''s beat when it last adopted rows of the node.';

CREATE TABLE pgrelay._takeover (
    queue_id bigint,
    term bigint,
    taken_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (queue_id, term)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
COMMENT ON TABLE pgrelay._takeover IS 'Copies of the row with a lower term are void, however late they arrive.';
CREATE INDEX takeover_age ON pgrelay._takeover ((term % 1024), taken_at);

CREATE TABLE pgrelay._shared_setting (
    node_id smallint,
    table_name text COLLATE "C",
    key text COLLATE "C",
    term bigint NOT NULL,
    value jsonb NOT NULL,
    PRIMARY KEY (table_name, key, node_id)
);
COMMENT ON TABLE pgrelay._shared_setting IS
    'Each node''s last version of a row that any node may change. The highest term is in force.';

CREATE TABLE pgrelay._unchecked_job (id bigint NOT NULL) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._unchecked_job IS
    'Jobs that have come or gone, to be checked for a namesake and for runs left behind. Not replicated.';

CREATE TABLE pgrelay._merge_turn ();
COMMENT ON TABLE pgrelay._merge_turn IS 'Locked by a subscription while it changes rows that another may bring too.';

CREATE TABLE pgrelay._turn_request (singleton boolean) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._turn_request IS 'Always empty. An insert tells subscriptions to lock _merge_turn.';

ALTER TABLE pgrelay.cluster OWNER TO pgrelay_owner;
ALTER TABLE pgrelay.node OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._identity OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._heartbeat OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._takeover OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._shared_setting OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._unchecked_job OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._merge_turn OWNER TO pgrelay_owner;
ALTER TABLE pgrelay._turn_request OWNER TO pgrelay_owner;
