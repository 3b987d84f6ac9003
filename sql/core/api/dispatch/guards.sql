-- A claim cannot see a lease that another has yet to commit. So whoever decides on a key, or on a channel's limits,
-- first locks its guard, and keeps that until it commits. Nobody waits for a guard: the row is left for a later claim.
-- A batch has no lease at all, so it keeps the same guards for as long as its events run.
--
-- A guard is one of the fixed rows of pgrelay._guard, chosen by a hash. Unlike an advisory lock, no other role can
-- take one. Two keys may share a guard, which only makes their claims take turns. The guards are in four ranges, so that
-- neither a user's keys nor a Python worker's open claim can hold up an admin's job. A key can be in two of them, those
-- of worker channels and of the others. The unique indexes of pgrelay.lease keep its leases apart, and a batch takes both.

CREATE OR REPLACE FUNCTION pgrelay._guard_number(p_hash bigint, p_by_admin boolean, p_action_type text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN (p_hash & 4095) + 4096 * p_by_admin::integer + 8192 * (p_action_type = 'worker')::integer;

-- A channel's limits have three guards. A claim takes them all, and a batch one, so three batches can run at once.
CREATE OR REPLACE FUNCTION pgrelay._hash_of_limits(p_channel pgrelay.channel, p_place integer DEFAULT 1) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtext(p_channel.name)::bigint + p_place;

-- pgspot: PS001, PS005 its callers have pinned the search_path, and every keyed row would pay for doing it twice.
CREATE OR REPLACE FUNCTION pgrelay._take_guard(p_hash bigint, p_by_admin boolean, p_action_type text) RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS $$
BEGIN
    PERFORM FROM pgrelay._guard WHERE number = pgrelay._guard_number(p_hash, p_by_admin, p_action_type)
    FOR UPDATE SKIP LOCKED;
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._take_guard_of_limits(p_channel pgrelay.channel, p_place integer) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN pgrelay._take_guard(pgrelay._hash_of_limits(p_channel, p_place), true, p_channel.action_type);

CREATE OR REPLACE FUNCTION pgrelay._take_key_for_batch(p_key_hash bigint, p_by_admin boolean) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN pgrelay._take_guard(p_key_hash, p_by_admin, 'sql') AND pgrelay._take_guard(p_key_hash, p_by_admin, 'worker');

-- Whether a line's batches take turns with claims. Those of a workflow's steps do too, as only a lease can run for long.
CREATE OR REPLACE FUNCTION pgrelay._needs_guards(p_channel pgrelay.channel, p_track pgrelay.track) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_track = 'keyed' OR pgrelay._has_limits(p_channel) OR p_channel.name = 'pg_relay.step';

CREATE OR REPLACE FUNCTION pgrelay._has_batches(p_channel pgrelay.channel, p_line pgrelay._line) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_line.source = '' THEN p_channel.batched AND p_line.track IN ('event', 'keyed')
            ELSE p_line.channel = 'pg_relay.step' AND p_line.track = 'event' END;

-- _room_on(), under the channel's guards, and so true until this transaction ends. Taking a guard is a write, so a
-- channel that has no room is found out without it.
CREATE OR REPLACE FUNCTION pgrelay._take_room(
    p_channel pgrelay.channel, p_now timestamptz, OUT runs bigint, OUT held_by text, OUT rises_at timestamptz)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT r.* INTO runs, held_by, rises_at FROM pgrelay._room_on(p_channel, p_now) AS r;
    IF runs <= 0 OR NOT pgrelay._has_limits(p_channel) THEN
        RETURN;
    ELSIF pgrelay._take_guard_of_limits(p_channel, 1) AND pgrelay._take_guard_of_limits(p_channel, 2)
          AND pgrelay._take_guard_of_limits(p_channel, 3) THEN
        SELECT r.* INTO runs, held_by, rises_at FROM pgrelay._room_on(p_channel, p_now) AS r;
    ELSE  -- Another claim or a batch has a guard, and will soon let go. So wait as for a rate: until a time.
        SELECT 0, 'rate', p_now + interval '20 milliseconds' INTO runs, held_by, rises_at;
    END IF;
END
$$;

-- How many batches of a channel with limits may run at once. A rate's allowance is spent under the first guard alone.
CREATE OR REPLACE FUNCTION pgrelay._places_for_batches(p_channel pgrelay.channel) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_channel.options ? 'rate_limit' THEN 1 ELSE least(p_channel.max_concurrency, 3) END;

-- How many events a batch of a channel with limits may take; NULL for any number. A batch is one run, and takes the
-- guard of place N only while the leases leave room for N. No lease is granted until it ends, so the limit holds.
CREATE OR REPLACE FUNCTION pgrelay._take_room_for_batch(p_channel pgrelay.channel, p_now timestamptz) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR v_place IN 1 .. pgrelay._places_for_batches(p_channel) LOOP
        CONTINUE WHEN NOT pgrelay._take_guard_of_limits(p_channel, v_place);
        EXIT WHEN (SELECT r.runs FROM pgrelay._room_on(p_channel, p_now) AS r) < v_place;
        -- Past 60, events run in groups of up to eight, and a failure starts the earlier ones of its group again. That
        -- can multiply the starts by 4.5, so such a batch takes only a fifth of the allowance.
        RETURN (SELECT least(a.starts, greatest(60, a.starts / 5)) FROM pgrelay._rate_allowance(p_channel.name, p_now) AS a
                WHERE p_channel.options ? 'rate_limit');
    END LOOP;
    RETURN 0;
END
$$;

-- Counts a batch's starts against its channel's rate limit, if there is one. The caller lacks the guard if the batch was
-- lost, or began before the limit was set. If another transaction has it then, the starts go uncounted.
CREATE OR REPLACE FUNCTION pgrelay._note_batch_starts(p_channel text, p_starts integer) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._note_starts(c.name, p_starts, clock_timestamp()) FROM pgrelay.channel AS c
    WHERE c.name = p_channel AND CASE WHEN c.options ? 'rate_limit' THEN pgrelay._take_guard_of_limits(c, 1) END;
END
$$;
