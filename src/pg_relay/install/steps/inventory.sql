-- The installer's tools are temporary objects, dropped before the script ends.

-- Everything that a part can make, whoever made it. `revision` changes when an object is replaced.
-- An identity leaves out "pg_catalog.", because the types that have it differ between versions of PostgreSQL.
CREATE TEMPORARY VIEW catalog_object AS
WITH schemas AS (
    SELECT oid FROM pg_namespace WHERE nspname IN ('pgrelay', 'cron')
), members AS (
    SELECT classid, objid FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid IN (SELECT oid FROM schemas) AND deptype = 'n'
), relations AS (
    SELECT objid FROM members WHERE classid = 'pg_class'::regclass
), objects AS (
    SELECT classid, objid FROM members
    UNION SELECT tableoid, oid FROM pg_namespace WHERE oid IN (SELECT oid FROM schemas)
    UNION SELECT tableoid, oid FROM pg_trigger WHERE tgrelid IN (TABLE relations) AND NOT tgisinternal
    UNION SELECT tableoid, oid FROM pg_policy WHERE polrelid IN (TABLE relations)
    UNION SELECT tableoid, oid FROM pg_event_trigger WHERE evtfoid IN (SELECT objid FROM members)
    UNION SELECT tableoid, oid FROM pg_extension WHERE extname = 'plpython3u'
    UNION SELECT d.classid, d.objid
          FROM pg_depend AS d JOIN members AS m ON (m.classid, m.objid) = (d.refclassid, d.refobjid)
          WHERE d.classid = 'pg_cast'::regclass
)
SELECT o.classid, o.objid, i.type AS kind, replace(i.identity, 'pg_catalog.', '') AS identity,
       CASE WHEN i.type IN ('function', 'procedure')
            THEN (SELECT concat(xmin, ctid) FROM pg_proc WHERE oid = o.objid)
            WHEN i.type = 'view'
            THEN (SELECT concat(xmin, ctid) FROM pg_rewrite WHERE ev_class = o.objid AND rulename = '_RETURN')
       END AS revision
FROM objects AS o, pg_identify_object(o.classid, o.objid, 0) AS i;

-- The same objects with the part that made each, NULL for other people's. Within the transaction they
-- are followed by oid, so a migration may rename them; between installs they are stored by name.
CREATE TEMPORARY TABLE tracked (
    classid      oid,
    objid        oid,
    part         text,
    from_api     boolean NOT NULL DEFAULT false,
    is_new       boolean NOT NULL DEFAULT false,
    is_defined   boolean NOT NULL DEFAULT false,  -- by an api/ file, in this transaction
    is_set_aside boolean NOT NULL DEFAULT false,  -- renamed, in this transaction
    is_doomed    boolean NOT NULL DEFAULT false,
    revision     text,
    PRIMARY KEY (classid, objid)
);

CREATE PROCEDURE pg_temp.load_inventory() LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass('pgrelay._installed_object') IS NULL THEN
        -- An empty schema made ahead of the install becomes ours.
        INSERT INTO pg_temp.tracked (classid, objid)
        SELECT classid, objid FROM pg_temp.catalog_object WHERE (kind, identity) <> ('schema', 'pgrelay');
    ELSE
        INSERT INTO pg_temp.tracked (classid, objid, part, from_api)
        SELECT c.classid, c.objid, i.part, i.from_api IS TRUE
        FROM pg_temp.catalog_object AS c
        LEFT JOIN pgrelay._installed_object AS i  -- Releases 0.1.0 and 0.2.0 stored the prefix.
            ON (i.kind, replace(i.identity, 'pg_catalog.', '')) = (c.kind, c.identity);
    END IF;
END
$$;

-- Drops the doomed objects, unless anything else depends on them. They may depend on each other in
-- circles, hence CASCADE, which the check makes safe.
CREATE PROCEDURE pg_temp.drop_doomed(p_refusal text, p_hint text) LANGUAGE plpgsql AS $$
DECLARE
    v_dependents text;
    v_object record;
BEGIN
    WITH RECURSIVE doomed AS (
        SELECT classid, objid FROM pg_temp.tracked WHERE is_doomed
        UNION
        SELECT d.classid, d.objid
        FROM pg_depend AS d JOIN doomed ON (doomed.classid, doomed.objid) = (d.refclassid, d.refobjid)
        WHERE d.deptype IN ('a', 'i') AND d.objsubid = 0
    )
    SELECT string_agg(DISTINCT described.name, E'\n' ORDER BY described.name) INTO v_dependents
    FROM pg_depend AS d
    JOIN doomed ON (doomed.classid, doomed.objid) = (d.refclassid, d.refobjid)
    LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid, r.rulename) = (d.classid, d.objid, '_RETURN')
    CROSS JOIN coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0),
                        pg_describe_object(d.classid, d.objid, d.objsubid)) AS described (name)
    WHERE (d.classid, d.objid) NOT IN (TABLE doomed);
    IF v_dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING MESSAGE = p_refusal, DETAIL = v_dependents, HINT = p_hint;
    END IF;

    -- A sequence behind a column goes with its table, and cannot go before it.
    FOR v_object IN
        SELECT c.* FROM pg_temp.catalog_object AS c JOIN pg_temp.tracked AS t USING (classid, objid)
        WHERE t.is_doomed ORDER BY c.kind = 'schema', c.kind <> 'table', c.objid
    LOOP
        IF (pg_identify_object(v_object.classid, v_object.objid, 0)).identity IS NOT NULL THEN
            EXECUTE format('DROP %s %s CASCADE',
                           CASE v_object.kind WHEN 'composite type' THEN 'type'
                                              WHEN 'statistics object' THEN 'statistics'
                                              ELSE v_object.kind END,
                           v_object.identity);
        END IF;
    END LOOP;
    DELETE FROM pg_temp.tracked WHERE is_doomed;
END
$$;

CREATE FUNCTION pg_temp.our_roles() RETURNS oid[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT oid FROM pg_roles
                 WHERE rolname IN ('pgrelay', 'pgrelay_admin', 'pgrelay_monitor', 'pgrelay_owner', 'pgrelay_user',
                                   'pgrelay_worker'))
$$;

-- A new object loses all that ALTER DEFAULT PRIVILEGES gave it. An older one keeps what a DBA granted
-- to roles of their own.
CREATE PROCEDURE pg_temp.revoke_privileges(p_part text, p_public boolean, p_our_roles boolean)
LANGUAGE plpgsql AS $$
DECLARE
    v_our_roles oid[] := pg_temp.our_roles();
    v_statement text;
BEGIN
    FOR v_statement IN
        SELECT format('REVOKE ALL ON %s %s FROM %s',
                      o.keyword, (pg_identify_object(t.classid, t.objid, 0)).identity,
                      string_agg(g.grantee, ', '))
        FROM pg_temp.tracked AS t
        CROSS JOIN LATERAL (
            SELECT 'ROUTINE', proowner, proacl FROM pg_proc WHERE (tableoid, oid) = (t.classid, t.objid)
            UNION ALL
            SELECT 'TYPE', typowner, typacl FROM pg_type WHERE (tableoid, oid) = (t.classid, t.objid)
            UNION ALL
            SELECT 'SCHEMA', nspowner, nspacl FROM pg_namespace WHERE (tableoid, oid) = (t.classid, t.objid)
            UNION ALL
            SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, relowner,
                   relacl || (SELECT array_agg(item) FROM pg_attribute, unnest(attacl) AS item
                              WHERE attrelid = t.objid)
            FROM pg_class WHERE (tableoid, oid) = (t.classid, t.objid)
        ) AS o (keyword, owner, acl)
        CROSS JOIN LATERAL (
            SELECT 'PUBLIC' WHERE p_public
            UNION
            SELECT grantee::regrole::text FROM aclexplode(o.acl)
            WHERE grantee NOT IN (0, o.owner) AND (t.is_new OR p_our_roles AND grantee = ANY (v_our_roles))
        ) AS g (grantee)
        WHERE t.part = p_part
        GROUP BY t.classid, t.objid, o.keyword
    LOOP
        EXECUTE v_statement;
    END LOOP;
END
$$;
