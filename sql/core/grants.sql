-- Migrations give our tables and sequences to pgrelay_owner, and a restore with --no-owner takes them away.
DO $$
DECLARE
    v_relation regclass;
BEGIN
    FOR v_relation IN
        SELECT c.oid FROM pgrelay._installed_object AS o
        JOIN pg_catalog.pg_class AS c ON c.oid = CASE WHEN o.kind IN ('table', 'sequence') THEN to_regclass(o.identity) END
        WHERE c.relname !~ '^_installed_' AND c.relowner <> 'pgrelay_owner'::regrole
        ORDER BY o.kind = 'sequence'  -- A column's sequence can change hands only with its table.
    LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO pgrelay_owner', v_relation);
    END LOOP;
END
$$;

-- Definer functions run as pgrelay_owner, which may call every helper and read the internal views.
-- The two exceptions need a superuser's rights, and say why where they are defined.
DO $$
DECLARE
    v_function regprocedure;
BEGIN
    FOR v_function IN
        SELECT oid FROM pg_catalog.pg_proc
        WHERE pronamespace = 'pgrelay'::regnamespace AND prosecdef AND proname NOT IN ('_end_worker', '_reject_unlogged')
          AND proowner <> 'pgrelay_owner'::regrole
    LOOP
        EXECUTE format('ALTER FUNCTION %s OWNER TO pgrelay_owner', v_function);
    END LOOP;
END
$$;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgrelay TO pgrelay_owner;
GRANT SELECT ON pgrelay._option, pgrelay._action_type, pgrelay.jobs, pgrelay.channels TO pgrelay_owner;
GRANT SELECT ON pgrelay._job, pgrelay._member, pgrelay._installed_migration TO pgrelay_owner;
GRANT USAGE ON TYPE pgrelay.track TO pgrelay_owner;

GRANT EXECUTE ON FUNCTION
    pgrelay.list_channels, pgrelay.list_scheduled_jobs, pgrelay.scheduled_job_runs
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT SELECT ON pgrelay.jobs, pgrelay.channels TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT SELECT ON pgrelay.events TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay.retry_events TO pgrelay_admin, pgrelay_user;
GRANT SELECT ON pgrelay.problems, pgrelay.running, pgrelay.job_changes TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._visible_problems, pgrelay._visible_runs TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT SELECT ON pgrelay._installed_privilege TO pgrelay_owner;
GRANT EXECUTE ON FUNCTION pgrelay._report_trouble, pgrelay._check_alerts, pgrelay._keep_report TO pgrelay;
GRANT EXECUTE ON FUNCTION
    pgrelay.set_alert, pgrelay.drop_alert, pgrelay.pause_all, pgrelay.resume_all, pgrelay.pause_copies
TO pgrelay_admin;
GRANT SELECT ON pgrelay.alerts TO pgrelay_admin, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._problem_kinds, pgrelay._job_counts TO pgrelay_admin, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._as_like, pgrelay.dismiss_gap TO pgrelay_admin, pgrelay_user;
GRANT EXECUTE ON FUNCTION pgrelay._first_problems TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
-- A view calls functions with its reader's privileges.
GRANT EXECUTE ON FUNCTION pgrelay._viewer, pgrelay._run_status, pgrelay._leased_row_state
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION
    pgrelay._is_live_job, pgrelay._is_plain, pgrelay._describe_job, pgrelay._may_send, pgrelay._inherits,
    pgrelay._is_waiting, pgrelay._owns, pgrelay._kind, pgrelay._is_workflow_run
TO PUBLIC;
-- A worker calls these as whatever role its job runs as.
GRANT EXECUTE ON FUNCTION pgrelay._mark_committed, pgrelay._reset_session, pgrelay._finish_handler TO PUBLIC;

GRANT EXECUTE ON FUNCTION
    pgrelay.notify, pgrelay.cancel, pgrelay.retry, pgrelay.schedule_job, pgrelay.schedule_once, pgrelay.alter_job,
    pgrelay.unschedule_job, pgrelay.pause_job, pgrelay.resume_job, pgrelay.run_job_now, pgrelay.stop_job
TO pgrelay_admin, pgrelay_user;
GRANT EXECUTE ON FUNCTION pgrelay._definitions, pgrelay._changed_names TO pgrelay_admin, pgrelay_user;
GRANT SELECT ON pgrelay.runs TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._find_jobs, pgrelay._find_runs, pgrelay._latest_runs, pgrelay._not_found,
    pgrelay._find_events, pgrelay._channel_counts
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
-- Row-level security shows a user its own rows.
GRANT SELECT ON pgrelay.queue, pgrelay.log TO pgrelay_admin, pgrelay_user;

GRANT EXECUTE ON FUNCTION pgrelay.health, pgrelay.list_nodes, pgrelay._cluster_findings, pgrelay._pg_cron_findings
TO pgrelay_admin, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._health TO pgrelay_admin, pgrelay_monitor;
GRANT SELECT ON pgrelay.health_snapshot, pgrelay.processor, pgrelay.retention, pgrelay.cluster, pgrelay._installed_part
TO pgrelay_admin, pgrelay_monitor;
GRANT SELECT ON pgrelay._changed_privilege, pgrelay._failing_dump TO pgrelay_admin, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._grant_sql, pgrelay._declared_connections TO pgrelay_admin, pgrelay_monitor;

GRANT EXECUTE ON FUNCTION
    pgrelay.register_channel, pgrelay.drop_channel, pgrelay.pause_channel, pgrelay.resume_channel,
    pgrelay.purge_queue, pgrelay.purge_log, pgrelay.set_retention, pgrelay.claim, pgrelay.attach, pgrelay.finish,
    pgrelay.configure_cluster, pgrelay.adopt_node
TO pgrelay_admin;
GRANT SELECT ON pgrelay.channel, pgrelay.lease TO pgrelay_admin;

GRANT EXECUTE ON FUNCTION pgrelay.claim, pgrelay.finish TO pgrelay_worker;
GRANT EXECUTE ON FUNCTION pgrelay._check_worker_channels, pgrelay._poll_as_worker, pgrelay._announce_shutdown, pgrelay._mute,
    pgrelay._declare_connections
TO pgrelay_admin, pgrelay_worker;

GRANT EXECUTE ON FUNCTION
    pgrelay._register_processor, pgrelay._announce,
    pgrelay._poll, pgrelay._tidy, pgrelay._run_action, pgrelay._run_batch,
    pgrelay._take_events, pgrelay._record_events, pgrelay._tag_prefix, pgrelay._to_micros, pgrelay._snapshot_health,
    pgrelay._end_stuck_backends, pgrelay._limit_batch, pgrelay._timeout_of, pgrelay._end_routine_successes
TO pgrelay;

GRANT USAGE ON TYPE pgrelay._period, pgrelay._line TO pgrelay_owner;
GRANT EXECUTE ON FUNCTION pgrelay.period, pgrelay._leased_period, pgrelay._period_in_settings, pgrelay.covered TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgrelay.backfill, pgrelay._plan_backfill, pgrelay.cancel_backfill TO pgrelay_admin, pgrelay_user;
GRANT SELECT ON pgrelay.coverage TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._visible_coverage TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._label_batch, pgrelay._batch_sender, pgrelay._failure_in_batch, pgrelay._prepare_action,
    pgrelay._needs_guards, pgrelay._has_limits
TO pgrelay;
GRANT EXECUTE ON FUNCTION pgrelay._notify_for, pgrelay.notify_many, pgrelay._task_state, pgrelay._channel_of_task
TO pgrelay_admin, pgrelay_user;
-- These check for themselves that a caller who changes a channel is a member of both roles, and owns it.
GRANT EXECUTE ON FUNCTION pgrelay.register_channel, pgrelay.drop_channel TO pgrelay_worker;
GRANT EXECUTE ON FUNCTION pgrelay._register_app, pgrelay._tidy_app TO pgrelay_admin, pgrelay_user, pgrelay_worker;

GRANT EXECUTE ON FUNCTION pgrelay._is_held, pgrelay._due_at TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgrelay.add_freeze, pgrelay.drop_freeze TO pgrelay_admin;
GRANT SELECT ON pgrelay.freezes, pgrelay.held_runs TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay._held_runs, pgrelay._paused_until, pgrelay._plans, pgrelay._start_of
TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
GRANT EXECUTE ON FUNCTION pgrelay.register_server, pgrelay.drop_server TO pgrelay_admin;
GRANT SELECT ON pgrelay.servers TO pgrelay_admin, pgrelay_user, pgrelay_monitor;
