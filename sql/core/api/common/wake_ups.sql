-- A wake-up is a NOTIFY on pg_relay. It only saves waiting for the next poll, so losing one loses no work.

-- NOTIFY serialises commits and forbids PREPARE TRANSACTION, so it is sent only for a row that the next
-- poll could be late for, and by default not where two-phase commit is enabled.
CREATE OR REPLACE FUNCTION pgrelay._should_wake(p_run_at timestamptz) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN p_run_at < clock_timestamp() + interval '2 seconds'
    AND coalesce(nullif(current_setting('pgrelay.wake', true), '')::boolean,
                 current_setting('max_prepared_transactions') = '0');

CREATE OR REPLACE FUNCTION pgrelay._wake(p_run_at timestamptz DEFAULT '-infinity') RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgrelay._should_wake(p_run_at) THEN
        PERFORM pg_notify('pg_relay', '');
    END IF;
END
$$;

-- A Processor mutes a wake-up that floods it by holding this advisory lock. Senders see that at once, whatever
-- their snapshot, and it ends with the Processor's connection.
CREATE OR REPLACE FUNCTION pgrelay._mute_key(p_wake_up text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(p_wake_up, hashtext('pg_relay wake-up'));

CREATE OR REPLACE FUNCTION pgrelay._mute(p_wake_up text, p_muted boolean) RETURNS boolean
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN CASE WHEN p_muted THEN pg_try_advisory_lock(pgrelay._mute_key(p_wake_up))
            ELSE pg_advisory_unlock(pgrelay._mute_key(p_wake_up)) END;

CREATE OR REPLACE FUNCTION pgrelay._is_heeded(p_wake_up text) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN CASE WHEN pg_try_advisory_lock_shared(pgrelay._mute_key(p_wake_up))
            THEN pg_advisory_unlock_shared(pgrelay._mute_key(p_wake_up)) ELSE false END;
