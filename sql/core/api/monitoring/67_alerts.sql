-- Alerts: one event when a row appears in `problems`, and one when it goes.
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
    AND p_problem.subject LIKE pgrelay._as_like(p_alert.subjects) AND p_problem.channel IS DISTINCT FROM p_alert.channel;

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

-- p_problem has the columns of the view `problems`, and p_state is open or cleared.
CREATE OR REPLACE FUNCTION pgrelay._send_alert(p_alert pgrelay._alert, p_state text, p_problem pgrelay._problem)
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel := (SELECT c FROM pgrelay.channel AS c WHERE c.name = p_alert.channel);
    v_server text := format('%s:%s', pgrelay._host_name(), current_setting('port'));
    v_where text := format('database "%s" on %s', current_database(), v_server);
    v_lead text := CASE p_state WHEN 'open' THEN format('pg_relay has a %s in %s.', p_problem.severity, v_where)
                                ELSE format('A %s of pg_relay has cleared in %s. It was:', p_problem.severity, v_where) END;
    -- Sharing a key keeps "cleared" behind "open".
    v_key text := 'alert ' || encode(sha256(convert_to(ROW(p_alert.name, p_problem.kind, p_problem.subject)::text, 'UTF8')), 'hex');
    v_options jsonb := jsonb_build_object('alert', p_alert.name);
    v_payload text;
BEGIN
    IF v_channel.action_type = 'notify' THEN
        v_options := v_options || jsonb_build_object('subject', format(
            '%s: %s %s (%s on %s)', CASE p_state WHEN 'open' THEN initcap(p_problem.severity) ELSE 'Cleared' END,
            p_problem.subject, translate(p_problem.kind, '_', ' '), current_database(), v_server));
        v_payload := concat_ws(
            E'\n\n', v_lead, p_problem.message,
            'It began at ' || to_char(p_problem.since AT TIME ZONE 'UTC', 'HH24:MI:SS "UTC on" FMDD FMMonth YYYY') || '.',
            CASE p_state WHEN 'open' THEN 'What to do: ' || p_problem.hint END,
            format(E'This is the alert "%s". pg_relay status shows how things stand now.\n', p_alert.name));
    ELSE
        v_payload := jsonb_build_object(
            'state', p_state, 'kind', p_problem.kind, 'subject', p_problem.subject, 'severity', p_problem.severity,
            'since', p_problem.since, 'message', p_problem.message, 'hint', p_problem.hint,
            'database', current_database(), 'server', v_server, 'text', v_lead || ' ' || p_problem.message);
    END IF;
    v_payload := pgrelay._payload_saying(v_channel, v_payload);
    PERFORM pgrelay._enqueue(
        v_channel.name, 'pgrelay', true, v_payload, p_track := 'keyed', p_concurrency_key := v_key,
        p_key_hash := pgrelay._key_hash(v_key, 'pgrelay', true), p_pinned := v_channel.node_restricted,
        p_options := v_options);
END
$$;

-- What has opened or cleared since these alerts last reported.
CREATE OR REPLACE FUNCTION pgrelay._alert_news(p_alerts pgrelay._alert[])
RETURNS TABLE (alert pgrelay._alert, state text, problem pgrelay._problem)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH matched AS (
        SELECT DISTINCT ON (a.name, p.kind, p.subject) a.name, p.kind, p.subject, p AS problem
        FROM unnest(p_alerts) AS a JOIN pgrelay._all_problems() AS p ON pgrelay._alert_matches(a, p)
        ORDER BY a.name, p.kind, p.subject, p.severity, p.since)
    SELECT a, CASE WHEN o.alert IS NULL THEN 'open' ELSE 'cleared' END,
           CASE WHEN o.alert IS NULL THEN m.problem ELSE jsonb_populate_record(NULL::pgrelay._problem, o.problem) END
    FROM matched AS m
    FULL JOIN pgrelay._open_alert AS o ON (o.alert, o.kind, o.subject) = (m.name, m.kind, m.subject)
    JOIN unnest(p_alerts) AS a ON a.name = coalesce(o.alert, m.name)
    -- pause_all() hides these kinds without mending them.
    WHERE o.alert IS NULL
       OR (m.name IS NULL AND NOT (o.kind IN ('overdue', 'unserved', 'backlog') AND (SELECT pgrelay._all_paused())));
END
$$;

-- Processors call this every few seconds. It returns how many events it queued, and writes nothing if none.
CREATE OR REPLACE FUNCTION pgrelay._check_alerts() RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    v_most_at_once constant integer := 1000;
    v_alerts pgrelay._alert[] := ARRAY(SELECT a FROM pgrelay._alert AS a);
    v_sent integer := 0;
    v_problem pgrelay._problem;
    v_news record;
BEGIN
    IF cardinality(v_alerts) = 0 OR pgrelay._is_paused_copy() THEN
        RETURN 0;
    ELSIF NOT EXISTS (SELECT FROM pgrelay._alert_news(v_alerts)) THEN
        RETURN 0;
    END IF;
    -- Looking again under the locks means that nobody acts on an older view than the last to report did.
    v_alerts := ARRAY(SELECT a FROM pgrelay._alert AS a FOR UPDATE SKIP LOCKED);
    FOR v_news IN SELECT * FROM pgrelay._alert_news(v_alerts) LIMIT v_most_at_once LOOP
        v_problem := v_news.problem;
        v_problem.message := coalesce(v_problem.full_message, v_problem.message);
        v_problem.hint := coalesce(v_problem.full_hint, v_problem.hint);
        IF v_news.state = 'open' THEN
            INSERT INTO pgrelay._open_alert
            VALUES ((v_news.alert).name, v_problem.kind, v_problem.subject, to_jsonb(v_news.problem));
        ELSE
            DELETE FROM pgrelay._open_alert
            WHERE (alert, kind, subject) = ((v_news.alert).name, v_problem.kind, v_problem.subject);
        END IF;
        PERFORM pgrelay._send_alert(v_news.alert, v_news.state, v_problem);
        v_sent := v_sent + 1;
    END LOOP;
    PERFORM pgrelay._wake() WHERE v_sent > 0;
    RETURN v_sent;
END
$$;
