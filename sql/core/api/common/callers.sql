-- Who is calling, and what they may use.

-- Inside a definer function current_user is the owner; the role setting and session_user still name the
-- caller. Not so in a security-restricted operation, where autovacuum or a DBA's session runs the code of a
-- table's owner. SQL cannot ask whether it is in one, but there DEALLOCATE is refused before it looks for
-- its statement. (UNLISTEN is 2 us quicker, but can forbid PREPARE TRANSACTION.)
-- pgspot: PS001, PS005, PS017 only functions that have pinned the search_path may call it.
CREATE OR REPLACE FUNCTION pgrelay._caller() RETURNS text
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_holder text;
BEGIN
    BEGIN
        DEALLOCATE pg_relay_no_such_statement;
    EXCEPTION
        WHEN invalid_sql_statement_name THEN
            NULL;
        WHEN insufficient_privilege THEN
            RAISE insufficient_privilege USING
                MESSAGE = 'pg_relay cannot tell who is calling within a security-restricted operation',
                HINT = 'Do not call it from an index expression or a materialized view. From a trigger that '
                       'logical replication fires, use a subscription with run_as_owner.';
    END;
    IF pg_catalog.current_setting('pgrelay.cron_ticket', true) <> '' THEN  -- See sql/cron/api/callers.sql.
        v_holder := cron._ticket_holder();
    END IF;
    RETURN coalesce(v_holder, nullif(pg_catalog.current_setting('role'), 'none'), session_user::text);
END
$$;

-- Whether one role may become another. False if either has been dropped.
CREATE OR REPLACE FUNCTION pgrelay._holds(p_member text, p_role text) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(
    pg_has_role(to_regrole(quote_ident(p_member))::oid, to_regrole(quote_ident(p_role))::oid,
                CASE WHEN current_setting('server_version_num')::integer >= 160000 THEN 'SET' ELSE 'MEMBER' END),
    false);

-- Whether one role has another's privileges. False if either has been dropped.
CREATE OR REPLACE FUNCTION pgrelay._inherits(p_member text, p_role text) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(
    pg_has_role(to_regrole(quote_ident(p_member))::oid, to_regrole(quote_ident(p_role))::oid, 'USAGE'), false);

CREATE OR REPLACE FUNCTION pgrelay._caller_is_admin() RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(pgrelay._caller()::name, 'pgrelay_admin', 'USAGE');

-- Whether a role owns a row, and so may read and change it without being an admin. A former admin keeps no hold on
-- the rows it made then, because those run as pgrelay. The planner inlines this, and "C" lets it use an index on owner.
CREATE OR REPLACE FUNCTION pgrelay._owns(p_role text, p_owner text, p_by_admin boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_owner = p_role COLLATE "C" AND NOT p_by_admin;

-- The role that _owns() a row, or NULL if none does.
CREATE OR REPLACE FUNCTION pgrelay._owning_user(p_owner text, p_by_admin boolean) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN pgrelay._owns(p_owner, p_owner, p_by_admin) THEN p_owner END;

CREATE OR REPLACE FUNCTION pgrelay._caller_manages(p_owner text, p_by_admin boolean) RETURNS boolean
LANGUAGE sql STABLE
RETURN pgrelay._caller_is_admin() OR pgrelay._owns(pgrelay._caller(), p_owner, p_by_admin);

-- The caller, for a view: it calls functions with its reader's privileges, which do not reach _caller().
CREATE OR REPLACE FUNCTION pgrelay._viewer(OUT name text, OUT is_admin boolean, OUT sees_all boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    name := pgrelay._caller();
    is_admin := pgrelay._caller_is_admin();
    sees_all := is_admin OR pgrelay._inherits(name, 'pgrelay_monitor');
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._may_send(p_role text, p_senders text[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN p_senders IS NULL OR pgrelay._inherits(p_role, 'pgrelay_admin')
        OR EXISTS (SELECT FROM unnest(p_senders) AS s (name) WHERE pgrelay._inherits(p_role, s.name));
END
$$;

-- Admins share one namespace of keys and every other role has its own. The hash is cryptographic so
-- that nobody can make up a key that collides with another role's.
CREATE OR REPLACE FUNCTION pgrelay._key_hash(p_key text, p_owner text, p_by_admin boolean) RETURNS bigint
LANGUAGE sql STABLE
RETURN ('x' || left(encode(sha256(convert_to(
    quote_literal(CASE WHEN p_by_admin THEN '' ELSE p_owner END) || p_key, 'UTF8')), 'hex'), 16))::bit(64)::bigint;

-- A live job has not ended or been withdrawn, and so holds its name. One whose spec broke is still live.
-- The planner inlines this, and then finds the predicate of the index on names.
CREATE OR REPLACE FUNCTION pgrelay._is_live_job(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_row.job_name IS NOT NULL AND (p_row.resolution IS NULL OR p_row.resolution = 'broken');

CREATE OR REPLACE FUNCTION pgrelay._owner_of_name(p_name text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT owner FROM pgrelay.queue WHERE job_name = p_name AND pgrelay._is_live_job(queue) LIMIT 1);

-- Why a job may no longer launch as it was registered, or NULL. A job that has ended can still have a retry or
-- a manual run, which would hold up whichever job has p_former_name now.
CREATE OR REPLACE FUNCTION pgrelay._launch_refusal(
    p_owner text, p_by_admin boolean, p_run_as text, p_channel text, p_former_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN p_run_as IS NOT NULL AND to_regrole(quote_ident(p_run_as)) IS NULL
            THEN format('role "%s" no longer exists', p_run_as)
        WHEN to_regrole(quote_ident(p_owner)) IS NULL
            THEN format('the job''s owner, role "%s", no longer exists', p_owner)
        WHEN p_run_as IS NOT NULL AND NOT pgrelay._holds(p_owner, p_run_as)
            THEN format('the job''s owner "%s" is no longer a member of role "%s"', p_owner, p_run_as)
        WHEN p_by_admin OR pgrelay._inherits(p_owner, 'pgrelay_admin') THEN NULL
        WHEN NOT pgrelay._inherits(p_owner, 'pgrelay_user')
            THEN format('the job''s owner "%s" is no longer a member of pgrelay_user', p_owner)
        WHEN CASE WHEN p_former_name IS NOT NULL THEN pgrelay._owner_of_name(p_former_name) <> p_owner END
            THEN format('the name "%s" now belongs to another role', p_former_name)
        WHEN p_run_as IS NULL
             AND NOT pgrelay._may_send(p_owner, (SELECT senders FROM pgrelay.channel WHERE name = p_channel))
            THEN format('the job''s owner "%s" may no longer send to channel "%s"', p_owner, p_channel)
    END;
END
$$;
