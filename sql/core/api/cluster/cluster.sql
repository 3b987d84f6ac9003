-- Running a cluster: its settings, adoption by hand, and how each node looks from here.

CREATE OR REPLACE FUNCTION pgrelay._require_cluster() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgrelay._member JOIN pgrelay._identity ON node_id = id WHERE joined) THEN
        PERFORM pgrelay._refuse_state(format('database "%s" is not a node of a cluster', current_database()),
                                      'Start one with pg_relay cluster init, or see pg_relay cluster status.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._checked_mode(p_mode text) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(lower(btrim(p_mode)), '') NOT IN ('home', 'leader') THEN
        PERFORM pgrelay._reject(format('"%s" is not a mode for a cluster', left(p_mode, 200)),
                                'Use "home" or "leader". The mode is "single" until there is a cluster.');
    END IF;
    RETURN lower(btrim(p_mode));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.configure_cluster(
    p_mode text DEFAULT NULL, p_leader text DEFAULT NULL, p_silence interval DEFAULT NULL,
    p_adopt_alone boolean DEFAULT NULL,
    OUT mode text, OUT leader text, OUT silence interval, OUT adopt_alone boolean)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
DECLARE
    v_mode text;
BEGIN
    IF num_nonnulls(p_mode, p_leader, p_silence, p_adopt_alone) > 0 THEN
        PERFORM pgrelay._require_cluster();
        v_mode := pgrelay._checked_mode(coalesce(p_mode, (SELECT c.mode FROM pgrelay.cluster AS c)));
        IF p_silence NOT BETWEEN '5 seconds' AND '1 hour' THEN
            PERFORM pgrelay._reject(format('p_silence "%s" is out of range', p_silence),
                                    'It must be from 5 seconds to 1 hour.');
        ELSIF p_leader IS NOT NULL AND v_mode <> 'leader' THEN
            PERFORM pgrelay._reject('a cluster in home mode has no leader', 'Add p_mode := ''leader''.');
        END IF;
        UPDATE pgrelay.cluster AS c SET
            mode = v_mode, silence = coalesce(p_silence, c.silence),
            adopt_alone = coalesce(p_adopt_alone, c.adopt_alone),
            leader_id = CASE WHEN p_leader IS NOT NULL THEN pgrelay._node_id(p_leader)
                             WHEN c.mode = 'leader' THEN c.leader_id ELSE pgrelay._this_node() END;
    END IF;
    SELECT c.mode, CASE WHEN c.mode = 'leader' THEN pgrelay._node_name(c.leader_id) END, c.silence, c.adopt_alone
    INTO mode, leader, silence, adopt_alone FROM pgrelay.cluster AS c;
    mode := coalesce(mode, 'single');
END
$$;
COMMENT ON FUNCTION pgrelay.configure_cluster IS
    'Changes the settings of the whole cluster, and returns them. NULL leaves one as it is.';

-- Refuses a node that may still be launching.
CREATE OR REPLACE FUNCTION pgrelay._require_silent(p_node smallint) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_fence interval := (SELECT pgrelay._fence_after(silence) FROM pgrelay.cluster);
    v_since timestamptz := clock_timestamp() - v_fence;
    v_theirs pgrelay._heartbeat := pgrelay._view(p_node, p_node);
    v_mine pgrelay._heartbeat := pgrelay._view(pgrelay._this_node(), p_node);
    v_witness smallint;
BEGIN
    SELECT v.observer_id INTO v_witness FROM pgrelay._views_of(p_node) AS v
    WHERE v.heir_ids = '{}' AND v.backed_beat_at IS NOT NULL AND CASE
        WHEN v.observer_id = pgrelay._this_node() THEN v.backed_at > v_since
        ELSE v.in_contact AND (pgrelay._view(pgrelay._this_node(), v.observer_id)).heard_at > v_since END
    LIMIT 1;
    -- One of two nodes launches without being backed: when it has just joined, or cannot hear this one. For a
    -- beat that no Processor here has listened to, the other node's clock is all there is to go by.
    IF (CASE WHEN (SELECT beat_at FROM pgrelay._identity) < v_since THEN v_theirs.beat_at > v_since
             WHEN v_theirs.fenced OR v_mine.heir_ids <> '{}' THEN false
             WHEN v_theirs.beat_at = v_mine.beat_at THEN v_mine.heard_at > v_since
             ELSE v_theirs.beat_at > v_since END) THEN
        v_witness := pgrelay._this_node();
    END IF;
    IF v_witness IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('node "%s" is not silent: node "%s" has heard from it in the last %s seconds',
                             pgrelay._node_name(p_node), pgrelay._node_name(v_witness),
                             round(extract(epoch FROM v_fence))),
            HINT = 'If it has just gone down, try again after that long. If it is up, stop its Processors first.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.adopt_node(p_name text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_self smallint := pgrelay._this_node();
    v_node smallint;
    v_batch bigint;
    v_total bigint := 0;
BEGIN
    PERFORM pgrelay._require_cluster();
    v_node := pgrelay._node_id(p_name);
    IF v_node = v_self THEN
        PERFORM pgrelay._reject(format('node "%s" cannot adopt itself', p_name),
                                'Call this on a node that is up, and name the one that is down.');
    END IF;
    PERFORM FROM pgrelay._identity FOR UPDATE;
    PERFORM pgrelay._require_silent(v_node);

    -- The vote keeps the node from launching when it returns, until it has received all of this.
    INSERT INTO pgrelay._heartbeat AS h (observer_id, node_id, backed_at, heir_id, heir_ids)
    VALUES (v_self, v_node, now(), v_self, ARRAY[v_self])
    ON CONFLICT (observer_id, node_id) DO UPDATE
        SET heir_id = v_self, heir_ids = array_remove(h.heir_ids, v_self) || v_self;
    LOOP
        v_batch := pgrelay._adopt(v_node, clock_timestamp());
        EXIT WHEN v_batch = 0;
        v_total := v_total + v_batch;
    END LOOP;
    IF (SELECT count(*) FROM pgrelay._member) > 2 AND pgrelay._fenced() THEN
        RAISE WARNING 'this node is not backed by a majority, so it will not launch what it has adopted'
            USING HINT = 'Bring nodes back, or take lost ones out with pg_relay cluster remove.';
    END IF;
    PERFORM pgrelay._wake();
    RETURN v_total;
END
$$;
COMMENT ON FUNCTION pgrelay.adopt_node IS
    'Makes this node the home of a silent node''s unrestricted rows, and returns how many there were.';

CREATE OR REPLACE FUNCTION pgrelay.list_nodes() RETURNS TABLE (
    name text, node_id smallint, is_self boolean, is_leader boolean, state text, adopted_by text,
    replication_lag interval, receiving boolean, unsent_bytes bigint, jobs bigint)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT n.name, n.id, n.id = i.node_id, c.mode = 'leader' AND n.id = c.leader_id,
           CASE WHEN n.removed_at IS NOT NULL THEN 'removed'
                WHEN n.id = i.node_id THEN CASE WHEN NOT i.joined THEN 'joining'
                                                WHEN pgrelay._fenced() THEN 'fenced' ELSE 'live' END
                WHEN NOT lag.is_short THEN 'silent'
                WHEN mine.heir_ids <> '{}' OR (pgrelay._view(n.id, n.id)).fenced THEN 'fenced'
                ELSE 'live' END,
           CASE WHEN (SELECT count(*) FROM pgrelay._member) = 2 OR NOT pgrelay._fenced()
                THEN pgrelay._node_name(mine.heir_id) END,
           CASE WHEN n.id <> i.node_id THEN lag.round_trip END,
           CASE WHEN n.id <> i.node_id THEN EXISTS (
               SELECT FROM pg_stat_subscription AS w JOIN pg_subscription AS s ON s.oid = w.subid
               JOIN pg_database AS d ON d.oid = s.subdbid
               WHERE d.datname = current_database() AND w.subname::text = pgrelay._subscription_name(n.id)
                 AND w.relid IS NULL AND w.received_lsn IS NOT NULL) END,
           (SELECT (pg_current_wal_lsn() - s.confirmed_flush_lsn)::bigint FROM pg_replication_slots AS s
            WHERE s.slot_name::text = pgrelay._slot_name(i.node_id, n.id) AND NOT pg_is_in_recovery()),
           (SELECT count(*) FROM pgrelay.queue AS q
            WHERE q.node_id = n.id AND q.job_name IS NOT NULL AND (q.resolution IS NULL OR q.resolution = 'broken'))
    FROM pgrelay._identity AS i, pgrelay.cluster AS c, pgrelay.node AS n, pgrelay._view(i.node_id, n.id) AS mine,
         LATERAL (SELECT clock_timestamp() - (pgrelay._view(n.id, i.node_id)).beat_at) AS echo (age),
         LATERAL (SELECT echo.age, coalesce(echo.age < pgrelay._fence_after(c.silence), false))
             AS lag (round_trip, is_short)
    WHERE n.removed_at IS NULL OR n.id = i.node_id
    ORDER BY n.name
$$;
COMMENT ON FUNCTION pgrelay.list_nodes IS 'The nodes of the cluster as this one sees them; none on a single node.';

-- For pg_relay doctor and pg_relay cluster status. The level is 'problem' or 'warning'. absent_node is set on
-- the one finding that says why a node is not live.
CREATE OR REPLACE FUNCTION pgrelay._cluster_findings()
RETURNS TABLE (level text, message text, fix text, absent_node text)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH node AS MATERIALIZED (SELECT * FROM pgrelay.list_nodes())
    SELECT f.level, format(f.message, n.name, n.adopted_by, pg_size_pretty(n.unsent_bytes)), format(f.fix, n.name),
           CASE WHEN starts_with(f.message, 'node ') THEN n.name END
    FROM node AS n, LATERAL (VALUES
        (n.state = 'joining', 'problem', 'node "%s" has not finished joining',
         'Run pg_relay cluster join again.'),
        (n.state = 'removed', 'problem', 'node "%s" has been removed from its cluster',
         'Stop its Processors, and run pg_relay uninstall --force.'),
        (n.state = 'fenced', 'problem', 'node "%s" is launching only pinned rows, because the others do not back it',
         'Check that every node has a Processor, and that the nodes can reach each other.'),
        (n.state = 'silent' AND n.adopted_by IS NULL, 'problem',
         'node "%s" is silent, and its rows have not been adopted',
         'Start it and its Processor. If it will stay down, run SELECT pgrelay.adopt_node(%L).'),
        (n.state = 'silent' AND n.adopted_by IS NOT NULL, 'problem',
         'node "%s" is silent; its unrestricted rows go to node "%s", and its pinned rows wait',
         'Start it and its Processor, or take it out with pg_relay cluster remove.'),
        (NOT n.receiving, 'problem', 'the subscription to node "%s" is not receiving',
         'This server''s log says why. Check that the node is up and admits this server.'),
        (NOT n.is_self AND NOT pg_is_in_recovery() AND NOT EXISTS (
            SELECT FROM pg_replication_slots AS s
            WHERE s.slot_name::text = pgrelay._slot_name(pgrelay._this_node(), n.node_id)
              AND s.wal_status IS DISTINCT FROM 'lost'), 'problem',
         'the replication slot for node "%s" is missing or has lost its WAL',
         'Take that node out with pg_relay cluster remove, and let it join again.'),
        (n.state = 'live' AND n.replication_lag > '5 seconds', 'warning',
         'changes take over 5 seconds to reach node "%s" and come back',
         'Check the network and the load on both, or raise p_silence with pgrelay.configure_cluster().'),
        (n.unsent_bytes > 1073741824, 'warning', 'this server is keeping %3$s of WAL for node "%1$s"',
         'Bring the node back or remove it before the disk fills; max_slot_wal_keep_size sets a limit.')
    ) AS f (applies, level, message, fix)
    WHERE f.applies AND (n.is_self OR NOT EXISTS (SELECT FROM node WHERE state = 'removed'))
    UNION ALL
    SELECT 'problem', 'the cluster''s upgrade is not finished, so not everything is replicated',
           'Run pg_relay cluster upgrade.', NULL
    FROM pgrelay._identity
    WHERE NOT coalesce(common_migrations, '{}') @> pgrelay._shared_migrations() AND pgrelay._is_member()
$$;
