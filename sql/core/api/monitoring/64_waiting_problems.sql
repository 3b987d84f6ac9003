-- Sources of problems with work that is due and does not start: overdue, backlog and paused.

-- When the channel's oldest waiting row was due, and which it is. With p_owner, the oldest of that role's.
CREATE OR REPLACE FUNCTION pgrelay._oldest_due(p_channel text, p_owner text) RETURNS TABLE (id bigint, run_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT head.id, head.run_at FROM unnest(enum_range(NULL::pgrelay.track)) AS t (track) CROSS JOIN LATERAL (
        SELECT q.id, q.run_at FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.channel = p_channel AND q.track = t.track
          AND q.run_at <= statement_timestamp() AND q.resolved_at IS NULL AND q.run_id IS NULL AND NOT q.paused
          AND (p_owner IS NULL OR (q.owner = p_owner AND NOT q.by_admin))
        ORDER BY q.run_at LIMIT 1) AS head
    ORDER BY head.run_at LIMIT 1;
END;

-- The same, if it has waited for p_least. Finding a role's row means passing the others', so that is done only in a
-- channel that is behind.
CREATE OR REPLACE FUNCTION pgrelay._kept_waiting(p_channel text, p_owner text, p_least interval) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT own.id FROM pgrelay._oldest_due(p_channel, NULL) AS oldest CROSS JOIN LATERAL (
        SELECT * FROM pgrelay._oldest_due(p_channel, p_owner) WHERE oldest.run_at <= statement_timestamp() - p_least OFFSET 0) AS own
    WHERE own.run_at <= statement_timestamp() - p_least;
END;

-- Why no row at all can start. NULLs if some can.
CREATE OR REPLACE FUNCTION pgrelay._why_nothing_starts(OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT CASE p.kind WHEN 'no_processor' THEN 'no Processor is connected' ELSE 'a Processor cannot launch work' END,
           CASE p.kind WHEN 'no_processor' THEN 'Start a Processor.' ELSE p.hint END
    INTO cause, hint FROM pgrelay._problems_of_processors(NULL) AS p LIMIT 1;
    IF NOT FOUND AND NOT pgrelay._may_launch(false) THEN
        cause := 'this node is out of touch with its cluster';
        hint := 'Check that every node has a Processor, and that the nodes can reach each other.';
    END IF;
END
$$;

-- Who has had a row of the queue locked for a second or more, or else what that backend waits behind. 0 is a
-- prepared transaction.
CREATE OR REPLACE FUNCTION pgrelay._row_locker(p_id bigint) RETURNS integer
LANGUAGE sql VOLATILE
RETURN (
    SELECT locker.pid FROM pgrelay.queue AS q CROSS JOIN LATERAL (
        SELECT coalesce(pgrelay._root_blocker(a.pid), a.pid) FROM pg_stat_activity AS a
        WHERE a.backend_xid = q.xmax AND coalesce(a.xact_start < clock_timestamp() - interval '1 second', true)
        UNION ALL
        SELECT 0 FROM pg_prepared_xacts AS x WHERE x.transaction = q.xmax
    ) AS locker (pid) WHERE q.id = p_id LIMIT 1);

-- The run that holds up a row, and what to do about it.
CREATE OR REPLACE FUNCTION pgrelay._held_by(p_lease pgrelay.lease, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_blocker integer;
BEGIN
    cause := format('run %s of %s', p_lease.run_id,
                    coalesce('job "' || p_lease.job_name || '"', 'channel "' || p_lease.channel || '"'));
    IF p_lease.outcome IS NOT NULL OR NOT pgrelay._lease_is_live(p_lease) THEN
        SELECT coalesce(pgrelay._row_locker(q.id), pgrelay._row_locker(q.job_id)) INTO v_blocker
        FROM pgrelay.queue AS q WHERE q.id = p_lease.queue_id;
        cause := cause || ', which is over and has yet to be recorded'
            || coalesce(', as its row is locked by ' || pgrelay._spell_backend(v_blocker), '');
        hint := coalesce(pgrelay._how_to_end(v_blocker), 'If this lasts, end the transaction that has its row locked.');
        RETURN;
    END IF;
    v_blocker := pgrelay._root_blocker(pgrelay._executing_pid(p_lease));
    cause := cause || coalesce(', which waits for a lock held by ' || pgrelay._spell_backend(v_blocker), '');
    hint := coalesce(pgrelay._how_to_end(v_blocker),
                     'Let that run finish, or run SELECT pgrelay.stop_job(' || quote_literal(p_lease.job_name) || ');',
                     'Let that run finish.');
END
$$;

-- Why one due row does not start while Processors are at work. The first reason that holds is the answer.
CREATE OR REPLACE FUNCTION pgrelay._why_waiting(p_id bigint, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_row record;
    v_locker integer;
BEGIN
    SELECT q.id, q.key_hash, q.channel, q.run_at, j.job_name, j.detached, c.max_concurrency,
           c AS of_channel, c.action_type, q.merge_hash
    INTO v_row
    FROM pgrelay.queue AS q JOIN pgrelay.queue AS j ON j.id = coalesce(q.job_id, q.id)
    JOIN pgrelay.channel AS c ON c.name = q.channel WHERE q.id = p_id;

    SELECT u.cause, u.hint INTO cause, hint FROM pgrelay._why_unserved(v_row.of_channel) AS u;
    IF cause IS NOT NULL THEN
        RETURN;
    END IF;
    SELECT 'it waits for ' || h.cause, h.hint INTO cause, hint
    FROM pgrelay.lease AS l, pgrelay._held_by(l) AS h WHERE l.job_name = v_row.job_name AND l.node_id = pgrelay._this_node();
    IF NOT FOUND THEN
        SELECT 'its merge key is held by ' || h.cause, h.hint INTO cause, hint
        FROM pgrelay.lease AS l, pgrelay._held_by(l) AS h
        WHERE l.merge_hash = v_row.merge_hash AND l.node_id = pgrelay._this_node();
    END IF;
    IF NOT FOUND THEN
        SELECT 'its concurrency key is held by ' || h.cause, h.hint INTO cause, hint
        FROM pgrelay.lease AS l, pgrelay._held_by(l) AS h
        WHERE l.key_hash = v_row.key_hash AND l.node_id = pgrelay._this_node();
    END IF;
    IF NOT FOUND THEN
        SELECT format('an older row with its concurrency key is on the paused channel "%s"', c.name),
               format('Run SELECT pgrelay.resume_channel(%L);', c.name) INTO cause, hint
        FROM (SELECT q.channel FROM pgrelay.queue AS q
              WHERE q.node_id = pgrelay._this_node() AND q.key_hash = v_row.key_hash
                AND q.resolved_at IS NULL AND q.run_id IS NULL AND NOT q.paused
              ORDER BY q.run_at, q.id LIMIT 1) AS head
        JOIN pgrelay.channel AS c ON c.name = head.channel WHERE c.paused;
    END IF;
    IF NOT FOUND THEN
        SELECT format('channel "%s" is at its p_max_concurrency of %s', v_row.channel, v_row.max_concurrency),
               'Register the channel again with a higher p_max_concurrency, or see what pgrelay.running waits for.'
        INTO cause, hint FROM pgrelay.lease AS l WHERE l.channel = v_row.channel AND l.node_id = pgrelay._this_node()
        HAVING count(*) >= v_row.max_concurrency;
    END IF;
    IF NOT FOUND THEN
        SELECT t.cause, t.hint INTO cause, hint FROM pgrelay._why_throttled(v_row.of_channel) AS t;
    END IF;
    IF FOUND THEN
        RETURN;
    END IF;

    -- A batch has no lease, and shows only by its lock on the row.
    v_locker := pgrelay._row_locker(p_id);
    IF v_locker IS NOT NULL THEN
        cause := format('its row is held up by a lock of %s', pgrelay._spell_backend(v_locker));
        hint := pgrelay._how_to_end(v_locker);
    ELSIF v_row.action_type = 'worker' THEN
        cause := 'no worker is free for it';
        hint := 'Raise --concurrency or start another pg_relay work. pgrelay.running shows what they are doing.';
    ELSE
        cause := 'no worker is free for it';
        hint := format('Raise %s or start another Processor. pgrelay.running shows what the workers are doing.',
                       CASE WHEN v_row.action_type IN ('notify', 'webhook') THEN '--deliveries'
                            WHEN v_row.detached THEN '--detached-workers' ELSE '--workers' END);
    END IF;
END
$$;

-- Jobs more than a minute late. Rows of a paused channel wait on purpose.
CREATE OR REPLACE FUNCTION pgrelay._late_jobs()
RETURNS TABLE (id bigint, name text, owner text, due_at timestamptz, lacks_connection boolean)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before timestamptz := clock_timestamp() - interval '1 minute';
    v_node smallint := pgrelay._this_node();
    v_paused text[] := ARRAY(SELECT c.name FROM pgrelay.channel AS c WHERE c.paused);
BEGIN
    RETURN QUERY
    WITH due AS MATERIALIZED (
        SELECT j.id, j.job_name, j.owner, j.by_admin, j.run_at, j.node_id, j.channel, j.paused, j.resolution
        FROM pgrelay.queue AS j WHERE pgrelay._is_live_job(j) AND j.owner >= '' AND j.run_at < v_before
          AND j.run_id IS DISTINCT FROM 0)  -- That is a workflow which waits for its own run.
    SELECT j.id, j.job_name, CASE WHEN NOT j.by_admin THEN j.owner END, j.run_at, false FROM due AS j
    WHERE j.node_id = v_node AND j.resolution IS NULL AND NOT j.paused AND j.channel <> ALL (v_paused)
      AND NOT EXISTS (SELECT FROM pgrelay.lease AS l WHERE l.job_name = j.job_name AND l.node_id = j.node_id)
    UNION ALL
    -- A leased job is late if its lease has died, if its run is over and a lock keeps the outcome on the lease, or if
    -- it is given back again and again by a Processor that cannot connect.
    SELECT j.job_id, j.name, CASE WHEN NOT j.by_admin THEN j.owner END,
           CASE WHEN run.is_over THEN j.next_run_at ELSE l.due_at END, NOT run.is_over
    FROM pgrelay.lease AS l
    CROSS JOIN LATERAL (SELECT * FROM pgrelay._job AS j WHERE j.name = l.job_name AND j.node_id = l.node_id LIMIT 1) AS j
    CROSS JOIN LATERAL (
        SELECT j.state = 'scheduled'
            OR (l.outcome IS NOT NULL AND coalesce(l.orphaned_at < clock_timestamp() - interval '1 second', true))
    ) AS run (is_over)
    WHERE l.node_id = v_node AND l.job_name IS NOT NULL AND CASE
        WHEN run.is_over THEN j.next_run_at < v_before AND NOT j.paused AND l.channel <> ALL (v_paused)
        ELSE l.due_at < v_before AND l.processor_id IS NOT NULL AND l.worker_pid IS NULL AND l.outcome IS NULL
            AND (SELECT c.action_type IN ('adhoc', 'sql', 'health') FROM pgrelay.channel AS c WHERE c.name = l.channel)
        END;
END
$$;

-- An outage makes every job late, so only the latest are looked into one by one.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_late_jobs(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_most_explained constant integer := 100;
    v_now timestamptz := clock_timestamp();
BEGIN
    IF pgrelay._all_paused() THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH late AS MATERIALIZED (SELECT * FROM pgrelay._late_jobs() AS j WHERE p_owner IS NULL OR j.owner = p_owner),
    general AS MATERIALIZED (SELECT * FROM pgrelay._why_nothing_starts()),
    explained (by_id) AS MATERIALIZED (
        SELECT jsonb_object_agg(j.id, CASE WHEN j.lacks_connection THEN jsonb_build_object(
                   'cause', 'it is waiting for a connection',
                   'hint', 'See the Processor''s log. If the server is full, raise max_connections.')
               ELSE to_jsonb(pgrelay._why_waiting(j.id)) END)
        FROM (SELECT * FROM late ORDER BY due_at LIMIT v_most_explained) AS j)
    SELECT 'overdue', j.name, 'problem', j.due_at,
           format('Job "%s" is late by %s: %s.', j.name, pgrelay._spell_seconds(j.seconds),
                  coalesce((SELECT cause FROM general), (TABLE explained) #>> ARRAY[j.id::text, 'cause'], 'so are many others')),
           coalesce((SELECT hint FROM general), (TABLE explained) #>> ARRAY[j.id::text, 'hint'],
                    'Start with those that are latest.'),
           j.owner, NULL, NULL, NULL
    FROM (SELECT *, date_part('epoch', v_now - due_at)::bigint AS seconds FROM late OFFSET 0) AS j;
END
$$;

-- Whatever has kept VACUUM from removing the queue's dead rows for a minute or 10,000 transactions.
CREATE OR REPLACE FUNCTION pgrelay._old_snapshot(OUT holder text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT h.holder, h.hint INTO holder, hint FROM (
        SELECT pgrelay._spell_backend(a.pid), pgrelay._how_to_end(a.pid),
               greatest(age(a.backend_xmin), age(a.backend_xid)), a.xact_start
        FROM pg_stat_activity AS a
        WHERE coalesce(a.datname = current_database(), true) AND a.pid <> pg_backend_pid()
          AND a.backend_type IN ('client backend', 'walsender')
        UNION ALL
        SELECT pgrelay._spell_backend(0), pgrelay._how_to_end(0), age(x.transaction), x.prepared
        FROM pg_prepared_xacts AS x WHERE x.database = current_database()
        UNION ALL
        SELECT format('replication slot "%s"', s.slot_name), 'Let its standby catch up, or drop the slot.', age(s.xmin), NULL
        FROM pg_replication_slots AS s
    ) AS h (holder, hint, behind, began_at)
    WHERE h.behind > 10000 OR (h.behind > 0 AND h.began_at < clock_timestamp() - interval '1 minute')
    ORDER BY h.behind DESC LIMIT 1;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_channels(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH head AS MATERIALIZED (
        SELECT c.name, c.paused, q.id, q.run_at, CASE WHEN NOT q.by_admin THEN q.owner END AS owner,
               pgrelay._spell_duration(clock_timestamp() - q.run_at) AS waited
        FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._kept_waiting(
            c.name, p_owner, CASE WHEN c.paused THEN interval '0' ELSE '5 minutes' END) AS oldest
        JOIN pgrelay.queue AS q ON q.id = oldest.id
        WHERE c.paused OR NOT pgrelay._all_paused()),
    general AS MATERIALIZED (SELECT * FROM pgrelay._why_nothing_starts()),
    snapshot AS MATERIALIZED (SELECT * FROM pgrelay._old_snapshot())
    SELECT 'paused', h.name, 'warning', h.run_at,
           format('Channel "%s" is paused, and its oldest row has been due for %s.', h.name, h.waited),
           format('SELECT pgrelay.resume_channel(%L);', h.name), h.owner, h.name, NULL, NULL
    FROM head AS h WHERE h.paused
    UNION ALL
    SELECT 'backlog', h.name, 'warning', h.run_at,
           format('The oldest row of channel "%s" has been due for %s: %s.', h.name, h.waited,
                  coalesce((SELECT cause FROM general), why.cause))
               || coalesce(' An old snapshot of ' || (SELECT holder FROM snapshot) || ' slows the queue.', ''),
           coalesce((SELECT hint FROM general), why.hint)
               || coalesce(' For the snapshot: ' || (SELECT hint FROM snapshot), ''), h.owner, h.name, NULL, NULL
    FROM head AS h CROSS JOIN LATERAL pgrelay._why_waiting(h.id) AS why WHERE NOT h.paused;
END
$$;
