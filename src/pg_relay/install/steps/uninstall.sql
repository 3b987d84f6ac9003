-- The installed parts that this script removes.
CREATE TEMPORARY TABLE plan (part text PRIMARY KEY);

CREATE PROCEDURE pg_temp.begin_uninstall(p_parts text[]) LANGUAGE plpgsql AS $$
DECLARE
    v_row record;
BEGIN
    IF to_regclass('pgrelay._installed_part') IS NULL THEN
        RETURN;
    END IF;
    FOR v_row IN
        SELECT part, needs FROM pgrelay._installed_part WHERE needs = ANY (p_parts) AND part <> ALL (p_parts)
    LOOP
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot remove part "%s" because part "%s" needs it', v_row.needs, v_row.part),
            HINT = format('Name both parts: %s,%s.', v_row.needs, v_row.part);
    END LOOP;
    INSERT INTO pg_temp.plan
    SELECT part FROM pgrelay._installed_part
    WHERE part = ANY (p_parts)
       OR NOT EXISTS (SELECT FROM pgrelay._installed_part WHERE part <> ALL (p_parts) AND part <> 'base');
END
$$;

CREATE PROCEDURE pg_temp.before_uninstall(p_part text, p_sql text) LANGUAGE plpgsql AS $$
BEGIN
    IF p_part IN (SELECT part FROM pg_temp.plan) THEN
        EXECUTE p_sql;
    END IF;
END
$$;

CREATE PROCEDURE pg_temp.finish_uninstall() LANGUAGE plpgsql AS $$
DECLARE
    v_what text := (SELECT format('pg_relay (%s)', string_agg(part, ', ' ORDER BY part))
                    FROM pg_temp.plan WHERE part <> 'base');
    v_part text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_temp.plan) THEN
        RETURN;
    END IF;
    CALL pg_temp.load_inventory();
    DELETE FROM pgrelay._installed_object WHERE part IN (SELECT part FROM pg_temp.plan);
    DELETE FROM pgrelay._installed_migration WHERE part IN (SELECT part FROM pg_temp.plan);
    DELETE FROM pgrelay._installed_part WHERE part IN (SELECT part FROM pg_temp.plan);

    UPDATE pg_temp.tracked SET is_doomed = true
    WHERE part IN (SELECT part FROM pg_temp.plan) AND classid <> 'pg_extension'::regclass;
    CALL pg_temp.drop_doomed(
        format('cannot remove %s while other objects depend on it', v_what),
        'Drop or change those objects first. Changing a schedule column to type text keeps its values.');

    -- With core gone, nothing here may keep its roles from being dropped.
    IF 'core' IN (SELECT part FROM pg_temp.plan) THEN
        FOR v_part IN SELECT DISTINCT part FROM pg_temp.tracked LOOP
            CALL pg_temp.revoke_privileges(v_part, p_public := false, p_our_roles := true);
        END LOOP;
    END IF;

    -- The language goes too if we brought it and nobody else has used it since.
    IF EXISTS (SELECT FROM pg_temp.tracked JOIN pg_temp.plan USING (part)) THEN
        BEGIN
            DROP EXTENSION plpython3u;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
    END IF;
END
$$;
