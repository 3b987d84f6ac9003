-- The source of `missed` for periods. A fixed period that failed is left behind, because no later run covers it. It
-- has a row in _missed_period until retries or backfills have covered all of it, or dismiss_gap() has.

-- Takes some time out of a job's missed periods, and returns how many of them it touched.
CREATE OR REPLACE FUNCTION pgrelay._cover_missed(p_job_id bigint, p_time tstzrange) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_from timestamptz := coalesce(lower(p_time), '-infinity');
    -- Periods that end after p_time can hold part of it too. Only a backfill under another spec makes two overlap,
    -- so the next few are enough, however many are missed.
    v_to timestamptz := coalesce((
        SELECT to_at FROM pgrelay._missed_period WHERE job_id = p_job_id AND to_at > upper(p_time)
        ORDER BY to_at OFFSET 10 LIMIT 1), 'infinity');
    v_covered bigint;
    v_shortened bigint;
BEGIN
    DELETE FROM pgrelay._missed_period WHERE job_id = p_job_id AND to_at BETWEEN v_from AND v_to AND uncovered <@ p_time;
    GET DIAGNOSTICS v_covered = ROW_COUNT;
    UPDATE pgrelay._missed_period SET uncovered = uncovered - tstzmultirange(p_time)
    WHERE job_id = p_job_id AND to_at BETWEEN v_from AND v_to AND uncovered && p_time;
    GET DIAGNOSTICS v_shortened = ROW_COUNT;
    RETURN v_covered + v_shortened;
END
$$;

-- A trigger, so that a node also follows the audit rows that other nodes send it, and is ready to adopt their jobs.
CREATE OR REPLACE FUNCTION pgrelay._note_fixed_period() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_from timestamptz := (NEW.period).from_at;
    v_to timestamptz := (NEW.period).to_at;
BEGIN
    IF NEW.status = 'ok' THEN
        PERFORM pgrelay._cover_missed(NEW.queue_id, tstzrange(v_from, v_to));
    ELSIF NEW.status IN ('error', 'cancelled') THEN
        INSERT INTO pgrelay._missed_period
        SELECT NEW.queue_id, v_to, v_from, rest.uncovered, NEW.finished_at, NEW.id FROM (
            SELECT tstzmultirange(tstzrange(v_from, v_to))
                   - coalesce(range_agg(tstzrange((g.period).from_at, (g.period).to_at)), '{}')
            FROM pgrelay.log AS g
            WHERE (g.status, g.queue_id) = ('ok', NEW.queue_id) AND (g.period).to_at BETWEEN v_from AND v_to
              AND g.job_name IS NOT NULL AND (g.period).is_fixed) AS rest (uncovered)
        WHERE NOT isempty(rest.uncovered)
        ON CONFLICT (job_id, to_at, from_at) DO UPDATE SET run_id = excluded.run_id;
    END IF;
    RETURN NULL;
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger
                   WHERE tgrelid = 'pgrelay.log'::regclass AND tgname = 'note_fixed_period') THEN
        CREATE TRIGGER note_fixed_period AFTER INSERT ON pgrelay.log
        FOR EACH ROW WHEN ((NEW.period).is_fixed AND NEW.job_name IS NOT NULL)
        EXECUTE FUNCTION pgrelay._note_fixed_period();
        ALTER TABLE pgrelay.log ENABLE ALWAYS TRIGGER note_fixed_period;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.dismiss_gap(p_name text, p_period tstzrange) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job_id bigint := pgrelay._job_id(p_name);
BEGIN
    IF p_period IS NULL THEN
        PERFORM pgrelay._reject('p_period is NULL', 'Give a tstzrange, or ''(,)'' for all of the job''s missed periods.');
    ELSIF isempty(p_period) OR pgrelay._cover_missed(v_job_id, p_period) = 0 THEN
        RETURN false;
    END IF;
    PERFORM pgrelay._record_change(
        v_job_id, 'dismissed', p_after := jsonb_build_object('from', lower(p_period), 'to', upper(p_period)));
    RETURN true;
END
$$;
COMMENT ON FUNCTION pgrelay.dismiss_gap IS
    'Accepts that a job''s missed periods within this time will not be run. False if it had none there.';

-- The earliest missed period of each job that has any. It hops from job to job in the primary key.
CREATE OR REPLACE FUNCTION pgrelay._first_missed_periods() RETURNS SETOF pgrelay._missed_period
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_first pgrelay._missed_period;
BEGIN
    LOOP
        SELECT * INTO v_first FROM pgrelay._missed_period WHERE job_id > coalesce(v_first.job_id, 0)
        ORDER BY job_id, to_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT v_first;
    END LOOP;
END
$$;

-- Forgets up to p_limit missed periods of each job that has been purged, and returns how many.
CREATE OR REPLACE FUNCTION pgrelay._purge_missed_periods(p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay._missed_period WHERE ctid = ANY (ARRAY(
            SELECT m.ctid FROM pgrelay._first_missed_periods() AS f CROSS JOIN LATERAL (
                SELECT ctid FROM pgrelay._missed_period
                WHERE job_id = f.job_id AND NOT EXISTS (SELECT FROM pgrelay.queue WHERE id = f.job_id)
                LIMIT p_limit FOR UPDATE SKIP LOCKED) AS m))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_missed_periods(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_most_counted constant integer := 1000;
BEGIN
    RETURN QUERY
    SELECT 'missed', j.job_name, pgrelay._severity_of_failure(j, m.since), m.since, said.message,
           format('No later run covers it, and pgrelay.dismiss_gap(%L, %L) accepts that. '
                  'Or remove the cause, then run SELECT pgrelay.retry(%s);', j.job_name, tstzrange(m.from_at, m.to_at), m.run_id),
           pgrelay._owning_user(j.owner, j.by_admin), NULL, NULL, NULL
    FROM pgrelay._first_missed_periods() AS m JOIN pgrelay.queue AS j ON j.id = ANY (ARRAY[m.job_id])
    CROSS JOIN LATERAL (
        SELECT CASE count(*)
            WHEN 1 THEN format('The period of job "%s" that ends at %s has failed.', j.job_name, m.to_at)
            ELSE format('%s%s periods of job "%s" have failed; the first ends at %s.',
                        CASE count(*) WHEN v_most_counted THEN 'At least ' END, count(*), j.job_name, m.to_at) END
        FROM (SELECT FROM pgrelay._missed_period WHERE job_id = m.job_id LIMIT v_most_counted) AS periods
    ) AS said (message)
    WHERE pgrelay._is_live_job(j) AND j.node_id = pgrelay._this_node() AND (p_owner IS NULL OR j.owner = p_owner);
END
$$;
