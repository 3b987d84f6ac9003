-- The two ways into the Python engine: one for the call made on every row, one for all the rest.
-- Neither raises a refusal, because PL/Python would add a class name and a traceback to it.

CREATE OR REPLACE FUNCTION pgrelay._next_at(p_spec text, p_after bytea, p_zone text, p_companion boolean)
RETURNS timestamptz
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.calculator:next_at $python$;

CREATE OR REPLACE FUNCTION pgrelay._answer(
    p_question text, p_arguments text[], p_companion boolean,
    OUT answers text[], OUT refusal text, OUT hint text)
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.questions:answer $python$;

CREATE OR REPLACE FUNCTION pgrelay._ask(p_question text, VARIADIC p_arguments text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    v_reply record := pgrelay._answer(p_question, p_arguments, pgrelay._companion_installed());
BEGIN
    IF v_reply.refusal IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = v_reply.refusal, HINT = v_reply.hint;
    END IF;
    RETURN v_reply.answers;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._instant(p_at timestamptz) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN encode(timestamptz_send(p_at), 'hex');

-- Called when _next_at() gives NULL: it raises the refusal, or agrees that no occurrence is left.
CREATE OR REPLACE FUNCTION pgrelay._next_or_refusal(p_spec text, p_after timestamptz, p_zone text)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT COST 1
RETURN (pgrelay._ask('preview', p_spec, pgrelay._instant(p_after), p_zone, '1'))[1]::timestamptz;
