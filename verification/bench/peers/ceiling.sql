-- The least that a durable SQL queue can do: no channels, owners, timeouts, retries or session clean-up,
-- one index, and two statements a batch besides the actions.
CREATE TABLE ceiling_queue (id bigint PRIMARY KEY, payload text);
CREATE TABLE ceiling_log (queue_id bigint, finished_at timestamptz, status text);

CREATE PROCEDURE drain(p_action text) LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[];
    v_payloads text[];
    v_statuses text[];
BEGIN
    LOOP
        WITH claimed AS (
            DELETE FROM ceiling_queue
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM ceiling_queue ORDER BY id LIMIT 50 FOR UPDATE SKIP LOCKED))
            RETURNING id, payload)
        SELECT array_agg(id), array_agg(payload) INTO v_ids, v_payloads FROM claimed;
        EXIT WHEN v_ids IS NULL;

        v_statuses := array_fill('ok'::text, ARRAY[cardinality(v_ids)]);
        FOR i IN 1 .. cardinality(v_ids) LOOP
            BEGIN
                EXECUTE p_action USING v_payloads[i];
            EXCEPTION WHEN OTHERS THEN
                v_statuses[i] := 'error';
            END;
        END LOOP;

        INSERT INTO ceiling_log SELECT id, now(), status FROM unnest(v_ids, v_statuses) AS done (id, status);
        COMMIT;
    END LOOP;
END
$$;
