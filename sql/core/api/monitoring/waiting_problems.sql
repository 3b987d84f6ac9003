-- Sources of problems with work that is due and does not start: why a row waits, and a channel's backlog and paused.

-- When the channel's oldest waiting row was due, and which it is. With p_owner, the oldest of that role's.
CREATE OR REPLACE FUNCTION pgrelay._oldest_due(p_channel text, p_owner text) RETURNS TABLE (id bigint, run_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT oldest.id, oldest.run_at FROM pgrelay._due_lines(p_channel) AS head CROSS JOIN LATERAL (
        SELECT q.id, q.run_at FROM pgrelay.queue AS q
        WHERE pgrelay._waits_in(q, head.line) AND q.run_at <= statement_timestamp()
          AND (p_owner IS NULL OR pgrelay._owns(p_owner, q.owner, q.by_admin))
        ORDER BY q.run_at, q.id LIMIT 1) AS oldest
    ORDER BY oldest.run_at, oldest.id LIMIT 1;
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

-- Whether a transaction or subtransaction is in progress. A row's xmax lacks the epoch, and may be no xid at all.
CREATE OR REPLACE FUNCTION pgrelay._is_in_progress(p_xid xid) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_near xid8 := pg_snapshot_xmax(pg_current_snapshot());
BEGIN
    RETURN pg_xact_status((v_near::text::bigint + age(v_near::xid) - age(p_xid))::text::xid8) = 'in progress';
EXCEPTION WHEN data_exception THEN
    RETURN false;
END
$$;

-- Who has had the row with this xmax locked for a second or more, or else what that backend waits behind. 0 is a
-- prepared transaction. A lock that was taken under a savepoint has an xid that no view shows. It is put down to the
-- last transaction that got its xid before that one, of those that are writing to the table.
CREATE OR REPLACE FUNCTION pgrelay._locker(p_table regclass, p_xmax xid) RETURNS integer
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_xid xid := nullif(p_xmax, '0');
BEGIN
    IF v_xid IS NULL OR NOT pgrelay._is_in_progress(v_xid) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE WHEN coalesce(t.began_at < clock_timestamp() - interval '1 second', true)
                    THEN coalesce(pgrelay._root_blocker(t.pid), t.pid) END
        FROM (SELECT a.pid, a.backend_xid, a.xact_start FROM pg_stat_activity AS a
              WHERE a.pid IN (SELECT k.pid FROM pg_locks AS k WHERE k.relation = p_table)
                AND a.datname = current_database()
              UNION ALL
              SELECT 0, x.transaction, NULL FROM pg_prepared_xacts AS x WHERE x.database = current_database()
        ) AS t (pid, xid, began_at)
        WHERE age(t.xid) >= age(v_xid) ORDER BY age(t.xid) LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._row_locker(p_id bigint) RETURNS integer
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT pgrelay._locker(q.tableoid, q.xmax) FROM pgrelay.queue AS q WHERE q.id = p_id);
END
$$;

-- The run that holds up a row, and what to do about it.
CREATE OR REPLACE FUNCTION pgrelay._held_by(p_lease pgrelay.lease, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_blocker integer;
BEGIN
    cause := format('run %s of %s', p_lease.run_id,
                    coalesce('job "' || p_lease.job_name || '"', 'channel "' || p_lease.channel || '"'));
    IF pgrelay._lease_status(p_lease) <> 'running' THEN
        SELECT coalesce(pgrelay._row_locker(q.id), pgrelay._row_locker(q.job_id)) INTO v_blocker
        FROM pgrelay.queue AS q WHERE q.id = p_lease.queue_id;
        cause := cause || ', which is over and has yet to be recorded'
            || coalesce(', as its row is locked by ' || pgrelay._spell_backend(v_blocker), '');
        hint := coalesce(pgrelay._how_to_end(v_blocker),
                         'After a crash of the server, runs are repeated one at a time, within a minute. Otherwise its row is locked.');
        RETURN;
    END IF;
    v_blocker := pgrelay._root_blocker(pgrelay._executing_pid(p_lease));
    cause := cause || coalesce(', which waits for a lock held by ' || pgrelay._spell_backend(v_blocker), '');
    hint := coalesce(pgrelay._how_to_end(v_blocker),
                     'Let that run finish, or run SELECT pgrelay.stop_job(' || quote_literal(p_lease.job_name) || ');',
                     'Let that run finish.');
END
$$;

-- The next four put into words the conditions of dispatch/ready.sql and guards.sql. Each gives NULLs if its own are met.

CREATE OR REPLACE FUNCTION pgrelay._why_closed(
    p_channel pgrelay.channel, p_track pgrelay.track, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgrelay._is_open(p_channel, p_track, pgrelay._all_paused()) THEN
        RETURN;
    ELSIF p_channel.paused THEN
        cause := format('it is on the paused channel "%s"', p_channel.name);
        hint := format('Run SELECT pgrelay.resume_channel(%L);', p_channel.name);
    ELSIF pgrelay._is_open(p_channel, p_track, false) THEN
        cause := 'everything is paused';
        hint := 'Run SELECT pgrelay.resume_all();';
    ELSE
        SELECT * INTO cause, hint FROM pgrelay._why_nothing_starts();
    END IF;
END
$$;

-- p_job is the row's job, or the row again. The key of a job's extra runs may be one that no user gave: _key_of_runs().
CREATE OR REPLACE FUNCTION pgrelay._why_behind_another(
    p_row pgrelay.queue, p_job pgrelay.queue, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_older pgrelay.queue;
BEGIN
    SELECT CASE WHEN w.shares = 'job' OR (w.shares = 'concurrency key' AND p_job.key_hash IS NULL) THEN 'it waits for '
                ELSE format('its %s is held by ', w.shares) END || h.cause, h.hint
    INTO cause, hint
    FROM pgrelay._leases_in_the_way(p_job.job_name, p_row.merge_hash, p_row.key_hash) AS w
    JOIN pgrelay.lease AS l ON l.run_id = w.run_id CROSS JOIN LATERAL pgrelay._held_by(l) AS h
    ORDER BY w.shares <> 'job' LIMIT 1;
    IF FOUND OR p_row.key_hash IS NULL THEN
        RETURN;
    END IF;
    SELECT * INTO v_older FROM pgrelay.queue WHERE id = (SELECT pgrelay._oldest_of_key(p_row.key_hash));
    IF (v_older.run_at, v_older.id) < (p_row.run_at, p_row.id) THEN
        SELECT CASE WHEN p_job.key_hash IS NULL THEN 'an earlier run of its job'
                    ELSE 'an older row with its concurrency key' END || ' goes first, and ' || why.cause, why.hint
        INTO cause, hint FROM pgrelay._why_waiting(v_older.id) AS why;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._why_no_room(p_channel pgrelay.channel, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- As of a moment ago, because what a rate has allowed since then is about to be used.
    v_room record := pgrelay._room_on(p_channel, clock_timestamp() - interval '50 milliseconds');
BEGIN
    IF v_room.runs <= 0 AND v_room.held_by = 'limit' THEN
        cause := format('channel "%s" is at its p_max_concurrency of %s', p_channel.name, p_channel.max_concurrency);
        hint := 'Register the channel again with a higher p_max_concurrency, or see what pgrelay.running waits for.';
    ELSIF v_room.runs <= 0 THEN
        SELECT * INTO cause, hint FROM pgrelay._why_throttled(p_channel);
    END IF;
END
$$;

-- A batch has no lease, and shows only by its lock on the row. A claim that has not committed shows by its guards.
CREATE OR REPLACE FUNCTION pgrelay._why_locked(
    p_row pgrelay.queue, p_channel pgrelay.channel, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_locker integer := pgrelay._row_locker(p_row.id);
BEGIN
    cause := 'its row is held up by a lock of ' || pgrelay._spell_backend(v_locker);
    IF v_locker IS NULL THEN
        SELECT format('it waits for a claim by %s, which has yet to commit', pgrelay._spell_backend(pid)), pid
        INTO cause, v_locker
        FROM pgrelay._guard AS g CROSS JOIN LATERAL pgrelay._locker(g.tableoid, g.xmax) AS pid
        WHERE pid IS NOT NULL AND g.number IN (
            pgrelay._guard_number(p_row.key_hash, p_row.by_admin, p_channel.action_type),
            pgrelay._guard_number(p_row.merge_hash, p_row.by_admin, p_channel.action_type),
            CASE WHEN pgrelay._has_limits(p_channel)
                 THEN pgrelay._guard_number(pgrelay._hash_of_limits(p_channel), true, p_channel.action_type) END)
        LIMIT 1;
    END IF;
    hint := pgrelay._how_to_end(v_locker);
END
$$;

-- Why one due row does not start while Processors are at work. The first reason that holds is the answer.
CREATE OR REPLACE FUNCTION pgrelay._why_waiting(p_id bigint, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_row pgrelay.queue := (SELECT q FROM pgrelay.queue AS q WHERE q.id = p_id);
    v_job pgrelay.queue := (SELECT j FROM pgrelay.queue AS j WHERE j.id = coalesce(v_row.job_id, p_id));
    v_channel pgrelay.channel := (SELECT c FROM pgrelay.channel AS c WHERE c.name = v_row.channel);
BEGIN
    SELECT why.cause, why.hint INTO cause, hint FROM (
        SELECT * FROM pgrelay._why_closed(v_channel, v_row.track)
        UNION ALL SELECT * FROM pgrelay._why_unserved(v_channel)
        UNION ALL SELECT * FROM pgrelay._why_behind_another(v_row, v_job)
        UNION ALL SELECT * FROM pgrelay._why_no_room(v_channel)
        UNION ALL SELECT * FROM pgrelay._why_locked(v_row, v_channel)
        UNION ALL SELECT * FROM pgrelay._why_claimers_were_away(v_channel, v_row.run_at)
    ) AS why WHERE why.cause IS NOT NULL AND v_row.id IS NOT NULL LIMIT 1;
    IF FOUND THEN
        RETURN;
    END IF;
    cause := 'no session is free for it';
    IF v_channel.action_type = 'worker' THEN
        hint := 'Raise --concurrency or start another pg_relay work. pgrelay.running shows what they are doing.';
    ELSE
        hint := format('Raise %s or start another Processor. pgrelay.running shows what the sessions are doing.',
                       CASE WHEN v_channel.action_type IN ('notify', 'webhook') THEN '--deliveries'
                            WHEN v_job.detached THEN '--detached-workers' ELSE '--workers' END);
    END IF;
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

-- A backlog is a warning after five minutes, and a problem after one if the channel has stalled.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_channels(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH head AS MATERIALIZED (
        SELECT c.name, c.paused, q.id, q.run_at, pgrelay._owning_user(q.owner, q.by_admin) AS owner,
               pgrelay._spell_duration(clock_timestamp() - q.run_at) AS waited,
               pgrelay._has_stalled(c, q) AS has_stalled
        FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._kept_waiting(
            c.name, p_owner, CASE WHEN c.paused THEN interval '0' ELSE pgrelay._late_after() END) AS oldest
        JOIN pgrelay.queue AS q ON q.id = oldest.id
        WHERE c.paused OR NOT pgrelay._all_paused()),
    general AS MATERIALIZED (SELECT * FROM pgrelay._why_nothing_starts()),
    snapshot AS MATERIALIZED (SELECT * FROM pgrelay._old_snapshot())
    SELECT 'paused', h.name, 'warning', h.run_at,
           format('Channel "%s" is paused, and its oldest row has been due for %s.', h.name, h.waited),
           format('SELECT pgrelay.resume_channel(%L);', h.name), h.owner, h.name, NULL, NULL
    FROM head AS h WHERE h.paused
    UNION ALL
    SELECT 'backlog', h.name, CASE WHEN h.has_stalled THEN 'problem' ELSE 'warning' END, h.run_at,
           format('The oldest row of channel "%s" has been due for %s%s: %s.', h.name, h.waited,
                  CASE WHEN h.has_stalled THEN ', and none has started or ended for a minute' END,
                  coalesce((SELECT cause FROM general), why.cause))
               || coalesce(' An old snapshot of ' || (SELECT holder FROM snapshot) || ' slows the queue.', ''),
           coalesce((SELECT hint FROM general), why.hint)
               || CASE WHEN h.has_stalled THEN ' If runs this long are normal, give the channel a p_timeout.' ELSE '' END
               || coalesce(' For the snapshot: ' || (SELECT hint FROM snapshot), ''), h.owner, h.name, NULL, NULL
    FROM head AS h CROSS JOIN LATERAL pgrelay._why_waiting(h.id) AS why
    WHERE NOT h.paused AND (h.has_stalled OR h.run_at <= statement_timestamp() - interval '5 minutes');
END
$$;
