-- psql shows a line of CONTEXT for each function between the caller and a RAISE. So each public PL/pgSQL function is
-- given a handler here, which raises a refusal again from that function. A refusal is a RAISE of ours that has a
-- hint. Any other error keeps its whole context.
--
-- A handler costs a subtransaction, and one that writes costs a transaction id. So it is left off the functions
-- that an application calls for each row. Such a function can put its checks in a block that ends with v_mark,
-- which is replaced by the handler.
CREATE PROCEDURE pg_temp.shorten_refusals(p_part text) LANGUAGE plpgsql AS $$
DECLARE
    v_left_alone name[] :=
        '{notify,notify_many,cancel,claim,attach,finish,start_workflow,set_output,claim_due,relay_due,reschedule}'::name[]
        || '{register_server}';  -- Raised again, a refusal by _reject_unlogged() would be logged after all.
    v_mark text := 'EXCEPTION WHEN OTHERS THEN RAISE;';
    v_handler text := $handler$EXCEPTION WHEN OTHERS THEN
    DECLARE
        v_context text;
        v_detail text;
        v_hint text;
    BEGIN
        GET STACKED DIAGNOSTICS
            v_context = PG_EXCEPTION_CONTEXT, v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT;
        IF split_part(v_context, chr(10), 1) !~ '(pgrelay|cron)[.].*RAISE' OR v_hint = '' THEN
            RAISE;
        ELSIF v_detail = '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, HINT = v_hint;
        END IF;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, DETAIL = v_detail, HINT = v_hint;
    END;$handler$;
    v_function record;
    v_body text;
BEGIN
    FOR v_function IN
        SELECT p.oid, p.proname, p.prosrc FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang
        JOIN pg_temp.tracked AS t ON (t.classid, t.objid) = (p.tableoid, p.oid)
        WHERE t.part = p_part AND t.is_defined AND l.lanname = 'plpgsql' AND p.prokind = 'f' AND p.proname !~ '^_'
          AND p.proparallel = 'u'  -- A parallel query cannot start a subtransaction.
    LOOP
        v_body := v_function.prosrc;
        IF v_function.proname <> ALL (v_left_alone) THEN
            -- A directive such as #variable_conflict must stay first.
            v_body := regexp_replace(v_body, '^(\s*#[^\n]*\n)?(.*[^\s;])[\s;]*$', E'\\1BEGIN \\2;\n' || v_mark || E'\nEND\n');
        END IF;
        EXECUTE replace(pg_get_functiondef(v_function.oid), v_function.prosrc, replace(v_body, v_mark, v_handler));
    END LOOP;
END
$$;
