-- What every job and event of the workload runs. It reports to the server's log, which no rollback, crash
-- or promotion can take back, and leaves a row in witness.effect only if its transaction commits.
CREATE SCHEMA witness;
GRANT USAGE ON SCHEMA witness TO PUBLIC;

CREATE TABLE witness.effect (name text, scheduled_for timestamptz, run_id bigint, at timestamptz);
CREATE INDEX ON witness.effect (name, scheduled_for);
-- Written in the transaction that asks for the work.
CREATE TABLE witness.owed (name text, scheduled_for timestamptz);
-- A keyed event is due from the instant of its call, which only its row knows. With no row it is still owed.
CREATE FUNCTION witness.due(p_id bigint) RETURNS timestamptz LANGUAGE plpgsql VOLATILE
AS 'BEGIN RETURN coalesce((SELECT run_at FROM pgrelay.queue WHERE id = p_id), now()); END';
-- Runs that pg_relay gave up on after three interruptions, and that we queued again with retry().
CREATE TABLE witness.retried (run_id bigint PRIMARY KEY, name text, scheduled_for timestamptz);
CREATE TABLE witness.phase AS SELECT false AS draining;
-- Events that a receiver is to see, written in the transaction that sends them.
CREATE TABLE witness.sent (name text, queue_id bigint);
-- The newest event of each transaction that sends some with a merge key, and each such event that ran.
CREATE TABLE witness.merge (key text, number integer, ran boolean, at timestamptz DEFAULT clock_timestamp());
GRANT INSERT ON witness.merge TO pgrelay;
-- Each success of a job or channel that is made to stand still.
CREATE TABLE witness.beat (name text, at timestamptz);

-- The runs of workflows that we started, and each time that we resumed one.
CREATE TABLE witness.started (label text);
CREATE TABLE witness.resumed (label text);

-- A run that steps the server's clock replaces these two.
CREATE FUNCTION witness.now() RETURNS float8 LANGUAGE sql RETURN date_part('epoch', clock_timestamp());
CREATE FUNCTION witness.sleep(p_seconds float8) RETURNS void LANGUAGE sql RETURN pg_sleep(p_seconds);

-- `seats` lists, for each thing that the run must not share, the advisory locks of which it needs one. They
-- go when the backend does, so they also expose an overlap with a run that is killed before it can report.
CREATE FUNCTION witness.act(p_order jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_name text := p_order ->> 'name';
    v_run_id bigint := current_setting('pgrelay.run_id');
    v_due timestamptz := current_setting('pgrelay.scheduled_for');
    v_draining boolean := (SELECT draining FROM witness.phase);
    v_fails boolean := p_order ? 'flaky' AND NOT v_draining AND clock_timestamp() < v_due + interval '0.3 s';
    v_until float8 := witness.now() + (p_order ->> 'seconds')::float8;
    v_choice jsonb;
    v_seat text;
    v_held text[] := '{}';
    v_crowded text[] := '{}';
    v_line jsonb := jsonb_build_object('name', v_name, 'run_id', v_run_id, 'due', extract(epoch FROM v_due));
BEGIN
    <<choices>>
    FOR v_choice IN SELECT jsonb_array_elements(p_order -> 'seats') LOOP
        FOR v_seat IN SELECT jsonb_array_elements_text(v_choice) LOOP
            IF pg_try_advisory_lock(hashtextextended(v_seat, 0)) THEN
                v_held := v_held || v_seat;
                CONTINUE choices;
            END IF;
        END LOOP;
        v_crowded := v_crowded || v_seat;
    END LOOP;
    -- A run whose id had been drawn when an earlier run began on the same backend was handed over with it.
    RAISE LOG 'witness start %', v_line || jsonb_build_object(
        'at', witness.now(), 'crowded', v_crowded, 'transaction', now(),
        'last_run_id', pg_sequence_last_value(to_regclass('pgrelay.log_id_seq')));

    WHILE NOT v_draining AND NOT v_fails AND witness.now() < v_until LOOP
        PERFORM witness.sleep(least(v_until - witness.now(), 1));
        v_draining := (SELECT draining FROM witness.phase);
    END LOOP;
    INSERT INTO witness.effect VALUES (v_name, v_due, v_run_id, clock_timestamp());

    RAISE LOG 'witness end %', v_line || jsonb_build_object('at', witness.now());
    PERFORM pg_advisory_unlock(hashtextextended(seat, 0)) FROM unnest(v_held) AS seat;
    IF v_fails THEN
        RAISE SQLSTATE 'WT001' USING MESSAGE = 'failing on purpose';
    END IF;
END
$$;
