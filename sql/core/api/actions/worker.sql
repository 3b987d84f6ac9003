-- Action type `worker`: rows that no Processor runs, for programs of the user's own.

CREATE OR REPLACE FUNCTION pgrelay._checked_worker_channel(p_channel pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_channel.action ~ E'\\S' THEN
        PERFORM pgrelay._reject(format('worker channel "%s" cannot have an action', p_channel.name),
                                'Pass NULL. What is done with its events is up to the worker''s code.');
    END IF;
    p_channel.action := NULL;
    RETURN p_channel;
END
$$;

-- Whether it is a worker channel that the role may claim from.
CREATE OR REPLACE FUNCTION pgrelay._may_work(p_role text, p_channel pgrelay.channel) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN  -- In SQL it could not be inlined, and every poll would spend 0.06 ms on planning it.
    RETURN p_channel.action_type = 'worker' AND (p_channel.options ? 'workers' IS NOT TRUE
        OR pgrelay._may_send(p_role, ARRAY(SELECT jsonb_array_elements_text(p_channel.options -> 'workers'))));
END
$$;

-- Raises unless the caller may claim from each of these as a worker.
CREATE OR REPLACE FUNCTION pgrelay._check_worker_channels(p_channels text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel;
BEGIN
    FOR v_channel IN SELECT c.* FROM unnest(p_channels) AS n (name), pgrelay._channel(n.name) AS c LOOP
        IF v_channel.action_type <> 'worker' THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('channel "%s" is of type "%s", which is for Processors to run',
                                 v_channel.name, v_channel.action_type),
                HINT = 'A worker takes only channels that were registered with the type "worker".';
        ELSIF NOT pgrelay._may_work(pgrelay._caller(), v_channel) THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role "%s" may not work on channel "%s"', pgrelay._caller(), v_channel.name),
                HINT = 'An administrator can add the role to the channel''s p_workers.';
        END IF;
    END LOOP;
END
$$;

-- The abilities of a caller of claim() that names these channels. It then counts as serving them.
CREATE OR REPLACE FUNCTION pgrelay._abilities_for(p_channels text[]) RETURNS text[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_abilities text[];
BEGIN
    IF NOT pgrelay._caller_is_admin() THEN
        IF p_channels IS NULL THEN
            PERFORM pgrelay._reject(format('role "%s" must name the channels to claim from', pgrelay._caller()),
                                    'For example: pgrelay.claim(p_channels := ''{thumbnail}'').');
        END IF;
        PERFORM pgrelay._check_worker_channels(p_channels);
    END IF;
    IF p_channels IS NULL THEN
        PERFORM pgrelay._note_original();  -- As _announce() does.
        RETURN NULL;
    END IF;
    v_abilities := ARRAY(SELECT unnest(pgrelay._channel_needs(c))
                         FROM unnest(p_channels) AS n (name), pgrelay._channel(n.name) AS c);
    -- Any other ability would speak for channels that it did not name.
    PERFORM pgrelay._announce(ARRAY(SELECT a FROM unnest(v_abilities) AS a WHERE starts_with(a, 'worker:')));
    RETURN v_abilities;
END
$$;
