-- Which node a row belongs to.

CREATE OR REPLACE FUNCTION pgrelay._this_node() RETURNS smallint
LANGUAGE sql STABLE
RETURN 0::smallint;

-- The node that will dispatch a new row.
CREATE OR REPLACE FUNCTION pgrelay._home_for(p_pinned boolean, p_node text) RETURNS smallint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF p_node IS NOT NULL THEN
        RAISE undefined_object USING
            MESSAGE = pg_catalog.format('there is no node "%s"', p_node),
            HINT = 'This database is not part of a cluster; leave p_node out.';
    END IF;
    RETURN pgrelay._this_node();
END
$$;

-- NULL outside a cluster.
CREATE OR REPLACE FUNCTION pgrelay._node_name(p_node_id smallint) RETURNS text
LANGUAGE sql STABLE
RETURN NULL::text;
