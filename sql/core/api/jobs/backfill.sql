-- Running a job for past time. One row steps through the whole backfill, so that the claim has no long line to read past.

-- What backfill() would do: how many runs, the time that it is asked for, and the parts of that which it would run.
-- `resumes` are those of the runs that a workflow has half done, which are resumed and not started afresh.
CREATE OR REPLACE FUNCTION pgrelay._plan_backfill(
    p_name text, p_from timestamptz, p_to timestamptz, p_again boolean, p_exact boolean,
    OUT runs bigint, OUT asked tstzrange, OUT parts tstzmultirange, OUT left_out interval, OUT resumes bigint[])
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._locked_job(p_name);
    v_zone text := pgrelay._zone_of_job(v_job);
    v_until timestamptz := CASE WHEN p_exact THEN coalesce(p_to, now()) ELSE p_to END;
    v_whole timestamptz[];
    v_fresh tstzmultirange;
    v_edges text;
BEGIN
    IF v_job.id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    ELSIF coalesce((pgrelay._spec_facts(v_job.spec)).form, 'manual') = 'manual' THEN
        PERFORM pgrelay._reject(format('job "%s" does not recur, so it has no occurrences to backfill', p_name),
                                'To run it again, use pgrelay.run_job_now().');
    ELSIF (p_from <= v_until) IS NOT TRUE THEN
        PERFORM pgrelay._reject(format('cannot backfill from %L to %L', p_from, v_until),
                                'Give two instants, the earlier one first.');
    ELSIF v_until > clock_timestamp() THEN
        PERFORM pgrelay._reject(format('p_to %L is still to come', p_to), 'Give a time no later than now().');
    ELSIF EXISTS (SELECT FROM pgrelay.queue WHERE job_id = v_job.id AND backfill IS NOT NULL AND resolution IS NULL) THEN
        RAISE object_in_use USING MESSAGE = format('job "%s" is being backfilled already', p_name),
            HINT = 'Wait for that to end, or call pgrelay.cancel_backfill().';
    END IF;
    PERFORM pgrelay._check_instant('p_from', p_from);

    v_whole := pgrelay._ask('whole_periods', v_job.spec, pgrelay._instant(p_from), pgrelay._instant(v_until), v_zone);
    asked := CASE WHEN p_exact THEN tstzrange(p_from, coalesce(p_to, v_whole[2], p_from))
                  ELSE tstzrange(coalesce(v_whole[1], p_from), coalesce(v_whole[2], p_from)) END;
    IF isempty(asked) THEN
        SELECT 0, '{}', '0' INTO runs, parts, left_out;
        RETURN;
    END IF;
    SELECT range_agg(part), (upper(asked) - lower(asked)) - sum(upper(part) - lower(part))
    INTO parts, left_out FROM pgrelay._open_parts(pgrelay._with_span(v_job), asked, p_again IS TRUE) AS part;
    IF parts IS NULL AND lower(asked) > ((pgrelay._with_span(v_job)).period).to_at THEN
        PERFORM pgrelay._reject(
            format('the schedule of job "%s" has yet to reach %s, and will cover that time', p_name, lower(asked)),
            format('To run it sooner, backfill from %L.', ((pgrelay._with_span(v_job)).period).to_at));
    ELSIF parts IS NULL THEN
        PERFORM pgrelay._reject(
            format('job "%s" has covered all of the time from %s to %s, or is running it', p_name, lower(asked), upper(asked)),
            'To do that work a second time, add p_again := true, or --again.');
    END IF;
    v_fresh := parts;
    IF v_job.channel = 'pg_relay.workflow' AND p_again IS NOT TRUE THEN
        SELECT array_agg(r.run_id ORDER BY r.period), parts - coalesce(range_agg(r.period), '{}') INTO resumes, v_fresh
        FROM pgrelay._runs_to_resume(v_job, parts) AS r;
    END IF;
    SELECT string_agg(pgrelay._to_micros(lower(part)) || ' ' || pgrelay._to_micros(upper(part)), ' ') INTO v_edges
    FROM unnest(v_fresh) AS part;
    runs := coalesce(cardinality(resumes), 0);
    IF v_edges IS NOT NULL THEN
        runs := runs + (pgrelay._ask('count_periods', v_job.spec, pgrelay._instant(lower(asked)), v_edges, v_zone))[1]::bigint;
    END IF;
    left_out := justify_hours(left_out);
END
$$;

-- A job that has not run yet is given an empty span, where its first period will start.
CREATE OR REPLACE FUNCTION pgrelay._with_span(p_job pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (p_job.period).to_at IS NULL THEN
        p_job.period := (SELECT ROW(at, at, false)::pgrelay._period FROM pgrelay._first_period_at(p_job) AS at);
    END IF;
    RETURN p_job;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.backfill(
    p_name text, p_from timestamptz, p_to timestamptz, p_again boolean DEFAULT false, p_exact boolean DEFAULT false
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_plan record := pgrelay._plan_backfill(p_name, p_from, p_to, p_again, p_exact);
    v_job pgrelay.queue := pgrelay._with_span(pgrelay._locked_job(p_name));
    v_from timestamptz := lower(v_plan.asked);
    v_to timestamptz := upper(v_plan.parts);
    v_id bigint;
BEGIN
    IF v_plan.runs = 0 THEN
        RETURN 0;
    ELSIF v_plan.left_out > '0' THEN
        RAISE NOTICE 'left out % that job "%" has covered, or is running', pgrelay._spell_duration(v_plan.left_out), p_name
            USING HINT = 'p_again := true does that work a second time.';
    END IF;
    IF v_plan.resumes IS NOT NULL THEN
        PERFORM pgrelay.retry_workflow(run_id) FROM unnest(v_plan.resumes) AS run_id;
        RAISE NOTICE 'resumed % of the failed runs of workflow "%", so that no step which succeeded is repeated',
            cardinality(v_plan.resumes), p_name USING HINT = 'They go on even if the backfill is paused or cancelled.';
    END IF;
    UPDATE pgrelay.queue SET period = v_job.period WHERE id = v_job.id;
    v_id := pgrelay._add_run(v_job.id, clock_timestamp(), 1, v_to, p_period := ROW(lower(v_plan.parts), v_to, true));
    -- An occurrence may have been sent before, so a backfill's messages are named after its own row.
    UPDATE pgrelay.queue SET message_prefix = id || '.' || pgrelay._to_micros(created_at), backfill = jsonb_build_object(
        'spec', v_job.spec, 'zone', pgrelay._zone_of_job(v_job), 'from_us', pgrelay._to_micros(v_from),
        'to_us', pgrelay._to_micros(v_to), 'again', p_again IS TRUE, 'exact', true)
    WHERE id = v_id;
    PERFORM pgrelay._record_change(v_job.id, 'backfilled', p_after := jsonb_build_object(
        'from', v_from, 'to', upper(v_plan.asked)) || CASE WHEN p_again THEN '{"again": true}' ELSE '{}' END::jsonb);
    RETURN v_plan.runs;
END
$$;
COMMENT ON FUNCTION pgrelay.backfill IS
    'Runs what a job has not covered of the periods that end after p_from and by p_to, oldest first. Returns how many '
    'runs that is. p_again runs covered time too. p_exact takes p_from and p_to as the edges of the time.';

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

-- People expect p_catch_up to run the time since p_start_at, and it starts only at registration.
CREATE OR REPLACE FUNCTION pgrelay._remark_on_past_start(p_job_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := (SELECT j FROM pgrelay.queue AS j WHERE j.id = p_job_id);
    v_first_at timestamptz := CASE WHEN v_job.start_at < now() THEN pgrelay._first_period_at(v_job) END;
BEGIN
    IF v_job.start_at < v_first_at THEN
        RAISE NOTICE 'job "%" catches up only from %, although p_start_at is earlier', v_job.job_name, v_first_at
            USING HINT = format('To run the time before that: SELECT pgrelay.backfill(%L, %L, %L);',
                                v_job.job_name, v_job.start_at, v_first_at);
    END IF;
END
$$;
