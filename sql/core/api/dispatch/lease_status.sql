-- The status of a run that has a lease. A lease outlives its run until some claim recovers it, which takes as long
-- as no Processor is up. Recovery and the views both ask here, so they agree.

-- How a run ended, once its backends are gone. What is known to have happened outranks what was intended.
-- 'reported' means that lease.outcome has its result.
CREATE OR REPLACE FUNCTION pgrelay._how_it_ended(p_lease pgrelay.lease) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN p_lease.outcome IS NOT NULL THEN 'reported'
            WHEN pgrelay._has_committed(p_lease) THEN 'committed'
            WHEN p_lease.remote ->> 'fate' = 'unknown' AND p_lease.remote ? 'xact_id' THEN 'unknown'
            WHEN p_lease.ending = 'stop' THEN 'stop'
            WHEN pgrelay._is_queued_behind(p_lease) THEN 'unstarted'
            ELSE coalesce(p_lease.ending, 'lost') END;

-- 'running', or the status that the run's audit row will have, or 'unstarted' if it will have none.
-- The caller has cleared its snapshot of pg_stat_activity.
CREATE OR REPLACE FUNCTION pgrelay._lease_status(p_lease pgrelay.lease) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_max_interruptions constant integer := 3;  -- As in dispatch/policy/finish.py.
    v_end text;
BEGIN
    IF p_lease.outcome IS NULL AND pgrelay._lease_is_live(p_lease) THEN
        RETURN 'running';
    END IF;
    v_end := coalesce(p_lease.outcome::json #>> '{result,status}', pgrelay._how_it_ended(p_lease));
    IF v_end IN ('lost', 'interrupted') THEN
        RETURN CASE WHEN (SELECT interruptions + 1 FROM pgrelay.queue WHERE id = p_lease.queue_id) >= v_max_interruptions
                    THEN 'error' ELSE 'interrupted' END;
    END IF;
    RETURN CASE v_end WHEN 'committed' THEN 'ok' WHEN 'stop' THEN 'cancelled' WHEN 'timeout' THEN 'error' WHEN 'unknown' THEN 'error'
                      WHEN 'shutdown' THEN 'interrupted' WHEN 'postponed' THEN 'skipped' ELSE v_end END;
END
$$;

-- For views, which call functions with their reader's privileges. Those do not show when other roles' backends started.
CREATE OR REPLACE FUNCTION pgrelay._run_status(p_run_id bigint) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN (SELECT pgrelay._lease_status(l) FROM pgrelay.lease AS l WHERE l.run_id = p_run_id);
END
$$;

-- What that status makes of the row of an event or task: running, waiting, done, failed or cancelled.
CREATE OR REPLACE FUNCTION pgrelay._leased_row_state(p_run_id bigint) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_status text := pgrelay._run_status(p_run_id);
BEGIN
    IF v_status = 'error' THEN
        RETURN (SELECT CASE WHEN l.attempt > coalesce(q.max_retries, c.max_retries) OR l.outcome::json ->> 'final' = 'true'
                                 OR pgrelay._how_it_ended(l) = 'unknown'
                            THEN 'failed' ELSE 'waiting' END
                FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id
                JOIN pgrelay.channel AS c ON c.name = q.channel WHERE l.run_id = p_run_id);
    END IF;
    RETURN CASE WHEN v_status IN ('running', 'cancelled') THEN v_status WHEN v_status = 'ok' THEN 'done'
                WHEN v_status IS NOT NULL THEN 'waiting' END;
END
$$;
