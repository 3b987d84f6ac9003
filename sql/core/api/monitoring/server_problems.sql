-- The source of `unserved` for runs that were cut off from another server. Each keeps its lease until a Processor
-- has been there to see what became of it, since it may have committed or may still be running.

CREATE OR REPLACE FUNCTION pgrelay._problems_of_servers(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH held AS MATERIALIZED (
        SELECT * FROM pgrelay._leases_here() AS l WHERE l.remote ? 'trouble' AND pgrelay._may_run_remotely(l))
    SELECT DISTINCT ON (said.name) 'unserved', said.name, 'problem', l.launched_at, said.lead || '.',
           format('It goes on by itself once a Processor can log in there. If that server is gone for good, point '
                  'pgrelay.register_server(%L, ...) at its successor, or unschedule its jobs and drop it.',
                  l.remote ->> 'server'),
           pgrelay._owning_user(q.owner, q.by_admin), NULL::text, said.lead || ': ' || (l.remote ->> 'trouble'), NULL::text
    FROM held AS l
    CROSS JOIN LATERAL (SELECT * FROM pgrelay.queue WHERE id = l.queue_id LIMIT 1) AS q
    CROSS JOIN LATERAL (SELECT coalesce(l.job_name, q.options ->> 'name')) AS job (name)
    CROSS JOIN LATERAL (SELECT job.name, format(
        'Job "%s" waits to learn how its run on server "%s" ended, and no Processor can look there',
        job.name, l.remote ->> 'server')) AS said (name, lead)
    WHERE p_owner IS NULL OR pgrelay._owns(p_owner, q.owner, q.by_admin)
    ORDER BY said.name, l.launched_at;
END
$$;
