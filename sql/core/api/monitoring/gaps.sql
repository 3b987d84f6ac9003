-- Showing and dismissing gaps: the view `coverage`, and the source of `missed` for periods.

CREATE OR REPLACE FUNCTION pgrelay._visible_coverage(p_job_id bigint) RETURNS TABLE (
    covered tstzmultirange, gaps tstzmultirange, dismissed tstzmultirange, uses_periods boolean,
    backfill tstzrange, backfill_left tstzrange)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off ROWS 1 AS $$
BEGIN
    RETURN QUERY
    SELECT pgrelay._span_range(j.period) - c.gaps - c.dismissed + c.earlier,
           CASE WHEN isempty(c.gaps) THEN c.gaps ELSE c.gaps * pgrelay._time_without_runs(j) END,
           c.dismissed, pgrelay._uses_periods(j), b.asked, b.remaining
    FROM pgrelay.queue AS j JOIN pgrelay._viewer() AS v ON v.sees_all OR pgrelay._owns(v.name, j.owner, j.by_admin)
    CROSS JOIN LATERAL (
        SELECT coalesce(range_agg(tstzrange(from_at, to_at)) FILTER (WHERE state = 'gap'), '{}'),
               coalesce(range_agg(tstzrange(from_at, to_at)) FILTER (WHERE state = 'dismissed'), '{}'),
               coalesce(range_agg(tstzrange(from_at, to_at)) FILTER (WHERE state = 'covered'), '{}')
        FROM pgrelay._coverage WHERE name = j.job_name) AS c (gaps, dismissed, earlier)
    LEFT JOIN LATERAL (
        SELECT tstzrange(pgrelay._from_micros((r.backfill ->> 'from_us')::bigint), upper(pgrelay._time_left_to(r))),
               pgrelay._time_left_to(r)
        FROM pgrelay.queue AS r WHERE r.job_id = j.id AND r.backfill IS NOT NULL AND r.resolution IS NULL
        LIMIT 1) AS b (asked, remaining) ON true
    WHERE j.id = p_job_id AND pgrelay._is_live_job(j) AND pgrelay._recurs(j);
END
$$;

CREATE OR REPLACE VIEW pgrelay.coverage AS
SELECT j.name, c.* FROM pgrelay.jobs AS j CROSS JOIN LATERAL pgrelay._visible_coverage(j.job_id) AS c;
COMMENT ON VIEW pgrelay.coverage IS
    'For each recurring job that the caller may see, the time that its successful runs have covered, and its gaps.';

CREATE OR REPLACE FUNCTION pgrelay.dismiss_gap(p_name text, p_period tstzrange) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._locked_job(p_name);
    v_part tstzrange;
BEGIN
    IF v_job.id IS NULL THEN
        SELECT * INTO v_job FROM pgrelay.queue
        WHERE id = (pgrelay._last_ended_job(p_name)).id AND pgrelay._ended_with_gaps(queue)
          AND pgrelay._caller_manages(owner, by_admin) FOR UPDATE;
        PERFORM pgrelay._require_home(v_job);
    END IF;
    IF v_job.id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    ELSIF p_period IS NULL THEN
        PERFORM pgrelay._reject('p_period is NULL', 'Give a tstzrange, or ''(,)'' for all of the job''s gaps.');
    ELSIF NOT isempty(p_period) THEN
        p_period := tstzrange(lower(p_period), upper(p_period));
    END IF;
    IF NOT EXISTS (SELECT FROM pgrelay._gaps(v_job, 1, p_period)) THEN
        RETURN false;
    END IF;
    FOR v_part IN SELECT unnest(pgrelay._time_without_runs(v_job) * tstzmultirange(p_period)) LOOP
        PERFORM pgrelay._split_coverage(p_name, v_part);
        UPDATE pgrelay._coverage SET state = 'dismissed', run_id = NULL
        WHERE name = p_name AND state = 'gap'
          AND to_at > coalesce(lower(v_part), '-infinity') AND to_at <= coalesce(upper(v_part), 'infinity');
    END LOOP;
    PERFORM pgrelay._record_change(
        v_job.id, 'dismissed', p_after := jsonb_build_object('from', lower(p_period), 'to', upper(p_period)));
    RETURN true;
END
$$;
COMMENT ON FUNCTION pgrelay.dismiss_gap IS
    'Accepts that a job''s gaps within this time will not be run. False if it had none there.';

-- The next step for a job's oldest gap.
CREATE OR REPLACE FUNCTION pgrelay._how_to_close_gap(p_job pgrelay.queue) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((
        SELECT format('No later run covers it, and pgrelay.dismiss_gap(%L, %L) accepts that. '
                      'Or remove the cause, then run SELECT pgrelay.%s;', p_job.job_name, g.period, coalesce(
                          'retry(' || pgrelay._run_to_retry_for(p_job.id, g.period, g.run_id) || ')',
                          format('backfill(%L, %L, %L, p_exact := true)', p_job.job_name, lower(g.period), upper(g.period))))
        FROM pgrelay._gaps(p_job, 1) AS g), 'A retry or a backfill has been started for it. This clears when that succeeds.');
END
$$;

-- A gap's failure, if that is still in the log and retrying it would run just this time.
CREATE OR REPLACE FUNCTION pgrelay._run_to_retry_for(p_job_id bigint, p_gap tstzrange, p_run_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT g.id FROM (SELECT * FROM pgrelay.log WHERE id = p_run_id LIMIT 1) AS g
            WHERE g.queue_id = p_job_id AND pgrelay._period_range(g.period) = p_gap);
END
$$;

-- It hops from name to name in the index of gaps. A period that has failed for good stays a problem while it is being
-- made up, or its alert would clear before the work was done.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_gaps(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    v_most_counted constant integer := 1000;
    v_name text := '';
    v_job pgrelay.queue;
    v_first record;
BEGIN
    LOOP
        SELECT name INTO v_name FROM pgrelay._coverage WHERE state = 'gap' AND name > v_name ORDER BY name LIMIT 1;
        EXIT WHEN NOT FOUND;
        SELECT * INTO v_job FROM pgrelay.queue WHERE job_name = v_name AND pgrelay._is_live_job(queue);
        IF NOT FOUND THEN
            v_job := pgrelay._last_ended_job(v_name);
            CONTINUE WHEN NOT pgrelay._ended_with_gaps(v_job);
        END IF;
        CONTINUE WHEN v_job.node_id <> pgrelay._this_node() OR v_job.owner <> p_owner;
        SELECT *, count(*) OVER () AS count INTO v_first FROM (
            SELECT from_at, to_at, since FROM pgrelay._coverage
            WHERE state = 'gap' AND name = v_name
              AND (run_id IS NOT NULL OR tstzrange(from_at, to_at) && (SELECT pgrelay._time_without_runs(v_job)))
            ORDER BY to_at LIMIT v_most_counted) AS oldest LIMIT 1;
        CONTINUE WHEN NOT FOUND OR NOT pgrelay._uses_periods(v_job);

        RETURN QUERY SELECT
            'missed', v_name, 'problem', v_first.since,
            CASE v_first.count
                WHEN 1 THEN format('The period of job "%s" from %s to %s has failed.', v_name, v_first.from_at, v_first.to_at)
                ELSE format('%s%s periods of job "%s" have failed; the first is from %s to %s.',
                            CASE v_first.count WHEN v_most_counted THEN 'At least ' END, v_first.count, v_name,
                            v_first.from_at, v_first.to_at) END,
            pgrelay._how_to_close_gap(v_job), pgrelay._owning_user(v_job.owner, v_job.by_admin), NULL, NULL, NULL;
    END LOOP;
END
$$;
