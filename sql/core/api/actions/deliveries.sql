-- Action types `notify` (email) and `webhook`. The action is JSON, and the Processor does the sending.
-- Their rules are in plpy/pg_relay_server/deliveries.

CREATE OR REPLACE FUNCTION pgrelay._ask_delivery(p_question text, p_action_type text, p_action text, p_payload text)
RETURNS text
LANGUAGE plpython3u IMMUTABLE
AS $python$ pg_relay_server.deliveries.checks:answer $python$;

CREATE OR REPLACE FUNCTION pgrelay._delivery_answer(p_question text, p_channel pgrelay.channel, p_payload text)
RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_answer jsonb := pgrelay._ask_delivery(p_question, p_channel.action_type, p_channel.action, p_payload);
BEGIN
    IF v_answer ? 'message' THEN
        PERFORM pgrelay._reject(v_answer ->> 'message', v_answer ->> 'hint');
    END IF;
    RETURN v_answer;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._takes_fields(p_channel pgrelay.channel) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN 'from_payload' = ANY (pgrelay._channel_needs(p_channel));

CREATE OR REPLACE FUNCTION pgrelay._checked_delivery_channel(p_channel pgrelay.channel) RETURNS pgrelay.channel
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_needs text;
BEGIN
    PERFORM pgrelay._check_has_action(p_channel, CASE p_channel.action_type
        WHEN 'webhook' THEN 'Give JSON with "url", such as {"url": "https://example.com/hook"}.'
        ELSE 'Give JSON with "to", such as {"to": "ops@example.com"}.' END);
    v_needs := pgrelay._delivery_answer('channel', p_channel, NULL) ->> 'needs';
    IF v_needs <> '' THEN
        p_channel.options := coalesce(p_channel.options, '{}') || jsonb_build_object('needs', v_needs);
    END IF;
    IF pgrelay._takes_fields(p_channel) THEN
        -- Its senders choose where things go, so they have to be named.
        p_channel.senders := coalesce(p_channel.senders, '{}');
    END IF;
    RETURN p_channel;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_payload(p_channel pgrelay.channel, p_payload text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgrelay._takes_fields(p_channel) THEN
        PERFORM pgrelay._check_size('the payload', p_payload);
        PERFORM pgrelay._delivery_answer('payload', p_channel, p_payload);
    END IF;
END
$$;
