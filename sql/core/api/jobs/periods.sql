-- A run's period, and which jobs use theirs. The rules are in plpy/pg_relay_server/dispatch/policy/periods.py.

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
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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

-- The workflow's task that this backend is running in a batch, and so with no lease. The setting counts only if this
-- transaction has locked that row.
CREATE OR REPLACE FUNCTION pgrelay._batched_task() RETURNS SETOF pgrelay.queue
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay.queue AS q
    WHERE session_user = 'pgrelay' AND q.id = nullif(current_setting('pgrelay.task_id', true), '')::bigint
      AND (q.xmax = pg_current_xact_id_if_assigned()::xid AND q.channel = 'pg_relay.step') IS TRUE;
END;

-- Remembers, once for each job, that the run which this backend is executing has called period().
CREATE OR REPLACE FUNCTION pgrelay._note_call_of_period() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'off'
       AND NOT EXISTS (SELECT FROM pgrelay._period_caller WHERE name = current_setting('pgrelay.job_name', true)) THEN
        INSERT INTO pgrelay._period_caller (name)
        SELECT run.name FROM (
            SELECT coalesce(l.job_name, q.options ->> 'name'), l.period
            FROM pgrelay._own_lease() AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id
            UNION ALL
            SELECT t.options ->> 'name', t.period FROM pgrelay._batched_task() AS t) AS run (name, period)
        WHERE (run.period).to_at IS NOT NULL AND NOT EXISTS (SELECT FROM pgrelay._period_caller AS c WHERE c.name = run.name);
    END IF;
    PERFORM set_config('pgrelay.period_noted', current_setting('pgrelay.run_id', true), true);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._period_in_settings() RETURNS tstzrange
LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('pgrelay.period_to', true) <> ''
            THEN tstzrange(current_setting('pgrelay.period_from', true)::timestamptz,
                           current_setting('pgrelay.period_to', true)::timestamptz) END;

-- Not every claimer gives its runs the settings. It is STABLE although it writes, or period() could not be inlined.
CREATE OR REPLACE FUNCTION pgrelay._leased_period() RETURNS tstzrange
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._note_call_of_period();
    RETURN coalesce(pgrelay._period_in_settings(), pgrelay._period_range((pgrelay._own_lease()).period));
END
$$;

-- A filter may ask for every row, so only a transaction's first call goes further than the settings.
CREATE OR REPLACE FUNCTION pgrelay.period() RETURNS tstzrange
LANGUAGE sql STABLE
RETURN coalesce(CASE WHEN current_setting('pgrelay.period_noted', true) = current_setting('pgrelay.run_id', true)
                     THEN pgrelay._period_in_settings() END, pgrelay._leased_period());
COMMENT ON FUNCTION pgrelay.period IS
    'Inside a run of a recurring job, the time that the run is responsible for. Elsewhere NULL.';

CREATE OR REPLACE FUNCTION pgrelay._names_period(p_sql text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (p_sql COLLATE "C" ~* '[[:<:]]period(_from|_to)?[[:>:]]') IS TRUE;

-- Whether the steps of a workflow, or the action of a job's or a step's channel, name the period.
CREATE OR REPLACE FUNCTION pgrelay._work_names_period(p_job pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_job.channel = 'pg_relay.workflow' THEN
        RETURN EXISTS (SELECT FROM pgrelay._workflow_graph WHERE id = (p_job.options -> 'graph')::bigint AND (
            pgrelay._names_period(regexp_replace(steps::text, E'\\\\[nrt]', ' ', 'g'))  -- As JSON spells white space.
            OR EXISTS (SELECT FROM jsonb_array_elements(steps) AS step WHERE step ? 'channel' AND pgrelay._names_period(
                (SELECT c.action FROM pgrelay.channel AS c WHERE c.name = step ->> 'channel')))));
    END IF;
    RETURN EXISTS (SELECT FROM pgrelay.channel WHERE name = p_job.channel AND pgrelay._names_period(action));
END
$$;

-- The one definition of a job that uses periods. Only such a job's gaps are problems, and only its runs wait for
-- late commits. A row of _requirement says where to look: its job may since have been changed or withdrawn.
-- Every launch asks, so it returns a table, which the planner inlines. As a call it took 12 microseconds.
CREATE OR REPLACE FUNCTION pgrelay._use_of_periods(p_job pgrelay.queue) RETURNS TABLE (uses boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT p_job.spec IS NOT NULL AND (
        p_job.options ? 'catch_up' OR pgrelay._names_period(p_job.payload)
        OR (SELECT true FROM pgrelay._period_caller AS c WHERE c.name = p_job.job_name LIMIT 1)
        OR (SELECT true FROM pgrelay._requirement AS r WHERE r.name = p_job.job_name
            AND (pgrelay._job_named(r.required_by)).options -> 'requires' ? r.name LIMIT 1)
        OR (p_job.channel <> 'pg_relay.adhoc' AND pgrelay._work_names_period(p_job))) IS TRUE;
END;

CREATE OR REPLACE FUNCTION pgrelay._uses_periods(p_job pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT uses FROM pgrelay._use_of_periods(p_job));
END
$$;
