-- What the engine asks the server, so that zones and intervals mean exactly what they mean in SQL.
-- A function's own SET clause undoes its set_config() on the way out.

-- Single spaces between words, and none around them. Pasted text brings no-break spaces.
CREATE OR REPLACE FUNCTION pgrelay._squeezed(p_text text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN btrim(regexp_replace(p_text, E'[\\s\\u00a0\\u2000-\\u200a\\u202f\\u3000]+', ' ', 'g'));

-- The server's spelling of a zone. This is for a stored zone; one that a user gives goes through _checked_zone().
CREATE OR REPLACE FUNCTION pgrelay._known_zone(p_zone text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
AS $$
BEGIN
    RETURN set_config('TimeZone', pgrelay._squeezed(p_zone), true);
EXCEPTION WHEN data_exception THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('time zone %s is not known to this server', to_json(left(p_zone, 200))),
        HINT = (pgrelay._ask('zone_hint', left(p_zone, 200)))[1];
END
$$;

-- Pairs of (epoch second, offset): one for p_start_s, then one for each change before p_end_s.
-- NULL for an unknown zone. It looks once a day, and bisects a day whose ends differ.
CREATE OR REPLACE FUNCTION pgrelay._zone_offsets(p_zone text, p_start_s bigint, p_end_s bigint)
RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
AS $$
DECLARE
    v_offset  float8;
    v_changes bigint[];
    v_same    bigint := p_start_s;
    v_next    bigint;
BEGIN
    PERFORM set_config('TimeZone', p_zone, true);
    v_offset := date_part('timezone', to_timestamp(v_same));
    v_changes := ARRAY[v_same, v_offset];
    WHILE v_same < p_end_s - 1 LOOP
        v_next := least(v_same + 86400, p_end_s - 1);
        IF date_part('timezone', to_timestamp(v_next)) <> v_offset THEN
            WHILE v_next - v_same > 1 LOOP
                IF date_part('timezone', to_timestamp((v_same + v_next) / 2)) = v_offset THEN
                    v_same := (v_same + v_next) / 2;
                ELSE
                    v_next := (v_same + v_next) / 2;
                END IF;
            END LOOP;
            v_offset := date_part('timezone', to_timestamp(v_next));
            v_changes := v_changes || ARRAY[v_next, v_offset::bigint];
        END IF;
        v_same := v_next;
    END LOOP;
    RETURN v_changes;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END
$$;

-- NULL for a text that is no interval. Under sql_standard a leading minus would apply to every field.
CREATE OR REPLACE FUNCTION pgrelay._interval_bytes(p_text text) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET IntervalStyle = 'postgres'
AS $$
BEGIN
    RETURN interval_send(p_text::interval);
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END
$$;

-- The engine stays loaded after the companion is removed, so only the catalog can say.
-- to_regproc() is used because to_regtype() starts the SQL parser, and this runs for every row.
CREATE OR REPLACE FUNCTION pgrelay._companion_installed() RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regproc('pgrelay._is_schedule') IS NOT NULL;
