-- Python checks the table and writes the statements; the three public functions run them. Those have
-- no SET clause, because the user's triggers and policies must see the user's own search_path.

CREATE OR REPLACE FUNCTION pgrelay._watermark_answer(
    p_helper text, p_table oid, p_columns name[], p_limit integer,
    OUT statements text[], OUT code text, OUT refusal text, OUT hint text)
LANGUAGE plpython3u STABLE SET search_path = pg_catalog, pg_temp
AS $python$ pg_relay_server.watermark:answer $python$;

CREATE OR REPLACE FUNCTION pgrelay._watermark_statements(
    p_helper text, p_table oid, p_row_type regtype, p_columns name[], p_limit integer)
RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    v_table oid := coalesce(p_table, (SELECT typrelid FROM pg_type WHERE oid = p_row_type));
    v_reply record := pgrelay._watermark_answer(p_helper, v_table, p_columns, p_limit);
BEGIN
    IF v_reply.refusal IS NOT NULL THEN
        RAISE USING ERRCODE = v_reply.code, MESSAGE = v_reply.refusal, HINT = v_reply.hint;
    END IF;
    RETURN v_reply.statements;
END
$$;

-- For a schedule column of type text, which nothing checked when it was written.
CREATE OR REPLACE FUNCTION pgrelay._next_run_of_row(p_text text, p_table text, p_key text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_hint text;
BEGIN
    RETURN pgrelay.next_run(p_text::pgrelay.schedule, now());
EXCEPTION WHEN invalid_parameter_value THEN
    GET STACKED DIAGNOSTICS v_hint = PG_EXCEPTION_HINT;
    RAISE invalid_parameter_value USING
        MESSAGE = format('row %s of table %s: %s', left(p_key, 200), p_table, SQLERRM), HINT = v_hint;
END
$$;

-- pgspot: PS005 the user's triggers need the user's search_path; the body names every schema.
CREATE OR REPLACE FUNCTION pgrelay.claim_due(
    p_table anyelement, p_limit integer DEFAULT 100,
    p_schedule_column name DEFAULT 's', p_next_run_column name DEFAULT 'next_run_at',
    p_last_run_column name DEFAULT 'last_run_at', p_enabled_column name DEFAULT 'enabled')
RETURNS SETOF anyelement
LANGUAGE plpgsql VOLATILE ROWS 100
AS $$
DECLARE
    v_statements pg_catalog.text[] := pgrelay._watermark_statements(
        'claim_due', NULL, pg_catalog.pg_typeof(p_table),
        ARRAY[p_schedule_column, p_next_run_column, p_last_run_column, p_enabled_column], p_limit);
    v_tables pg_catalog.oid[];
    v_rows   pg_catalog.tid[];
    v_due    pg_catalog.timestamptz[];
BEGIN
    EXECUTE v_statements[1] INTO v_tables, v_rows, v_due;
    IF v_rows IS NOT NULL THEN
        RETURN QUERY EXECUTE v_statements[2] USING v_tables, v_rows, v_due;
    END IF;
END
$$;
COMMENT ON FUNCTION pgrelay.claim_due IS
    'Locks, advances and returns the due rows of a table, oldest first: claim_due(NULL::myapp.job).';

-- pgspot: PS005 the user's triggers need the user's search_path; the body names every schema.
CREATE OR REPLACE FUNCTION pgrelay.reschedule(
    p_table regclass, p_schedule_column name DEFAULT 's', p_next_run_column name DEFAULT 'next_run_at')
RETURNS bigint
-- Compiling a long UPDATE would double the backend's memory, and the time goes to next_run() anyway.
LANGUAGE plpgsql VOLATILE SET jit = off
AS $$
DECLARE
    v_count bigint;
BEGIN
    EXECUTE (pgrelay._watermark_statements(
        'reschedule', p_table, NULL, ARRAY[p_schedule_column, p_next_run_column], 0))[1];
    GET DIAGNOSTICS v_count = ROW_COUNT;
    RETURN v_count;
END
$$;
COMMENT ON FUNCTION pgrelay.reschedule IS 'Sets the next run of every row from now, and returns the count.';

-- pgspot: PS005 the user's triggers need the user's search_path; the body names every schema.
CREATE OR REPLACE FUNCTION pgrelay.relay_due(
    p_table regclass, p_channel text, p_limit integer DEFAULT 1000,
    p_schedule_column name DEFAULT 's', p_next_run_column name DEFAULT 'next_run_at',
    p_last_run_column name DEFAULT 'last_run_at', p_enabled_column name DEFAULT 'enabled',
    p_key_column name DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql VOLATILE
AS $$
DECLARE
    v_statements pg_catalog.text[] := pgrelay._watermark_statements(
        'relay_due', p_table, NULL,
        ARRAY[p_schedule_column, p_next_run_column, p_last_run_column, p_enabled_column, p_key_column], p_limit);
    v_tables pg_catalog.oid[];
    v_rows   pg_catalog.tid[];
    v_due    pg_catalog.timestamptz[];
    v_count  bigint := 0;
BEGIN
    -- Otherwise a mistyped channel would show only when the first row falls due.
    IF NOT EXISTS (SELECT FROM pgrelay.list_channels() AS c WHERE c.name OPERATOR(pg_catalog.=) p_channel) THEN
        RAISE undefined_object USING
            MESSAGE = pg_catalog.format('there is no channel "%s" that this role may send to', p_channel),
            HINT = 'See pgrelay.list_channels().';
    END IF;
    EXECUTE v_statements[1] INTO v_tables, v_rows, v_due;
    IF v_rows IS NOT NULL THEN
        EXECUTE v_statements[2] INTO v_count USING v_tables, v_rows, v_due, p_channel;
    END IF;
    RETURN v_count;
END
$$;
COMMENT ON FUNCTION pgrelay.relay_due IS
    'Advances the due rows of a table, notifies a channel with the primary key of each, and returns the count.';
