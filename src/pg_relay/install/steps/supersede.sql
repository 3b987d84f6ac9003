-- Functions and views whose shape has changed, which CREATE OR REPLACE cannot follow.
--
-- The old one is renamed out of the way before the new one is made, and whatever depends on it follows the
-- rename. At the end it is dropped, unless an object of the user's still calls it: then it forwards to the new one.

-- The functions and views of api/ files. An object can be replaced by one whose shape starts with its own.
CREATE TEMPORARY VIEW api_shape AS
SELECT tableoid AS classid, oid AS objid, pronamespace AS namespace, proname::text AS name,
       format('%s %s.%s(%s) %s, defaults: %s', prokind, pronamespace, proname,
              pg_get_function_identity_arguments(oid), pg_get_function_result(oid),
              repeat('+', pronargdefaults)) AS shape
FROM pg_proc WHERE pronamespace IN (to_regnamespace('pgrelay'), to_regnamespace('cron'))
UNION ALL
SELECT c.tableoid, c.oid, relnamespace, relname::text,
       format('v %s.%s: %s', relnamespace, relname,
              (SELECT string_agg(format('%I %s %s,', attname, format_type(atttypid, atttypmod), attcollation),
                                 ' ' ORDER BY attnum)
               FROM pg_attribute WHERE attrelid = c.oid))
FROM pg_class AS c WHERE relkind = 'v' AND relnamespace IN (to_regnamespace('pgrelay'), to_regnamespace('cron'));

-- Renames to _former_<n>_<name> each of the part's functions and views that none of p_shapes can replace.
CREATE PROCEDURE pg_temp.set_aside(p_part text, p_shapes text[]) LANGUAGE plpgsql AS $$
DECLARE
    v_class regclass;
    v_old record;
    v_number integer := (SELECT coalesce(max(substring(name FROM '^_former_(\d+)_')::integer), 0)
                         FROM pg_temp.api_shape);
BEGIN
    -- Views go first, because renaming one changes the shape of a function that takes or returns its rows.
    FOREACH v_class IN ARRAY '{pg_class,pg_proc}'::regclass[] LOOP
        FOR v_old IN
            SELECT s.objid, s.name, i.type, i.identity
            FROM pg_temp.api_shape AS s, pg_identify_object(s.classid, s.objid, 0) AS i
            -- A join could work out every shape again for each tracked object, which made an upgrade take 20 s.
            WHERE s.classid = v_class AND s.name !~ '^_former_\d+_' AND s.objid = ANY (ARRAY(
                SELECT t.objid FROM pg_temp.tracked AS t WHERE t.classid = v_class AND t.part = p_part AND t.from_api))
              AND NOT EXISTS (SELECT FROM unnest(p_shapes) AS new (shape) WHERE starts_with(new.shape, s.shape))
            ORDER BY i.identity
        LOOP
            v_number := v_number + 1;
            EXECUTE format('ALTER %s %s RENAME TO %I', v_old.type, v_old.identity,
                           format('_former_%s_%s', v_number, v_old.name)::name);
            UPDATE pg_temp.tracked SET is_set_aside = true WHERE (classid, objid) = (v_class::oid, v_old.objid);
        END LOOP;
    END LOOP;
END
$$;

-- Learns the new shapes by running the part's api/ files with nothing in their way, and undoing that.
CREATE PROCEDURE pg_temp.make_way(p_part text) LANGUAGE plpgsql AS $$
DECLARE
    v_shapes text[];
BEGIN
    IF NOT EXISTS (SELECT FROM pg_temp.tracked WHERE part = p_part AND from_api) THEN
        RETURN;
    END IF;
    BEGIN
        CALL pg_temp.set_aside(p_part, '{}');
        CALL pg_temp.run_api_files(p_part);
        v_shapes := ARRAY(SELECT shape FROM pg_temp.api_shape);
        RAISE SQLSTATE 'RLI01';
    EXCEPTION WHEN SQLSTATE 'RLI01' THEN
        NULL;
    END;
    CALL pg_temp.set_aside(p_part, v_shapes);
END
$$;

-- A function's arguments or result columns, each as "name type".
CREATE FUNCTION pg_temp.parameters(p_function pg_proc, p_modes "char"[]) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT concat(p.name, ' ', p.type::regtype)
        FROM unnest(coalesce(p_function.proallargtypes, p_function.proargtypes::oid[]), p_function.proargmodes,
                    p_function.proargnames) WITH ORDINALITY AS p (type, mode, name, position)
        WHERE coalesce(p.mode, 'i') = ANY (p_modes) ORDER BY p.position)
$$;

-- The function that has taken a former one's name and answers every call of it: any further arguments have
-- defaults, and the result is the same or has further columns. NULL if there is none.
CREATE FUNCTION pg_temp.successor(p_old pg_proc) RETURNS oid LANGUAGE sql AS $$
    SELECT new.oid FROM pg_proc AS new
    WHERE new.pronamespace = p_old.pronamespace AND new.proname::text = substring(p_old.proname FROM '^_former_\d+_(.*)')
      AND (new.prokind, new.proretset) = (p_old.prokind, p_old.proretset)
      AND (pg_temp.parameters(new, '{i,b,v}'))[:p_old.pronargs] = pg_temp.parameters(p_old, '{i,b,v}')
      AND new.pronargs - new.pronargdefaults <= p_old.pronargs
      AND CASE WHEN pg_temp.parameters(p_old, '{o,b,t}') = '{}' THEN new.prorettype = p_old.prorettype
               ELSE pg_temp.parameters(new, '{o,b,t}') @> pg_temp.parameters(p_old, '{o,b,t}') END
    ORDER BY new.pronargs LIMIT 1
$$;

-- What a DBA granted to roles of their own. The rest comes from grants.sql.
CREATE PROCEDURE pg_temp.copy_grants(p_old pg_proc, p_new regprocedure) LANGUAGE plpgsql AS $$
DECLARE
    v_grant record;
BEGIN
    FOR v_grant IN
        SELECT grantee::regrole, is_grantable FROM aclexplode(p_old.proacl)
        WHERE grantee NOT IN (0, p_old.proowner) AND grantee <> ALL (pg_temp.our_roles())
    LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s %s', p_new, v_grant.grantee,
                       CASE WHEN v_grant.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
END
$$;

-- The body is a string, so it finds its target by name and still does after the next upgrade. It runs with the
-- caller's rights and is open to all, which leaves the privileges on the new function to decide.
CREATE PROCEDURE pg_temp.forward(p_old pg_proc, p_new pg_proc) LANGUAGE plpgsql AS $$
DECLARE
    v_call text := format('%s.%I(%s)', p_new.pronamespace::regnamespace, p_new.proname, (
        SELECT string_agg(CASE WHEN n = p_old.pronargs AND p_old.provariadic <> 0 THEN 'VARIADIC $' ELSE '$' END || n,
                          ', ' ORDER BY n)
        FROM generate_series(1, p_old.pronargs) AS n));
    v_columns text := (
        SELECT string_agg(format('result.%I', p.name), ', ' ORDER BY p.position)
        FROM unnest(p_old.proargmodes, p_old.proargnames) WITH ORDINALITY AS p (mode, name, position)
        WHERE p.mode IN ('o', 'b', 't'));
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s.%I(%s) RETURNS %s LANGUAGE sql %s %s PARALLEL %s AS %L',
                   p_old.pronamespace::regnamespace, p_old.proname, pg_get_function_arguments(p_old.oid),
                   pg_get_function_result(p_old.oid), CASE WHEN p_old.proisstrict THEN 'STRICT' END,
                   CASE p_new.provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' ELSE 'VOLATILE' END,
                   CASE p_new.proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' ELSE 'UNSAFE' END,
                   coalesce('SELECT ' || v_columns || ' FROM ' || v_call || ' AS result', 'SELECT ' || v_call));
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', p_old.oid::regprocedure);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', p_old.oid::regprocedure,
                   format('Forwards to %s(), for objects made before an upgrade changed it.', p_new.proname));
END
$$;

-- Passes each former function's grants on, and spares it from being dropped while something else needs it.
CREATE PROCEDURE pg_temp.supersede() LANGUAGE plpgsql AS $$
DECLARE
    v_pair record;
BEGIN
    FOR v_pair IN
        WITH former AS MATERIALIZED (
            SELECT old, pg_temp.successor(old) AS new_oid, t.is_set_aside
            FROM pg_temp.tracked AS t JOIN pg_proc AS old ON (old.tableoid, old.oid) = (t.classid, t.objid)
            WHERE t.is_doomed)
        SELECT old, new, is_set_aside FROM former JOIN pg_proc AS new ON new.oid = new_oid
    LOOP
        IF v_pair.is_set_aside THEN
            CALL pg_temp.copy_grants(v_pair.old, (v_pair.new).oid);
        END IF;
        UPDATE pg_temp.tracked AS t SET is_doomed = false
        WHERE (t.classid, t.objid) = ('pg_proc'::regclass, (v_pair.old).oid) AND EXISTS (
            SELECT FROM pg_depend AS d LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (d.classid, d.objid)
            WHERE (d.refclassid, d.refobjid) = (t.classid, t.objid)
              AND coalesce(r.ev_class, d.objid) NOT IN (SELECT objid FROM pg_temp.tracked WHERE is_doomed));
        IF FOUND THEN
            CALL pg_temp.forward(v_pair.old, v_pair.new);
        END IF;
    END LOOP;
END
$$;
