-- Freezes: times, booked ahead, in which the jobs that match a pattern start nothing.

-- Releases up to p_limit rows of each freeze that has since been changed or dropped, and returns how many. Processors
-- call it too, for a change that was made on another node, or while a claim was holding a row.
CREATE OR REPLACE FUNCTION pgrelay._review_frozen_rows(p_limit integer) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_key text := 'freeze ';
    v_ids bigint[] := '{}';
BEGIN
    LOOP
        SELECT pgrelay._hold_key(q) INTO v_key FROM pgrelay.queue AS q
        WHERE q.hold IS NOT NULL AND pgrelay._hold_key(q) COLLATE "C" > v_key ORDER BY pgrelay._hold_key(q) COLLATE "C" LIMIT 1;
        EXIT WHEN starts_with(v_key, 'freeze ') IS NOT TRUE;
        CONTINUE WHEN EXISTS (SELECT FROM pgrelay._freeze WHERE 'freeze ' || version::text = v_key);
        v_ids := v_ids || ARRAY(
            SELECT q.id FROM pgrelay.queue AS q
            WHERE q.hold IS NOT NULL AND pgrelay._hold_key(q) COLLATE "C" = v_key
              AND q.node_id IS NOT DISTINCT FROM (SELECT pgrelay._this_node())
            LIMIT p_limit FOR UPDATE SKIP LOCKED);
    END LOOP;
    PERFORM pgrelay._release(v_ids), pgrelay._wake() WHERE v_ids <> '{}';
    RETURN cardinality(v_ids);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.add_freeze(p_name text, p_during tstzrange, p_jobs text DEFAULT '%') RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_from timestamptz := coalesce(lower(p_during), '-infinity');
    v_to timestamptz := coalesce(upper(p_during), 'infinity');
    v_jobs text := coalesce(p_jobs, '%');
    v_like text;
BEGIN
    PERFORM pgrelay._check_name('the freeze''s name', p_name), pgrelay._check_name('p_jobs', v_jobs);
    IF isempty(p_during) IS NOT FALSE OR v_from = v_to THEN
        PERFORM pgrelay._reject('p_during holds no time', 'For example: tstzrange(now(), now() + interval ''2 days'').');
    END IF;
    PERFORM pgrelay._check_instant('the start of p_during', nullif(v_from, '-infinity')),
            pgrelay._check_instant('the end of p_during', nullif(v_to, 'infinity')), pgrelay._tell_apply('freeze', p_name);
    IF EXISTS (SELECT FROM pgrelay._freeze WHERE (name, from_at, to_at, jobs) = (p_name, v_from, v_to, v_jobs)) THEN
        RETURN;
    END IF;
    v_like := pgrelay._as_like(v_jobs);
    IF v_to <= now() THEN
        RAISE WARNING 'freeze "%" is over already', p_name USING HINT = 'Give it a later end, or drop it.';
    ELSIF upper_inc(p_during) AND isfinite(v_to) AND v_to = date_trunc('day', v_to) THEN
        RAISE WARNING 'freeze "%" ends when % begins', p_name, v_to::date
            USING HINT = 'To include that day, end the range at the next one.';
    END IF;
    IF v_jobs <> '%' AND NOT EXISTS (SELECT FROM pgrelay.queue AS j WHERE pgrelay._is_live_job(j) AND j.job_name LIKE v_like) THEN
        RAISE WARNING 'p_jobs "%" matches no job yet', v_jobs
            USING HINT = '* is any text, and ? one character. Case counts, and a freeze has one pattern.';
    END IF;
    INSERT INTO pgrelay._freeze (name, from_at, to_at, jobs, jobs_like) VALUES (p_name, v_from, v_to, v_jobs, v_like)
    ON CONFLICT (name) DO UPDATE SET from_at = excluded.from_at, to_at = excluded.to_at, jobs = excluded.jobs,
                                     jobs_like = excluded.jobs_like, version = excluded.version;
    PERFORM pgrelay._review_frozen_rows(1000);
END
$$;
COMMENT ON FUNCTION pgrelay.add_freeze IS
    'Books a time in which matching jobs start nothing, or updates the freeze with that name.';

CREATE OR REPLACE FUNCTION pgrelay.drop_freeze(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pgrelay._freeze WHERE name = p_name;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('there is no freeze "%s"', left(p_name, 200)),
            HINT = coalesce((SELECT format('Did you mean "%s"?', name) FROM pgrelay._freeze
                             WHERE pgrelay._looks_like(name, p_name) LIMIT 1), 'See the view pgrelay.freezes.');
    END IF;
    PERFORM pgrelay._review_frozen_rows(1000);
END
$$;
COMMENT ON FUNCTION pgrelay.drop_freeze IS 'Removes a freeze. What it has held goes on at each job''s next occurrence.';

CREATE OR REPLACE VIEW pgrelay.freezes AS
SELECT name, tstzrange(nullif(from_at, '-infinity'), nullif(to_at, 'infinity')) AS during, jobs,
       CASE WHEN to_at <= statement_timestamp() THEN 'over' WHEN from_at <= statement_timestamp() THEN 'in force'
            ELSE 'booked' END AS state
FROM pgrelay._freeze;
COMMENT ON VIEW pgrelay.freezes IS 'Every freeze: booked, in force or over.';

-- A user is shown those that match a job of its own.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_freezes(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT 'paused', f.name::text, 'warning', nullif(f.from_at, '-infinity'),
           concat(format('Freeze "%s" holds ', f.name), coalesce('the jobs that match "' || nullif(f.jobs, '%') || '"', 'every job'),
                  ' for another ' || pgrelay._spell_duration(nullif(f.to_at, 'infinity') - statement_timestamp()), '.'),
           format('To end it now, run SELECT pgrelay.drop_freeze(%L);', f.name), p_owner, NULL, NULL, NULL
    FROM pgrelay._freeze AS f
    WHERE f.to_at > statement_timestamp() AND f.from_at <= statement_timestamp() AND (p_owner IS NULL OR EXISTS (
        SELECT FROM pgrelay.queue AS j
        WHERE pgrelay._is_live_job(j) AND pgrelay._owns(p_owner, j.owner, j.by_admin) AND j.job_name LIKE f.jobs_like));
END
$$;
