CREATE TEMPORARY TABLE chain (
    id integer,
    subject text,
    calls text[],
    instants timestamptz[],
    expected timestamptz[],
    occurrences timestamptz[],
    untils timestamptz[],
    counts bigint[]
);

-- Asks the engine each question of one chain. An answer counts as right only when it equals the
-- reference's, so errors are wrong, and so is NULL unless the rule has ended.
-- An error ends its chain.
CREATE FUNCTION pg_temp.compare(
    p_subject text, p_calls text[], p_instants timestamptz[], p_expected timestamptz[], p_runs timestamptz[],
    p_untils timestamptz[], p_counts bigint[],
    OUT compared integer, OUT wrong integer, OUT first_call text, OUT first_at timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    v_spec text;
    v_value pgrelay.schedule;
    v_at timestamptz;
    v_right boolean;
    v_reply text[];
BEGIN
    compared := 0;
    wrong := 0;
    IF p_subject LIKE 'pgrelay.%' THEN
        EXECUTE 'SELECT ' || p_subject INTO v_value;
        v_spec := v_value::text;
    ELSE
        EXECUTE 'SELECT ' || p_subject INTO v_spec;
    END IF;

    FOR i IN 1 .. cardinality(p_calls) LOOP
        v_at := p_instants[i];
        CASE p_calls[i]
        WHEN '_next_run' THEN
            v_right := pgrelay._next_run(v_spec, v_at) = p_expected[i];
        WHEN 'next_run' THEN
            v_right := pgrelay.next_run(v_value, v_at) IS NOT DISTINCT FROM p_expected[i];
        WHEN 'prev_run' THEN
            v_right := pgrelay.prev_run(v_value, v_at) = p_expected[i];
        WHEN 'preview' THEN
            v_right := ARRAY(SELECT pgrelay.preview(v_spec, cardinality(p_runs), v_at)) = p_runs;
        WHEN 'runs_between' THEN
            v_right := ARRAY(SELECT pgrelay.runs_between(v_value, v_at, p_runs[cardinality(p_runs)])) = p_runs;
        WHEN 'skip_past', 'last_within', 'whole_periods' THEN
            v_reply := pgrelay._ask(p_calls[i], v_spec, pgrelay._instant(v_at), pgrelay._instant(p_untils[i]),
                                    current_setting('TimeZone'));
            IF p_calls[i] = 'last_within' THEN
                v_reply := NULL::text || v_reply;
            ELSIF p_calls[i] = 'whole_periods' THEN  -- As backfill() does, count the periods between the two edges.
                v_reply := pgrelay._ask('count_periods', v_spec, pgrelay._instant(v_at),
                                        pgrelay._to_micros(v_reply[1]::timestamptz) || ' ' || pgrelay._to_micros(v_reply[2]::timestamptz),
                                        current_setting('TimeZone')) || v_reply[1];
            END IF;
            v_right := (v_reply[1]::bigint, v_reply[2]::timestamptz) IS NOT DISTINCT FROM (p_counts[i], p_expected[i]);
        WHEN 'refusal' THEN
            IF v_value IS NULL THEN  -- A bad value has to be refused by its constructor, above.
                PERFORM pgrelay._next_run(v_spec, v_at);
            END IF;
            v_right := false;
        END CASE;
        compared := i;
        IF v_right IS NOT TRUE THEN
            wrong := wrong + 1;
            first_call := coalesce(first_call, p_calls[i]);
            first_at := coalesce(first_at, v_at);
        END IF;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    compared := compared + 1;
    IF NOT (p_calls[compared] = 'refusal' AND SQLSTATE = '22023' AND SQLERRM !~ 'Traceback|Error:') THEN
        wrong := wrong + 1;
        first_call := coalesce(first_call, p_calls[compared]);
        first_at := coalesce(first_at, p_instants[compared]);
    END IF;
END
$$;
