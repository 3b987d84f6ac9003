-- A part that release 0.1.0 installed took the session's role for the caller, unless a superuser had chosen
-- current_user. From here on the caller is current_user, so a SECURITY DEFINER function acts with its owner's rights.
DO $$
DECLARE
    v_setting text := format('ALTER DATABASE %I SET pgrelay.cron_caller = ''current_user''', current_database());
    v_functions text;
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_db_role_setting AS s JOIN pg_catalog.pg_database AS d ON d.oid = s.setdatabase
               WHERE d.datname = current_database() AND s.setrole = 0
                 AND 'pgrelay.cron_caller=current_user' = ANY (s.setconfig)) THEN
        EXECUTE format('ALTER DATABASE %I RESET pgrelay.cron_caller', current_database());
        RETURN;
    ELSIF (SELECT follows_current_user FROM pgrelay._cron_setting) THEN
        RETURN;
    END IF;

    -- PostgreSQL does not record what a function's body uses. So follow names, through functions, views, rules and
    -- triggers. That may find too many, which costs only the opt-in.
    WITH RECURSIVE code AS MATERIALIZED (
        SELECT c.definer, regexp_split_to_array(lower(c.name), E'\\W+') AS name,
               regexp_split_to_array(lower(c.definition), E'\\W+') AS words
        FROM (
            SELECT CASE WHEN prosecdef THEN oid::regprocedure::text END, pronamespace, proname::text,
                   CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END
            FROM pg_catalog.pg_proc WHERE oid >= 16384
            UNION ALL
            SELECT NULL, t.relnamespace, t.relname::text, pg_get_ruledef(r.oid)
            FROM pg_catalog.pg_rewrite AS r JOIN pg_catalog.pg_class AS t ON t.oid = r.ev_class WHERE t.oid >= 16384
            UNION ALL
            SELECT NULL, t.relnamespace, t.relname::text, pg_get_triggerdef(g.oid)
            FROM pg_catalog.pg_trigger AS g JOIN pg_catalog.pg_class AS t ON t.oid = g.tgrelid WHERE NOT g.tgisinternal
        ) AS c (definer, namespace, name, definition)
        WHERE c.namespace NOT IN ('pgrelay'::regnamespace, 'cron'::regnamespace)
    ), reaches_cron (definer, name) AS (
        SELECT NULL::text, ARRAY[word] COLLATE "C"
        FROM unnest('{cron,schedule,schedule_in_database,alter_job,unschedule,job,job_run_details}'::text[]) AS word
        WHERE word = 'cron' OR EXISTS (SELECT FROM pg_catalog.pg_db_role_setting, unnest(setconfig) AS setting
                                       WHERE setting ~ E'^search_path=.*\\mcron\\M')
        UNION
        SELECT c.definer, c.name COLLATE "C" FROM reaches_cron AS r JOIN code AS c ON c.words @> r.name
    )
    SELECT string_agg(definer, ', ' ORDER BY definer) INTO v_functions FROM reaches_cron;

    IF v_functions IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this upgrade would let these SECURITY DEFINER functions use schema cron with their '
                             'owners'' rights: %s', v_functions),
            DETAIL = 'So far they have had the rights of the session''s role there. Nothing was changed.',
            HINT = format('Check who may call them. Then, as a superuser, run %s; and install again.',
                          CASE WHEN to_regproc('pgrelay.configure_cron') IS NULL THEN v_setting
                               ELSE 'SELECT pgrelay.configure_cron(''current_user'')' END);
    END IF;
END
$$;

DROP TABLE pgrelay._cron_setting;
