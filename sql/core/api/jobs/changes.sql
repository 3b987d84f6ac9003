-- Who did what to a job, and when.

CREATE OR REPLACE FUNCTION pgrelay._record_change(
    p_job_id bigint, p_change text, p_before jsonb DEFAULT NULL, p_after jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO pgrelay._job_change (changed_by, job_id, name, owner, by_admin, change, before, after)
    SELECT pgrelay._caller(), j.id, j.job_name, j.owner, j.by_admin, p_change, p_before, p_after
    FROM pgrelay.queue AS j WHERE j.id = p_job_id AND pgrelay._kind(j) = 'job';
END
$$;

-- All that registering a job can change.
CREATE OR REPLACE FUNCTION pgrelay._definition(p_job pgrelay.queue) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_strip_nulls(pgrelay._options_of(p_job) || jsonb_build_object(
    'owner', p_job.owner, 'broken', CASE WHEN p_job.resolution = 'broken' THEN true END));

-- Records what differs between the job as it was and as it is now, if anything does.
CREATE OR REPLACE FUNCTION pgrelay._record_registration(p_old pgrelay.queue) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before jsonb := pgrelay._definition(p_old);
    v_after jsonb := (SELECT pgrelay._definition(j) FROM pgrelay.queue AS j WHERE j.id = p_old.id);
BEGIN
    PERFORM pgrelay._record_change(p_old.id, 'changed', jsonb_object_agg(key, v_before -> key),
                                   jsonb_object_agg(key, v_after -> key))
    FROM jsonb_object_keys(v_before || v_after) AS key WHERE v_before -> key IS DISTINCT FROM v_after -> key
    HAVING count(*) > 0;
END
$$;

-- As in the view jobs, only one half of the union runs, so other roles' rows cost a user nothing.
CREATE OR REPLACE VIEW pgrelay.job_changes WITH (security_barrier) AS
WITH viewer AS MATERIALIZED (
    SELECT *, ARRAY(SELECT o.name FROM pgrelay._option AS o WHERE o.subject <> 'channel' AND 'private' = ANY (o.traits))
        AS private
    FROM pgrelay._viewer())
SELECT c.changed_at, c.changed_by, c.name, c.change,
       CASE WHEN m.manages THEN c.before ELSE c.before - (SELECT private FROM viewer) END AS before,
       CASE WHEN m.manages THEN c.after ELSE c.after - (SELECT private FROM viewer) END AS after, c.job_id
FROM (
    SELECT * FROM pgrelay._job_change WHERE (SELECT sees_all FROM viewer)
    UNION ALL
    SELECT * FROM pgrelay._job_change
    WHERE NOT (SELECT sees_all FROM viewer) AND pgrelay._owns((SELECT name FROM viewer), owner, by_admin)
) AS c
CROSS JOIN LATERAL (
    SELECT (SELECT is_admin FROM viewer) OR pgrelay._owns((SELECT name FROM viewer), c.owner, c.by_admin)
) AS m (manages);
COMMENT ON VIEW pgrelay.job_changes IS 'Who registered, changed, paused, resumed, ran, retried, stopped or withdrew each job.';
