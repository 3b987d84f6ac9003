-- Entries, and the totals that each job of the model has added up for its periods.
CREATE SCHEMA ledger;
CREATE TABLE ledger.entry (at timestamptz NOT NULL);
CREATE INDEX ON ledger.entry (at);
CREATE TABLE ledger.total (name text, period tstzrange, entries bigint);
CREATE TABLE ledger.job (name text PRIMARY KEY, registered_at timestamptz);
CREATE TABLE ledger.setting (failure_share float8, run_seconds float8);
CREATE TABLE ledger.violation (words text PRIMARY KEY);
GRANT USAGE ON SCHEMA ledger TO pgrelay;
GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA ledger TO pgrelay;

-- For backfills of the time before the jobs were registered.
INSERT INTO ledger.entry SELECT generate_series(now() - interval '1 minute', now(), '0.07 seconds');

CREATE FUNCTION ledger.fail_at_times() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF mod(abs(hashtext(current_setting('pgrelay.run_id'))::bigint), 100) < (SELECT 100 * failure_share FROM ledger.setting) THEN
        RAISE SQLSTATE 'WT001' USING MESSAGE = 'failing on purpose';
    END IF;
END
$$;

CREATE FUNCTION ledger.roll_up(p_period tstzrange) RETURNS void LANGUAGE sql AS $$
    INSERT INTO ledger.total SELECT current_setting('pgrelay.job_name'), p_period, count(*) FROM ledger.entry
    WHERE at >= lower(p_period) AND at < upper(p_period);
    SELECT pg_sleep(run_seconds), ledger.fail_at_times() FROM ledger.setting;
$$;

-- What is wrong at this instant. It reads one snapshot, so it holds while runs are in progress.
CREATE VIEW ledger.wrong AS
SELECT j.name || ': ' || w.words AS words
FROM ledger.job AS j JOIN pgrelay.coverage AS c ON c.name = j.name
CROSS JOIN LATERAL (
    SELECT coalesce(range_agg(period), '{}'), coalesce(sum(upper(period) - lower(period)), '0'), coalesce(sum(entries), 0)
    FROM ledger.total WHERE name = j.name) AS t (periods, length, entries)
CROSS JOIN LATERAL (
    SELECT coalesce(range_agg(tstzrange((period).from_at, (period).to_at)), '{}') FROM (
        SELECT period FROM pgrelay.lease WHERE job_name = j.name
        UNION ALL
        SELECT r.period FROM pgrelay.queue AS r LEFT JOIN pgrelay.queue AS its ON its.id = r.job_id
        WHERE coalesce(its.job_name, r.options ->> 'name') = j.name AND r.resolution IS NULL AND (r.period).is_fixed
    ) AS run WHERE (period).to_at IS NOT NULL) AS runs (periods)
CROSS JOIN LATERAL (VALUES
    ('some time is counted twice',
     t.length <> (SELECT coalesce(sum(upper(part) - lower(part)), '0') FROM unnest(t.periods) AS part)),
    ('its total is not the count of the entries in its periods',
     t.entries <> (SELECT count(*) FROM ledger.entry WHERE at <@ t.periods)),
    ('time is covered that no run has counted', NOT c.covered <@ t.periods),
    ('time was counted, and is neither covered nor running', NOT t.periods <@ c.covered + runs.periods),
    ('time was counted, and is a gap', c.gaps && t.periods),
    ('time was passed over, and is no gap',
     NOT tstzrange(j.registered_at, greatest(j.registered_at, upper(c.covered + c.gaps)))
         <@ c.covered + c.gaps + runs.periods + multirange(coalesce(c.backfill_left, 'empty')))
) AS w (words, is_wrong)
WHERE w.is_wrong;
