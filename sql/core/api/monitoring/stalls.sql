-- Telling work that has stopped from work that is only behind, and naming the claimers that were frozen or away.

-- A Processor or worker polls every second. This much silence is more than a pause of its garbage collector.
CREATE OR REPLACE FUNCTION pgrelay._longest_silence() RETURNS interval
LANGUAGE sql STABLE
RETURN interval '15 seconds';

-- NULLs unless this claimer's backend is there and has been waiting too long for its next poll.
CREATE OR REPLACE FUNCTION pgrelay._why_frozen(p_pid integer, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT format('the process behind pid %s is connected but frozen, and has not polled for %s',
                  a.pid, pgrelay._spell_duration(clock_timestamp() - a.state_change)),
           format('Restart that process. pg_stat_activity has its address, under pid %s.', a.pid)
    INTO cause, hint FROM pg_stat_get_activity(coalesce(p_pid, 0)) AS a
    WHERE a.wait_event IN ('ClientRead', 'ClientWrite') AND a.state_change < clock_timestamp() - pgrelay._longest_silence();
END
$$;

-- Why a row that came due at p_due_at still waits, if all who could claim it are frozen or have only just connected.
CREATE OR REPLACE FUNCTION pgrelay._why_claimers_were_away(
    p_channel pgrelay.channel, p_due_at timestamptz, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_needs text[] := pgrelay._channel_needs(p_channel);
    v_back_at timestamptz;
BEGIN
    SELECT CASE WHEN every(f.cause IS NOT NULL) THEN min(f.cause) END, min(f.hint), min(c.backend_started_at)
    INTO cause, hint, v_back_at
    FROM pgrelay._claimer AS c CROSS JOIN LATERAL pgrelay._why_frozen(c.backend_pid) AS f
    WHERE CASE WHEN c.abilities @> v_needs THEN pgrelay._alive(c.backend_pid, c.backend_started_at) END;
    IF cause IS NOT NULL THEN
        RETURN;
    ELSIF p_channel.action_type <> 'worker' THEN
        v_back_at := pgrelay._served_since();
    END IF;
    -- Five minutes after an outage, the cause of a wait is that there are too few sessions to make up for it.
    IF v_back_at > greatest(p_due_at, v_now - interval '5 minutes') THEN
        cause := format(CASE p_channel.action_type WHEN 'worker' THEN 'it came due before its workers connected, %s ago'
                        ELSE 'it came due during an outage, and no Processor was connected until %s ago' END,
                        pgrelay._spell_duration(v_now - v_back_at));
        hint := 'What came due meanwhile is being run now. Find out why nothing was connected.';
    END IF;
END
$$;

-- Whether a user's channel, whose oldest row p_head has been due for a minute, has done nothing in that minute.
-- False where another row of `problems` has the cause, and where the channel's settings allow the wait.
CREATE OR REPLACE FUNCTION pgrelay._has_stalled(p_channel pgrelay.channel, p_head pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_since timestamptz := v_now - pgrelay._late_after();
BEGIN
    IF p_channel.paused OR starts_with(p_channel.name, 'pg_relay.') OR pgrelay._kind(p_head) IN ('job', 'extra_run')
       OR (pgrelay._why_unserved(p_channel)).cause IS NOT NULL THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM unnest('{ok,error,skipped,expired}'::text[]) AS status
        WHERE pgrelay._last_result_at(p_channel.name, status) > v_since
    ) AND NOT EXISTS (
        SELECT FROM pgrelay.lease AS l
        WHERE l.channel = p_channel.name AND l.node_id = pgrelay._this_node()
          AND (l.launched_at > v_since OR (p_channel.timeout IS NOT NULL AND l.deadline_at > v_now))
    ) AND NOT EXISTS (  -- A batch has no lease. It is at work on this row, or on one before it.
        SELECT FROM pg_stat_get_activity(coalesce(pgrelay._row_locker(p_head.id), 0)) AS a
        WHERE a.usesysid = 'pgrelay'::regrole AND a.state = 'active' AND a.wait_event_type IS DISTINCT FROM 'Client'
    ) AND NOT EXISTS (
        SELECT FROM pgrelay._why_throttled(p_channel));
END
$$;
