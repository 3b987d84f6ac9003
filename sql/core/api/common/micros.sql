-- Instants cross into Python as epoch microseconds, which no DateStyle can change. They are clamped
-- to the calendar, so that a run_at of infinity, set by hand, cannot fail every claim.
CREATE OR REPLACE FUNCTION pgrelay._to_micros(p_at timestamptz) RETURNS bigint
LANGUAGE sql STABLE
RETURN (extract(epoch FROM timestamptz_larger(timestamptz_smaller(p_at, '10000-01-01 00:00+00'),
                                              '1900-01-01 00:00+00')) * 1000000)::bigint;

-- In two steps, because a float8 cannot hold the microseconds of a distant year.
CREATE OR REPLACE FUNCTION pgrelay._from_micros(p_micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN to_timestamp((p_micros / 1000000)::float8) + (p_micros % 1000000)::float8 * interval '1 microsecond';
