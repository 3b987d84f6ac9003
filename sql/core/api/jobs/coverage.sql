-- The record of what each recurring job has covered.
--
-- A job's own row holds its span: from the start of its first period to the end of its latest. Time within the span
-- is covered, and time outside it is not, except where a row of _coverage says otherwise:
--
--   gap        A run has taken this time and has not succeeded. Users see a gap once no run is at it or waits for it.
--   dismissed  A gap that will not be run.
--   covered    Time before the span, which a backfill has covered.
--
-- So a scheduled run that succeeds writes only its job's row, and no write grows with the number of gaps. Whoever
-- changes a job's rows here holds the lock on that job's row. policy/periods.py decides which time a run takes.

-- The rows of one name that overlap p_time.
CREATE OR REPLACE FUNCTION pgrelay._coverage_within(p_name text, p_time tstzrange) RETURNS SETOF pgrelay._coverage
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay._coverage AS c
    WHERE c.name = p_name AND c.to_at > coalesce(lower(p_time), '-infinity') AND tstzrange(c.from_at, c.to_at) && p_time
      -- Of the rows that end later than p_time, only the first can overlap it.
      AND c.to_at <= coalesce((SELECT later.to_at FROM pgrelay._coverage AS later
                               WHERE later.name = p_name AND later.to_at >= upper(p_time)
                               ORDER BY later.to_at LIMIT 1), 'infinity');
END;

CREATE OR REPLACE FUNCTION pgrelay._span_range(p_span pgrelay._period) RETURNS tstzmultirange
LANGUAGE sql IMMUTABLE
RETURN tstzmultirange(coalesce(pgrelay._period_range(p_span), 'empty'));

-- The parts of p_time that are outside the span, and of which no row says anything.
CREATE OR REPLACE FUNCTION pgrelay._untouched(p_name text, p_span pgrelay._period, p_time tstzrange) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_outside tstzmultirange := tstzmultirange(p_time) - pgrelay._span_range(p_span);
BEGIN
    RETURN v_outside - (SELECT coalesce(range_agg(tstzrange(c.from_at, c.to_at)), '{}')
                        FROM unnest(v_outside) AS part, pgrelay._coverage_within(p_name, part) AS c);
END
$$;

-- pgspot: PS005 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._add_coverage(
    p_name text, p_from timestamptz, p_to timestamptz, p_state text, p_run_id bigint DEFAULT NULL,
    p_since timestamptz DEFAULT clock_timestamp()) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    INSERT INTO pgrelay._coverage VALUES (
        pg_catalog.concat(extract(epoch FROM p_to), ' ', p_name), p_name, p_from, p_to, p_state, p_since, p_run_id);
END
$$;

-- Splits the rows that cross an end of p_time, so that each row is inside it or outside.
CREATE OR REPLACE FUNCTION pgrelay._split_coverage(p_name text, p_time tstzrange) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_at timestamptz;
    v_row pgrelay._coverage;
BEGIN
    FOREACH v_at IN ARRAY ARRAY[lower(p_time), upper(p_time)] LOOP
        SELECT * INTO v_row FROM pgrelay._coverage WHERE name = p_name AND to_at > v_at ORDER BY to_at LIMIT 1;
        IF v_row.from_at < v_at THEN
            UPDATE pgrelay._coverage SET from_at = v_at WHERE key = v_row.key;
            PERFORM pgrelay._add_coverage(p_name, v_row.from_at, v_at, v_row.state, v_row.run_id, v_row.since);
        END IF;
    END LOOP;
END
$$;

-- Records how a run of job p_job_id stands with its period: 'covered', or else 'gap'. It comes before the run moves
-- the span. The job may have been withdrawn meanwhile, and its name registered again.
CREATE OR REPLACE FUNCTION pgrelay._record_period(
    p_job_id bigint, p_name text, p_time tstzrange, p_state text, p_run_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_holder pgrelay._past_job := pgrelay._latest_holder(p_name);
    v_from timestamptz;
BEGIN
    IF EXISTS (SELECT FROM pgrelay.queue
               WHERE id = p_job_id AND pgrelay._owning_user(owner, by_admin) IS DISTINCT FROM v_holder.owning_user) THEN
        RETURN;
    END IF;
    PERFORM pgrelay._split_coverage(p_name, p_time);
    IF p_state = 'gap' THEN
        UPDATE pgrelay._coverage
        SET state = 'gap', run_id = coalesce(p_run_id, run_id),
            since = CASE WHEN state = 'gap' AND run_id IS NOT NULL THEN since ELSE clock_timestamp() END
        WHERE name = p_name AND to_at > lower(p_time) AND to_at <= upper(p_time) AND state <> 'covered';
        PERFORM pgrelay._add_coverage(p_name, lower(part), upper(part), 'gap', p_run_id)
        FROM unnest(pgrelay._untouched(p_name, v_holder.span, p_time)) AS part;
        RETURN;
    END IF;
    DELETE FROM pgrelay._coverage WHERE name = p_name AND to_at > lower(p_time) AND to_at <= upper(p_time);
    IF lower(p_time) < (v_holder.span).from_at THEN
        -- A backfill leaves one row, however many periods it has.
        DELETE FROM pgrelay._coverage WHERE name = p_name AND to_at = lower(p_time) AND state = 'covered'
        RETURNING from_at INTO v_from;
        PERFORM pgrelay._add_coverage(
            p_name, coalesce(v_from, lower(p_time)), least(upper(p_time), (v_holder.span).from_at), 'covered');
    END IF;
END
$$;

-- The zone that the job's runs will be given.
CREATE OR REPLACE FUNCTION pgrelay._zone_of_job(p_job pgrelay.queue) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(p_job.timezone, (SELECT timezone FROM pgrelay.processor ORDER BY backend_started_at DESC LIMIT 1),
                current_setting('TimeZone'));

-- Where a job's first period starts, also before it has run. NULL if it does not recur.
CREATE OR REPLACE FUNCTION pgrelay._first_period_at(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (p_job.period).to_at IS NOT NULL THEN
        RETURN (p_job.period).from_at;
    ELSIF NOT pgrelay._recurs(p_job) THEN
        RETURN NULL;
    END IF;
    RETURN (pgrelay._ask(
        'first_period', p_job.spec, pgrelay._instant(coalesce((p_job.period).from_at, p_job.created_at)),
        coalesce(pgrelay._instant(p_job.start_at), ''), pgrelay._zone_of_job(p_job)))[1];
END
$$;

-- The periods of a workflow's runs that are in progress, or wait for room.
CREATE OR REPLACE FUNCTION pgrelay._periods_of_workflow_runs(p_job_id bigint) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(range_agg(pgrelay._period_range(period)), '{}') FROM pgrelay.queue WHERE workflow_id = p_job_id);
END
$$;

-- The time that a retry or a backfill is still to run for.
CREATE OR REPLACE FUNCTION pgrelay._time_left_to(p_run pgrelay.queue) RETURNS tstzrange
LANGUAGE sql STABLE
RETURN CASE WHEN (p_run.period).is_fixed THEN tstzrange((p_run.period).from_at, coalesce(
    pgrelay._from_micros((p_run.backfill ->> 'to_us')::bigint), (p_run.period).to_at)) END;

-- All time but that which the job's runs are at, or wait for.
CREATE OR REPLACE FUNCTION pgrelay._time_without_runs(p_job pgrelay.queue) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN '{(,)}'::tstzmultirange - pgrelay._periods_of_workflow_runs(p_job.id) - (
        SELECT coalesce(range_agg(taken), '{}') FROM (
            SELECT pgrelay._time_left_to(r) FROM pgrelay.queue AS r WHERE r.job_id = p_job.id AND r.resolution IS NULL
            UNION ALL
            SELECT pgrelay._period_range(l.period) FROM pgrelay.lease AS l WHERE l.job_name = p_job.job_name
        ) AS runs (taken));
END
$$;

-- The job's oldest gaps within p_time, one row for each period that failed. A NULL p_limit means all of them.
CREATE OR REPLACE FUNCTION pgrelay._gaps(p_job pgrelay.queue, p_limit integer, p_time tstzrange DEFAULT '(,)')
RETURNS TABLE (period tstzrange, since timestamptz, run_id bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    v_part tstzrange;
    v_count integer;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrelay._coverage WHERE name = p_job.job_name AND state = 'gap') THEN
        RETURN;  -- Without reading the job's waiting runs, which may be many.
    END IF;
    FOR v_part IN SELECT unnest(pgrelay._time_without_runs(p_job) * tstzmultirange(p_time)) LOOP
        RETURN QUERY SELECT tstzrange(c.from_at, c.to_at) * v_part, c.since, c.run_id
        FROM pgrelay._coverage_within(p_job.job_name, v_part) AS c WHERE c.state = 'gap' ORDER BY c.to_at LIMIT p_limit;
        GET DIAGNOSTICS v_count = ROW_COUNT;
        p_limit := p_limit - v_count;
        EXIT WHEN p_limit = 0;
    END LOOP;
END
$$;

-- Whether a job has come to the end of its spec with gaps left. It is then kept, and `missed`, until they are closed.
CREATE OR REPLACE FUNCTION pgrelay._ended_with_gaps(p_job pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN CASE WHEN p_job.resolution IN ('done', 'failed')
                 AND EXISTS (SELECT FROM pgrelay._coverage WHERE name = p_job.job_name AND state = 'gap')
                THEN (pgrelay._latest_holder(p_job.job_name)).job_id = p_job.id AND pgrelay._uses_periods(p_job)
                ELSE false END;
END
$$;

-- The parts of p_time that a run could take: those that are not covered, or with p_again all. Time after the span
-- counts only if p_time joins on to the span, since the schedule is yet to cover what lies between.
CREATE OR REPLACE FUNCTION pgrelay._open_parts(p_job pgrelay.queue, p_time tstzrange, p_again boolean) RETURNS SETOF tstzrange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_busy tstzmultirange := pgrelay._periods_of_workflow_runs(p_job.id);
BEGIN
    IF lower(p_time) > (p_job.period).to_at THEN
        RETURN;
    ELSIF p_again THEN
        RETURN QUERY SELECT unnest(tstzmultirange(p_time) - v_busy);
    ELSE
        RETURN QUERY
        SELECT unnest(pgrelay._untouched(p_job.job_name, p_job.period, p_time) - v_busy)
        UNION ALL
        SELECT unnest(tstzmultirange(tstzrange(c.from_at, c.to_at) * p_time) - v_busy)
        FROM pgrelay._coverage_within(p_job.job_name, p_time) AS c WHERE c.state <> 'covered';
    END IF;
END
$$;

-- The periods, of those that overlap p_time, that no new run may take unasked. See sql/workflow/api/gaps.sql.
CREATE OR REPLACE FUNCTION pgrelay._half_done_time(p_job pgrelay.queue, p_time tstzrange) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_job.channel <> 'pg_relay.workflow' THEN
        RETURN '{}';
    END IF;
    RETURN (SELECT coalesce(range_agg(period), '{}') FROM pgrelay._half_done_runs(p_job, p_time));
END
$$;

-- The first of _open_parts() that a new run may take. It asks up to one row's end at a time, so as not to read all
-- the gaps after it.
CREATE OR REPLACE FUNCTION pgrelay._first_open_part(p_job pgrelay.queue, p_time tstzrange, p_again boolean) RETURNS tstzrange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_from timestamptz := lower(p_time);
    v_to timestamptz;
    v_first tstzrange;
BEGIN
    WHILE v_first IS NULL AND v_from < upper(p_time) LOOP
        v_to := least(upper(p_time), (SELECT to_at FROM pgrelay._coverage
                                      WHERE name = p_job.job_name AND to_at > v_from AND NOT p_again ORDER BY to_at LIMIT 1));
        SELECT fresh INTO v_first FROM pgrelay._open_parts(p_job, tstzrange(v_from, v_to), p_again) AS part, unnest(
            tstzmultirange(part) - CASE WHEN p_again THEN '{}' ELSE pgrelay._half_done_time(p_job, part) END) AS fresh
        ORDER BY fresh LIMIT 1;
        v_from := v_to;
    END LOOP;
    RETURN v_first;
END
$$;

-- The time that a retry, a backfill or a manual run would take if it started now, unless that is to be the job's next.
CREATE OR REPLACE FUNCTION pgrelay._open_time_for(p_run pgrelay.queue, p_job pgrelay.queue) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_time tstzrange;
BEGIN
    IF p_run.job_id IS NOT NULL AND (p_run.period).is_fixed THEN
        v_time := pgrelay._first_open_part(p_job, pgrelay._time_left_to(p_run), p_run.backfill @> '{"again": true}' IS TRUE);
    ELSIF p_job.options ? 'catch_up' THEN
        -- A retry with no period of its own, as of a rule's last run, is for the period that ends at its occurrence.
        SELECT g.period INTO v_time FROM pgrelay._gaps(p_job, CASE WHEN p_run.scheduled_for IS NULL THEN 1 END) AS g
        WHERE p_run.scheduled_for IS NULL OR upper(g.period) = p_run.scheduled_for;
    END IF;
    RETURN pgrelay._period_to_micros(ROW(lower(v_time), upper(v_time), true));
END
$$;

-- Whether nothing is left to do for p_time: all of it has been covered or dismissed. False for an unknown name.
CREATE OR REPLACE FUNCTION pgrelay._has_covered(p_name text, p_time tstzrange) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM pgrelay._coverage_within(p_name, p_time) AS c WHERE c.state = 'gap')
        AND isempty(pgrelay._untouched(p_name, (pgrelay._latest_holder(p_name)).span, p_time));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.covered(p_name text, p_period tstzrange) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (pgrelay._latest_holder(p_name)).name IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    -- A period leaves out its last instant, so '[a, b]' asks no more than '[a, b)'.
    RETURN isempty(p_period) OR pgrelay._has_covered(p_name, tstzrange(lower(p_period), upper(p_period)));
END
$$;
COMMENT ON FUNCTION pgrelay.covered IS
    'Whether a job''s successful runs have covered all of this time, apart from gaps that were dismissed.';
