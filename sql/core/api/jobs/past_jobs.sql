-- Coverage belongs to a name and its owner. It waits 30 days for a job that has been withdrawn to be registered again.

-- A job of any other spec than "manual" is due at some time, or has had a period.
CREATE OR REPLACE FUNCTION pgrelay._recurs(p_job pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_job.spec IS NOT NULL AND (pgrelay._due_at(p_job) <> 'infinity' OR (p_job.period).to_at IS NOT NULL);

CREATE OR REPLACE FUNCTION pgrelay._has_span_to_keep(p_job pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN pgrelay._recurs(p_job) OR (p_job.period).to_at IS NOT NULL;

-- What a job hands on to its next schedule: its span, or before its first period the time that this is counted from.
CREATE OR REPLACE FUNCTION pgrelay._span_to_keep(p_job pgrelay.queue) RETURNS pgrelay._period
LANGUAGE sql STABLE
RETURN CASE WHEN (p_job.period).to_at IS NOT NULL THEN p_job.period ELSE ROW(
    least(now(), CASE WHEN pgrelay._recurs(p_job)
                      THEN greatest(coalesce((p_job.period).from_at, p_job.created_at), p_job.start_at) END),
    NULL, NULL)::pgrelay._period END;

CREATE OR REPLACE FUNCTION pgrelay._as_past_job(p_job pgrelay.queue) RETURNS pgrelay._past_job
LANGUAGE sql STABLE
RETURN ROW(p_job.job_name, pgrelay._owning_user(p_job.owner, p_job.by_admin), pgrelay._span_to_keep(p_job),
           p_job.created_at, p_job.id, coalesce(p_job.resolved_at, now()))::pgrelay._past_job;

-- The last job of that name to have ended, if its row is still in the queue.
CREATE OR REPLACE FUNCTION pgrelay._last_ended_job(p_name text) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue;
BEGIN
    SELECT * INTO v_job FROM pgrelay.queue AS j
    WHERE j.job_name = p_name AND j.resolved_at IS NOT NULL
      AND (SELECT (f.created_at, f.job_id) >= (j.created_at, j.id) FROM pgrelay._past_job AS f WHERE f.name = p_name) IS NOT TRUE
    ORDER BY j.created_at DESC, j.id DESC LIMIT 1;
    RETURN v_job;
END
$$;

-- The job that has this name, or else the last that had it. NULLs if none is remembered.
CREATE OR REPLACE FUNCTION pgrelay._latest_holder(p_name text) RETURNS pgrelay._past_job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_job pgrelay.queue;
BEGIN
    SELECT * INTO v_job FROM pgrelay.queue WHERE job_name = p_name AND pgrelay._is_live_job(queue);
    IF NOT FOUND THEN
        v_job := pgrelay._last_ended_job(p_name);
    END IF;
    IF v_job.id IS NULL THEN
        RETURN (SELECT f FROM pgrelay._past_job AS f WHERE f.name = p_name);
    END IF;
    RETURN pgrelay._as_past_job(v_job);
END
$$;

-- pgspot: PS005 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._keep_past_job(p_past pgrelay._past_job) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    INSERT INTO pgrelay._past_job SELECT p_past.* ON CONFLICT (name) DO UPDATE
    SET owning_user = excluded.owning_user, span = excluded.span, created_at = excluded.created_at,
        job_id = excluded.job_id, ended_at = excluded.ended_at;
END
$$;

-- For a job whose row is being deleted. True if it is kept: it has a span to hand on, and no later namesake is kept.
CREATE OR REPLACE FUNCTION pgrelay._remember_job(p_job pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._keep_past_job(pgrelay._as_past_job(p_job))
    WHERE pgrelay._has_span_to_keep(p_job) AND NOT EXISTS (
        SELECT FROM pgrelay._past_job WHERE name = p_job.job_name AND (created_at, job_id) >= (p_job.created_at, p_job.id));
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._forget_coverage(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pgrelay._coverage WHERE name = p_name;
    DELETE FROM pgrelay._period_caller WHERE name = p_name;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._remembered_since() RETURNS timestamptz
LANGUAGE sql STABLE
RETURN now() - interval '720 hours';

-- Returns how many it forgot.
CREATE OR REPLACE FUNCTION pgrelay._purge_past_jobs(p_limit integer) RETURNS integer
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_name text;
    v_count integer := 0;
BEGIN
    FOR v_name IN
        DELETE FROM pgrelay._past_job WHERE name = ANY (ARRAY(
            SELECT name FROM pgrelay._past_job WHERE ended_at < pgrelay._remembered_since()
            ORDER BY ended_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING name
    LOOP
        PERFORM pgrelay._forget_coverage(v_name) WHERE (pgrelay._latest_holder(v_name)).name IS NULL;
        v_count := v_count + 1;
    END LOOP;
    RETURN v_count;
END
$$;

-- Gives a job that has just been inserted the coverage of its last namesake, and returns when it is then due.
CREATE OR REPLACE FUNCTION pgrelay._inherit_coverage(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_old pgrelay.queue := pgrelay._last_ended_job(p_job.job_name);
    v_past pgrelay._past_job;
    v_span pgrelay._period;
    v_running pgrelay._period;
    v_owner text := pgrelay._owning_user(p_job.owner, p_job.by_admin);
BEGIN
    IF v_old.id IS NULL THEN
        SELECT * INTO v_past FROM pgrelay._past_job WHERE name = p_job.job_name;
        IF NOT FOUND THEN
            RETURN p_job.run_at;
        END IF;
    ELSIF NOT pgrelay._has_span_to_keep(v_old) THEN
        RETURN p_job.run_at;
    ELSE
        -- The lock keeps its last run from ending meanwhile.
        PERFORM FROM pgrelay.queue
        WHERE id = v_old.id AND pgrelay._owning_user(owner, by_admin) IS NOT DISTINCT FROM v_owner FOR UPDATE;
        v_past := pgrelay._as_past_job(coalesce((SELECT j FROM pgrelay.queue AS j WHERE j.id = v_old.id), v_old));
    END IF;
    IF v_past.owning_user IS DISTINCT FROM v_owner OR v_past.ended_at < pgrelay._remembered_since() THEN
        -- The span goes with the gaps, or a later namesake would find that time covered.
        v_past.span := NULL;
        PERFORM pgrelay._forget_coverage(p_job.job_name), pgrelay._keep_past_job(v_past);
        RETURN p_job.run_at;
    END IF;

    v_span := v_past.span;
    SELECT (l.period).* INTO v_running FROM pgrelay.lease AS l
    WHERE l.job_name = p_job.job_name AND (l.period).to_at > greatest((l.period).from_at, v_span.to_at);
    IF FOUND THEN  -- That run keeps its period, which is a gap unless it succeeds.
        PERFORM pgrelay._add_coverage(p_job.job_name, greatest(v_running.from_at, v_span.to_at), v_running.to_at, 'gap');
        v_span := ROW(CASE WHEN v_span.to_at IS NULL THEN v_running.from_at ELSE v_span.from_at END, v_running.to_at, false);
    END IF;
    -- A job whose spec has ended can still be retried. The time after its span is now the new job's.
    UPDATE pgrelay.queue SET period.to_at = greatest(v_span.to_at, clock_timestamp())
    WHERE id = v_old.id AND resolution <> 'cancelled' AND node_id = pgrelay._this_node() AND (period).to_at IS NOT NULL;

    IF p_job.options ? 'catch_up' AND pgrelay._recurs(p_job) AND v_span.from_at IS NOT NULL
       AND (p_job.start_at < now()) IS NOT FALSE THEN
        p_job.run_at := least(p_job.run_at, pgrelay._offset_of(p_job) + pgrelay._next_run_in(
            p_job.spec, coalesce(v_span.to_at, v_span.from_at), p_job.timezone));
    END IF;
    UPDATE pgrelay.queue SET period = v_span, run_at = p_job.run_at WHERE id = p_job.id;
    RETURN p_job.run_at;
END
$$;
