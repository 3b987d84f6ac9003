-- p_on_rows. The Processor hands a run's rows to _keep_report() before the run commits. The transaction that ends the
-- run as one that took effect, whether on the Processor's word or in recovery, calls _send_reports(). So a report
-- is queued once, and only for such a run.

-- p_rows is CSV for an email channel, and a JSON array for any other.
CREATE OR REPLACE FUNCTION pgrelay._report_event(
    p_channel pgrelay.channel, p_row pgrelay.queue, p_lease pgrelay.lease, p_count bigint, p_rows text,
    OUT payload text, OUT options jsonb)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job text := coalesce(p_row.job_name, p_row.options ->> 'name');
    v_step text := p_row.options ->> 'step_name';
    v_due_at timestamp := p_lease.scheduled_for AT TIME ZONE 'UTC';
    v_rows text := p_count || CASE p_count WHEN 1 THEN ' row' ELSE ' rows' END;
    v_instant constant text := 'HH24:MI:SS "UTC on" FMDD FMMonth YYYY';
    v_period text;
    v_item text;
    v_title text;
    v_lead text;
BEGIN
    IF v_step IS NOT NULL THEN
        v_item := pgrelay._item_of(p_row);
    END IF;
    v_title := concat_ws(' / ', v_job, v_step, left(v_item, 100));
    v_lead := format('Job "%s" of database %s returned %s.', v_title, pgrelay._this_database(), v_rows);
    IF p_channel.action_type = 'notify' THEN
        IF pgrelay._uses_periods(pgrelay._job_named(v_job)) THEN
            v_period := ' Its period is from ' || to_char((p_lease.period).from_at AT TIME ZONE 'UTC', v_instant)
                || ' to ' || to_char((p_lease.period).to_at AT TIME ZONE 'UTC', v_instant) || '.';
        END IF;
        payload := p_rows;
        options := jsonb_build_object(
            'subject', format('Report: %s, %s (%s)', v_title, v_rows, pgrelay._this_database()),
            'attachment', jsonb_build_object(
                'filename', format('%s-%s.csv', btrim(left(regexp_replace(v_title, '[^[:alnum:]_]+', '-', 'g'), 100), '-'),
                                   to_char(v_due_at, 'YYYY-MM-DD')),
                'body', format(E'%s They are attached.\n\nThis was run %s, due at %s.%s\n', v_lead, p_lease.run_id,
                               to_char(v_due_at, v_instant), v_period)));
        RETURN;
    END IF;
    -- The rows stay text, since jsonb would reorder their columns.
    payload := left(jsonb_strip_nulls(jsonb_build_object(
        'job', v_job, 'step', v_step, 'item', v_item, 'run_id', p_lease.run_id, 'scheduled_for', p_lease.scheduled_for,
        'count', p_count, 'text', CASE p_channel.action_type WHEN 'webhook' THEN pgrelay._chat_text(v_lead) END))::text, -1)
        || ', "rows": ' || p_rows || '}';
    IF pgrelay._takes_fields(p_channel) THEN
        payload := jsonb_build_object('body', payload);
    END IF;
END
$$;

-- On 10 MiB of hashes pglz works for a quarter of a second and then gives up. In _send_reports() that would hold up a
-- poll, and so every job that is due. The caller's SET default_toast_compression clause undoes the choice.
CREATE OR REPLACE FUNCTION pgrelay._prefer_lz4() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('default_toast_compression', 'lz4', true);
EXCEPTION WHEN invalid_parameter_value THEN
    NULL;  -- This server was built without lz4.
END
$$;

-- Stores a run's rows, which are written for a channel of p_action_type. It also deletes the reports that were left
-- behind by runs that did not take effect.
CREATE OR REPLACE FUNCTION pgrelay._keep_report(
    p_run_id bigint, p_launched_us bigint, p_action_type text, p_count bigint, p_rows text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET default_toast_compression = pglz AS $$
DECLARE
    v_lease pgrelay.lease;
    v_row pgrelay.queue;
    v_channel pgrelay.channel;
BEGIN
    DELETE FROM pgrelay._report WHERE run_id IN (
        SELECT r.run_id FROM pgrelay._report AS r
        WHERE NOT EXISTS (SELECT FROM pgrelay.lease AS l WHERE l.run_id = r.run_id) FOR UPDATE SKIP LOCKED);
    SELECT * INTO v_lease FROM pgrelay.lease WHERE run_id = p_run_id AND launched_at = pgrelay._from_micros(p_launched_us);
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the run has lost its lease';
    END IF;
    SELECT * INTO v_row FROM pgrelay.queue
    WHERE id = (SELECT coalesce(job_id, id) FROM pgrelay.queue WHERE id = v_lease.queue_id) AND options ? 'on_rows';
    IF FOUND THEN  -- Otherwise the option has been taken off during the run.
        v_channel := CASE WHEN v_row.by_admin THEN pgrelay._channel(v_row.options ->> 'on_rows')
                          ELSE pgrelay._channel_for(v_row.owner, v_row.options ->> 'on_rows') END;
        IF (v_channel.action_type = 'notify') <> (p_action_type = 'notify') THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'the channel of p_on_rows changed between email and another type during the run';
        END IF;
        PERFORM pgrelay._prefer_lz4();
        INSERT INTO pgrelay._report
        SELECT p_run_id, v_channel.name, v_row.owner, v_row.by_admin, e.payload, e.options
        FROM pgrelay._report_event(v_channel, v_row, v_lease, p_count, p_rows) AS e;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._send_reports(p_run_ids bigint[]) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp SET default_toast_compression = pglz AS $$
    SELECT pgrelay._prefer_lz4();
    WITH sent AS (DELETE FROM pgrelay._report WHERE run_id = ANY (p_run_ids) RETURNING *)
    SELECT pgrelay._enqueue(c.name, s.owner, s.by_admin, s.payload, p_pinned := c.node_restricted, p_options := s.options)
    FROM sent AS s JOIN pgrelay.channel AS c ON c.name = s.channel;
    SELECT pgrelay._wake()
$$;

-- For a job or a step that has no SQL of its own.
CREATE OR REPLACE FUNCTION pgrelay._refuse_row_options(p_options jsonb, p_where text) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._reject('p_on_rows and p_fail_on_rows do not apply ' || p_where,
                           'They are for the rows that a job''s or a step''s own SQL returns.')
    WHERE p_options ?| '{on_rows,fail_on_rows}'
$$;
