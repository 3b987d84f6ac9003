-- A claim cannot see a lease that another has yet to commit. So whoever decides on a key, or on a channel's limits,
-- first locks its guard, and keeps that until it commits. Nobody waits for a guard: the row is left for a later claim.
--
-- A guard is one of the fixed rows of pgrelay._guard, chosen by a hash. Unlike an advisory lock, no other role can
-- take one. Two keys may share a guard, which only makes their claims take turns. The guards are in four ranges, so that
-- neither a user's keys nor a Python worker's open claim can hold up an admin's job. A key that is used in two ranges
-- rests on the unique indexes of pgrelay.lease alone.

CREATE OR REPLACE FUNCTION pgrelay._guard_number(p_hash bigint, p_by_admin boolean, p_action_type text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN (p_hash & 4095) + 4096 * p_by_admin::integer + 8192 * (p_action_type = 'worker')::integer;

CREATE OR REPLACE FUNCTION pgrelay._hash_of_limits(p_channel pgrelay.channel) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtext(p_channel.name);

-- pgspot: PS001, PS005 its callers have pinned the search_path, and every keyed row would pay for doing it twice.
CREATE OR REPLACE FUNCTION pgrelay._take_guard(p_hash bigint, p_by_admin boolean, p_action_type text) RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS $$
BEGIN
    PERFORM FROM pgrelay._guard WHERE number = pgrelay._guard_number(p_hash, p_by_admin, p_action_type)
    FOR UPDATE SKIP LOCKED;
    RETURN FOUND;
END
$$;

-- _room_on(), under the channel's guard, and so true until this transaction ends. Taking a guard is a write, so a
-- channel that has no room is found out without it.
CREATE OR REPLACE FUNCTION pgrelay._take_room(
    p_channel pgrelay.channel, p_now timestamptz, OUT runs bigint, OUT held_by text, OUT rises_at timestamptz)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT r.* INTO runs, held_by, rises_at FROM pgrelay._room_on(p_channel, p_now) AS r;
    IF runs <= 0 OR NOT pgrelay._has_limits(p_channel) THEN
        RETURN;
    ELSIF pgrelay._take_guard(pgrelay._hash_of_limits(p_channel), true, p_channel.action_type) THEN
        SELECT r.* INTO runs, held_by, rises_at FROM pgrelay._room_on(p_channel, p_now) AS r;
    ELSE  -- Another claim is deciding, and will soon have done so.
        SELECT 0, 'rate', p_now + interval '20 milliseconds' INTO runs, held_by, rises_at;
    END IF;
END
$$;
