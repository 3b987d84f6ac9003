-- The source of doubtful_spec. A job's doubt is worked out when it is registered, and again by every upgrade.

-- Without its `since`. NULL also for a spec that is refused: that job is reported when it is next due.
CREATE OR REPLACE FUNCTION pgrelay._doubt_about(p_spec text, p_timezone text, p_settings jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_build_object('message', string_agg(r.message, '; '), 'hint', string_agg(r.hint, ' '),
                                      'own_zone', (pgrelay._spec_facts(p_spec)).own_zone)
            FROM (SELECT message, hint FROM pgrelay._spec_remarks(p_spec, p_timezone) WHERE level = 'warning'
                  UNION ALL
                  SELECT 'in p_settings, ' || said[1], said[2]
                  FROM pgrelay._ask('misread_zone', pgrelay._zone_setting(p_settings)) AS said
                  WHERE p_settings IS NOT NULL AND said <> '{}') AS r
            HAVING count(*) > 0);
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._note_doubt(p_id bigint, p_doubt jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE pgrelay.queue SET doubt = p_doubt || jsonb_build_object('since', now())
    WHERE id = p_id AND (doubt - 'since') IS DISTINCT FROM p_doubt;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._review_specs() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM pgrelay._note_doubt(job.id, alike.doubt)
    FROM (SELECT array_agg(id) AS ids, bool_or(doubt IS NOT NULL) AS was_doubted,
                 pgrelay._doubt_about(spec, timezone, settings) AS doubt
          FROM pgrelay.queue WHERE pgrelay._is_live_job(queue) AND resolution IS NULL AND node_id = pgrelay._this_node()
          GROUP BY spec, timezone, settings OFFSET 0) AS alike,
         unnest(alike.ids) AS job (id)
    WHERE alike.was_doubted OR alike.doubt IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_specs(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT 'doubtful_spec', j.job_name, 'warning', (j.doubt ->> 'since')::timestamptz,
           format('Job "%s" may not run when it was meant to: %s.', j.job_name, j.doubt ->> 'message'),
           j.doubt ->> 'hint', pgrelay._owning_user(j.owner, j.by_admin), NULL, NULL, NULL
    FROM (SELECT * FROM pgrelay.queue WHERE doubt IS NOT NULL AND resolution IS NULL ORDER BY id OFFSET 0) AS j
    WHERE j.node_id = pgrelay._this_node() AND (p_owner IS NULL OR j.owner = p_owner);
END
$$;
