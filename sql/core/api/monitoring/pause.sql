-- Pausing everything on this node.

-- Whether pause_all() is in force, or this is a paused copy. Every claim and batch asks this.
CREATE OR REPLACE FUNCTION pgrelay._all_paused() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM pgrelay._pause
                       WHERE singleton AND (paused_at IS NULL OR until <= statement_timestamp()))
        OR pgrelay._is_paused_copy();
END
$$;

-- Whether a claim may look at this line during a pause. Alerts have keys, and it takes nothing else from the line.
CREATE OR REPLACE FUNCTION pgrelay._carries_alerts(p_channel text, p_track pgrelay.track) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN p_track = 'keyed' AND NOT pgrelay._is_paused_copy()
        AND EXISTS (SELECT FROM pgrelay._alert WHERE channel = p_channel);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.pause_all(p_reason text DEFAULT NULL, p_until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_name('the reason', p_reason) WHERE p_reason IS NOT NULL;
    PERFORM pgrelay._check_instant('p_until', nullif(p_until, 'infinity'));
    IF p_until <= statement_timestamp() THEN
        PERFORM pgrelay._reject(format('p_until "%s" has passed', p_until),
                                'Give a later time, or leave it out to pause until pgrelay.resume_all().');
    END IF;
    UPDATE pgrelay._pause
    SET paused_at = CASE WHEN paused_at IS NULL OR until <= statement_timestamp() THEN now() ELSE paused_at END,
        paused_by = pgrelay._caller(), reason = p_reason, until = nullif(p_until, 'infinity');
END
$$;
COMMENT ON FUNCTION pgrelay.pause_all IS 'Stops everything but alerts from launching on this node. Runs in progress finish.';

-- A copy that is resumed becomes the original, whose own copies start out paused.
CREATE OR REPLACE FUNCTION pgrelay.resume_all() RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgrelay._pause DEFAULT VALUES ON CONFLICT (singleton) DO UPDATE
        SET paused_at = NULL, paused_by = NULL, reason = NULL, until = NULL;
    SELECT pgrelay._become_original(NULL) WHERE pgrelay._is_paused_copy();
    SELECT pgrelay._wake()
$$;
COMMENT ON FUNCTION pgrelay.resume_all IS 'Ends pause_all(), or lets a copy that started out paused launch.';

-- It holds back every role's rows, so every role is shown it.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_pause(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgrelay._is_paused_copy() THEN
        RETURN QUERY
        SELECT 'paused', current_database()::text, 'problem', NULL::timestamptz,
               'This database is a copy of another, so nothing launches, not even alerts.',
               'If it has taken the original''s place, run SELECT pgrelay.resume_all();', p_owner, NULL, NULL, NULL;
    ELSIF pgrelay._all_paused() THEN
        RETURN QUERY
        SELECT 'paused', current_database()::text, 'warning', p.paused_at,
               concat('Everything is paused', ' for another ' || pgrelay._spell_duration(p.until - statement_timestamp()),
                      CASE WHEN p_owner IS NULL THEN concat(', by role "', p.paused_by, '"', ': ' || p.reason) END, '.'),
               'SELECT pgrelay.resume_all();', p_owner, NULL, NULL, NULL
        FROM pgrelay._pause AS p;
    END IF;
END
$$;
