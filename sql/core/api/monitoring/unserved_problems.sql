-- The source of the problem `unserved`: due rows that nobody who is connected can run.

-- What no live claimer has, of all that a channel needs. NULLs if one of them can run it.
CREATE OR REPLACE FUNCTION pgrelay._why_unserved(p_channel pgrelay.channel, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_needs text[] := pgrelay._channel_needs(p_channel);
    v_variables text;
BEGIN
    IF pgrelay._is_served(v_needs) THEN
        RETURN;
    ELSIF p_channel.action_type = 'worker' THEN
        cause := 'no worker is connected for it';
        hint := 'Start pg_relay work with an app that has a handler for this channel.';
    ELSIF pgrelay._live_processors() = 0 THEN
        cause := 'no Processor is connected';
        hint := 'Start a Processor.';
    ELSIF p_channel.action_type = 'command' THEN
        cause := format('no live Processor has the command "%s"', p_channel.action);
        hint := format('Start a Processor with --command ''%s=PROGRAM ARGUMENTS'', or correct the name in the channel.',
                       p_channel.action);
    ELSIF NOT pgrelay._is_served(ARRAY(SELECT n FROM unnest(v_needs) AS n WHERE NOT starts_with(n, 'secret:'))) THEN
        cause := format('no live Processor can %s for it',
                        (SELECT purpose FROM pgrelay._action_type WHERE name = p_channel.action_type));
        hint := 'Start a Processor with --deliveries above 0'
            || CASE p_channel.action_type WHEN 'notify' THEN ' and PG_RELAY_SMTP_URL.' ELSE '.' END;
    ELSE
        -- If each secret is somewhere, they are not all in one place.
        SELECT coalesce(string_agg(variable, ' and ') FILTER (WHERE NOT pgrelay._is_served(ARRAY[n])),
                        string_agg(variable, ' and '))
        INTO v_variables
        FROM unnest(v_needs) AS n, replace(n, 'secret:', 'PG_RELAY_SECRET_') AS variable WHERE variable <> n;
        cause := format('no live Processor has %s', v_variables);
        hint := format('Set %s in a Processor''s environment, and restart it.', v_variables);
    END IF;
END
$$;

-- Jobs with their own SQL are left to `overdue`, which names each.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_unserved(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH head AS MATERIALIZED (
        SELECT c AS channel, c.name, q.run_at, pgrelay._owning_user(q.owner, q.by_admin) AS owner
        FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._kept_waiting(c.name, p_owner, pgrelay._late_after()) AS oldest
        JOIN pgrelay.queue AS q ON q.id = oldest.id
        WHERE NOT c.paused AND c.action_type <> 'adhoc' AND NOT pgrelay._all_paused())
    SELECT 'unserved', h.name, 'problem', h.run_at,
           format('Channel "%s" has had rows due for %s: %s.', h.name,
                  pgrelay._spell_duration(clock_timestamp() - h.run_at), why.cause),
           why.hint, h.owner, h.name, NULL, NULL
    FROM head AS h CROSS JOIN LATERAL pgrelay._why_unserved(h.channel) AS why WHERE why.cause IS NOT NULL
    UNION ALL
    -- A misspelt command's name would otherwise show only on the night that its job is due.
    SELECT 'unserved', c.name, 'warning', NULL, format('Channel "%s" cannot run anything: %s.', c.name, why.cause),
           why.hint, NULL, c.name, NULL, NULL
    FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._why_unserved(c) AS why
    WHERE c.action_type = 'command' AND c.dropped_at IS NULL AND NOT c.paused AND p_owner IS NULL
      AND c.name NOT IN (SELECT name FROM head) AND why.cause IS NOT NULL AND pgrelay._live_processors() > 0;
END
$$;
