-- The parts in this script.
CREATE TEMPORARY TABLE plan (part text PRIMARY KEY, needs text, version text, digest text, migrations text[]);

CREATE TEMPORARY TABLE api_file (position integer GENERATED ALWAYS AS IDENTITY, part text, sql text);

CREATE FUNCTION pg_temp.parts_left_out() RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass('pgrelay._installed_part') IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT part FROM pgrelay._installed_part EXCEPT SELECT part FROM pg_temp.plan ORDER BY 1);
END
$$;

CREATE PROCEDURE pg_temp.begin_install() LANGUAGE plpgsql AS $$
DECLARE
    v_left_out text[] := pg_temp.parts_left_out();
    v_row record;
BEGIN
    FOR v_row IN
        SELECT part, needs FROM pg_temp.plan
        WHERE needs NOT IN (SELECT part FROM pg_temp.plan) AND needs <> ALL (v_left_out)
    LOOP
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('part "%s" needs part "%s", which is not installed', v_row.part, v_row.needs),
            HINT = format('Name both parts: %s,%s.', v_row.needs, v_row.part);
    END LOOP;

    IF to_regclass('pgrelay._installed_part') IS NOT NULL THEN
        FOR v_row IN
            SELECT m.part, m.migration, p.version
            FROM pgrelay._installed_migration AS m JOIN pg_temp.plan AS p USING (part)
            WHERE m.migration <> ALL (p.migrations)
        LOOP
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('database "%s" has a newer pg_relay than this one, %s',
                                 current_database(), v_row.version),
                DETAIL = format('Migration %s of part "%s" is unknown here.', v_row.migration, v_row.part),
                HINT = format('Install from the release that made it (%s) or a later one.',
                              (SELECT version FROM pgrelay._installed_part WHERE part = v_row.part));
        END LOOP;
        IF v_left_out <> '{}' AND EXISTS (
            SELECT FROM pgrelay._installed_part AS i JOIN pg_temp.plan AS p USING (part)
            WHERE i.digest <> p.digest
        ) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('this script would upgrade pg_relay but leave behind: %s',
                                 array_to_string(v_left_out, ', ')),
                HINT = 'Build the script with every installed part, or use "pg_relay install", which adds them.';
        END IF;
    END IF;
    CALL pg_temp.load_inventory();
END
$$;

CREATE PROCEDURE pg_temp.migrate(p_part text, p_migration text, p_sql text) LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass('pgrelay._installed_migration') IS NOT NULL THEN
        IF EXISTS (SELECT FROM pgrelay._installed_migration WHERE (part, migration) = (p_part, p_migration)) THEN
            RETURN;
        END IF;
    END IF;
    EXECUTE p_sql;
    INSERT INTO pgrelay._installed_migration (part, migration) VALUES (p_part, p_migration);
END
$$;

CREATE PROCEDURE pg_temp.adopt_new_objects(p_part text, p_from_api boolean) LANGUAGE sql AS $$
    INSERT INTO pg_temp.tracked (classid, objid, part, from_api, is_new, is_defined)
    SELECT classid, objid, p_part, p_from_api AND revision IS NOT NULL, true, p_from_api
    FROM pg_temp.catalog_object
    ON CONFLICT DO NOTHING
$$;

CREATE PROCEDURE pg_temp.add_api_file(p_part text, p_sql text) LANGUAGE sql AS $$
    INSERT INTO pg_temp.api_file (part, sql) VALUES (p_part, p_sql)
$$;

CREATE PROCEDURE pg_temp.run_api_files(p_part text) LANGUAGE plpgsql AS $$
DECLARE
    v_sql text;
BEGIN
    FOR v_sql IN SELECT sql FROM pg_temp.api_file WHERE part = p_part ORDER BY position LOOP
        EXECUTE v_sql;
    END LOOP;
END
$$;

CREATE PROCEDURE pg_temp.define_api(p_part text) LANGUAGE plpgsql AS $$
BEGIN
    CALL pg_temp.adopt_new_objects(p_part, false);
    CALL pg_temp.make_way(p_part);
    UPDATE pg_temp.tracked AS t SET revision = c.revision
    FROM pg_temp.catalog_object AS c WHERE (c.classid, c.objid) = (t.classid, t.objid);

    CALL pg_temp.run_api_files(p_part);

    -- A function or view that came from api/ and was not replaced just now is no longer defined.
    CALL pg_temp.adopt_new_objects(p_part, true);
    UPDATE pg_temp.tracked AS t SET is_defined = true, part = p_part
    FROM pg_temp.catalog_object AS c
    WHERE (c.classid, c.objid) = (t.classid, t.objid) AND t.from_api AND NOT t.is_defined
      AND c.revision <> t.revision AND t.part IN (SELECT part FROM pg_temp.plan);
    UPDATE pg_temp.tracked SET is_doomed = true WHERE part = p_part AND from_api AND NOT is_defined;
    CALL pg_temp.shorten_refusals(p_part);

    -- Our roles keep what they hold if some installed part's grants.sql is not about to run again.
    CALL pg_temp.revoke_privileges(p_part, p_public := true, p_our_roles := pg_temp.parts_left_out() = '{}');
    IF p_part = 'base' THEN
        GRANT USAGE ON SCHEMA pgrelay TO PUBLIC;
    END IF;
END
$$;

CREATE PROCEDURE pg_temp.finish_install() LANGUAGE plpgsql AS $$
DECLARE
    v_finding record;
BEGIN
    -- Only now has every part stopped using what another no longer defines.
    IF EXISTS (SELECT FROM pg_temp.tracked WHERE is_doomed) THEN
        CALL pg_temp.supersede();
        CALL pg_temp.drop_doomed('other objects depend on functions or views that this release no longer has',
                                 'Drop those objects, install again, and then recreate them.');
    END IF;

    INSERT INTO pgrelay._installed_part AS i (part, needs, version, digest)
    SELECT part, needs, version, digest FROM pg_temp.plan
    ON CONFLICT (part) DO UPDATE
        SET needs = excluded.needs, version = excluded.version, digest = excluded.digest, installed_at = now()
        WHERE i.digest <> excluded.digest;

    DELETE FROM pgrelay._installed_object;
    INSERT INTO pgrelay._installed_object (kind, identity, part, from_api)
    SELECT c.kind, c.identity, t.part, t.from_api
    FROM pg_temp.catalog_object AS c JOIN pg_temp.tracked AS t USING (classid, objid)
    WHERE t.part IS NOT NULL;

    -- The grants.sql files are the only list of privileges. What they have just given is kept for the doctor.
    IF to_regclass('pgrelay._privilege') IS NOT NULL THEN
        DELETE FROM pgrelay._installed_privilege WHERE pg_temp.parts_left_out() = '{}';
        INSERT INTO pgrelay._installed_privilege
        SELECT p.* FROM pgrelay._privilege AS p JOIN pgrelay._installed_object AS o USING (kind, identity)
        WHERE o.part IN (SELECT part FROM pg_temp.plan)
        ON CONFLICT DO NOTHING;
        FOR v_finding IN SELECT message, fix FROM pgrelay._failing_dump LOOP
            RAISE WARNING USING MESSAGE = v_finding.message, HINT = v_finding.fix;
        END LOOP;
    END IF;
END
$$;
