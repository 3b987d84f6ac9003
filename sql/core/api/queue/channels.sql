CREATE OR REPLACE FUNCTION pgrelay._no_such_channel(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE undefined_object USING
        MESSAGE = format('there is no channel "%s"', left(p_name, 200)),
        HINT = coalesce('Did you mean "' || pgrelay._nearest_channel(p_name) || '"?',
                        'Create it with pgrelay.register_channel(), or see pgrelay.list_channels().');
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._channel(p_name text) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel;
BEGIN
    PERFORM pgrelay._check_name('the channel name', p_name);
    SELECT * INTO v_channel FROM pgrelay.channel WHERE name = p_name AND dropped_at IS NULL;
    IF NOT FOUND THEN
        PERFORM pgrelay._no_such_channel(p_name);
    END IF;
    RETURN v_channel;
END
$$;

-- The channel, if the role may put rows on it.
CREATE OR REPLACE FUNCTION pgrelay._channel_for(p_role text, p_name text) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel pgrelay.channel := pgrelay._channel(p_name);
BEGIN
    IF v_channel.action_type = 'adhoc' THEN
        PERFORM pgrelay._reject(format('channel "%s" only carries jobs that have their own SQL', p_name),
                                'Call pgrelay.schedule_job() or pgrelay.schedule_once() without p_channel.');
    ELSIF NOT pgrelay._may_send(p_role, v_channel.senders) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not send to channel "%s"', p_role, p_name),
            HINT = 'An administrator can add the role to the channel''s p_senders.';
    END IF;
    RETURN v_channel;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_not_built_in(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF starts_with(p_name, 'pg_relay.') THEN
        PERFORM pgrelay._reject(format('the channel name "%s" is reserved', p_name),
                                'Names that start with "pg_relay." belong to the built-in channels.');
    END IF;
END
$$;

-- Checks what no option can check by itself.
CREATE OR REPLACE FUNCTION pgrelay._check_channel_options(p_channel pgrelay.channel) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_channel.options ? 'rate_period' AND NOT p_channel.options ? 'rate_limit' THEN
        PERFORM pgrelay._reject('p_rate_period is given without p_rate_limit',
                                'Say how many runs may start in that period.');
    ELSIF p_channel.options ? 'workers' AND p_channel.action_type <> 'worker' THEN
        PERFORM pgrelay._reject(format('channel "%s" is run by Processors, so it has no p_workers', p_channel.name),
                                'Only a channel of type "worker" has. To say who may send to it, use p_senders.');
    ELSIF p_channel.name IN (
        WITH RECURSIVE told (name) AS (
            SELECT p_channel.options ->> 'on_failure'
            UNION SELECT c.options ->> 'on_failure' FROM told JOIN pgrelay.channel AS c ON c.name = told.name)
        SELECT name FROM told
    ) THEN
        PERFORM pgrelay._reject(
            format('p_on_failure "%s" leads back to channel "%s"', p_channel.options ->> 'on_failure', p_channel.name),
            'A failure could then be reported in a circle for ever. Name another channel.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._register_channel(p_name text, p_options jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_new pgrelay.channel;
    v_old pgrelay.channel;
BEGIN
    PERFORM pgrelay._check_name('the channel name', p_name), pgrelay._check_not_built_in(p_name);
    v_new.name := p_name;
    v_new := jsonb_populate_record(v_new, pgrelay._checked_columns('{channel}', p_options, pgrelay._caller()));
    SELECT * INTO v_old FROM pgrelay.channel WHERE name = p_name;
    v_new := pgrelay._checked_action(pgrelay._with_owner(v_new, v_old));
    v_new.max_retries := coalesce(v_new.max_retries, pgrelay._default_retries(v_new));
    PERFORM pgrelay._check_channel_options(v_new), pgrelay._tell_apply('channel', p_name);
    -- Claims pass over a limited channel while its row is locked, which a deployment would hold until it commits.
    IF v_old.name IS NOT NULL AND v_old.dropped_at IS NULL AND pgrelay._options_of(v_old) = pgrelay._options_of(v_new)
       AND (v_old.options, v_old.batched) IS NOT DISTINCT FROM (v_new.options, v_new.batched) THEN
        RETURN;
    END IF;
    -- A hold was asked for by the endpoint that the channel had.
    DELETE FROM pgrelay._channel_hold AS h USING pgrelay.channel AS c
    WHERE h.channel = p_name AND c.name = p_name AND c.action IS DISTINCT FROM v_new.action;

    INSERT INTO pgrelay.channel AS c (name, action_type, action, max_retries, retry_delay, max_concurrency, timeout,
                                      senders, node_restricted, batched, options)
    VALUES (p_name, v_new.action_type, v_new.action, v_new.max_retries, v_new.retry_delay, v_new.max_concurrency,
            v_new.timeout, v_new.senders, v_new.node_restricted, v_new.batched, v_new.options)
    ON CONFLICT (name) DO UPDATE SET
        action_type = excluded.action_type, action = excluded.action, max_retries = excluded.max_retries,
        retry_delay = excluded.retry_delay, max_concurrency = excluded.max_concurrency,
        timeout = excluded.timeout, senders = excluded.senders, node_restricted = excluded.node_restricted,
        batched = excluded.batched, options = excluded.options, dropped_at = NULL
    WHERE c.options -> 'owner' IS NOT DISTINCT FROM CASE WHEN v_old.name IS NULL THEN v_new.options ELSE v_old.options END -> 'owner';
    IF NOT FOUND THEN  -- Another role has registered it meanwhile.
        PERFORM pgrelay._register_channel(p_name, p_options);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.register_channel(
    p_name text, p_action_type text, p_action text, p_max_retries integer DEFAULT NULL,
    p_retry_delay interval DEFAULT '10 seconds', p_max_concurrency integer DEFAULT NULL,
    p_timeout interval DEFAULT NULL, p_senders text[] DEFAULT NULL, p_node_restricted boolean DEFAULT false,
    p_batch boolean DEFAULT NULL, p_rate_limit integer DEFAULT NULL, p_rate_period interval DEFAULT '1 second',
    p_on_failure text DEFAULT NULL, p_workers text[] DEFAULT NULL, p_priority integer DEFAULT 0,
    p_owner text DEFAULT NULL, p_log text DEFAULT 'all'
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
BEGIN
    PERFORM pgrelay._register_channel(p_name, jsonb_build_object(
        'action_type', p_action_type, 'action', p_action, 'max_retries', p_max_retries,
        'retry_delay', p_retry_delay, 'max_concurrency', p_max_concurrency, 'timeout', p_timeout,
        'senders', p_senders, 'node_restricted', p_node_restricted, 'batch', p_batch,
        'rate_limit', p_rate_limit, 'rate_period', p_rate_period, 'on_failure', p_on_failure, 'workers', p_workers,
        'priority', p_priority, 'owner', p_owner, 'log', lower(btrim(p_log))));
END
$$;
COMMENT ON FUNCTION pgrelay.register_channel IS
    'Creates or updates a channel that runs SQL on the payload, sends it as an email or a webhook, or leaves it to a command or a worker.';

CREATE OR REPLACE FUNCTION pgrelay.drop_channel(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_events bigint;
    v_jobs text[];
    v_alert text := (SELECT min(name) FROM pgrelay._alert WHERE channel = p_name);
    v_reporter text := (SELECT min(name) FROM pgrelay.channel
                        WHERE options ->> 'on_failure' = p_name AND dropped_at IS NULL);
BEGIN
    PERFORM pgrelay._check_manages_channel(pgrelay._channel(p_name)), pgrelay._check_not_built_in(p_name);
    IF (pgrelay._channel(p_name)).paused AND NOT pgrelay._caller_is_admin() THEN  -- Dropping it ends the pause.
        RAISE insufficient_privilege USING
            MESSAGE = format('channel "%s" has been paused by an administrator', p_name),
            HINT = 'It can be dropped once it has been resumed.';
    ELSIF v_alert IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('channel "%s" is in use by alert "%s"', p_name, v_alert),
            HINT = 'Set that alert to another channel, or drop it with pgrelay.drop_alert().';
    ELSIF v_reporter IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('channel "%s" is the p_on_failure of channel "%s"', p_name, v_reporter),
            HINT = 'Register that channel again without it, or drop that one first.';
    END IF;
    SELECT count(*) FILTER (WHERE pgrelay._kind(queue) NOT IN ('job', 'extra_run')),
           array_agg(job_name ORDER BY job_name) FILTER (WHERE pgrelay._kind(queue) = 'job')
    INTO v_events, v_jobs
    FROM pgrelay.queue
    WHERE p_name IN (channel, on_failure, options ->> 'on_success', options ->> 'on_rows') AND resolved_at IS NULL;
    IF pgrelay._has_workflows() THEN
        v_jobs := v_jobs || pgrelay._workflows_with_step('{channel,on_rows}', p_name);
    END IF;
    IF v_events > 0 OR v_jobs IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('channel "%s" is in use by %s events and %s jobs',
                             p_name, v_events, coalesce(cardinality(v_jobs), 0)),
            DETAIL = CASE WHEN pgrelay._caller_is_admin()
                          THEN format('Jobs: %s.', coalesce(array_to_string(v_jobs[:20], ', '), 'none'))
                          ELSE 'Some may be other roles''.' END,
            HINT = 'Unschedule the jobs, and cancel the events or let them run.';
    END IF;
    UPDATE pgrelay.channel SET dropped_at = now(), paused = false WHERE name = p_name;
END
$$;
COMMENT ON FUNCTION pgrelay.drop_channel IS 'Removes a channel that no waiting event or job uses.';

CREATE OR REPLACE FUNCTION pgrelay.pause_channel(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._channel(p_name), pgrelay._tell_apply('channel', p_name, 'paused');
    UPDATE pgrelay.channel SET paused = true WHERE name = p_name AND NOT paused;
END
$$;
COMMENT ON FUNCTION pgrelay.pause_channel IS 'Holds back a channel''s events and jobs; it still accepts new ones.';

CREATE OR REPLACE FUNCTION pgrelay.resume_channel(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._channel(p_name), pgrelay._wake();
    UPDATE pgrelay.channel SET paused = false WHERE name = p_name AND paused;
    DELETE FROM pgrelay._channel_hold WHERE channel = p_name;
END
$$;
COMMENT ON FUNCTION pgrelay.resume_channel IS 'Lets a channel''s events and jobs run again, after a pause or a Retry-After.';
