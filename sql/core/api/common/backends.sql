-- Telling whether a backend is there, ending one, and waking Processors.

-- Tells this database from a restored copy of it, in which pids and transaction ids mean nothing.
CREATE OR REPLACE FUNCTION pgrelay._origin() RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT s.system_identifier::text || '/' || d.oid::text
        FROM pg_control_system() AS s, pg_database AS d WHERE d.datname = current_database());

-- A lease from release 0.1 has no origin. It is a copy if its claimer is a backend of another database.
CREATE OR REPLACE FUNCTION pgrelay._made_here(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(p_lease.origin = pgrelay._origin(), NOT EXISTS (
    SELECT FROM pg_stat_get_activity(coalesce(p_lease.claimer_pid, 0)) AS a JOIN pg_database AS d ON d.oid = a.datid
    WHERE a.backend_start = p_lease.claimer_started_at AND d.datname <> current_database()));

-- Reads the transaction's snapshot of pg_stat_activity: clear it first, after taking any lock. A start
-- time that is hidden counts as a match, because a wrong "gone" would let a job overlap itself.
-- A copy restored on the same server names the original's backends. So a backend of another database counts
-- only if a lease that was made here put it there.
CREATE OR REPLACE FUNCTION pgrelay._alive(p_pid integer, p_started_at timestamptz) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN p_pid IS NOT NULL AND EXISTS (
        SELECT FROM pg_stat_get_activity(p_pid) AS a
        WHERE coalesce(a.backend_start = p_started_at, true)
          AND (a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())
               OR EXISTS (SELECT FROM pgrelay.lease AS l WHERE l.worker_pid = p_pid AND pgrelay._made_here(l))));
END
$$;

-- In PL/pgSQL, which keeps its plan: every commit mark calls it.
-- pgspot: PS005 it names everything in full.
CREATE OR REPLACE FUNCTION pgrelay._backend_started_at(p_pid integer) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT a.backend_start FROM pg_catalog.pg_stat_get_activity(coalesce(p_pid, 0)) AS a);
END
$$;

-- A backend on another server counts as alive until a Processor has seen that it is gone.
CREATE OR REPLACE FUNCTION pgrelay._may_run_remotely(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_lease.remote IS NOT NULL AND p_lease.remote -> 'fate' IS NULL;

-- For showing, on whichever server it is.
CREATE OR REPLACE FUNCTION pgrelay._worker_pid(p_lease pgrelay.lease) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN coalesce(p_lease.worker_pid, (p_lease.remote -> 'pid')::integer);

-- Only the node that runs a lease can see its backends; elsewhere it is taken to be live. So is one with an
-- outcome, because its row will not be put back.
CREATE OR REPLACE FUNCTION pgrelay._lease_is_live(p_lease pgrelay.lease) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN p_lease.node_id <> pgrelay._this_node() OR pg_is_in_recovery() OR p_lease.outcome IS NOT NULL
    OR pgrelay._alive(p_lease.claimer_pid, p_lease.claimer_started_at)
    OR pgrelay._alive(p_lease.worker_pid, p_lease.worker_started_at) OR pgrelay._may_run_remotely(p_lease);

-- How far a run is past its timeout, given the host's monotonic clock. A step of the time of day changes nothing.
-- After a reboot or a failover the lease has the reading of another clock, so the time of day has to do.
CREATE OR REPLACE FUNCTION pgrelay._overdue_by(p_lease pgrelay.lease, p_uptime float8) RETURNS interval
LANGUAGE sql VOLATILE
RETURN CASE WHEN p_uptime >= p_lease.launched_uptime AND coalesce(p_lease.launched_at > pg_last_xact_replay_timestamp(), true)
            THEN p_lease.launched_at + (p_uptime - p_lease.launched_uptime) * interval '1 second'
            ELSE clock_timestamp() END
    - p_lease.deadline_at;

-- A superuser owns this function, because only a superuser can end the session of a p_login job that runs as one.
-- It signals nothing but the session of a lease whose `ending` is set, logged in as the role that the lease expects.
CREATE OR REPLACE FUNCTION pgrelay._end_worker(p_run_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(a.pid)
    FROM pgrelay.lease AS l CROSS JOIN LATERAL pg_stat_get_activity(coalesce(l.worker_pid, 0)) AS a
    WHERE l.run_id = p_run_id AND l.ending IS NOT NULL AND l.node_id = pgrelay._this_node()
      AND a.backend_start = l.worker_started_at AND a.pid <> pg_backend_pid() AND pgrelay._made_here(l)
      AND a.usesysid = to_regrole(quote_ident(coalesce(l.login_role, 'pgrelay')))::oid
      -- A session with prefetched runs may be executing another of them. A later poll finds this one alone.
      AND NOT EXISTS (SELECT FROM pgrelay.lease AS o
                      WHERE (o.worker_pid, o.worker_started_at) = (l.worker_pid, l.worker_started_at)
                        AND o.ending IS NULL);
END
$$;
