-- The source of large_log.

-- The bytes that the audit log has gained in a second since p_from, with its indexes. Counting would read millions of
-- rows, and the table's size includes space that is free. So for each node it takes the ids that were drawn, and
-- looks at 20 even stretches of them to see how many have a row, and how large.
CREATE OR REPLACE FUNCTION pgrelay._log_growth(p_from timestamptz) RETURNS float8
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_node_ids constant bigint := 1000000000000000;
    v_row_bytes constant integer := 270;  -- Of an event's success, measured over 300,000.
    v_stretches constant integer := 20;
    v_stretch constant integer := 50;
BEGIN
    RETURN (
        WITH oldest AS MATERIALIZED (
            SELECT g.id / v_node_ids AS node_id, percentile_disc(0.5) WITHIN GROUP (ORDER BY g.id) AS id,
                   min(g.finished_at) AS finished_at
            FROM (SELECT id, finished_at FROM pgrelay.log WHERE finished_at >= p_from ORDER BY finished_at LIMIT 200) AS g
            GROUP BY 1),
        drawn AS MATERIALIZED (
            SELECT o.id, o.finished_at, (SELECT max(g.id) FROM pgrelay.log AS g WHERE g.id < (o.node_id + 1) * v_node_ids) - o.id AS ids
            FROM oldest AS o)
        -- A young log may have begun with a bulk load, which is spread over an hour at least.
        SELECT sum(sample.bytes::float8 * d.ids / (v_stretches * v_stretch))
               / greatest(date_part('epoch', statement_timestamp() - min(d.finished_at)), 3600)
        FROM drawn AS d CROSS JOIN generate_series(0, v_stretches - 1) AS n CROSS JOIN LATERAL (
            SELECT sum(v_row_bytes + coalesce(pg_column_size(g.job_name), 0) + coalesce(pg_column_size(g.message), 0)
                       + coalesce(pg_column_size(g.detail), 0) + coalesce(pg_column_size(g.context), 0)
                       + coalesce(pg_column_size(g.notices), 0) + coalesce(pg_column_size(g.output), 0)) AS bytes
            FROM pgrelay.log AS g
            WHERE g.id >= d.id + d.ids * n / v_stretches AND g.id < d.id + d.ids * n / v_stretches + v_stretch) AS sample);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_log_size(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_kept interval := (SELECT log FROM pgrelay.retention);
    v_gb_a_second float8;
BEGIN
    IF p_owner IS NULL THEN
        v_gb_a_second := pgrelay._log_growth(statement_timestamp() - interval '1 day') / 1e9;
    END IF;
    RETURN QUERY
    SELECT 'large_log', 'pgrelay.log', 'warning', NULL::timestamptz,
           format('The audit log gains %s GB a day, so it is on course for %s GB within its retention of %s days.',
                  round((v_gb_a_second * 86400)::numeric, 2), round(v_gb_a_second * kept.seconds), round(kept.seconds::numeric / 86400, 1)::float8),
           'Shorten that with pgrelay.set_retention(p_log := ...), or give busy channels and jobs p_log := ''errors''.',
           NULL, NULL, NULL, NULL
    FROM date_part('epoch', v_kept) AS kept (seconds) WHERE v_gb_a_second * kept.seconds > 50;
END
$$;
