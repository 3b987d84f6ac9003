-- Channels are the admins', but for a worker channel with the option `owner`. Its code runs outside the server, with
-- that role's own rights. Its p_priority counts only inside the workers that chose to serve it.

CREATE OR REPLACE FUNCTION pgrelay._may_own_channels(p_role text) RETURNS boolean
LANGUAGE sql STABLE
RETURN pgrelay._inherits(p_role, 'pgrelay_user') AND pgrelay._inherits(p_role, 'pgrelay_worker');

CREATE OR REPLACE FUNCTION pgrelay._owns_channel(p_role text, p_channel pgrelay.channel) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN p_channel.options ? 'owner'
            THEN pgrelay._may_own_channels(p_role) AND NOT pgrelay._inherits(p_role, 'pgrelay_admin')
                 AND pgrelay._inherits(p_role, p_channel.options ->> 'owner')
            ELSE pgrelay._inherits(p_role, 'pgrelay_admin') END;

CREATE OR REPLACE FUNCTION pgrelay._check_manages_channel(p_channel pgrelay.channel) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (pgrelay._caller_is_admin() OR pgrelay._owns_channel(pgrelay._caller(), p_channel)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('channel "%s" belongs to another role', p_channel.name),
            HINT = 'Channel names are shared by all roles; choose another.';
    END IF;
END
$$;

-- Raises unless the caller may register p_new in place of p_old, which may be dropped or all NULL. Returns p_new
-- with its owner, who is always among its senders and workers.
CREATE OR REPLACE FUNCTION pgrelay._with_owner(p_new pgrelay.channel, p_old pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_caller text := pgrelay._caller();
    v_owner text := p_new.options ->> 'owner';
BEGIN
    IF NOT pgrelay._caller_is_admin() THEN
        IF NOT pgrelay._may_own_channels(v_caller) OR lower(btrim(p_new.action_type)) IS DISTINCT FROM 'worker' THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role "%s" may not register channel "%s"', v_caller, p_new.name),
                HINT = 'A member of both pgrelay_user and pgrelay_worker may register channels of type "worker". '
                       'Any other takes a member of pgrelay_admin.';
        END IF;
        -- A dropped channel too: its failed events can be retried, and its owner would then read them.
        PERFORM pgrelay._check_manages_channel(p_old) WHERE p_old.name IS NOT NULL;
        PERFORM pgrelay._check_manages_channel(c) FROM pgrelay.channel AS c WHERE c.name = p_new.options ->> 'on_failure';
        v_owner := coalesce(v_owner, p_old.options ->> 'owner', v_caller);
        IF NOT pgrelay._inherits(v_caller, v_owner) THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role "%s" cannot give a channel to "%s", which it is not a member of', v_caller, v_owner),
                HINT = 'Leave p_owner out.';
        END IF;
    ELSIF v_owner IS NULL AND p_old.options ? 'owner' AND p_old.dropped_at IS NULL THEN
        -- To keep the owner could show it an admin's payloads, and to drop it would open the channel to every role.
        PERFORM pgrelay._reject(
            format('channel "%s" belongs to role "%s"', p_new.name, p_old.options ->> 'owner'),
            format('To change it for that role, add p_owner := %L. To take it over, add p_owner := %L.',
                   p_old.options ->> 'owner', v_caller));
    END IF;

    IF v_owner IS NULL OR pgrelay._inherits(v_owner, 'pgrelay_admin') THEN
        p_new.options := nullif(p_new.options - 'owner', '{}');
        RETURN p_new;
    ELSIF lower(btrim(p_new.action_type)) IS DISTINCT FROM 'worker' OR NOT pgrelay._may_own_channels(v_owner) THEN
        PERFORM pgrelay._reject(format('role "%s" cannot own channel "%s"', v_owner, p_new.name),
                                'p_owner is for a "worker" channel, and a member of both pgrelay_user and pgrelay_worker.');
    END IF;
    p_new.senders := v_owner || array_remove(p_new.senders, v_owner);
    p_new.options := coalesce(p_new.options, '{}') || jsonb_build_object(
        'owner', v_owner, 'workers', to_jsonb(v_owner) || (coalesce(p_new.options -> 'workers', '[]') - v_owner));
    RETURN p_new;
END
$$;
