"""How things stand now."""

from pg_relay.client.database import Database, Row


def session(db: Database) -> Row:
    return db.row("""
        SELECT now(), current_setting('TimeZone') AS timezone, pg_is_in_recovery() AS standby,
               split_part(current_setting('server_version'), ' ', 1) AS server_version""")


def health(db: Database, most_of_a_kind: int) -> Row:
    """With `problems`, as the function of that name has them."""
    query = """
        SELECT healthy, processors, due_depth, extract(epoch FROM oldest_due_age) AS oldest_due_seconds,
               overdue_jobs, failing_jobs, running, node, node_state, absent_nodes,
               extract(epoch FROM replication_lag) AS replication_lag_seconds, problems
        FROM pgrelay._health(%(most)s::integer)"""
    found = db.row(query, most=most_of_a_kind)
    if found["problems"] is None:  # One of our tables is locked.
        found["problems"] = problems(db, most_of_a_kind)
    return found


def live_processors(db: Database) -> list[Row]:
    """Another role's backend_start is hidden, and then the pid has to do."""
    return db.rows("""
        SELECT p.host, p.pid, p.version, p.timezone, p.backend_started_at AS connected_at
        FROM pgrelay.processor AS p JOIN pg_stat_activity AS a ON a.pid = p.backend_pid
        WHERE coalesce(a.backend_start = p.backend_started_at, a.usename = 'pgrelay')
          AND a.datname = current_database() AND NOT pg_is_in_recovery()
        ORDER BY p.backend_started_at""")


def processor_zones(db: Database) -> list[str]:
    """The live Processors' time zones; none if the role may not see Processors."""
    allowed = "SELECT coalesce(has_table_privilege(to_regclass('pgrelay.processor'), 'SELECT'), false) AS yes"
    if not db.row(allowed)["yes"]:
        return []
    return list(dict.fromkeys(zone_name(processor["timezone"]) for processor in live_processors(db)))


def zone_name(zone: str) -> str:
    """One name for a zone that servers spell in two ways."""
    return "UTC" if zone in ("Etc/UTC", "Etc/GMT", "GMT") else zone


def jobs(db: Database) -> list[Row]:
    return db.rows("SELECT * FROM pgrelay.list_scheduled_jobs(true)")


def longest_job_names(db: Database) -> list[str]:
    return [
        row["name"] for row in db.rows("SELECT name FROM pgrelay.jobs ORDER BY length(name) DESC LIMIT 100")
    ]


def job_counts(db: Database) -> dict[str, int]:
    rows = db.rows("SELECT state, jobs FROM pgrelay._job_counts() ORDER BY jobs DESC, state")
    return {row["state"]: row["jobs"] for row in rows}


def problems(db: Database, most_of_a_kind: int) -> list[Row]:
    """Worst first. `of_its_kind` counts the rows of that kind and severity, those left out included."""
    return db.rows("SELECT * FROM pgrelay._first_problems(%(most)s)", most=most_of_a_kind)


def running(db: Database, most: int) -> list[Row]:
    query = """
        SELECT run_id, name, channel, started_at, extract(epoch FROM elapsed) AS elapsed_seconds,
               extract(epoch FROM usual) AS usual_seconds, backend_pid, wait_event, blocked_by, progress,
               workflow_run_id, step
        FROM pgrelay.running LIMIT %(most)s"""
    return db.rows(query, most=most)


def last_errors(db: Database, names: list[str]) -> list[Row]:
    query = """
        SELECT j.name, j.state, r.finished_at, r.sqlstate, r.message, r.hint
        FROM pgrelay.jobs AS j LEFT JOIN (
            SELECT DISTINCT ON (name) * FROM pgrelay.runs
            WHERE run_id = ANY ((SELECT pgrelay._latest_runs(%(names)s::text[], 10))::bigint[])
              AND status = 'error' ORDER BY name, started_at DESC) AS r USING (name)
        WHERE j.name = ANY (%(names)s::text[]) ORDER BY j.name"""
    return db.rows(query, names=names)


def lateness(db: Database, names: list[str]) -> list[Row]:
    query = """
        SELECT name, node, detached, extract(epoch FROM now() - next_run_at) AS late_seconds
        FROM pgrelay.jobs WHERE name = ANY (%(names)s::text[]) AND state = 'scheduled'
        ORDER BY next_run_at, name"""
    return db.rows(query, names=names)


def depend_on_zone(db: Database, specs: list[str]) -> set[str]:
    """Those of the specs whose next run moves with the session's time zone."""
    return {row["spec"] for row in _spec_facts(db, specs) if row["follows_zone"]}


def have_own_zone(db: Database, specs: list[str]) -> set[str]:
    """Those of the specs that are read in a zone of their own, whatever the job's."""
    return {row["spec"] for row in _spec_facts(db, specs) if row["own_zone"]}


def _spec_facts(db: Database, specs: list[str]) -> list[Row]:
    query = "SELECT * FROM unnest(%(specs)s::text[]) AS spec, pgrelay._spec_facts(spec)"
    return db.rows(query, specs=specs)
