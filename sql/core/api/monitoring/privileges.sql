-- What PUBLIC and our roles hold on our objects now. Ownership is shown as the privilege OWNER.
CREATE OR REPLACE VIEW pgrelay._privilege AS
WITH schemas AS (
    SELECT * FROM pg_catalog.pg_namespace WHERE nspname IN ('pgrelay', 'cron')
), objects (classid, objid, owner, acl) AS (
    SELECT 'pg_namespace'::regclass, oid, nspowner, nspacl FROM schemas
    UNION ALL
    SELECT 'pg_proc'::regclass, oid, proowner, coalesce(proacl, pg_catalog.acldefault('f', proowner))
    FROM pg_catalog.pg_proc WHERE pronamespace IN (SELECT oid FROM schemas)
    UNION ALL
    SELECT 'pg_class'::regclass, oid, relowner, relacl
    FROM pg_catalog.pg_class WHERE relnamespace IN (SELECT oid FROM schemas)
    UNION ALL
    SELECT 'pg_type'::regclass, oid, typowner, coalesce(typacl, pg_catalog.acldefault('T', typowner))
    FROM pg_catalog.pg_type WHERE typnamespace IN (SELECT oid FROM schemas)
)
SELECT ours.kind, ours.identity, coalesce(r.rolname::text, 'PUBLIC') COLLATE "default" AS grantee, held.privilege
FROM objects AS o
CROSS JOIN LATERAL pg_catalog.pg_identify_object(o.classid, o.objid, 0) AS named
JOIN pgrelay._installed_object AS ours
    ON (ours.kind, ours.identity) = (named.type, replace(named.identity, 'pg_catalog.', ''))
CROSS JOIN LATERAL (
    SELECT grantee, privilege_type FROM pg_catalog.aclexplode(o.acl) WHERE grantee <> o.owner
    UNION SELECT o.owner, 'OWNER'
    WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_depend AS d  -- A column's sequence follows its table's owner.
                      WHERE (d.classid, d.objid) = (o.classid, o.objid) AND d.deptype IN ('a', 'i')
                        AND ours.kind = 'sequence')
) AS held (grantee, privilege)
LEFT JOIN pg_catalog.pg_roles AS r ON r.oid = held.grantee
WHERE held.grantee = 0
   OR r.rolname IN ('pgrelay', 'pgrelay_admin', 'pgrelay_monitor', 'pgrelay_owner', 'pgrelay_user', 'pgrelay_worker');

-- How that differs from what the grants.sql files gave. A part that was since removed is left out.
CREATE OR REPLACE VIEW pgrelay._changed_privilege AS
SELECT kind, identity, grantee, privilege, held.kind IS NULL AS is_missing
FROM (pgrelay._installed_privilege JOIN pgrelay._installed_object USING (kind, identity))
FULL JOIN pgrelay._privilege AS held USING (kind, identity, grantee, privilege)
WHERE held.kind IS NULL OR part IS NULL;

-- The roles that could dump the database but for the row-level security of our tables.
CREATE OR REPLACE VIEW pgrelay._failing_dump AS
SELECT format('Role "%s" is a member of pg_read_all_data, but its pg_dump fails on the row-level security of '
              'pg_relay''s tables.', rolname) AS message,
       format('ALTER ROLE %I BYPASSRLS; -- if it takes backups; it then reads every row of every table', rolname) AS fix
FROM pg_catalog.pg_roles
WHERE rolcanlogin AND NOT rolsuper AND NOT rolbypassrls AND pg_catalog.pg_has_role(oid, 'pg_read_all_data', 'USAGE')
  AND pg_catalog.has_database_privilege(oid, current_database(), 'CONNECT')
ORDER BY rolname;

-- SQL that lets a member SET a role or INHERIT from it, as p_option says. A plain GRANT leaves an earlier
-- grant's options as they are, and gives a NOINHERIT role no privileges.
CREATE OR REPLACE FUNCTION pgrelay._grant_sql(p_role text, p_member text, p_option text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN has_options AND (is_member OR never_inherits) THEN format('%s WITH %s TRUE', plain, p_option)
        WHEN never_inherits THEN format('ALTER ROLE %I INHERIT; %s', p_member, plain)
        ELSE plain END
    FROM (SELECT format('GRANT %I TO %I', p_role, p_member),
                 current_setting('server_version_num')::integer >= 160000,
                 pg_has_role(to_regrole(quote_ident(p_member))::oid, to_regrole(quote_ident(p_role))::oid, 'MEMBER'),
                 p_option = 'INHERIT' AND EXISTS (SELECT FROM pg_roles WHERE rolname::text = p_member AND NOT rolinherit)
         ) AS facts (plain, has_options, is_member, never_inherits)
$$;
