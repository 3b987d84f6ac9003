-- Action type `sql`: statements that run with the payload as $1.

-- PostgreSQL parses every statement of a string before it runs the first. That one fails, so nothing else runs.
CREATE OR REPLACE FUNCTION pgrelay._warn_of_action(p_channel pgrelay.channel) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF strpos(p_channel.action, '$1') > 0 AND pgrelay._hides_payload(p_channel.action) THEN
        RAISE WARNING 'every event of channel "%" will fail: a DO block cannot see $1', p_channel.name
            USING HINT = 'Move the code into a procedure or function, and pass $1 to that.';
    END IF;
    EXECUTE 'SELECT 1 / 0; ' || p_channel.action;
EXCEPTION
    WHEN division_by_zero THEN
        NULL;
    WHEN OTHERS THEN
        RAISE WARNING 'every event of channel "%" will fail: %', p_channel.name, SQLERRM
            USING HINT = 'Correct the action, and register the channel again.';
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._checked_sql_channel(p_channel pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_has_action(p_channel, 'Give SQL, in which $1 is the payload.');
    PERFORM pgrelay._warn_of_action(p_channel);
    p_channel.batched := coalesce((p_channel.options -> 'batch')::boolean, pgrelay._suits_batches(p_channel.action));
    RETURN p_channel;
END
$$;
