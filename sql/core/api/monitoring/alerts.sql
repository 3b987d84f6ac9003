-- Alerts: an event when a row appears in `problems`, when its cause changes, and when it goes.
--
-- _open_alert remembers what has been reported. It changes in the transaction that queues the event, under the
-- lock of the alert's row, so nothing is reported twice however many Processors look.

CREATE OR REPLACE FUNCTION pgrelay._checked_kinds(p_kinds text[]) RETURNS text[]
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_hint text := format('The kinds are: %s. NULL means every row whose severity is "problem".',
                          array_to_string(pgrelay._problem_kinds(), ', '));
    v_kinds text[] := ARRAY(SELECT DISTINCT translate(lower(btrim(k)), ' -', '__') FROM unnest(p_kinds) AS k ORDER BY 1);
BEGIN
    PERFORM pgrelay._reject('p_kinds is empty, so the alert would never be sent', v_hint) WHERE v_kinds = '{}';
    PERFORM pgrelay._reject(format('unknown kind of problem "%s"', left(k, 200)), v_hint)
    FROM unnest(v_kinds) AS k WHERE k IS NULL OR k <> ALL (pgrelay._problem_kinds());
    RETURN v_kinds;
END
$$;

-- A channel is not told of its own problems: they may be those of an alert that it could not deliver.
CREATE OR REPLACE FUNCTION pgrelay._alert_matches(p_alert pgrelay._alert, p_problem pgrelay._problem) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN coalesce(p_problem.kind = ANY (p_alert.kinds), p_problem.severity = 'problem')
    AND (p_alert.subjects = '%' OR p_problem.subject LIKE pgrelay._as_like(p_alert.subjects))
    AND p_problem.channel IS DISTINCT FROM p_alert.channel;

CREATE OR REPLACE FUNCTION pgrelay.set_alert(
    p_name text, p_channel text, p_kinds text[] DEFAULT NULL, p_subjects text DEFAULT '%') RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_old_channel text;
    v_new pgrelay._alert := ROW(p_name, p_channel, pgrelay._checked_kinds(p_kinds), coalesce(p_subjects, '%'));
BEGIN
    PERFORM pgrelay._check_name('the alert name', p_name), pgrelay._check_name('p_subjects', v_new.subjects),
            pgrelay._channel_for(pgrelay._caller(), p_channel), pgrelay._check_not_built_in(p_channel);
    PERFORM pgrelay._tell_apply('alert', p_name);
    IF EXISTS (SELECT FROM pgrelay._alert AS a WHERE a.name = p_name AND a = v_new) THEN
        RETURN;  -- Without a lock, which would keep the alert from being sent until a deployment commits.
    END IF;
    SELECT channel INTO v_old_channel FROM pgrelay._alert WHERE name = p_name FOR UPDATE;
    INSERT INTO pgrelay._alert VALUES (v_new.*)
    ON CONFLICT (name) DO UPDATE SET channel = excluded.channel, kinds = excluded.kinds, subjects = excluded.subjects;
    -- What it no longer watches has not cleared, and a new channel has not been told of anything.
    DELETE FROM pgrelay._open_alert
    WHERE alert = p_name AND (v_old_channel IS DISTINCT FROM p_channel
                              OR NOT pgrelay._alert_matches(v_new, jsonb_populate_record(NULL::pgrelay._problem, problem)));
END
$$;
COMMENT ON FUNCTION pgrelay.set_alert IS 'Creates or updates an alert, which tells a channel when problems open and clear.';

CREATE OR REPLACE FUNCTION pgrelay.drop_alert(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pgrelay._alert WHERE name = p_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no alert "%s"', left(p_name, 200)),
            HINT = coalesce((SELECT format('Did you mean "%s"?', name) FROM pgrelay._alert
                             WHERE pgrelay._looks_like(name, p_name) LIMIT 1), 'See the view pgrelay.alerts.');
    END IF;
    DELETE FROM pgrelay._open_alert WHERE alert = p_name;
END
$$;
COMMENT ON FUNCTION pgrelay.drop_alert IS 'Removes an alert. What it has already queued is still sent.';

CREATE OR REPLACE VIEW pgrelay.alerts WITH (security_barrier) AS
SELECT a.name, a.channel, a.kinds, a.subjects, (SELECT count(*) FROM pgrelay._open_alert WHERE alert = a.name) AS open
FROM pgrelay._alert AS a WHERE (SELECT sees_all FROM pgrelay._viewer());
COMMENT ON VIEW pgrelay.alerts IS 'This node''s alerts, and how many problems each has reported that have not cleared.';

CREATE OR REPLACE FUNCTION pgrelay._host_name() RETURNS text
LANGUAGE plpython3u STABLE
AS $python$ pg_relay_server.host:name $python$;

-- The error's detail, for a row of `problems` that reports an error.
CREATE OR REPLACE FUNCTION pgrelay._detail_of(p_problem pgrelay._problem) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_error_id bigint;
BEGIN
    IF p_problem.channel IS NOT NULL THEN
        v_error_id := CASE p_problem.kind WHEN 'failed' THEN (pgrelay._failed_events(p_problem.channel, NULL)).error_id
                                          WHEN 'failing' THEN (pgrelay._failing_events(p_problem.channel, NULL)).error_id END;
    ELSIF p_problem.kind IN ('failing', 'failed') THEN
        SELECT pgrelay._latest_error(j) INTO v_error_id FROM pgrelay.queue AS j
        WHERE j.job_name = p_problem.subject AND j.last_status <> 'ok'
          AND coalesce(j.failing_since, j.last_run_at) = p_problem.since;
    ELSIF p_problem.kind = 'missed' THEN
        SELECT c.run_id INTO v_error_id FROM pgrelay._coverage AS c
        WHERE c.state = 'gap' AND c.name = p_problem.subject AND c.since = p_problem.since ORDER BY c.to_at LIMIT 1;
    END IF;
    RETURN (SELECT detail FROM pgrelay.log WHERE id = v_error_id);
END
$$;

-- What must differ for an alert to be sent again: the severity, or the words after the message's first clause. Words
-- with digits are left out, because durations, ids and pids change while the cause stays.
CREATE OR REPLACE FUNCTION pgrelay._cause_of(p_problem pgrelay._problem) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN p_problem.severity || coalesce(regexp_replace(
    substring(replace(coalesce(p_problem.full_message, p_problem.message), '"' || p_problem.subject || '"', '') FROM '[:.] .*'),
    E'\\S*\\d\\S*', '', 'g'), '');

-- A retry does not hold back later events of its key, so it would bring old news after the new. This withdraws the
-- waiting retries that have these options, which name the alert and its subjects.
CREATE OR REPLACE FUNCTION pgrelay._withdraw_old_alerts(p_key_hash bigint, p_options jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_row pgrelay.queue;
BEGIN
    FOR v_row IN
        SELECT * FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.key_hash = p_key_hash AND pgrelay._is_waiting(q) AND q.attempt > 1
          AND q.options @> p_options
        FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE pgrelay.queue SET resolved_at = clock_timestamp(), resolution = 'cancelled' WHERE id = v_row.id;
        PERFORM pgrelay._audit_withdrawal(v_row, 'replaced by a newer alert');
    END LOOP;
END
$$;

-- Queues one event for one problem, or for over 20 of one kind, worst first. p_state is open, changed or cleared.
CREATE OR REPLACE FUNCTION pgrelay._send_alert(p_alert pgrelay._alert, p_state text, p_problems pgrelay._problem[])
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel := (SELECT c FROM pgrelay.channel AS c WHERE c.name = p_alert.channel);
    v_server text := format('%s:%s', pgrelay._host_name(), current_setting('port'));
    v_first pgrelay._problem := p_problems[1];
    v_count integer := cardinality(p_problems);
    v_subjects text[] := ARRAY(SELECT p.subject FROM unnest(p_problems[:100]) AS p);
    v_subject text := v_first.subject;
    v_message text := coalesce(v_first.full_message, v_first.message);
    v_hint text := coalesce(v_first.full_hint, v_first.hint);
    v_detail text := CASE WHEN p_state <> 'cleared' THEN pgrelay._detail_of(v_first) END;
    v_lead text := format(
        CASE p_state WHEN 'open' THEN 'pg_relay has a %s in %s.'
                     WHEN 'changed' THEN 'A %s of pg_relay has changed in %s. It is now:'
                     ELSE 'A %s of pg_relay has cleared in %s. It was:' END,
        v_first.severity, format('database "%s" on %s', current_database(), v_server));
    -- Sharing a key keeps "cleared" behind "open", also when only one of the two is sent in a group.
    v_key text := 'alert ' || encode(sha256(convert_to(ROW(p_alert.name, v_first.kind)::text, 'UTF8')), 'hex');
    v_key_hash bigint := pgrelay._key_hash(v_key, 'pgrelay', true);
    v_options jsonb := jsonb_build_object(
        'alert', p_alert.name, 'about', (SELECT sum(hashtextextended(p.subject, 0)) FROM unnest(p_problems) AS p));
    v_payload text;
BEGIN
    PERFORM pgrelay._withdraw_old_alerts(v_key_hash, v_options);
    IF v_count > 1 THEN
        v_subject := format('%s %s', v_count, CASE WHEN v_first.channel IS NULL THEN 'jobs' ELSE 'channels' END);
        v_message := format('%s are %s: %s and %s more. The first: %s', v_subject, translate(v_first.kind, '_', ' '),
                            array_to_string(v_subjects[:20], ', '), v_count - 20, v_message);
    END IF;
    IF v_channel.action_type = 'notify' THEN
        v_options := v_options || jsonb_build_object('subject', format(
            '%s: %s %s (%s on %s)', CASE p_state WHEN 'cleared' THEN 'Cleared' ELSE initcap(v_first.severity) END,
            v_subject, translate(v_first.kind, '_', ' '), current_database(), v_server));
        v_payload := concat_ws(
            E'\n\n', v_lead, v_message, 'Detail: ' || v_detail,
            'It began at ' || to_char(v_first.since AT TIME ZONE 'UTC', 'HH24:MI:SS "UTC on" FMDD FMMonth YYYY') || '.',
            CASE WHEN p_state <> 'cleared' THEN 'What to do: ' || v_hint END,
            format(E'This is the alert "%s", as of %s. pg_relay status shows how things stand now.\n', p_alert.name,
                   to_char(now() AT TIME ZONE 'UTC', 'HH24:MI:SS "UTC on" FMDD FMMonth')));
    ELSE
        v_payload := jsonb_build_object(
            'state', CASE p_state WHEN 'changed' THEN 'open' ELSE p_state END, 'kind', v_first.kind, 'subject', v_subject,
            'severity', v_first.severity, 'since', v_first.since, 'message', v_message, 'hint', v_hint, 'detail', v_detail,
            'count', v_count, 'subjects', v_subjects, 'at', now(), 'database', current_database(), 'server', v_server,
            'text', concat(v_lead, ' ', v_message, E'\nDetail: ' || v_detail));
    END IF;
    PERFORM pgrelay._enqueue(
        v_channel.name, 'pgrelay', true, pgrelay._payload_saying(v_channel, v_payload), p_track := 'keyed',
        p_concurrency_key := v_key, p_key_hash := v_key_hash,
        p_pinned := v_channel.node_restricted, p_options := v_options);
END
$$;

-- What has opened, changed or cleared since these alerts last reported.
CREATE OR REPLACE FUNCTION pgrelay._alert_news(p_alerts pgrelay._alert[])
RETURNS TABLE (alert pgrelay._alert, state text, problem pgrelay._problem)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH matched AS (
        SELECT DISTINCT ON (a.name, p.kind, p.subject) a.name, p.kind, p.subject, p AS problem
        FROM unnest(p_alerts) AS a JOIN pgrelay._all_problems() AS p ON pgrelay._alert_matches(a, p)
        ORDER BY a.name, p.kind, p.subject, p.severity, p.since)
    SELECT a, CASE WHEN o.alert IS NULL THEN 'open' WHEN m.name IS NULL THEN 'cleared' ELSE 'changed' END,
           CASE WHEN m.name IS NULL THEN jsonb_populate_record(NULL::pgrelay._problem, o.problem) ELSE m.problem END
    FROM matched AS m
    FULL JOIN pgrelay._open_alert AS o ON (o.alert, o.kind, o.subject) = (m.name, m.kind, m.subject)
    JOIN unnest(p_alerts) AS a ON a.name = coalesce(o.alert, m.name)
    WHERE CASE
        WHEN o.alert IS NULL THEN true
        -- pause_all() hides these kinds without mending them.
        WHEN m.name IS NULL THEN NOT (o.kind IN ('overdue', 'unserved', 'backlog') AND (SELECT pgrelay._all_paused()))
        WHEN o.sent_at <= now() - interval '10 minutes'
            THEN pgrelay._cause_of(m.problem) <> pgrelay._cause_of(jsonb_populate_record(NULL::pgrelay._problem, o.problem))
    END;
END
$$;

-- Processors call this every few seconds. It returns how many events it queued, and writes nothing if none.
CREATE OR REPLACE FUNCTION pgrelay._check_alerts() RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    v_most_apart constant integer := 20;
    v_alerts pgrelay._alert[] := ARRAY(SELECT a FROM pgrelay._alert AS a);
    v_sent integer := 0;
    v_news record;
BEGIN
    IF cardinality(v_alerts) = 0 OR pgrelay._is_paused_copy() THEN
        RETURN 0;
    ELSIF NOT EXISTS (SELECT FROM pgrelay._alert_news(v_alerts)) THEN
        RETURN 0;
    END IF;
    -- Looking again under the locks means that nobody acts on an older view than the last to report did.
    v_alerts := ARRAY(SELECT a FROM pgrelay._alert AS a FOR UPDATE SKIP LOCKED);
    FOR v_news IN
        SELECT n.alert, n.state, (n.problem).kind,
               array_agg(n.problem ORDER BY (n.problem).severity, (n.problem).since, (n.problem).subject) AS problems
        FROM pgrelay._alert_news(v_alerts) AS n GROUP BY 1, 2, 3
    LOOP
        IF v_news.state = 'cleared' THEN
            DELETE FROM pgrelay._open_alert
            WHERE (alert, kind) = ((v_news.alert).name, v_news.kind)
              AND subject IN (SELECT p.subject FROM unnest(v_news.problems) AS p);
        ELSE
            INSERT INTO pgrelay._open_alert (alert, kind, subject, problem)
            SELECT (v_news.alert).name, p.kind, p.subject, to_jsonb(p) FROM unnest(v_news.problems) AS p
            ON CONFLICT (alert, kind, subject) DO UPDATE SET problem = excluded.problem, sent_at = excluded.sent_at;
        END IF;
        IF cardinality(v_news.problems) > v_most_apart THEN
            PERFORM pgrelay._send_alert(v_news.alert, v_news.state, v_news.problems);
            v_sent := v_sent + 1;
        ELSE
            PERFORM pgrelay._send_alert(v_news.alert, v_news.state, ARRAY[p]) FROM unnest(v_news.problems) AS p;
            v_sent := v_sent + cardinality(v_news.problems);
        END IF;
    END LOOP;
    PERFORM pgrelay._wake() WHERE v_sent > 0;
    RETURN v_sent;
END
$$;
