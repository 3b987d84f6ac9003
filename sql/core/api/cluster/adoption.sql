-- Rows changing hands. All of it runs in a Processor's poll, so it never waits for a row lock.

-- Makes these rows this node's own; the caller has locked them. A run that was in flight gets a lease here
-- with no backend, which the next claim settles as it would after a crash.
CREATE OR REPLACE FUNCTION pgrelay._take_rows(p_ids bigint[]) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    LOCK TABLE pgrelay.lease IN ROW SHARE MODE;  -- See generations.sql.
    -- A row that this node made for the other needs a new term too, and must go out as an insert.
    UPDATE pgrelay.queue SET term = term / 1024 * 1024 + node_id
    WHERE id = ANY (p_ids) AND term % 1024 = pgrelay._this_node();
    WITH leased AS (
        INSERT INTO pgrelay.lease (queue_id, node_id, channel, job_name, due_at, scheduled_for, cause, attempt,
                                   spec_version, skipped_slots, launched_at, deadline_at, ending, ending_detail,
                                   outcome, period, remote, generation)
        SELECT l.queue_id, pgrelay._this_node(), l.channel, l.job_name, l.due_at, l.scheduled_for, l.cause,
               l.attempt, l.spec_version, l.skipped_slots, l.launched_at, l.deadline_at, coalesce(l.ending, 'lost'),
               coalesce(l.ending_detail, format('its node "%s" went silent', pgrelay._node_name(l.node_id))),
               l.outcome, l.period, l.remote, (SELECT max(number) FROM pgrelay._lease_generation)
        FROM pgrelay.queue AS q JOIN pgrelay.lease AS l ON l.run_id = q.run_id
        WHERE q.id = ANY (p_ids)
        ON CONFLICT DO NOTHING
        RETURNING run_id, queue_id),
    reported AS (  -- The run may have committed, and then its rows for p_on_rows are still to be sent.
        INSERT INTO pgrelay._report
        SELECT leased.run_id, r.channel, r.owner, r.by_admin, r.payload, r.options
        FROM leased JOIN pgrelay.queue AS q ON q.id = leased.queue_id JOIN pgrelay._report AS r ON r.run_id = q.run_id),
    taken AS (
        UPDATE pgrelay.queue AS q
        SET node_id = pgrelay._this_node(), run_id = (SELECT run_id FROM leased WHERE queue_id = q.id)
        -- A run whose namesake is running here is taken once that has ended.
        WHERE q.id = ANY (p_ids)
          AND (q.id IN (SELECT queue_id FROM leased) OR NOT EXISTS (SELECT FROM pgrelay.lease WHERE run_id = q.run_id))
        RETURNING q.id, q.job_name),
    noted AS (INSERT INTO pgrelay._unchecked_job SELECT id FROM taken WHERE job_name IS NOT NULL)
    SELECT count(*) FROM taken
$$;

-- Locks some of a node's rows that may move: jobs before events, and each job with its retries and manual runs.
CREATE OR REPLACE FUNCTION pgrelay._lock_movable(p_node smallint, p_running_too boolean) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_batch constant integer := 2000;
    v_ids bigint[] := ARRAY(
        SELECT q.id FROM pgrelay.queue AS q
        WHERE q.node_id = p_node AND NOT q.pinned AND q.job_id IS NULL
          AND NOT (SELECT c.node_restricted FROM pgrelay.channel AS c WHERE c.name = q.channel)
          AND (p_running_too OR (q.run_id IS NULL AND NOT EXISTS (
              SELECT FROM pgrelay.lease AS l WHERE l.job_name = q.job_name AND l.node_id = p_node)
              -- A workflow's runs finish where they are, and it moves once it has none.
              AND q.workflow_run_id IS NULL AND (q.channel <> 'pg_relay.workflow' OR NOT EXISTS (
                  SELECT FROM pgrelay.queue AS r WHERE r.workflow_id = q.id AND r.node_id = p_node))))
        ORDER BY q.job_name IS NULL, q.id LIMIT v_batch FOR UPDATE SKIP LOCKED);
BEGIN
    RETURN v_ids || ARRAY(
        SELECT r.id FROM pgrelay.queue AS r WHERE r.job_id = ANY (v_ids) AND r.node_id = p_node
        FOR UPDATE SKIP LOCKED);
END
$$;

-- Adopts one batch of a node's rows, and its leadership. The caller holds the lock on _identity.
CREATE OR REPLACE FUNCTION pgrelay._adopt(p_node smallint, p_beat_at timestamptz) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_taken bigint := pgrelay._take_rows(pgrelay._lock_movable(p_node, true));
BEGIN
    IF EXISTS (SELECT FROM pgrelay.cluster WHERE mode = 'leader' AND leader_id = p_node FOR UPDATE SKIP LOCKED) THEN
        UPDATE pgrelay.cluster SET leader_id = pgrelay._this_node();
    END IF;
    IF v_taken > 0 THEN
        UPDATE pgrelay._heartbeat SET adopted_at = p_beat_at
        WHERE observer_id = pgrelay._this_node() AND node_id = p_node;
    END IF;
    RETURN v_taken;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._hand_over(p_to smallint) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_ids bigint[] := pgrelay._lock_movable(pgrelay._this_node(), false);
BEGIN
    UPDATE pgrelay.queue SET node_id = p_to WHERE id = ANY (v_ids);
END
$$;

-- Ends this node's runs of rows that were adopted while it was away. Their heir has fired them again.
CREATE OR REPLACE FUNCTION pgrelay._end_adopted_runs() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_lease record;
BEGIN
    FOR v_lease IN
        SELECT l.run_id FROM pgrelay.lease AS l
        WHERE l.node_id = pgrelay._this_node() AND NOT EXISTS (
            SELECT FROM pgrelay.queue AS q JOIN pgrelay.queue AS j ON j.id = coalesce(q.job_id, q.id)
            WHERE q.id = l.queue_id AND q.run_id = l.run_id AND j.node_id = l.node_id)
        FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE pgrelay.lease SET ending = 'lost' WHERE run_id = v_lease.run_id;
        PERFORM pgrelay._end_worker(v_lease.run_id);
        DELETE FROM pgrelay.lease WHERE run_id = v_lease.run_id;
    END LOOP;
END
$$;

-- A retry or manual run that the job's heir never saw follows the job. True once none is left here.
CREATE OR REPLACE FUNCTION pgrelay._send_runs_after(p_job_id bigint) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_node smallint := pgrelay._this_node();
    v_home smallint := (SELECT node_id FROM pgrelay.queue WHERE id = p_job_id);
    v_ids bigint[];
BEGIN
    IF v_home = v_node THEN
        RETURN true;
    END IF;
    v_ids := ARRAY(
        SELECT q.id FROM pgrelay.queue AS q
        WHERE q.job_id = p_job_id AND q.node_id = v_node
          AND NOT EXISTS (SELECT FROM pgrelay.lease AS l WHERE l.run_id = q.run_id)
        FOR UPDATE SKIP LOCKED);
    IF v_home IS NOT NULL THEN
        UPDATE pgrelay.queue SET node_id = v_home, run_id = NULL WHERE id = ANY (v_ids);
    ELSIF EXISTS (SELECT FROM pgrelay._takeover WHERE queue_id = p_job_id) THEN
        -- Without a takeover the job is not gone, but still on its way from a third node.
        DELETE FROM pgrelay.queue WHERE id = ANY (v_ids);
    END IF;
    RETURN NOT EXISTS (SELECT FROM pgrelay.queue WHERE job_id = p_job_id AND node_id = v_node);
END
$$;

-- Of jobs that got one name on different nodes, an admin's stays, and then the last registered, as if it
-- had updated the others. Each of the others is withdrawn by its own node. True if there is no clash.
CREATE OR REPLACE FUNCTION pgrelay._settle_name(p_name text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_ids bigint[] := ARRAY(
        SELECT id FROM pgrelay.queue WHERE job_name = p_name AND (resolution IS NULL OR resolution = 'broken')
        ORDER BY by_admin DESC, created_at DESC, id DESC);
    v_loser pgrelay.queue;
BEGIN
    IF cardinality(v_ids) < 2 THEN
        RETURN true;
    END IF;
    FOR v_loser IN
        SELECT * FROM pgrelay.queue
        WHERE id = ANY (v_ids[2:]) AND node_id = pgrelay._this_node() AND pgrelay._may_launch(pinned)
          AND coalesce(resolution, 'broken') = 'broken'
        FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE pgrelay.queue SET resolved_at = clock_timestamp(), resolution = 'cancelled'
        WHERE id = v_loser.id OR id = ANY (ARRAY(
            SELECT id FROM pgrelay.queue WHERE job_id = v_loser.id AND resolution IS NULL FOR UPDATE SKIP LOCKED));
        PERFORM pgrelay._audit_withdrawal(v_loser, format(
            'the name was registered on two nodes at once; job %s from node "%s" stays',
            v_ids[1], pgrelay._node_name((v_ids[1] / 1000000000000000)::smallint)));
    END LOOP;
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_jobs() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_ids bigint[];
    v_id bigint;
BEGIN
    WITH taken AS (
        DELETE FROM pgrelay._unchecked_job WHERE ctid = ANY (ARRAY(SELECT ctid FROM pgrelay._unchecked_job LIMIT 10000))
        RETURNING id)
    SELECT coalesce(array_agg(DISTINCT id), '{}') INTO v_ids FROM taken;
    FOREACH v_id IN ARRAY v_ids LOOP
        IF NOT (pgrelay._send_runs_after(v_id)
                AND pgrelay._settle_name((SELECT job_name FROM pgrelay.queue WHERE id = v_id))) THEN
            INSERT INTO pgrelay._unchecked_job VALUES (v_id);
        END IF;
    END LOOP;
END
$$;
