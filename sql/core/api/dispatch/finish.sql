-- An event that succeeds leaves the queue with an audit row, and nothing else follows from it. So it is ended
-- here, without the policy that every other result goes through. Batches, polls, actions and finish() all come to
-- _consume_events().

-- Removes the events in p_ids, which the caller has locked, and passes over a NULL. The other arrays are in the same order.
-- pgspot: PS001, PS005, PS016 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._consume_events(
    p_ids bigint[], p_run_ids bigint[], p_started timestamptz[], p_finished timestamptz[],
    p_tags text[], p_details text[], p_pid integer, p_outputs text[] DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_audit pgrelay.log;
    v_audits pgrelay.log[] := '{}';
    i integer;
BEGIN
    v_audit.status := 'ok';
    v_audit.skipped_slots := 0;
    v_audit.backend_pid := p_pid;
    FOR i, v_audit.queue_id, v_audit.scheduled_for, v_audit.attempt, v_audit.node_id, v_audit.channel, v_audit.owner,
        v_audit.cause, v_audit.merged, v_audit.period IN
        -- ANY keeps stale statistics from turning the join into a scan of the whole queue.
        DELETE FROM pgrelay.queue AS q USING unnest(p_ids) WITH ORDINALITY AS e (id, place) WHERE q.id = ANY (ARRAY[e.id])
        RETURNING e.place, q.id, coalesce(q.scheduled_for, q.run_at), q.attempt, q.node_id,
                  q.channel, q.owner, pgrelay._cause(q), q.merged, q.period
    LOOP
        v_audit.id := p_run_ids[i];
        v_audit.started_at := p_started[i];
        v_audit.finished_at := p_finished[i];
        v_audit.command_tag := p_tags[i];
        v_audit.detail := p_details[i];
        v_audit.output := p_outputs[i];
        v_audits := array_append(v_audits, v_audit);
    END LOOP;
    PERFORM pgrelay._audit(v_audits);
END
$$;

-- Ends those of these runs that are of routine events and that this backend executes, and returns them. The others are
-- left to the policy, and so is one whose rows another transaction has locked. A poll also gives its Processor's id.
CREATE OR REPLACE FUNCTION pgrelay._end_routine_successes(
    p_run_ids bigint[], p_tags text[], p_details text[] DEFAULT NULL, p_processor_id uuid DEFAULT NULL,
    p_outputs text[] DEFAULT NULL) RETURNS bigint[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_ended record;
BEGIN
    SELECT array_agg(run.queue_id) AS ids, array_agg(r.run_id) AS run_ids, array_agg(run.launched_at) AS started,
           array_agg(clock_timestamp()) AS finished, array_agg(r.tag) AS tags, array_agg(r.detail) AS details,
           array_agg(r.output) AS outputs, max(run.worker_pid) AS pid
    INTO v_ended
    FROM unnest(p_run_ids, p_tags, p_details, p_outputs) AS r (run_id, tag, detail, output) CROSS JOIN LATERAL (
        -- ANY keeps stale statistics from turning the join into a scan of the whole queue.
        SELECT l.queue_id, l.launched_at, l.worker_pid
        FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = ANY (ARRAY[l.queue_id])
        WHERE l.run_id = r.run_id AND coalesce(l.worker_pid, l.claimer_pid) = pg_backend_pid() AND l.ending IS NULL
          AND (p_processor_id IS NULL OR l.processor_id = p_processor_id) AND pgrelay._is_routine_event(q)
          AND (q.run_id, q.node_id) IS NOT DISTINCT FROM (l.run_id, pgrelay._this_node())
        FOR UPDATE SKIP LOCKED) AS run;
    IF v_ended.ids IS NULL THEN
        RETURN '{}';
    END IF;
    PERFORM pgrelay._consume_events(v_ended.ids, v_ended.run_ids, v_ended.started, v_ended.finished,
                                    v_ended.tags, v_ended.details, v_ended.pid, v_ended.outputs);
    DELETE FROM pgrelay.lease WHERE run_id = ANY (v_ended.run_ids);
    RETURN v_ended.run_ids;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.finish(
    p_run_id bigint, p_status text DEFAULT 'ok', p_message text DEFAULT NULL, p_sqlstate text DEFAULT NULL,
    p_detail text DEFAULT NULL, p_command_tag text DEFAULT NULL, p_output text DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_status text := lower(btrim(p_status));
BEGIN
    PERFORM pgrelay._require_read_committed();
    IF v_status IS NULL OR v_status NOT IN ('ok', 'error') THEN
        PERFORM pgrelay._reject(format('unknown status "%s"', left(p_status, 200)), 'Use "ok" or "error".');
    ELSIF p_output IS NOT NULL THEN
        PERFORM pgrelay._check_size('the output', p_output), p_output::json;
    END IF;
    -- The one lock that this waits for. The job's row may be held by a transaction that waits for the action.
    PERFORM FROM pgrelay.lease
    WHERE run_id = p_run_id
      AND (pg_backend_pid(), pgrelay._backend_started_at(pg_backend_pid()))
          IN ((worker_pid, worker_started_at), (claimer_pid, claimer_started_at))
      -- A job's own backend is on its lease too, and may belong to a role that is also a worker.
      AND ((SELECT c.action_type FROM pgrelay.channel AS c WHERE c.name = lease.channel) = 'worker'
           OR pgrelay._caller_is_admin())
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF v_status = 'ok' AND num_nonnulls(p_message, p_sqlstate) = 0
          AND pgrelay._end_routine_successes(ARRAY[p_run_id], ARRAY[p_command_tag], ARRAY[p_detail], NULL, ARRAY[p_output])
              <> '{}' THEN
        RETURN true;
    END IF;
    RETURN pgrelay._dispatch('finish', json_build_object(
        'run_id', p_run_id, 'status', v_status, 'message', p_message, 'sqlstate', p_sqlstate, 'detail', p_detail,
        'command_tag', p_command_tag, 'output', p_output)::text)::boolean;
END
$$;
COMMENT ON FUNCTION pgrelay.finish IS
    'Audits a claimed run and ends its lease. False if the lease is not this connection''s: then roll back.';
