-- Roles belong to the cluster, so another database's install may have made them, or be making them now.
DO $$
DECLARE
    v_role text;
    v_member text;
BEGIN
    FOREACH v_role IN ARRAY '{pgrelay_owner,pgrelay_admin,pgrelay_user,pgrelay_monitor,pgrelay_worker,pgrelay}'::text[]
    LOOP
        CONTINUE WHEN EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = v_role);
        BEGIN
            EXECUTE format('CREATE ROLE %I %s', v_role, CASE v_role WHEN 'pgrelay' THEN 'LOGIN' ELSE '' END);
        EXCEPTION WHEN unique_violation OR duplicate_object THEN
            NULL;
        END;
    END LOOP;

    -- pg_read_all_stats shows the owner when other roles' backends started, which a lease check needs.
    FOR v_role, v_member IN VALUES ('pgrelay_admin', 'pgrelay'), ('pg_read_all_stats', 'pgrelay_owner') LOOP
        CONTINUE WHEN pg_catalog.pg_has_role(v_member, v_role, 'USAGE');
        BEGIN
            EXECUTE format('GRANT %I TO %I', v_role, v_member);
        EXCEPTION WHEN unique_violation THEN
            NULL;
        END;
    END LOOP;

    IF EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = 'pgrelay_owner' AND (rolcanlogin OR rolsuper)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'role "pgrelay_owner" owns pg_relay''s tables, so it must not log in or be a superuser',
            HINT = 'Run ALTER ROLE pgrelay_owner NOLOGIN NOSUPERUSER, then install again.';
    END IF;
    FOR v_member IN
        SELECT rolname FROM pg_catalog.pg_auth_members AS m JOIN pg_catalog.pg_roles AS r ON r.oid = m.member
        WHERE m.roleid = 'pgrelay_owner'::regrole AND NOT r.rolsuper
    LOOP
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('role "%s" is a member of "pgrelay_owner", so it could run jobs as any role', v_member),
            HINT = format('Run REVOKE pgrelay_owner FROM %I, then install again.', v_member);
    END LOOP;
END
$$;

-- Makes way for migrations, if there are any to run on an installed database.
DO $$
DECLARE
    v_trigger record;
BEGIN
    IF to_regclass('pgrelay.queue') IS NULL OR NOT EXISTS (
        SELECT part, unnest(migrations) FROM pg_temp.plan
        EXCEPT SELECT part, migration FROM pgrelay._installed_migration
    ) THEN
        RETURN;
    END IF;
    -- Everything is locked in one go. Between one lock and a later one, a busy database soon has a transaction that
    -- holds the second and waits for the first, and then every try of the install times out. LOCK would go on from
    -- a view to the catalogs under it; moving the view to where it is locks it alone.
    EXECUTE (SELECT string_agg(format(CASE relkind WHEN 'v' THEN 'ALTER VIEW %s SET SCHEMA pgrelay' ELSE 'LOCK %s' END,
                                      oid::regclass), '; ' ORDER BY relkind DESC, oid)
             FROM pg_catalog.pg_class WHERE relnamespace = 'pgrelay'::regnamespace AND relkind IN ('v', 'r'));

    -- In a cluster, each node migrates its own copy. So a migration's writes must neither be shared as changes of a
    -- setting, nor take queue rows over from other nodes. after_install.sql turns these triggers back on.
    FOR v_trigger IN
        SELECT tgrelid, tgname FROM pg_catalog.pg_trigger
        WHERE tgfoid IN (to_regproc('pgrelay._on_setting_changed'), to_regproc('pgrelay._on_first_write'))
    LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', v_trigger.tgrelid::regclass, v_trigger.tgname);
    END LOOP;
END
$$;
