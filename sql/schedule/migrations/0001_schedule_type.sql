-- A stand-in for the CHECK to name. api/ replaces it in the same transaction, and at every upgrade.
CREATE FUNCTION pgrelay._is_schedule(p_text text) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN false;

CREATE DOMAIN pgrelay.schedule AS text CONSTRAINT schedule_parses CHECK (pgrelay._is_schedule(VALUE));
COMMENT ON DOMAIN pgrelay.schedule IS
    'A calendar rule such as "every mon-fri at 04:30,17:00", in UTC unless it names a zone.';
