-- Checks that several public functions make of their arguments.

CREATE OR REPLACE FUNCTION pgrelay._reject(p_message text, p_hint text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = p_message, HINT = p_hint;
END
$$;

-- Raises for bytes that are no characters, as SQL_ASCII allows: Python could not read them, in any claim.
CREATE OR REPLACE FUNCTION pgrelay._check_encoding(p_text text) RETURNS boolean
LANGUAGE sql STABLE
RETURN getdatabaseencoding() = 'UTF8' OR convert_to(p_text, 'UTF8') IS NOT NULL;

CREATE OR REPLACE FUNCTION pgrelay._check_name(p_what text, p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF length(p_name) > 200 THEN
        PERFORM pgrelay._reject(
            format('%s "%s..." has %s characters; the limit is 200', p_what, left(p_name, 40), length(p_name)),
            'Use a shorter one.');
    ELSIF p_name IS NULL OR p_name !~ E'\\S' THEN
        PERFORM pgrelay._reject(format('%s is empty', p_what), 'Give 1 to 200 characters.');
    END IF;
    PERFORM pgrelay._check_encoding(p_name);
END
$$;

-- For a payload, a job's SQL or a result. MAX_OUTPUT_BYTES in dispatch/protocol.py is the same limit.
CREATE OR REPLACE FUNCTION pgrelay._is_too_large(p_value text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN octet_length(p_value) > 1048576;

CREATE OR REPLACE FUNCTION pgrelay._check_size(p_what text, p_value text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgrelay._is_too_large(p_value) THEN
        PERFORM pgrelay._reject(
            format('%s has %s bytes; the limit is 1 MiB (1048576)', p_what, octet_length(p_value)),
            'Keep the data in a table or a function, and refer to it.');
    END IF;
    PERFORM pgrelay._check_encoding(p_value);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._in_calendar(p_at timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_at >= '1900-01-01 00:00+00' AND p_at < '10000-01-01 00:00+00';

CREATE OR REPLACE FUNCTION pgrelay._check_instant(p_what text, p_at timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgrelay._in_calendar(p_at) THEN
        PERFORM pgrelay._reject(format('%s "%s" is out of range', p_what, p_at), 'Years 1900 to 9999 are allowed.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_duration(
    p_what text, p_value interval, p_most interval DEFAULT '100 years') RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
BEGIN
    -- Intervals compare as if a year had 360 days, but deadlines are reckoned from the epoch seconds.
    IF date_part('epoch', p_value) <= 0 OR date_part('epoch', p_value) > date_part('epoch', p_most) THEN
        PERFORM pgrelay._reject(format('%s "%s" is out of range', p_what, p_value),
                                format('It must be more than zero and at most %s.', p_most));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_count(p_what text, p_value integer, p_least integer) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_value < p_least THEN
        PERFORM pgrelay._reject(format('%s %s is out of range', p_what, p_value),
                                format('It must be %s or more.', p_least));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_choice(p_what text, p_value text, p_choices text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF lower(btrim(p_value)) <> ALL (p_choices) THEN
        PERFORM pgrelay._reject(format('unknown %s "%s"', p_what, left(p_value, 200)),
                                format('Use "%s".', array_to_string(p_choices, '" or "')));
    END IF;
END
$$;

-- Names are exact, so the commonest slip is one of case or spacing.
CREATE OR REPLACE FUNCTION pgrelay._looks_like(p_name text, p_typed text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN lower(btrim(p_name)) = lower(btrim(p_typed));

CREATE OR REPLACE FUNCTION pgrelay._check_role(p_role text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_name('the role name', p_role);
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname::text = p_role) THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', p_role),
            HINT = coalesce((SELECT format('Did you mean "%s"?', rolname) FROM pg_roles
                             WHERE pgrelay._looks_like(rolname::text, p_role) LIMIT 1),
                            'Give the name as pg_roles shows it, without quotes.');
    END IF;
END
$$;
