-- Periods and backfills. The rules are in plpy/pg_relay_server/dispatch/policy/periods.py.

-- A period crosses into Python and back as an array of its three fields.
CREATE OR REPLACE FUNCTION pgrelay._period_to_micros(p_period pgrelay._period) RETURNS bigint[]
LANGUAGE sql STABLE
RETURN CASE WHEN p_period.to_at IS NOT NULL THEN ARRAY[
    (extract(epoch FROM p_period.from_at) * 1000000)::bigint, (extract(epoch FROM p_period.to_at) * 1000000)::bigint,
    p_period.is_fixed::integer] END;

CREATE OR REPLACE FUNCTION pgrelay._period_from_micros(p_fields text[]) RETURNS pgrelay._period
LANGUAGE sql STABLE
RETURN CASE WHEN p_fields IS NOT NULL THEN ROW(
    pgrelay._from_micros(p_fields[1]::bigint), pgrelay._from_micros(p_fields[2]::bigint), p_fields[3]::boolean
)::pgrelay._period END;

CREATE OR REPLACE FUNCTION pgrelay._period_range(p_period pgrelay._period) RETURNS tstzrange
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_period.to_at IS NOT NULL THEN tstzrange(p_period.from_at, p_period.to_at) END;

-- The lease of the run that this backend is executing, or a row of NULLs. The setting only chooses among
-- the runs that were given to this very backend.
CREATE OR REPLACE FUNCTION pgrelay._own_lease() RETURNS pgrelay.lease
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run_id bigint := substring(current_setting('pgrelay.run_id', true) FROM '^[0-9]{1,18}$')::bigint;
    v_started_at timestamptz := pgrelay._backend_started_at(pg_backend_pid());
    v_lease pgrelay.lease;
BEGIN
    SELECT * INTO v_lease FROM pgrelay.lease
    WHERE run_id = v_run_id
      AND (coalesce(worker_pid, claimer_pid), coalesce(worker_started_at, claimer_started_at))
          = (pg_backend_pid(), v_started_at);
    IF NOT FOUND THEN
        SELECT * INTO v_lease FROM pgrelay.lease AS l
        WHERE (coalesce(worker_pid, claimer_pid), coalesce(worker_started_at, claimer_started_at))
              = (pg_backend_pid(), v_started_at)
        ORDER BY EXISTS (SELECT FROM pgrelay._commit_mark AS m WHERE m.run_id = l.run_id), run_id LIMIT 1;
    END IF;
    RETURN v_lease;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._leased_period() RETURNS tstzrange
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN pgrelay._period_range((pgrelay._own_lease()).period);

-- A filter may ask for every row, so the settings come first. Not every claimer sets them.
CREATE OR REPLACE FUNCTION pgrelay.period() RETURNS tstzrange
LANGUAGE sql STABLE PARALLEL RESTRICTED
RETURN CASE WHEN current_setting('pgrelay.period_to', true) <> ''
            THEN tstzrange(current_setting('pgrelay.period_from', true)::timestamptz,
                           current_setting('pgrelay.period_to', true)::timestamptz)
            ELSE pgrelay._leased_period() END;
COMMENT ON FUNCTION pgrelay.period IS
    'Inside a run of a recurring job, the time that the run is responsible for. Elsewhere NULL.';

-- One row steps through the whole backfill, so that the claim has no long line to read past.
CREATE OR REPLACE FUNCTION pgrelay.backfill(p_name text, p_from timestamptz, p_to timestamptz) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._locked_job(p_name);
    v_zone text;
    v_count bigint;
    v_first pgrelay._period;
    v_id bigint;
BEGIN
    IF v_job.id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    ELSIF coalesce((pgrelay._spec_facts(v_job.spec)).form, 'manual') = 'manual' THEN
        PERFORM pgrelay._reject(format('job "%s" does not recur, so it has no occurrences to backfill', p_name),
                                'To run it again, use pgrelay.run_job_now().');
    ELSIF (p_from <= p_to) IS NOT TRUE THEN
        PERFORM pgrelay._reject(format('cannot backfill from %L to %L', p_from, p_to),
                                'Give two instants, the earlier one first.');
    ELSIF p_to > clock_timestamp() THEN
        PERFORM pgrelay._reject(format('p_to %L is still to come', p_to), 'Give a time no later than now().');
    ELSIF EXISTS (SELECT FROM pgrelay.queue WHERE job_id = v_job.id AND backfill IS NOT NULL AND resolution IS NULL) THEN
        RAISE object_in_use USING MESSAGE = format('job "%s" is being backfilled already', p_name),
            HINT = 'Wait for that to end, or call pgrelay.cancel_backfill().';
    END IF;
    PERFORM pgrelay._check_instant('p_from', p_from);

    v_zone := coalesce(v_job.timezone, (SELECT timezone FROM pgrelay.processor ORDER BY backend_started_at DESC LIMIT 1),
                       current_setting('TimeZone'));
    SELECT said[1]::bigint, said[2]::timestamptz, said[3]::timestamptz, true
    INTO v_count, v_first.from_at, v_first.to_at, v_first.is_fixed
    FROM pgrelay._ask('backfill', v_job.spec, pgrelay._instant(p_from), pgrelay._instant(p_to), v_zone) AS said;
    IF v_count > 0 THEN
        v_id := pgrelay._add_run(v_job.id, clock_timestamp(), 1, v_first.to_at, p_period := v_first);
        -- An occurrence may have been sent before, so a backfill's messages are named after its own row.
        UPDATE pgrelay.queue SET message_prefix = id || '.' || pgrelay._to_micros(created_at), backfill = jsonb_build_object(
            'spec', v_job.spec, 'zone', v_zone, 'from_us', pgrelay._to_micros(p_from), 'to_us', pgrelay._to_micros(p_to))
        WHERE id = v_id;
        PERFORM pgrelay._record_change(v_job.id, 'backfilled', p_after := jsonb_build_object('from', p_from, 'to', p_to));
    END IF;
    RETURN v_count;
END
$$;
COMMENT ON FUNCTION pgrelay.backfill IS
    'Runs a job once for each occurrence after p_from, up to and including p_to, oldest first. Returns how many.';

CREATE OR REPLACE FUNCTION pgrelay.cancel_backfill(p_name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job_id bigint := pgrelay._job_id(p_name);
BEGIN
    PERFORM pgrelay.cancel(id) FROM pgrelay.queue WHERE job_id = v_job_id AND backfill IS NOT NULL AND resolution IS NULL;
    RETURN FOUND;
END
$$;
COMMENT ON FUNCTION pgrelay.cancel_backfill IS 'Ends a job''s backfill after the run in progress. False if it had none.';
