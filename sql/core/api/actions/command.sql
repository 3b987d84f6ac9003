-- Action type `command`. The action is only a name: what it runs is up to the Processor's --command.

CREATE OR REPLACE FUNCTION pgrelay._checked_command_channel(p_channel pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_hint constant text := 'Start a Processor with --command ''backup=pg_dump ...'', and give the name, backup, here.';
    v_name text := lower(btrim(p_channel.action, E' \t\r\n') COLLATE "C");
BEGIN
    PERFORM pgrelay._check_has_action(p_channel, v_hint);
    IF v_name !~ '^[a-z0-9][a-z0-9_.-]{0,62}$' THEN  -- As in processor/executors/command/declared.py.
        PERFORM pgrelay._reject(
            format('the action of channel "%s" is not a command''s name, which has up to 63 letters, digits, '
                   '"_", "." and "-"', p_channel.name), v_hint);
    END IF;
    p_channel.action := v_name;
    p_channel.options := coalesce(p_channel.options, '{}') || jsonb_build_object('needs', 'command:' || v_name);
    p_channel.senders := coalesce(p_channel.senders, '{}');
    RETURN p_channel;
END
$$;
