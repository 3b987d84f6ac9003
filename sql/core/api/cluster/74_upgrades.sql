-- Upgrading one node at a time.
--
-- A column or table that a subscriber lacks would stop it. So publications name their columns, and an install
-- leaves them as they are. Once every node has been upgraded, `pg_relay cluster upgrade` shares the rest.

CREATE OR REPLACE FUNCTION pgrelay._nodes_without(p_migrations text[]) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(format('node "%s"', name), ', ' ORDER BY name) FROM pgrelay.node
        WHERE removed_at IS NULL AND NOT coalesce(migrations, '{}') @> p_migrations);

CREATE OR REPLACE FUNCTION pgrelay._upgrade_advice(p_behind text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_behind IS NULL THEN 'Every node has the new release, so run pg_relay cluster upgrade.'
            ELSE 'Run pg_relay install on ' || p_behind || ', and then pg_relay cluster upgrade.' END;

CREATE OR REPLACE FUNCTION pgrelay._announce_migrations() RETURNS void
LANGUAGE sql VOLATILE
BEGIN ATOMIC
    UPDATE pgrelay.node SET migrations = pgrelay._shared_migrations()
    WHERE id = pgrelay._this_node() AND migrations IS DISTINCT FROM pgrelay._shared_migrations();
END;

-- Fills in what other nodes sent for columns that this one did not yet have.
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

-- Publishes every table and column, and sends again the rows that have a value in a column that was held back.
CREATE OR REPLACE FUNCTION pgrelay._share_everything() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET datestyle = iso SET intervalstyle = postgres AS $$
DECLARE
    v_resend text;
    -- Appending nothing makes a new value: an unchanged one that is stored out of line would not be sent.
    v_resends text[] := ARRAY(
        SELECT format('UPDATE pgrelay.%I SET %s WHERE %s = %s AND (%s)', t.name,
                      string_agg(format('%1$I = (%1$I::text || %3$L)::%2$s', a.attname, a.atttypid::regtype, ''), ', '),
                      t.key, pgrelay._this_node(),
                      string_agg(format('%I::text IS DISTINCT FROM (%s)::%s::text', a.attname,
                                        coalesce(pg_get_expr(d.adbin, d.adrelid), 'NULL'), a.atttypid::regtype), ' OR '))
        FROM pgrelay._shared_tables() AS t
        JOIN pg_publication_tables AS p
            ON (p.schemaname, p.tablename) = ('pgrelay', t.name) AND p.pubname IN ('pg_relay', 'pg_relay_history')
        JOIN pg_attribute AS a ON a.attrelid = to_regclass('pgrelay.' || t.name) AND a.attname <> ALL (p.attnames)
        LEFT JOIN pg_attrdef AS d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' AND t.key IS NOT NULL
        GROUP BY t.name, t.key);
BEGIN
    PERFORM pgrelay._attach_triggers(), pgrelay._publish(), pgrelay._share_settings(), pgrelay._announce_migrations();
    FOREACH v_resend IN ARRAY v_resends LOOP
        EXECUTE v_resend;
    END LOOP;
END
$$;
