-- Options travel as one JSON object, by name. These functions turn a row into that, and that into a row.

-- Which declarations apply to a job.
CREATE OR REPLACE FUNCTION pgrelay._subjects_of(p_job pgrelay.queue) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY['job', CASE WHEN p_job.spec IS NULL THEN 'once' ELSE 'recurring' END]
    || CASE WHEN p_job.options ? 'graph' THEN '{workflow}'::text[] END;

CREATE OR REPLACE FUNCTION pgrelay._options_in(p_subjects text[], p_row jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(
                o.name, coalesce(nullif(p_row -> o.stored_in, 'null'), p_row -> 'options' -> o.name, o.fallback))
            FROM pgrelay._option AS o WHERE o.subject = ANY (p_subjects));
END
$$;

-- Every option of a job or a channel, defaults included: the arguments that would register it again.
CREATE OR REPLACE FUNCTION pgrelay._options_of(p_job pgrelay.queue) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
BEGIN
    RETURN pgrelay._options_in(pgrelay._subjects_of(p_job), to_jsonb(p_job) || jsonb_build_object(
        'channel', nullif(nullif(p_job.channel, 'pg_relay.adhoc'), 'pg_relay.workflow'),
        'node', pgrelay._node_name(p_job.node_id)));
END
$$;

-- The retries of a channel that is registered without p_max_retries. Webhooks and emails get three days' worth:
-- the wait between two soon reaches an hour, or is p_retry_delay if that is longer.
CREATE OR REPLACE FUNCTION pgrelay._default_retries(p_channel pgrelay.channel) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_channel.action_type IN ('webhook', 'notify')
            THEN ceil(3 * 86400 / greatest(extract(epoch FROM p_channel.retry_delay), 3600)) ELSE 0 END;

CREATE OR REPLACE FUNCTION pgrelay._options_of(p_channel pgrelay.channel) RETURNS jsonb
LANGUAGE sql STABLE SET intervalstyle = iso_8601
RETURN pgrelay._options_in('{channel}', to_jsonb(p_channel) || jsonb_build_object(
    'max_retries', nullif(p_channel.max_retries, pgrelay._default_retries(p_channel))));

-- Checks each option by itself, and returns them by column, for jsonb_populate_record(). One that is left
-- out or null has its default.
CREATE OR REPLACE FUNCTION pgrelay._checked_columns(p_subjects text[], p_values jsonb, p_owner text) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
DECLARE
    v_option record;
    v_value jsonb;
    v_columns jsonb;
    v_others jsonb := '{}';
BEGIN
    SELECT jsonb_object_agg(stored_in, fallback) INTO v_columns
    FROM pgrelay._option WHERE subject = ANY (p_subjects) AND stored_in IS NOT NULL;
    FOR v_option IN
        SELECT o.* FROM pgrelay._option AS o
        WHERE o.subject = ANY (p_subjects) AND p_values -> o.name NOT IN ('null', coalesce(o.fallback, 'null'))
    LOOP
        BEGIN
            EXECUTE format('SELECT to_jsonb(value), %s FROM jsonb_to_record($1) AS o (argument text, owner text, value %s)',
                           coalesce(v_option.checked_by, 'NULL'), v_option.type)
            INTO v_value
            USING jsonb_build_object('argument', 'p_' || v_option.name, 'owner', p_owner, 'value', p_values -> v_option.name);
        EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range OR invalid_datetime_format
                       OR datetime_field_overflow OR interval_field_overflow THEN
            PERFORM pgrelay._reject(
                format('option "%s" cannot be %s', v_option.name, left((p_values -> v_option.name)::text, 200)),
                format('Its type is %s.', v_option.type));
        END;
        -- A check that unnests an empty array gives no row.
        v_value := coalesce(v_value, p_values -> v_option.name);
        IF v_option.stored_in IS NOT NULL THEN
            v_columns := v_columns || jsonb_build_object(v_option.stored_in, v_value);
        ELSIF v_value IS DISTINCT FROM v_option.fallback THEN
            v_others := v_others || jsonb_build_object(v_option.name, v_value);
        END IF;
    END LOOP;
    RETURN v_columns || jsonb_build_object('options', nullif(v_others, '{}'));
END
$$;

-- A user's object of changes, with its keys as they are declared. Case, spacing and p_ are forgiven.
CREATE OR REPLACE FUNCTION pgrelay._named_changes(p_subjects text[], p_changes jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_names text[] := ARRAY(SELECT name FROM pgrelay._option
                            WHERE subject = ANY (p_subjects) AND ('internal' = ANY (traits)) IS NOT TRUE ORDER BY name);
    v_named jsonb := '{}';
    v_key text;
    v_name text;
BEGIN
    IF jsonb_typeof(p_changes) IS DISTINCT FROM 'object' THEN
        PERFORM pgrelay._reject(
            format('p_changes is %s, not an object', coalesce('a JSON ' || jsonb_typeof(p_changes), 'NULL')),
            'For example: {"spec": "0 4 * * *", "timeout": null}');
    END IF;
    FOR v_key IN SELECT jsonb_object_keys(p_changes) LOOP
        v_name := regexp_replace(lower(btrim(v_key)), '^p_', '');
        IF v_name <> ALL (v_names) THEN
            PERFORM pgrelay._reject(format('this job has no option "%s"', left(v_key, 200)),
                                    format('Its options are: %s.', array_to_string(v_names, ', ')));
        ELSIF v_named ? v_name THEN
            PERFORM pgrelay._reject(format('option "%s" is given twice', v_name), 'Give it once.');
        END IF;
        v_named := v_named || jsonb_build_object(v_name, p_changes -> v_key);
    END LOOP;
    RETURN v_named;
END
$$;

-- For a view's select list: a typed column for each option that has no column of its own. The arguments
-- are SQL, for the `options` of the row and for whether the reader may see private ones.
CREATE OR REPLACE FUNCTION pgrelay._option_columns(p_subjects text[], p_options text, p_sees_private text) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format(
        '(SELECT value FROM jsonb_to_record(jsonb_build_object(''value'', coalesce(%s -> %L, %L))) AS o (value %s)
          WHERE %s) AS %I',
        p_options, name, fallback, type, CASE WHEN 'private' = ANY (traits) THEN p_sees_private ELSE 'true' END, name),
        ', ' ORDER BY position)
    FROM pgrelay._option WHERE subject = ANY (p_subjects) AND stored_in IS NULL);
