-- The events that pg_relay itself sends: alerts, workflows' summaries, and word of a failure or a success.
-- An email channel gets them as prose under a subject of their own, and any other channel as JSON.

-- Text that a chat service shows as it is. Slack, Mattermost and Google Chat read mentions and links in <...>.
-- Mattermost, Discord, Rocket.Chat and Zulip also read @name, and Markdown's [label](url).
CREATE OR REPLACE FUNCTION pgrelay._chat_text(p_text text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(
    replace(replace(replace(replace(p_text, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '](', '] ('),
    '(?<![[:alnum:]])@(?=[[:alnum:]_*])|@(?=everyone|here)', '@ ', 'g');

-- p_text is prose for an email channel, and otherwise a JSON object, whose `text` is what a chat service shows.
CREATE OR REPLACE FUNCTION pgrelay._payload_saying(p_channel pgrelay.channel, p_text text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_channel.action_type = 'webhook' THEN
        p_text := p_text::jsonb || jsonb_strip_nulls(jsonb_build_object('text', pgrelay._chat_text(p_text::jsonb ->> 'text')));
    END IF;
    RETURN CASE WHEN pgrelay._takes_fields(p_channel) THEN jsonb_build_object('body', p_text)::text ELSE p_text END;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._this_database() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s on %s:%s', current_database(), pgrelay._host_name(), current_setting('port'));
END
$$;

-- Tells a p_on_failure or p_on_success channel how a run of p_row, a job or an event, has ended.
-- What is said of a job is sent by its owner. What is said of an event is sent by pgrelay, because an admin asked
-- for it. The event's payload is quoted only if the whole is sure to stay within a payload's limit.
CREATE OR REPLACE FUNCTION pgrelay._tell(
    p_channel pgrelay.channel, p_row pgrelay.queue, p_run_id bigint, p_attempts integer, p_scheduled_for timestamptz,
    p_status text, p_sqlstate text, p_message text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_is_job boolean := pgrelay._kind(p_row) = 'job';
    v_payload text := CASE WHEN NOT v_is_job AND octet_length(p_row.payload) <= 65536 THEN p_row.payload END;
    v_verb text := CASE p_status WHEN 'ok' THEN 'succeeded' ELSE 'failed' END;
    v_lead text := format('%s %s in database %s', CASE WHEN v_is_job THEN format('Job "%s"', p_row.job_name)
                          ELSE format('Event %s of channel "%s"', p_row.id, p_row.channel) END,
                          v_verb, pgrelay._this_database())
                   || CASE WHEN p_attempts > 1 THEN format(', after %s attempts.', p_attempts) ELSE '.' END;
    v_audit pgrelay.log;
    v_options jsonb;
    v_text text;
BEGIN
    SELECT * INTO v_audit FROM pgrelay.log WHERE id = p_run_id;
    IF p_channel.action_type = 'notify' THEN
        v_options := jsonb_build_object('subject', format(
            '%s: %s (%s)', initcap(v_verb), coalesce(p_row.job_name, 'an event of ' || p_row.channel),
            pgrelay._this_database()));
        v_text := concat_ws(
            E'\n\n', v_lead, p_message || coalesce(' (SQLSTATE ' || p_sqlstate || ')', ''), v_audit.detail,
            'It was due at ' || to_char(p_scheduled_for AT TIME ZONE 'UTC', 'HH24:MI:SS "UTC on" FMDD FMMonth YYYY') || '.',
            'What to do: ' || v_audit.hint, E'Its payload was:\n' || v_payload,
            format(CASE p_status WHEN 'ok' THEN E'This was run %s.\n'
                   ELSE E'This was run %s. To run it again: pg_relay retry %1$s\n' END, p_run_id));
    ELSE
        v_text := jsonb_strip_nulls(
            CASE WHEN v_is_job THEN jsonb_build_object('job', p_row.job_name, 'job_id', p_row.id)
                 ELSE jsonb_build_object('channel', p_row.channel, 'event_id', p_row.id, 'payload', v_payload) END
            || jsonb_build_object(
                'run_id', p_run_id, 'attempts', p_attempts, 'sqlstate', p_sqlstate, 'message', p_message,
                'scheduled_for', p_scheduled_for, 'detail', CASE WHEN p_status <> 'ok' THEN v_audit.detail END,
                'text', CASE p_channel.action_type WHEN 'webhook' THEN concat_ws(' ', v_lead, left(p_message, 2000)) END));
    END IF;
    -- An event whose payload was left out is the only copy of it, so it must not be purged as one that was told.
    PERFORM pgrelay._note_told(p_row.id) WHERE p_status <> 'ok' AND (v_is_job OR v_payload IS NOT DISTINCT FROM p_row.payload);
    RETURN pgrelay._enqueue(
        p_channel.name, CASE WHEN v_is_job THEN p_row.owner ELSE 'pgrelay' END, p_row.by_admin OR NOT v_is_job,
        pgrelay._payload_saying(p_channel, v_text), p_pinned := p_channel.node_restricted, p_options := v_options);
END
$$;
