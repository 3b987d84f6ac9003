-- For relay_due(). The events are due now, so an outage does not make them look late or put them ahead of
-- others. Each is scheduled for the time at which its row fell due. notify() checks the caller.
CREATE OR REPLACE FUNCTION pgrelay._notify_for(p_channel text, p_payloads text[], p_due timestamptz[])
RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_id bigint;
BEGIN
    -- Row by row: statistics often say that the queue is empty, and a join would then be quadratic.
    FOR i IN 1 .. coalesce(cardinality(p_payloads), 0) LOOP
        v_id := pgrelay.notify(p_channel, p_payloads[i]);
        IF p_due[i] <= now() AND pgrelay._in_calendar(p_due[i]) THEN
            UPDATE pgrelay.queue SET scheduled_for = p_due[i] WHERE id = v_id;
        END IF;
    END LOOP;
    RETURN coalesce(cardinality(p_payloads), 0);
END
$$;
