-- The session may be a migration tool's or a pooler's: remove our temporary objects and no others.
DO $$
BEGIN
    EXECUTE (SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ')
             FROM pg_proc
             WHERE pronamespace = pg_my_temp_schema()
               AND proname IN ('load_inventory', 'drop_doomed', 'parts_left_out', 'begin_install', 'migrate',
                               'adopt_new_objects', 'revoke_privileges', 'before_api', 'after_api',
                               'finish_install', 'begin_uninstall', 'before_uninstall', 'finish_uninstall'));
END
$$;
DROP VIEW pg_temp.catalog_object;
DROP TABLE pg_temp.tracked, pg_temp.plan;
