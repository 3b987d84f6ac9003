-- The Python engine, and the two ways of calling it: _next_at() for every row, _ask() for all the rest.
-- The arguments have no names, because PL/Python sets and deletes a global for each name on every call.
CREATE OR REPLACE FUNCTION pgrelay._engine(text, bytea, text, boolean, text[]) RETURNS text
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.entry:call $python$;

-- 'infinity' if the spec has no run left, so that rows whose rule has ended are as quick as the rest.
CREATE OR REPLACE FUNCTION pgrelay._next_at(p_spec text, p_after timestamptz, p_zone text, p_companion boolean)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE
RETURN to_timestamp(pgrelay._engine(p_spec, timestamptz_send(p_after), p_zone, p_companion, '{}')::float8);

-- Refusals and remarks are raised here, because PL/Python would add a class name and a traceback to them.
CREATE OR REPLACE FUNCTION pgrelay._ask(VARIADIC p_question text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    v_reply text[] := pgrelay._engine('', '', '', pgrelay._companion_installed(), p_question)::text[];
BEGIN
    WHILE v_reply[1] IN ('warning', 'notice') LOOP
        IF v_reply[1] = 'warning' THEN
            RAISE WARNING USING MESSAGE = v_reply[2], HINT = v_reply[3];
        ELSE
            RAISE NOTICE USING MESSAGE = v_reply[2], HINT = v_reply[3];
        END IF;
        v_reply := v_reply[4:];
    END LOOP;
    IF v_reply[1] = 'refused' THEN
        RAISE invalid_parameter_value USING MESSAGE = v_reply[2], HINT = v_reply[3];
    END IF;
    RETURN v_reply[2:];
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._instant(p_at timestamptz) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN encode(timestamptz_send(p_at), 'hex');

-- Called when _next_at() gives NULL: it raises the refusal, or answers the rare case.
CREATE OR REPLACE FUNCTION pgrelay._next_or_refusal(p_spec text, p_after timestamptz, p_zone text)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT COST 1
RETURN (pgrelay._ask('next', p_spec, pgrelay._instant(p_after), p_zone, '1'))[1]::timestamptz;
