-- Sources of problems with the results of a channel's events: failed and failing.
-- With p_owner, each function looks only at that role's events. Its error_id is the audit row to quote.

CREATE OR REPLACE FUNCTION pgrelay._latest_error_of_event(p_id bigint) RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT max(g.id + 0) FROM pgrelay.log AS g WHERE g.queue_id = p_id AND g.status || '' = 'error');

-- The failed events that no p_on_failure channel was told of or, if there are none, those that one was told of.
CREATE OR REPLACE FUNCTION pgrelay._failed_events(
    p_channel text, p_owner text, OUT severity text, OUT since timestamptz, OUT lead text, OUT error_id bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_most_counted constant integer := 1000;
    v_count bigint;
    v_sample_id bigint;
BEGIN
    SELECT 'problem', count(*), min(e.resolved_at), max(e.id) INTO severity, v_count, since, v_sample_id FROM (
        SELECT q.id, q.resolved_at FROM pgrelay.queue AS q
        WHERE q.job_name IS NULL AND q.job_id IS NULL AND q.channel = p_channel AND q.resolution = 'failed'
          AND (q.told_at >= q.resolved_at) IS NOT TRUE
          AND q.node_id = pgrelay._this_node() AND (p_owner IS NULL OR pgrelay._owns(p_owner, q.owner, q.by_admin))
        ORDER BY q.resolved_at, q.merged LIMIT v_most_counted) AS e;
    IF v_count = 0 THEN
        SELECT 'warning', count(*), min(e.resolved_at), max(e.id) INTO severity, v_count, since, v_sample_id FROM (
            SELECT q.id, q.resolved_at FROM pgrelay.queue AS q
            WHERE q.job_name IS NULL AND q.channel = p_channel AND q.resolution = 'failed'
              AND q.node_id = pgrelay._this_node() AND (p_owner IS NULL OR pgrelay._owns(p_owner, q.owner, q.by_admin))
            ORDER BY q.job_name, q.channel, q.resolved_at LIMIT v_most_counted) AS e;
    END IF;
    IF v_count > 0 THEN
        lead := format('%s of channel "%s" failed for good', CASE v_count WHEN 1 THEN '1 event'
            WHEN v_most_counted THEN format('At least %s events', v_count) ELSE format('%s events', v_count) END, p_channel);
        error_id := pgrelay._latest_error_of_event(v_sample_id);
    END IF;
END
$$;

-- A dropped channel keeps its failed events, so it is reported too.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_events(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH unwell AS MATERIALIZED (
        SELECT c.name, c.dropped_at FROM pgrelay.channel AS c
        WHERE (SELECT true FROM pgrelay.queue AS q WHERE q.job_name IS NULL AND q.channel = c.name AND q.resolution = 'failed'
               ORDER BY q.job_name, q.channel, q.resolved_at LIMIT 1))
    SELECT 'failed', c.name, f.severity, f.since, f.lead || coalesce(', one with SQLSTATE ' || g.sqlstate, '') || '.',
           format('pgrelay.events has their errors, and pgrelay.cancel() dismisses one. %s, then run '
                  'SELECT pgrelay.retry_events(%L);',
                  CASE WHEN c.dropped_at IS NULL THEN 'Remove the cause' ELSE 'Register the channel again' END, c.name),
           p_owner, c.name, f.lead || ', one with: ' || g.message, NULL
    FROM unwell AS c CROSS JOIN LATERAL pgrelay._failed_events(c.name, p_owner) AS f
    LEFT JOIN pgrelay.log AS g ON g.id = f.error_id
    WHERE f.lead IS NOT NULL AND (c.dropped_at IS NULL OR f.severity = 'problem');
END
$$;

-- When an attempt on a user's channel last ended with this status, at p_until or before.
CREATE OR REPLACE FUNCTION pgrelay._last_result_at(p_channel text, p_status text, p_until timestamptz DEFAULT 'infinity')
RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A channel's name gives every argument the collation "C", under which the index cannot find a status.
    v_status text COLLATE "default" := p_status;
BEGIN
    -- As a range, the status stays in the sort key, which only the index log_channel can give.
    RETURN greatest(CASE p_status WHEN 'ok' THEN pgrelay._last_unlogged_success(p_channel) END, (
        SELECT g.finished_at FROM pgrelay.log AS g
        WHERE g.channel = p_channel AND g.channel NOT LIKE E'pg\\_relay.%' AND g.status >= v_status
          AND (g.status, g.finished_at) <= (v_status, p_until)
        ORDER BY g.status DESC, g.finished_at DESC LIMIT 1), '-infinity');
END
$$;

-- A channel's events that have failed, and that wait for another attempt or are making it.
CREATE OR REPLACE FUNCTION pgrelay._retrying_events(p_channel text, p_owner text)
RETURNS TABLE (id bigint, attempt integer, merged bigint, scheduled_for timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT q.id, q.attempt, q.merged, q.scheduled_for FROM pgrelay.queue AS q
    WHERE q.channel = p_channel AND q.job_name IS NULL AND q.job_id IS NULL
      AND q.resolution IS NULL AND q.resolved_at IS NULL AND q.attempt > 1
      AND q.node_id = pgrelay._this_node() AND (p_owner IS NULL OR pgrelay._owns(p_owner, q.owner, q.by_admin));
END;

-- NULLs unless every attempt on the channel has failed for five minutes, or one of its merge keys keeps failing.
CREATE OR REPLACE FUNCTION pgrelay._failing_events(
    p_channel text, p_owner text, OUT since timestamptz, OUT lead text, OUT error_id bigint)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    -- Retries back off to an hour and a quarter, so an error from before this belongs to an earlier spell.
    v_spell_from timestamptz := v_now - interval '2 hours';
    v_ok_at timestamptz := pgrelay._last_result_at(p_channel, 'ok');
    v_old_error_at timestamptz := pgrelay._last_result_at(p_channel, 'error', v_now - interval '5 minutes');
    v_retry record;
BEGIN
    SELECT * INTO v_retry FROM pgrelay._retrying_events(p_channel, p_owner) LIMIT 1;
    IF v_old_error_at > v_ok_at
       AND (v_old_error_at > v_spell_from OR v_retry.scheduled_for < v_old_error_at)
       AND (FOUND OR (p_owner IS NULL AND pgrelay._last_result_at(p_channel, 'error') > v_old_error_at)) THEN
        SELECT g.finished_at INTO since FROM pgrelay.log AS g
        WHERE g.channel = p_channel AND g.channel NOT LIKE E'pg\\_relay.%' AND g.status <= 'error'
          AND (g.status, g.finished_at) > ('error', v_ok_at)
        ORDER BY g.status, g.finished_at LIMIT 1;
        lead := format('Every attempt on channel "%s" has failed for %s', p_channel, pgrelay._spell_duration(v_now - since));
        error_id := CASE WHEN p_owner IS NOT NULL THEN pgrelay._latest_error_of_event(v_retry.id) ELSE (
            SELECT g.id FROM pgrelay.log AS g
            WHERE g.channel = p_channel AND g.channel NOT LIKE E'pg\\_relay.%' AND g.status BETWEEN 'error' AND 'error'
            ORDER BY g.status DESC, g.finished_at DESC LIMIT 1) END;
        RETURN;
    END IF;

    -- A merge key swallows each new event, so it cannot be left to use up days of retries. Its row does not say when
    -- it first failed. The channel's errors tell a minute of failures from a moment's.
    SELECT * INTO v_retry FROM pgrelay._retrying_events(p_channel, p_owner) AS r WHERE r.merged > 0 AND r.attempt > 3 LIMIT 1;
    IF FOUND AND pgrelay._last_result_at(p_channel, 'error', v_now - interval '1 minute') > v_spell_from THEN
        lead := format('A merge key of channel "%s" has failed %s times in a row, now as event %s',
                       p_channel, v_retry.attempt - 1, v_retry.id);
        error_id := pgrelay._latest_error_of_event(v_retry.id);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_failing_channels(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_recently timestamptz := clock_timestamp() - interval '5 minutes';
BEGIN
    RETURN QUERY
    WITH erring AS MATERIALIZED (
        SELECT c.name FROM pgrelay.channel AS c
        WHERE NOT c.paused AND c.dropped_at IS NULL AND (
            (SELECT true FROM pgrelay._retrying_events(c.name, NULL) LIMIT 1)
            OR pgrelay._last_result_at(c.name, 'error') > v_recently))
    SELECT 'failing', c.name, 'problem', f.since, f.lead || coalesce(': SQLSTATE ' || g.sqlstate, '') || '.',
           'Remove the cause. The events are retried as the channel says, and pgrelay.events has their errors.',
           p_owner, c.name, f.lead || ': ' || g.message, NULL
    FROM erring AS c CROSS JOIN LATERAL pgrelay._failing_events(c.name, p_owner) AS f
    LEFT JOIN pgrelay.log AS g ON g.id = f.error_id
    WHERE f.lead IS NOT NULL
      -- A job on the channel has a row of its own.
      AND (g.job_name IS NULL OR (SELECT true FROM pgrelay._retrying_events(c.name, NULL) LIMIT 1));
END
$$;
