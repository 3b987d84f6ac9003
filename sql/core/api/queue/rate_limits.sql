-- A channel's allowance of starts. Each claim on a channel with a rate limit notes its starts in _recent_start.
-- An endpoint's Retry-After puts a hold on its channel, and the allowance is nothing until that ends.

-- The hold that lasts longest, if any is in force at p_now.
CREATE OR REPLACE FUNCTION pgrelay._hold_on(p_channel text, p_now timestamptz) RETURNS SETOF pgrelay._channel_hold
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay._channel_hold WHERE channel = p_channel AND held_until > p_now ORDER BY held_until DESC LIMIT 1;
END;

-- It also removes the holds that this one outlasts.
CREATE OR REPLACE FUNCTION pgrelay._hold_channel(p_channel text, p_until timestamptz, p_run_id bigint) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM pgrelay._channel_hold WHERE (channel, held_until, run_id) IN (
        SELECT * FROM pgrelay._channel_hold WHERE channel = p_channel AND held_until <= p_until FOR UPDATE SKIP LOCKED);
    INSERT INTO pgrelay._channel_hold VALUES (p_channel, p_until, p_run_id)
$$;

CREATE OR REPLACE FUNCTION pgrelay._rate_period(p_channel pgrelay.channel) RETURNS interval
LANGUAGE sql STABLE
RETURN date_part('epoch', coalesce((p_channel.options ->> 'rate_period')::interval, '1 second')) * interval '1 second';

-- How many runs may start on the channel at p_now, and when that next rises. It reads two rows of _recent_start,
-- however many the period has.
CREATE OR REPLACE FUNCTION pgrelay._rate_allowance(p_channel text, p_now timestamptz)
RETURNS TABLE (starts bigint, rises_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN hold.held_until IS NOT NULL THEN 0
                ELSE coalesce((c.options ->> 'rate_limit')::integer, 2147483647)
                     - coalesce(newest.total - oldest.total + oldest.starts, 0) END,
           coalesce(hold.held_until, coalesce(oldest.started_at, p_now) + pgrelay._rate_period(c))
    FROM pgrelay.channel AS c
    LEFT JOIN LATERAL pgrelay._hold_on(c.name, p_now) AS hold ON true
    LEFT JOIN LATERAL (
        SELECT * FROM pgrelay._recent_start AS s
        WHERE s.channel = c.name AND s.started_at >= p_now - pgrelay._rate_period(c)
        ORDER BY s.started_at LIMIT 1) AS oldest ON true
    LEFT JOIN LATERAL (
        SELECT * FROM pgrelay._recent_start AS s WHERE s.channel = c.name AND s.started_at >= oldest.started_at
        ORDER BY s.started_at DESC LIMIT 1) AS newest ON true
    WHERE c.name = p_channel;
END;

-- Why the channel's allowance lets nothing start, for `problems`. No row if it lets something.
CREATE OR REPLACE FUNCTION pgrelay._why_throttled(p_channel pgrelay.channel) RETURNS TABLE (cause text, hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    SELECT format('the endpoint of channel "%s" answered run %s with Retry-After, and is sent nothing until %s',
                  p_channel.name, h.run_id, date_trunc('second', h.held_until)),
           format('Give the channel a p_rate_limit. To send at once, run SELECT pgrelay.resume_channel(%L);', p_channel.name)
    FROM pgrelay._hold_on(p_channel.name, v_now) AS h
    UNION ALL
    -- As of a moment ago, because what has come free since then is about to be used.
    SELECT format('channel "%s" is at its p_rate_limit of %s', p_channel.name, p_channel.options -> 'rate_limit'),
           'Register the channel again with a higher p_rate_limit, or send it less.'
    FROM pgrelay._rate_allowance(p_channel.name, v_now - interval '50 milliseconds') AS a
    WHERE a.starts <= 0 AND p_channel.options ? 'rate_limit'
    LIMIT 1;
END
$$;

-- The caller has the channel's guard. It also removes the rows that have ceased to matter since the last call,
-- and looks at no others, which may be dead ones that VACUUM cannot remove yet.
CREATE OR REPLACE FUNCTION pgrelay._note_starts(p_channel text, p_starts integer, p_at timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A claim counts back from the time at which it began, which may be a little while ago.
    v_keep interval := (SELECT pgrelay._rate_period(c) + '1 minute' FROM pgrelay.channel AS c WHERE name = p_channel);
    v_last pgrelay._recent_start;
    v_now timestamptz;
BEGIN
    SELECT * INTO v_last FROM pgrelay._recent_start WHERE channel = p_channel ORDER BY started_at DESC LIMIT 1;
    v_now := greatest(clock_timestamp(), p_at, v_last.started_at + '1 microsecond');  -- An early claim's is to come.
    DELETE FROM pgrelay._recent_start
    WHERE channel = p_channel AND started_at >= v_last.started_at - v_keep AND started_at < v_now - v_keep;
    INSERT INTO pgrelay._recent_start VALUES (p_channel, v_now, p_starts, coalesce(v_last.total, 0) + p_starts);
END
$$;
