"""Telling when VACUUM, ANALYZE or CLUSTER has skipped a table for lack of rights. PostgreSQL only warns."""

import re

from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from pg_relay.processor.executors.long_sql import scan
from pg_relay.processor.postgres.session import Session, array, diagnostic
from pg_relay_server.dispatch.protocol import Result, Run
from pg_relay_server.sql_text import clusters_every_table

# The warning has no SQLSTATE of its own, and may be in any language, but its source function tells.
_CHECKS_OF_RIGHTS = (
    "vacuum_is_relation_owner",  # Before PostgreSQL 17.
    "vacuum_is_permitted_for_relation",
    "cluster_is_permitted_for_relation",
)
# REINDEX fails if it lacks a right. The only tables that this function warns of are the catalogs.
_SKIPS_CATALOGS = "ReindexMultipleTables"
_QUOTED = re.compile(r'["«»„“「]\s*(.+?)\s*["«»“”」][^"«»“”」]*$', re.DOTALL)
# Far more than the system has, so a run that skips more has still named some of the user's.
_MOST_NAMES = 1000
_MOST_SHOWN = 5

# A warning gives no schema. If the system has a table of that name too, the role's rights tell which it was.
_USERS_TABLES = """
    WITH named AS (
        SELECT c.*, n.nspname,
               n.nspname = ANY ($3::name[]) OR c.relpersistence = 't' AS is_system,
               pg_has_role($2::name, c.relowner, 'USAGE')
               OR CASE WHEN current_setting('server_version_num')::integer >= 170000
                       THEN has_table_privilege($2::name, c.oid, 'MAINTAIN') ELSE false END AS is_permitted
        FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'm', 'f', 't')
          AND (c.relname = ANY ($1::name[])
               OR ($4 AND c.oid IN (SELECT indrelid FROM pg_catalog.pg_index WHERE indisclustered))))
    SELECT string_agg(format('%I.%I (owned by %s)', nspname, relname, relowner::regrole), E'\\n'
                      ORDER BY nspname, relname)
    FROM named
    WHERE NOT is_system AND (NOT is_permitted OR (
        relname = ANY ($1::name[])
        AND relname NOT IN (SELECT relname FROM named WHERE is_system OR NOT is_permitted)))"""


class SkippedTables:
    """Those of one run."""

    def __init__(self, run: Run, sql: str) -> None:
        self._role = run.run_as or "pgrelay"
        self._sql = sql
        self._names: set[str] = set()

    def takes(self, notice: PGresult) -> bool:
        """True if the notice tells of a skipped table, and so is not to be kept as a warning."""
        source = diagnostic(notice, DiagnosticField.SOURCE_FUNCTION)
        if source not in _CHECKS_OF_RIGHTS:
            return source == _SKIPS_CATALOGS
        quoted = _QUOTED.search(diagnostic(notice, DiagnosticField.MESSAGE_PRIMARY) or "")
        if quoted and len(self._names) < _MOST_NAMES:
            self._names.add(quoted[1])
        return quoted is not None

    async def error(self, session: Session, command_tag: str | None = None) -> Result | None:
        """None unless one of the user's tables was skipped."""
        # Before PostgreSQL 17, this command skips tables without even a warning.
        clusters_all = command_tag == "CLUSTER" and await scan(clusters_every_table, self._sql)
        if not self._names and not clusters_all:
            return None
        if session.remote:
            self._role = session.remote.role
        system = ["pg_catalog", "information_schema", "pg_toast"]
        if "pgrelay." not in self._sql.lower():  # Our tables count only for SQL that asks for them.
            system.append("pgrelay")
        found = await session.call(
            _USERS_TABLES, array(self._names), self._role, array(system), str(clusters_all)
        )
        if not found.value:
            return None
        tables = found.value.decode().split("\n")
        more = f" and {len(tables) - _MOST_SHOWN} more" if len(tables) > _MOST_SHOWN else ""
        return Result(
            "error",
            f'role "{self._role}" lacks the right to maintain {", ".join(tables[:_MOST_SHOWN])}{more}, '
            f"so PostgreSQL skipped {'it' if len(tables) == 1 else 'them'}",
            "42501",
            hint="Run the job as the owner of the table or of the database, with p_run_as. "
            "From PostgreSQL 17, GRANT MAINTAIN on the table will also do.",
        )
