-- Who is calling schema cron. As in pg_cron, it is current_user.
--
-- A definer function cannot see current_user, and must not believe a name that it is given. So a change goes:
--   1. With its own rights, the caller inserts a ticket. It may choose only the id: a default supplies its name.
--   2. A definer function does the work. Meanwhile pgrelay._caller() answers with the ticket's holder.
--   3. That function deletes the ticket, so nothing later in the transaction can use it.

CREATE OR REPLACE FUNCTION pgrelay._take_cron_ticket() RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgrelay._cron_ticket (id) VALUES (set_config('pgrelay.cron_ticket', gen_random_uuid()::text, true)::uuid)
$$;

CREATE OR REPLACE FUNCTION cron._ticket_holder() RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT t.holder FROM pgrelay._cron_ticket AS t
            WHERE t.id = current_setting('pgrelay.cron_ticket')::uuid
              AND t.xact_id = pg_current_xact_id_if_assigned());
END
$$;

CREATE OR REPLACE FUNCTION cron._drop_ticket() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM pgrelay._cron_ticket WHERE id = nullif(current_setting('pgrelay.cron_ticket', true), '')::uuid;
    PERFORM set_config('pgrelay.cron_ticket', '', true);
END
$$;

-- A view needs no ticket: it calls functions as its reader.
CREATE OR REPLACE FUNCTION cron._sees_all() RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role('pgrelay_admin', 'USAGE') OR EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND rolbypassrls);

-- The views over cron.job or cron.job_run_details that show every row under pg_cron, because their owners bypass
-- row security, each with every view that is built on it. A view cannot tell that it is read through another.
CREATE OR REPLACE FUNCTION pgrelay._cron_widening_views(p_relation text)
RETURNS TABLE (widening regclass, reached_by regclass)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE built_on AS NOT MATERIALIZED (
        SELECT d.refobjid AS lower, v.oid AS upper, v.relowner FROM pg_depend AS d
        JOIN pg_rewrite AS r ON r.oid = d.objid
        JOIN pg_class AS v ON v.oid = r.ev_class AND v.oid <> d.refobjid AND v.relkind = 'v'
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass
    ), found AS (
        SELECT b.upper AS widening, b.upper AS reached_by FROM built_on AS b
        JOIN pg_class AS c ON c.oid = b.lower AND c.relname = p_relation::name
        JOIN pg_namespace AS n ON n.oid = c.relnamespace AND n.nspname = 'cron'
        JOIN pg_roles AS o ON o.oid = b.relowner AND (o.rolsuper OR o.rolbypassrls)
        UNION
        SELECT f.widening, b.upper FROM found AS f JOIN built_on AS b ON b.lower = f.reached_by)
    SELECT widening::regclass, reached_by::regclass FROM found
$$;

-- Runs once, with the reader's rights, in a query from which a row is being kept. It speaks up if pg_cron
-- might have shown that row, and is always false.
CREATE OR REPLACE FUNCTION cron._shows_hidden_rows(p_relation text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    v_view regclass;
    v_message text;
    v_hint text;
BEGIN
    SELECT widening INTO v_view FROM pgrelay._cron_widening_views(p_relation)
    WHERE has_any_column_privilege(reached_by, 'SELECT') LIMIT 1;
    v_message := format('view %s cannot show role "%s" the rows of other roles, as it would under pg_cron',
                        v_view, current_user);
    v_hint := format('Define it over pgrelay.cron_%s, which has every row, instead of cron.%1$s.', p_relation);
    IF v_view IS NOT NULL AND NOT has_schema_privilege('cron', 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = v_message, HINT = v_hint;
    ELSIF v_view IS NOT NULL THEN  -- This query may not be using that view.
        RAISE WARNING USING MESSAGE = v_message, HINT = v_hint;
    END IF;
    RETURN false;
END
$$;
