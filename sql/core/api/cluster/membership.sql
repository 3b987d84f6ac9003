-- The steps of `pg_relay cluster init`, `join` and `remove` that happen inside one database. Superusers only.

CREATE OR REPLACE FUNCTION pgrelay._refuse_state(p_message text, p_hint text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = p_message, HINT = p_hint;
END
$$;

-- Refuses a server that cannot be one of so many nodes. Copying a table takes a slot, sender and worker more.
CREATE OR REPLACE FUNCTION pgrelay._check_server(p_nodes integer) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_short record;
BEGIN
    IF current_setting('server_version_num')::integer < 160000 THEN
        PERFORM pgrelay._refuse_state(
            format('a cluster needs PostgreSQL 16 or later, and this server is %s', current_setting('server_version')),
            'Upgrade the server. For high availability alone, a streaming standby works on every version.');
    ELSIF pg_is_in_recovery() THEN
        PERFORM pgrelay._refuse_state('this server is a standby', 'Every node must be a writable server.');
    ELSIF current_setting('wal_level') <> 'logical' THEN
        PERFORM pgrelay._refuse_state(
            format('a cluster needs wal_level = logical, and this server has %s', current_setting('wal_level')),
            'Run ALTER SYSTEM SET wal_level = logical, and restart the server.');
    END IF;
    FOR v_short IN
        SELECT name, setting, needed FROM (VALUES
            ('max_replication_slots', p_nodes + 1), ('max_wal_senders', p_nodes + 1),
            ('max_active_replication_origins', p_nodes + 1), ('max_logical_replication_workers', p_nodes),
            ('max_worker_processes', p_nodes + 1)) AS s (name, needed)
        CROSS JOIN current_setting(name, true) AS setting
        WHERE setting::integer < needed
    LOOP
        PERFORM pgrelay._refuse_state(
            format('%s nodes need %s of at least %s, and this server has %s',
                   p_nodes, v_short.name, v_short.needed, v_short.setting),
            format('Run ALTER SYSTEM SET %s = %s, and restart the server.', v_short.name, v_short.needed + 4));
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_can_join() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pgrelay.queue) OR EXISTS (SELECT FROM pgrelay.log)
       OR EXISTS (SELECT FROM pgrelay.health_snapshot) THEN
        PERFORM pgrelay._refuse_state(
            format('database "%s" has jobs, events or history of its own, so it cannot join', current_database()),
            'Start the cluster from it with pg_relay cluster init, or empty it with pg_relay uninstall --force '
            'and install again.');
    END IF;
END
$$;

-- Makes this database a node. The first is node 0, as a single node is, so its rows and ids stay as they are.
CREATE OR REPLACE FUNCTION pgrelay._enrol(p_node smallint, p_cluster_id uuid) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_range constant bigint := 1000000000000000;
BEGIN
    LOCK TABLE pgrelay.queue, pgrelay.channel;
    IF p_node > 0 THEN
        PERFORM pgrelay._check_can_join();
        EXECUTE format('ALTER SEQUENCE pgrelay.log_id_seq MINVALUE %1$s START %1$s RESTART MAXVALUE %2$s',
                       p_node * v_range + 1, (p_node + 1) * v_range - 1);
        DELETE FROM pgrelay._pg_cron_job;  -- Of jobs that have gone, whose ids the first node may be using.
    END IF;
    INSERT INTO pgrelay._identity (node_id, cluster_id, joined, common_migrations)
    VALUES (p_node, p_cluster_id, p_node = 0, pgrelay._shared_migrations());
    -- The other nodes' history is about to arrive, and would make a clone of a template look like a copy in use.
    PERFORM pgrelay._bind_identity(), pgrelay._note_original();

    UPDATE pgrelay.queue SET term = p_node;
    -- A name is unique only among the jobs that this node made and nobody took over. No row that a
    -- subscription brings is one of those, so a clash cannot stop it; _settle_name() deals with the rest.
    EXECUTE format($sql$
        ALTER TABLE pgrelay.queue ALTER term SET NOT NULL, ALTER term SET DEFAULT %1$s;
        CREATE UNIQUE INDEX queue_version ON pgrelay.queue (id, term);
        ALTER TABLE pgrelay.queue REPLICA IDENTITY USING INDEX queue_version;
        DROP INDEX pgrelay.queue_job_name;
        CREATE INDEX queue_job_name ON pgrelay.queue (job_name)
            WHERE job_name IS NOT NULL AND (resolution IS NULL OR resolution = 'broken');
        CREATE UNIQUE INDEX queue_new_job_name ON pgrelay.queue (job_name)
            WHERE job_name IS NOT NULL AND (resolution IS NULL OR resolution = 'broken') AND term = %1$s;
        CREATE INDEX queue_movable ON pgrelay.queue (node_id, (job_name IS NULL), id)
            WHERE NOT pinned AND job_id IS NULL
    $sql$, p_node);
    PERFORM pgrelay._attach_triggers(), pgrelay._publish(), pgrelay._share_settings();
END
$$;

-- Registers a node and returns its id. For a node that is already there, it changes the address.
CREATE OR REPLACE FUNCTION pgrelay._add_node(p_name text, p_address text) RETURNS smallint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_name text := lower(btrim(p_name));
    v_id smallint;
BEGIN
    PERFORM pgrelay._check_name('the node name', p_name);
    IF p_address IS NULL OR p_address !~ E'\\S' OR p_address ~* E'password\\s*=|://[^/@]*:[^/@]*@' THEN
        PERFORM pgrelay._reject(format('the address of node "%s" is empty, or has a password in it', v_name),
                                'Give a connection string by which the other servers reach it, without a password.');
    END IF;
    LOCK TABLE pgrelay.node IN SHARE ROW EXCLUSIVE MODE;
    UPDATE pgrelay.node SET address = p_address WHERE name = v_name AND removed_at IS NULL RETURNING id INTO v_id;
    IF NOT FOUND THEN
        v_id := (SELECT coalesce(max(id) + 1, 0) FROM pgrelay.node);
        IF v_id > 1023 THEN
            PERFORM pgrelay._refuse_state('this cluster has had 1024 nodes, which is the limit', 'Start a new one.');
        END IF;
        INSERT INTO pgrelay.node (id, name, address, migrations)
        VALUES (v_id, v_name, p_address, pgrelay._shared_migrations());
    END IF;
    RETURN v_id;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.init_cluster(p_node text, p_address text, p_mode text DEFAULT 'home')
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_cluster_id uuid := gen_random_uuid();
BEGIN
    PERFORM pgrelay._check_server(2);
    IF EXISTS (SELECT FROM pgrelay._identity) THEN
        PERFORM pgrelay._refuse_state(
            format('database "%s" is already a node of a cluster', current_database()),
            'Add nodes with pg_relay cluster join, and change the mode with pgrelay.configure_cluster().');
    END IF;
    PERFORM pgrelay._enrol(0::smallint, v_cluster_id);
    PERFORM pgrelay._add_node(p_node, p_address);
    INSERT INTO pgrelay.cluster (id, mode, leader_id) VALUES (v_cluster_id, pgrelay._checked_mode(p_mode), 0);
    UPDATE pgrelay._identity
    SET launch_until = clock_timestamp() + (SELECT pgrelay._fence_after(silence) FROM pgrelay.cluster);
END
$$;
COMMENT ON FUNCTION pgrelay.init_cluster IS
    'Makes this database the first node of a cluster, keeping its jobs. Others join with pg_relay cluster join.';

CREATE OR REPLACE FUNCTION pgrelay._mark_removed(p_nodes smallint[], p_force boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_pinned record;
BEGIN
    FOR v_pinned IN
        SELECT q.node_id, count(*) FROM pgrelay.queue AS q JOIN pgrelay.channel AS c ON c.name = q.channel
        WHERE q.node_id = ANY (p_nodes) AND (q.pinned OR c.node_restricted) AND q.resolution IS NULL AND NOT p_force
        GROUP BY 1
    LOOP
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('%s jobs or events are pinned to node "%s"',
                             v_pinned.count, pgrelay._node_name(v_pinned.node_id)),
            HINT = 'Move or withdraw them on that node, or add --force to cancel them.';
    END LOOP;
    UPDATE pgrelay.node SET removed_at = now() WHERE id = ANY (p_nodes) AND removed_at IS NULL;
    UPDATE pgrelay.cluster SET leader_id = pgrelay._this_node() WHERE leader_id = ANY (p_nodes);
END
$$;

-- On a node that is being removed. The lock waits for claims and batches that have not seen this.
CREATE OR REPLACE FUNCTION pgrelay._stand_down(p_nodes smallint[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE pgrelay._identity SET launch_until = '-infinity';
    UPDATE pgrelay.node SET removed_at = now() WHERE id = ANY (p_nodes) AND removed_at IS NULL;
    LOCK TABLE pgrelay.queue IN EXCLUSIVE MODE;
END
$$;

-- Takes over what removed nodes wrote last for this node. With p_all it also takes whatever else they wrote
-- last or were to dispatch, and cancels what was pinned to them.
CREATE OR REPLACE FUNCTION pgrelay._inherit(p_all boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    v_removed smallint[] := ARRAY(SELECT id FROM pgrelay.node WHERE removed_at IS NOT NULL);
    v_ids bigint[];
BEGIN
    IF p_all THEN
        v_ids := ARRAY(SELECT id FROM pgrelay.queue WHERE node_id = ANY (v_removed) FOR UPDATE);
        PERFORM pgrelay._take_rows(v_ids);
        PERFORM pgrelay.cancel(q.id) FROM pgrelay.queue AS q JOIN pgrelay.channel AS c ON c.name = q.channel
        WHERE q.id = ANY (v_ids) AND q.job_id IS NULL AND (q.pinned OR c.node_restricted);
    END IF;
    UPDATE pgrelay.queue SET paused = paused
    WHERE term % 1024 = ANY (v_removed) AND (p_all OR node_id = pgrelay._this_node());
END
$$;

-- False if the slot was in use; its user has then been told to go. A receiver that is still subscribed can take
-- the slot again at any moment, so the drop itself is the only test of whether it is free.
CREATE OR REPLACE FUNCTION pgrelay._try_drop_slot(p_receiver smallint) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    v_name text := pgrelay._slot_name(pgrelay._this_node(), p_receiver);
BEGIN
    PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE database = current_database() AND slot_name::text = v_name;
    RETURN true;
EXCEPTION WHEN object_in_use THEN
    PERFORM pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name::text = v_name;
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._forget_removed() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_removed smallint[] := ARRAY(SELECT id FROM pgrelay.node WHERE removed_at IS NOT NULL);
BEGIN
    DELETE FROM pgrelay.lease WHERE node_id = ANY (v_removed);
    DELETE FROM pgrelay._takeover WHERE term % 1024 = ANY (v_removed);
    DELETE FROM pgrelay._heartbeat WHERE observer_id = ANY (v_removed);
END
$$;

-- Before an uninstall, which would leave subscriptions failing and slots holding WAL.
CREATE OR REPLACE FUNCTION pgrelay._leave_cluster() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgrelay._in_cluster() THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM pg_subscription AS s JOIN pg_database AS d ON d.oid = s.subdbid
               WHERE d.datname = current_database() AND 'pg_relay' = ANY (s.subpublications)) THEN
        RAISE object_in_use USING
            MESSAGE = format('database "%s" is a node of a cluster', current_database()),
            HINT = 'Take it out first with pg_relay cluster remove, naming it with --peer.';
    END IF;
    EXECUTE 'DROP PUBLICATION IF EXISTS pg_relay, pg_relay_history';
END
$$;
