"""pg_relay's own roles, and the roles that jobs run as."""

from collections.abc import Iterator
from typing import Literal

from pg_relay.client.database import Database, Row
from pg_relay.client.wording import counted, some_of
from pg_relay.doctor.finding import Finding, ok, problem, warning

_REINSTALL = "Run pg_relay install again as a superuser."

_ROLES = """
    SELECT rolname AS name, rolcanlogin AS can_log_in, rolsuper AS is_superuser,
           coalesce(rolvaliduntil < now(), false) AS has_expired,
           has_database_privilege(oid, current_database(), 'CONNECT') AS may_connect,
           quote_ident(current_database()) AS database,
           pg_has_role(oid, to_regrole('pgrelay_admin'), 'USAGE') AS is_admin,
           pg_has_role(oid, 'pg_read_all_stats', 'USAGE') AS reads_stats,
           ARRAY(SELECT DISTINCT m.roleid::regrole::text FROM pg_auth_members AS m, pg_roles AS s
                 WHERE m.member = r.oid AND s.rolsuper AND pg_has_role(m.roleid, s.oid, 'MEMBER')
           ) AS ways_to_superuser
    FROM pg_roles AS r WHERE rolname = ANY (%(names)s)"""

# One row for each way of running that some job has.
_JOB_ROLES = """
    SELECT j.names, j.jobs, j.role, quote_ident(j.role) AS quoted_role,
           j.owner, quote_ident(j.owner) AS quoted_owner,
           j.login, j.database, quote_ident(j.database) AS quoted_database,
           r.oid IS NOT NULL AS role_exists, o.oid IS NOT NULL AS owner_exists,
           d.oid IS NOT NULL AS database_exists,
           r.rolcanlogin AS can_log_in, r.rolsuper AS is_superuser, r.rolvaliduntil < now() AS has_expired,
           j.role = 'pgrelay' OR pg_has_role(o.oid, r.oid, m.mode) AS owner_holds,
           pg_has_role(to_regrole('pgrelay')::oid, r.oid, m.mode) AS processor_holds,
           pg_has_role(o.oid, to_regrole('pgrelay_user')::oid, 'USAGE')
               OR pg_has_role(o.oid, to_regrole('pgrelay_admin')::oid, 'USAGE') AS owner_may_schedule,
           has_database_privilege(CASE WHEN j.login THEN r.oid ELSE to_regrole('pgrelay')::oid END,
                                  d.oid, 'CONNECT') AS may_connect
    FROM (
        SELECT (array_agg(name ORDER BY name))[:5] AS names, coalesce(run_as, 'pgrelay') AS role, owner,
               login, coalesce(database, current_database()) AS database, count(*) AS jobs
        FROM pgrelay.jobs WHERE state <> 'broken' AND server IS NULL GROUP BY 2, 3, 4, 5
    ) AS j
    LEFT JOIN pg_roles AS r ON r.rolname = j.role
    LEFT JOIN pg_roles AS o ON o.rolname = j.owner
    LEFT JOIN pg_database AS d ON d.datname = j.database
    CROSS JOIN (SELECT CASE WHEN current_setting('server_version_num')::integer >= 160000 THEN 'SET'
                            ELSE 'MEMBER' END) AS m (mode)
    ORDER BY j.names"""


def built_in(db: Database) -> Iterator[Finding]:
    names = ["pgrelay", "pgrelay_admin", "pgrelay_user", "pgrelay_monitor", "pgrelay_worker", "pgrelay_owner"]
    found = {role["name"]: role for role in db.rows(_ROLES, names=names)}
    if missing := [name for name in names if name not in found]:
        yield problem("roles", f"These roles are missing: {some_of(missing)}.", _REINSTALL)
        return
    faults = [problem("roles", *fault) for fault in _faults(db, found["pgrelay"], found["pgrelay_owner"])]
    yield from faults or [ok("roles", "pg_relay's roles are in order.")]


def _grant(db: Database, role: str, member: str, option: Literal["SET", "INHERIT"]) -> str:
    query = "SELECT pgrelay._grant_sql(%(role)s, %(member)s, %(option)s) AS statement"
    return f"{db.row(query, role=role, member=member, option=option)['statement']};"


def _faults(db: Database, processor: Row, owner: Row) -> Iterator[tuple[str, str]]:
    if not processor["can_log_in"]:
        yield 'Role "pgrelay" cannot log in.', "ALTER ROLE pgrelay LOGIN;"
    if processor["has_expired"]:
        yield 'The password of role "pgrelay" has expired.', "ALTER ROLE pgrelay VALID UNTIL 'infinity';"
    if not processor["may_connect"]:
        fix = f"GRANT CONNECT ON DATABASE {processor['database']} TO pgrelay;"
        yield 'Role "pgrelay" may not connect to this database.', fix
    if not processor["is_admin"]:
        fix = _grant(db, "pgrelay_admin", "pgrelay", "INHERIT")
        yield 'Role "pgrelay" lacks the privileges of pgrelay_admin.', fix
    if processor["is_superuser"]:
        yield 'Role "pgrelay" is a superuser, and so is every job.', "ALTER ROLE pgrelay NOSUPERUSER;"
    for role in processor["ways_to_superuser"]:
        yield (
            f'Role "pgrelay" is a member of {role}, through which every job can become a superuser.',
            f"REVOKE {role} FROM pgrelay; -- and give its jobs p_login := true",
        )
    if owner["can_log_in"] or owner["is_superuser"]:
        fix = "ALTER ROLE pgrelay_owner NOLOGIN NOSUPERUSER;"
        yield 'Role "pgrelay_owner" owns the tables, and must neither log in nor be a superuser.', fix
    if not owner["reads_stats"]:
        fix = _grant(db, "pg_read_all_stats", "pgrelay_owner", "INHERIT")
        yield 'Role "pgrelay_owner" cannot see when backends started, which leases depend on.', fix


def of_jobs(db: Database) -> Iterator[Finding]:
    findings, untried = [], 0
    for way in db.rows(_JOB_ROLES):
        subject = f"{'Job' if way['jobs'] == 1 else 'Jobs'} {some_of(way['names'], total=way['jobs'])}"
        fault = _job_fault(db, way)
        if not fault and (way["login"] or way["database"] != db.name):
            if db.role == "pgrelay":
                fault = _login_fault(db, way)
            else:
                untried += way["jobs"]
        if fault:
            findings.append(problem("job_roles", f"{subject} cannot start: {fault[0]}.", fault[1]))
        elif not way["owner_may_schedule"]:
            message = (
                f'{subject}: the owner "{way["owner"]}" may no longer schedule jobs, so launches may fail.'
            )
            findings.append(
                warning("job_roles", message, _grant(db, "pgrelay_user", way["owner"], "INHERIT"))
            )
    if findings:
        yield from findings
    elif untried:
        yield ok(
            "job_roles",
            f"The jobs' roles and databases are in order. To try the login of {counted(untried, 'job')} "
            "as well, run this as the Processor runs, with user=pgrelay.",
        )
    else:
        yield ok("job_roles", "The jobs' roles and databases are in order.")


def _job_fault(db: Database, way: Row) -> tuple[str, str] | None:
    role, owner, database = way["quoted_role"], way["quoted_owner"], way["quoted_database"]
    again = "Register the job again with pgrelay.schedule_job(), or unschedule it."
    if not way["role_exists"]:
        return f"role {role} does not exist", again
    if not way["owner_exists"]:
        return f"the owner, role {owner}, does not exist", again
    if not way["database_exists"]:
        return f"database {database} does not exist", again
    if not way["owner_holds"]:
        return f"the owner {owner} is not a member of role {role}", _grant(
            db, way["role"], way["owner"], "SET"
        )
    if way["login"] and not way["can_log_in"]:
        return f"role {role} cannot log in", f"ALTER ROLE {role} LOGIN;"
    if way["login"] and way["has_expired"]:
        return f"the password of role {role} has expired", f"ALTER ROLE {role} VALID UNTIL 'infinity';"
    if not way["login"] and not way["processor_holds"]:
        fix = (
            "Register the job again with p_login := true."
            if way["is_superuser"]
            else _grant(db, way["role"], "pgrelay", "SET")
        )
        return f"the Processor cannot switch to role {role}", fix
    if not way["may_connect"]:
        who = role if way["login"] else "pgrelay"
        return (
            f"role {who} may not connect to database {database}",
            f"GRANT CONNECT ON DATABASE {database} TO {who};",
        )
    return None


def _login_fault(db: Database, way: Row) -> tuple[str, str] | None:
    role = way["role"] if way["login"] else "pgrelay"
    refusal = db.login_refusal(role, way["database"])
    if refusal is None:
        return None
    return (
        f"the login fails from here: {refusal}",
        f'Let role "{role}" into database "{way["database"]}" in pg_hba.conf, and put its password in the '
        "Processor's password file (~/.pgpass, or PGPASSFILE).",
    )
