-- The type's CHECK. It can run inside a parallel plan, where nothing may call set_config() or start a
-- subtransaction. So Python does not query here, and an unknown zone raises the server's own error.
CREATE OR REPLACE FUNCTION pgrelay._is_schedule(p_text text) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN (SELECT bool_and(timezone(zone, timestamp '2000-01-01') IS NOT NULL)
        FROM unnest(pgrelay._ask('zones_of', p_text)) AS zone);

CREATE OR REPLACE FUNCTION pgrelay.next_run(s pgrelay.schedule, after timestamptz DEFAULT now())
RETURNS timestamptz
LANGUAGE sql IMMUTABLE  -- Not STRICT, so that the planner inlines it.
RETURN nullif(coalesce(pgrelay._next_at(s, after, 'UTC', true), pgrelay._next_or_refusal(s, after, 'UTC')), 'infinity');
COMMENT ON FUNCTION pgrelay.next_run IS 'The first occurrence strictly after an instant.';

CREATE OR REPLACE FUNCTION pgrelay.prev_run(s pgrelay.schedule, before timestamptz DEFAULT now())
RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT
RETURN (pgrelay._ask('previous', s, pgrelay._instant(before)))[1]::timestamptz;
COMMENT ON FUNCTION pgrelay.prev_run IS 'The last occurrence strictly before an instant.';

CREATE OR REPLACE FUNCTION pgrelay.runs_between(s pgrelay.schedule, after timestamptz, until timestamptz)
RETURNS SETOF timestamptz
LANGUAGE sql IMMUTABLE STRICT ROWS 100
BEGIN ATOMIC
    SELECT unnest(found::timestamptz[])
    FROM pgrelay._ask('between', s, pgrelay._instant(after), pgrelay._instant(until)) AS found;
END;
COMMENT ON FUNCTION pgrelay.runs_between IS 'The occurrences t with after < t <= until, in order.';
