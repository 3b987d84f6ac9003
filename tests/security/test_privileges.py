"""Who may do what to every object, with all parts installed.

A new object or grant fails here until it is listed. A name that starts with "_" needs no entry while
nobody may use it. pgrelay_owner, which nobody can become, is left out.
"""

import psycopg
import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import column
from tests.support import open_connection, temporary_database

ANYONE, PROCESSOR, ADMIN, USER, MONITOR = (
    "PUBLIC",
    "pgrelay",
    "pgrelay_admin",
    "pgrelay_user",
    "pgrelay_monitor",
)
WORKER = "pgrelay_worker"
# Whose grants each role has. The role that stands in for PUBLIC is a member of nothing.
INHERITED = {
    ANYONE: {ANYONE},
    PROCESSOR: {ANYONE, ADMIN, PROCESSOR},
    ADMIN: {ANYONE, ADMIN},
    USER: {ANYONE, USER},
    MONITOR: {ANYONE, MONITOR},
    WORKER: {ANYONE, WORKER},
}

# (grantees, privileges, objects), in schema pgrelay unless they say otherwise.
MAY = [
    (
        [ANYONE],
        "EXECUTE",
        """preview describe _next_run _next_run_in _checked_zone _spec_remarks _companion_installed _next_at
        _next_or_refusal _engine _ask _instant _zone_or_session _zone_offsets _interval_bytes _squeezed
        _spec_facts _first_occurrence check_spec _modify _next_run_of_row
        _next_runs_in _known_zone _checked_spec _checked_time _is_restoring
        next_run prev_run runs_between to_schedule daily weekdays weekends weekly on_day_times fortnightly
        monthly month_end nth_dow business_day in_zone in_months except_dates claim_due reschedule relay_due
        _is_schedule _construct _date_list _watermark_answer _watermark_statements""",
    ),
    ([ANYONE], "EXECUTE", "_is_live_job _is_plain _describe_job _may_send _inherits _is_waiting _owns _kind"),
    ([ANYONE], "EXECUTE", "_is_workflow_run"),
    ([ANYONE], "EXECUTE", "_mark_committed _reset_session _finish_handler"),
    ([ADMIN, USER, MONITOR], "SELECT", "jobs channels"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_viewer _run_status _leased_row_state"),
    ([ADMIN, USER, MONITOR], "SELECT", "problems running job_changes"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_visible_problems _first_problems _visible_runs"),
    ([PROCESSOR], "EXECUTE", "_report_trouble _check_alerts _keep_report"),
    ([ADMIN], "EXECUTE", "set_alert drop_alert pause_all resume_all pause_copies"),
    ([ADMIN, MONITOR], "SELECT", "alerts"),
    ([ANYONE], "EXECUTE", "_is_held _due_at"),
    ([ADMIN], "EXECUTE", "add_freeze drop_freeze"),
    ([ADMIN, USER, MONITOR], "SELECT", "freezes held_runs"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_held_runs _paused_until _plans _start_of"),
    ([ADMIN], "EXECUTE", "register_server drop_server"),
    ([ADMIN, USER, MONITOR], "SELECT", "servers"),
    ([ADMIN, MONITOR], "EXECUTE", "_problem_kinds _job_counts"),
    ([ADMIN, USER], "EXECUTE", "_as_like dismiss_gap"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "list_channels list_scheduled_jobs scheduled_job_runs"),
    (
        [ADMIN, USER],
        "EXECUTE",
        """notify cancel retry schedule_job schedule_once unschedule_job pause_job resume_job run_job_now
        stop_job alter_job""",
    ),
    ([ADMIN, USER], "EXECUTE", "_notify_for notify_many _task_state _channel_of_task"),
    ([ADMIN, WORKER], "EXECUTE", "register_channel drop_channel"),
    ([ADMIN, USER, WORKER], "EXECUTE", "_register_app _tidy_app"),
    ([ADMIN, USER], "SELECT", "queue log"),
    ([ADMIN, USER], "EXECUTE", "_definitions _changed_names"),
    ([ADMIN, USER, MONITOR], "SELECT", "runs"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_find_jobs _find_runs _latest_runs _not_found"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_find_events _channel_counts"),
    ([ADMIN, USER, MONITOR], "SELECT", "events"),
    ([ADMIN, USER], "EXECUTE", "retry_events"),
    ([ANYONE], "EXECUTE", "period _leased_period _period_in_settings covered"),
    ([ANYONE], "EXECUTE", "step input output set_output item _answer_condition _checked_item _list_items"),
    ([ANYONE], "EXECUTE", "signal_workflow"),
    ([ADMIN, USER], "EXECUTE", "schedule_workflow start_workflow retry_workflow cancel_workflow"),
    ([ADMIN, USER], "EXECUTE", "_steps_by_name"),
    ([ADMIN, USER, MONITOR], "SELECT", "workflows workflow_runs workflow_steps"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_visible_steps _find_workflow_runs _find_items _workflow_run_of"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_runs_awaiting_signals"),
    ([ADMIN, USER], "EXECUTE", "backfill _plan_backfill cancel_backfill"),
    ([ADMIN, USER, MONITOR], "EXECUTE", "_visible_coverage"),
    ([ADMIN, USER, MONITOR], "SELECT", "coverage"),
    # What is in schema cron also takes USAGE on it.
    (
        [ANYONE],
        "EXECUTE",
        """cron.schedule cron.schedule_in_database cron.alter_job cron.unschedule cron._schedule_with_ticket
        cron._alter_with_ticket cron._unschedule_with_ticket cron._check_given cron._run_status
        cron._sees_all cron._shows_hidden_rows _take_cron_ticket _cron_widening_views""",
    ),
    ([ANYONE], "INSERT", "pgrelay._cron_ticket.id"),
    ([ANYONE], "SELECT", "cron.job cron.jobid_seq"),
    ([ANYONE], "SELECT DELETE", "cron.job_run_details"),
    ([ADMIN, USER], "INSERT UPDATE DELETE", "cron.job"),
    ([ADMIN], "SELECT", "cron_job cron_job_run_details"),
    ([ADMIN, MONITOR], "EXECUTE", "_pg_cron_findings _cron_part_findings"),
    ([ADMIN, MONITOR], "EXECUTE", "_grant_sql"),
    ([ADMIN, MONITOR], "SELECT", "_failing_dump"),
    ([ADMIN, MONITOR], "EXECUTE", "health _health list_nodes _cluster_findings _declared_connections"),
    (
        [ADMIN, MONITOR],
        "SELECT",
        "health_snapshot processor retention cluster _installed_part _changed_privilege",
    ),
    (
        [ADMIN],
        "EXECUTE",
        """pause_channel resume_channel purge_queue purge_log set_retention
        claim attach finish configure_cluster adopt_node""",
    ),
    ([ADMIN], "SELECT", "channel lease"),
    (
        [ADMIN, WORKER],
        "EXECUTE",
        "claim finish _check_worker_channels _poll_as_worker _announce_shutdown _mute _declare_connections",
    ),
    (
        [PROCESSOR],
        "EXECUTE",
        """_register_processor _poll _tidy _run_action _run_batch _take_events _record_events _tag_prefix
        _to_micros _snapshot_health _end_stuck_backends _limit_batch _timeout_of _announce""",
    ),
    (
        [PROCESSOR],
        "EXECUTE",
        "_label_batch _batch_sender _failure_in_batch _prepare_action _needs_guards _has_limits",
    ),
    ([PROCESSOR], "EXECUTE", "_end_routine_successes"),
    ([], "", "import_pg_cron init_cluster node log_id_seq"),
]


def qualified(names):
    return [name if "." in name else f"pgrelay.{name}" for name in names.split()]


def without_column(name):
    return ".".join(name.split(".")[:2])


LISTED = {without_column(name) for _, _, names in MAY for name in qualified(names)}
GRANTS = {
    (grantee, privilege, name)
    for grantees, privileges, names in MAY
    for grantee in grantees
    for privilege in privileges.split()
    for name in qualified(names)
}

OURS = "::regnamespace::text IN ('pgrelay', 'cron')"

OBJECTS = f"""
    SELECT pronamespace::regnamespace || '.' || proname AS name, proowner AS owner,
           coalesce(proacl, acldefault('f', proowner)) AS acl
    FROM pg_proc WHERE pronamespace{OURS}
    UNION ALL
    SELECT relnamespace::regnamespace || '.' || relname, relowner, relacl
    FROM pg_class WHERE relnamespace{OURS} AND relkind NOT IN ('i', 'c')
    UNION ALL
    SELECT attrelid::regclass || '.' || attname, relowner, attacl
    FROM pg_attribute JOIN pg_class AS c ON c.oid = attrelid
    WHERE relnamespace{OURS} AND attacl IS NOT NULL"""

# An argument is a subquery, because the planner drops a strict call of constant NULLs before any check.
STATEMENTS = f"""
    SELECT 'EXECUTE' AS privilege, pronamespace::regnamespace || '.' || proname AS name,
           format('SELECT %s.%I(%s)', pronamespace::regnamespace, proname, (
               SELECT string_agg(format('%s(SELECT NULL::%s)',
                                        CASE WHEN provariadic <> 0 AND i = pronargs THEN 'VARIADIC ' END,
                                        replace(t::regtype::text, 'anyelement', 'integer')), ', ' ORDER BY i)
               FROM unnest(proargtypes::oid[]) WITH ORDINALITY AS a (t, i))) AS sql
    FROM pg_proc WHERE pronamespace{OURS}
    UNION ALL
    SELECT s.privilege, relnamespace::regnamespace || '.' || relname, format(s.sql, c.oid::regclass, attname)
    FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid AND attnum = 1
    JOIN (VALUES ('rv', 'SELECT', 'SELECT FROM %s'), ('rv', 'INSERT', 'INSERT INTO %s DEFAULT VALUES'),
                 ('rv', 'UPDATE', 'UPDATE %s SET %I = DEFAULT'), ('rv', 'DELETE', 'DELETE FROM %s'),
                 ('r', 'TRUNCATE', 'TRUNCATE %s'), ('S', 'SELECT', 'SELECT FROM %s'),
                 ('S', 'USAGE', 'SELECT nextval(%L)'), ('S', 'UPDATE', 'SELECT setval(%L, 1)')
    ) AS s (kinds, privilege, sql) ON strpos(s.kinds, relkind::text) > 0
    WHERE relnamespace{OURS}"""


@pytest.fixture(scope="module")
def dsn(server, template):
    with temporary_database(server.dsn(), f"TEMPLATE {template}") as new_dsn:
        install(psycopg_client(new_dsn), ["core", "schedule", "cron"])
        yield new_dsn


def test_every_object_is_listed(db):
    names = set(column(db, f"SELECT name FROM ({OBJECTS}) AS o"))
    assert {name for name in names if "._" not in name} - LISTED == set()
    assert LISTED - names == set()


def test_the_grants_are_exactly_those_listed(db):
    granted = db.execute(f"""
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
               privilege_type || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, name
        FROM ({OBJECTS}) AS o, aclexplode(acl) WHERE grantee NOT IN (owner, 'pgrelay_owner'::regrole)""")
    assert set(map(tuple, granted)) == GRANTS


def verdict(connection, statement):
    """Allowed means that it got past every privilege check; NULL arguments may well fail it afterwards."""
    try:
        with connection.transaction(force_rollback=True):
            connection.execute(statement.sql)
    except psycopg.errors.InsufficientPrivilege as error:
        if "_finish_handler" in (error.diag.context or "") and "function finish" in str(error):
            return "allowed"  # It calls finish() with its caller's own rights.
        return "denied" if error.diag.context is None else f"denied further in: {error}"
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        # A view that cannot be written says so before privileges are looked at.
        return "denied" if error.diag.context is None else "allowed"
    except (psycopg.errors.SyntaxError, psycopg.errors.UndefinedFunction):
        raise
    except psycopg.DatabaseError:
        pass
    return "allowed"


@pytest.mark.parametrize("role", INHERITED)
def test_each_role_can_do_what_is_listed_and_nothing_else(db, dsn, login, role):
    name = role if role == PROCESSOR else login("member", *({role} - {ANYONE})).info.user
    statements = db.execute(STATEMENTS).fetchall()
    assert {statement.name for statement in statements} >= LISTED
    with open_connection(dsn, user=name) as connection:
        verdicts = {statement: verdict(connection, statement) for statement in statements}

    grants = {(grantee, privilege, without_column(name)) for grantee, privilege, name in GRANTS}

    def expected(statement):
        if statement.name.startswith("cron.") and not INHERITED[role] & {ADMIN, USER}:
            return "denied"
        held = {(grantee, statement.privilege, statement.name) for grantee in INHERITED[role]}
        return "allowed" if held & grants else "denied"

    assert {statement.sql: got for statement, got in verdicts.items() if got != expected(statement)} == {}


def test_only_a_superuser_or_the_owner_role_owns_anything_or_can_add_to_our_schemas(db):
    owners = f"SELECT DISTINCT rolname FROM ({OBJECTS}) AS o JOIN pg_roles ON oid = owner WHERE NOT rolsuper"
    assert column(db, owners) == ["pgrelay_owner"]
    creators = f"""SELECT grantee FROM pg_namespace, aclexplode(nspacl)
                   WHERE oid{OURS} AND privilege_type = 'CREATE' AND grantee <> nspowner"""
    assert column(db, creators) == []


def test_definer_functions_pin_their_search_path_and_python_is_a_superusers(db):
    functions = db.execute(f"""
        SELECT proname, prosecdef, proconfig, rolsuper, lanname = 'plpython3u' AS is_python
        FROM pg_proc JOIN pg_roles AS r ON r.oid = proowner JOIN pg_language AS l ON l.oid = prolang
        WHERE pronamespace{OURS}""").fetchall()
    definers = [function for function in functions if function.prosecdef]
    assert [f.proname for f in definers if "search_path=pg_catalog, pg_temp" not in (f.proconfig or [])] == []
    assert {f.proname for f in definers if f.rolsuper} == {"_end_worker", "_reject_unlogged"}
    assert {(f.rolsuper, f.prosecdef) for f in functions if f.is_python} == {(True, False)}
