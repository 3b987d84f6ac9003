-- What `pg_relay cluster upgrade` does inside one database.
--
-- It installs on one node after another. Meanwhile a subscription that is sent a column which its node lacks fails,
-- and retries until that node's turn has come. New tables are published once every node has them.

CREATE OR REPLACE FUNCTION pgrelay._announce_migrations() RETURNS void
LANGUAGE sql VOLATILE
BEGIN ATOMIC
    UPDATE pgrelay.node SET migrations = pgrelay._shared_migrations()
    WHERE id = pgrelay._this_node() AND migrations IS DISTINCT FROM pgrelay._shared_migrations();
END;

-- A setting travels as JSON, and a node that lacks one of its columns ignores that value. Once the node has been upgraded,
-- this applies such settings again.
CREATE OR REPLACE FUNCTION pgrelay._complete_settings() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
DECLARE
    v_table record;
BEGIN
    FOR v_table IN SELECT * FROM pgrelay._shared_tables() WHERE kind = 'setting' LOOP
        EXECUTE format($sql$
            SELECT pgrelay._apply_setting($1, key) FROM unnest(ARRAY(
                SELECT s.key FROM pgrelay._latest_settings($1) AS s JOIN pgrelay.%I AS t ON t.%I::text = s.key
                WHERE EXISTS (SELECT FROM jsonb_each(to_jsonb(t)) AS here
                              WHERE here.value = 'null' AND s.value -> here.key <> 'null'))) AS key
        $sql$, v_table.name, v_table.key) USING v_table.name;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._share_everything() RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._attach_triggers(), pgrelay._publish(), pgrelay._share_settings(), pgrelay._announce_migrations()
$$;
