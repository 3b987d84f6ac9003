-- The action types that a channel can have. Each has a validator in a file of this folder, and an executor
-- in the Processor.
--
--   validator     Takes the channel's row, raises if it is not valid, and returns the row to store.
--                 A type without one belongs to a built-in channel, and cannot be registered.
--   exactly_once  Its effects commit together with the audit row. Ad-hoc SQL depends on the job.
CREATE OR REPLACE VIEW pgrelay._action_type AS
SELECT * FROM (VALUES
    ('adhoc', 'run a job''s own SQL', NULL, false),
    ('health', 'store a health snapshot', NULL, true),
    ('sql', 'run statements', '_checked_sql_channel', true),
    ('notify', 'send email', '_checked_delivery_channel', false),
    ('webhook', 'make an HTTP request', '_checked_delivery_channel', false),
    ('worker', 'run code of your own', '_checked_worker_channel', false),
    ('command', 'run a program that a Processor offers', '_checked_command_channel', false)
) AS t (name, purpose, validator, exactly_once);

-- A claimer says what abilities it has, and is offered only rows that need no others. A channel needs its
-- action type, and whatever words its validator has left in `options`, such as "secret:NAME".
-- A worker channel needs a worker that has named it.
CREATE OR REPLACE FUNCTION pgrelay._channel_needs(p_channel pgrelay.channel) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY[CASE p_channel.action_type WHEN 'worker' THEN 'worker:' || p_channel.name ELSE p_channel.action_type END]
    || string_to_array(p_channel.options ->> 'needs', ' ');

-- The timeout of an inline run whose job has none of its own.
CREATE OR REPLACE FUNCTION pgrelay._timeout_of(p_channel pgrelay.channel) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN coalesce(p_channel.timeout, CASE p_channel.action_type WHEN 'webhook' THEN interval '30 s' ELSE '300 s' END);

CREATE OR REPLACE FUNCTION pgrelay._checked_action(p_channel pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_type record;
BEGIN
    IF pgrelay._looks_like('email', p_channel.action_type) THEN
        p_channel.action_type := 'notify';
    END IF;
    SELECT * INTO v_type FROM pgrelay._action_type
    WHERE validator IS NOT NULL AND pgrelay._looks_like(name, p_channel.action_type);
    IF NOT FOUND THEN
        PERFORM pgrelay._reject(format('unknown action type "%s"', left(p_channel.action_type, 200)),
                                format('Use %s.', string_agg(format('"%s" to %s', name, purpose), ' or ')))
        FROM pgrelay._action_type WHERE validator IS NOT NULL;
    END IF;
    p_channel.action_type := v_type.name;
    p_channel.batched := false;
    EXECUTE format('SELECT * FROM pgrelay.%I($1)', v_type.validator) INTO p_channel USING p_channel;
    IF (p_channel.options -> 'batch')::boolean AND NOT p_channel.batched THEN
        PERFORM pgrelay._reject(format('the events of channel "%s" cannot share a transaction', p_channel.name),
                                'p_batch := true needs a "sql" channel.');
    END IF;
    RETURN p_channel;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_has_action(p_channel pgrelay.channel, p_hint text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_channel.action IS NULL OR p_channel.action !~ E'\\S' THEN
        PERFORM pgrelay._reject(format('channel "%s" has no action', p_channel.name), p_hint);
    END IF;
END
$$;
