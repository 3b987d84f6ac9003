-- Which node a row belongs to. The rest of clustering is in the folder cluster/.

-- These two are constants, so the planner folds every test of them and a single node pays nothing.
CREATE OR REPLACE FUNCTION pgrelay._this_node() RETURNS smallint
LANGUAGE sql STABLE
RETURN 0::smallint;

CREATE OR REPLACE FUNCTION pgrelay._in_cluster() RETURNS boolean
LANGUAGE sql STABLE
RETURN false;

CREATE OR REPLACE FUNCTION pgrelay._bind_identity() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_node smallint := (SELECT node_id FROM pgrelay._identity);
BEGIN
    IF v_node IS NOT NULL THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION pgrelay._this_node() RETURNS smallint
                        LANGUAGE sql STABLE RETURN %L::smallint', v_node);
        EXECUTE 'CREATE OR REPLACE FUNCTION pgrelay._in_cluster() RETURNS boolean LANGUAGE sql STABLE RETURN true';
    END IF;
END
$$;

DO $$
BEGIN
    PERFORM pgrelay._bind_identity();
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._clustered_name(p_node_id smallint) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT name FROM pgrelay.node WHERE id = p_node_id);

-- NULL outside a cluster.
CREATE OR REPLACE FUNCTION pgrelay._node_name(p_node_id smallint) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN pgrelay._in_cluster() THEN pgrelay._clustered_name(p_node_id) END;

CREATE OR REPLACE FUNCTION pgrelay._node_id(p_name text) RETURNS smallint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id smallint := (SELECT min(id) FROM pgrelay.node WHERE name = lower(btrim(p_name)) AND removed_at IS NULL);
BEGIN
    IF v_id IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no node "%s"', left(p_name, 200)),
            HINT = coalesce((SELECT 'The nodes are: ' || string_agg(name, ', ' ORDER BY name) || '.'
                             FROM pgrelay.node WHERE removed_at IS NULL),
                            'This database is not part of a cluster; leave p_node out.');
    END IF;
    RETURN v_id;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._choose_home(p_pinned boolean, p_node text) RETURNS smallint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_home smallint := CASE WHEN p_node IS NULL THEN pgrelay._this_node() ELSE pgrelay._node_id(p_node) END;
    v_here record;
BEGIN
    SELECT c.mode, c.leader_id, n.removed_at INTO v_here
    FROM pgrelay.cluster AS c, pgrelay.node AS n WHERE n.id = pgrelay._this_node();
    IF NOT FOUND OR v_here.removed_at IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = CASE WHEN FOUND THEN 'this node has been removed from its cluster'
                           ELSE 'this node has not finished joining its cluster' END,
            HINT = 'Use another node. pg_relay cluster status shows them.';
    ELSIF p_pinned OR v_here.mode = 'home' THEN
        RETURN v_home;
    ELSIF p_node IS NOT NULL AND v_home <> v_here.leader_id THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('node "%s" cannot dispatch this: in leader mode, node "%s" dispatches all that is '
                             'not pinned', p_node, pgrelay._node_name(v_here.leader_id)),
            HINT = 'Leave p_node out, or use a channel with p_node_restricted.';
    END IF;
    RETURN v_here.leader_id;
END
$$;

-- The node that will dispatch a new row.
CREATE OR REPLACE FUNCTION pgrelay._home_for(p_pinned boolean, p_node text) RETURNS smallint
LANGUAGE sql STABLE
RETURN CASE WHEN pgrelay._in_cluster() OR p_node IS NOT NULL THEN pgrelay._choose_home(p_pinned, p_node)
            ELSE pgrelay._this_node() END;

-- Whether others may by now have adopted this node's rows.
CREATE OR REPLACE FUNCTION pgrelay._fenced() RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrelay._identity WHERE launch_until <= clock_timestamp());
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._is_member() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrelay.node WHERE id = pgrelay._this_node() AND removed_at IS NULL);
END
$$;

-- The fence holds whole channels back, so a pinned row never stands in line behind a fenced one.
CREATE OR REPLACE FUNCTION pgrelay._may_launch(p_node_restricted boolean) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN NOT pgrelay._in_cluster() OR NOT pgrelay._fenced() OR (p_node_restricted AND pgrelay._is_member());

-- A fenced node does not yet know whether a run that was cut short is its own to audit and fire again.
CREATE OR REPLACE FUNCTION pgrelay._awaits_verdict(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT pgrelay._lease_is_live(p_lease)
        AND NOT pgrelay._may_launch((SELECT node_restricted FROM pgrelay.channel WHERE name = p_lease.channel));
END
$$;

-- Every function that changes an existing row calls this first. A row with no id is let through.
CREATE OR REPLACE FUNCTION pgrelay._require_home(p_row pgrelay.queue) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_what text;
BEGIN
    IF NOT pgrelay._in_cluster() OR p_row.id IS NULL THEN
        RETURN;
    END IF;
    v_what := coalesce('job "' || p_row.job_name || '"', 'workflow run ' || p_row.workflow_run_id, 'event ' || p_row.id);
    IF p_row.node_id <> pgrelay._this_node() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is managed on its home node, "%s"', v_what, pgrelay._node_name(p_row.node_id)),
            HINT = format('Connect to that node. If it is down, see pgrelay.adopt_node(%L).',
                          pgrelay._node_name(p_row.node_id));
    ELSIF NOT pgrelay._may_launch(p_row.pinned) THEN
        RAISE WARNING 'this node is out of touch with the others, and this change is lost if one has adopted %', v_what
            USING HINT = 'Check it again once pgrelay.list_nodes() shows this node as live.';
    END IF;
END
$$;
