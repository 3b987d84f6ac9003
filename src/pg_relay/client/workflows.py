"""Workflows, their runs and the steps of those. Most of this needs the part `workflow`."""

import re

from pg_relay.client.database import Database, Row

CHANNEL = "pg_relay.workflow"

_READS_INPUT = re.compile(r"\binput\W?\s*\(\s*\)|pgrelay\.input\b", re.IGNORECASE)
_SECONDS = "extract(epoch FROM coalesce(finished_at, now()) - started_at) AS seconds"


def is_installed(db: Database) -> bool:
    return bool(db.row("SELECT to_regclass('pgrelay.workflows') IS NOT NULL AS found")["found"])


def definitions(db: Database, name: str) -> list[Row]:
    """The arguments of each step(), as registered now."""
    found = db.rows("SELECT steps FROM pgrelay.workflows WHERE name = %(name)s", name=name)
    return list(found[0]["steps"]) if found else []


def wanted_input(db: Database, name: str) -> list[str] | None:
    """The keys of p_inputs, or none for a workflow that only reads an input. None for any other job.

    Its steps may read the input inside a function, so it also counts if its latest run was given one.
    """
    query = """SELECT inputs, steps, EXISTS (
                   SELECT FROM pgrelay.workflow_runs WHERE input IS NOT NULL
                   AND run_id = ANY ((SELECT pgrelay._find_workflow_runs(%(name)s, NULL, 1))::bigint[])
               ) AS was_given FROM pgrelay.workflows WHERE name = %(name)s"""
    for found in db.rows(query, name=name) if is_installed(db) else []:
        texts = (value for step in found["steps"] for value in step.values() if isinstance(value, str))
        if found["inputs"] or found["was_given"] or any(map(_READS_INPUT.search, texts)):
            return list(dict.fromkeys(found["inputs"] or ()))
    return None


def runs(db: Database, name: str, before: int | None, limit: int) -> list[Row]:
    """Newest first, with those that wait or are in progress."""
    query = "SELECT pgrelay._find_workflow_runs(%(name)s, %(before)s::bigint, %(limit)s::integer) AS ids"
    return db.rows(
        f"""SELECT run_id, status, started_at, scheduled_for, {_SECONDS} FROM pgrelay.workflow_runs
            WHERE run_id = ANY (%(ids)s::bigint[]) ORDER BY run_id DESC""",
        **db.row(query, name=name, before=before, limit=limit),
    )


def run(db: Database, run_id: int) -> Row | None:
    query = f"""SELECT *, {_SECONDS}, lower(period) AS period_from, upper(period) AS period_to
                FROM pgrelay.workflow_runs WHERE run_id = %(id)s::bigint"""
    return next(iter(db.rows(query, id=run_id)), None)


def run_audited_in(db: Database, audit_id: int) -> int | None:
    query = "SELECT pgrelay._workflow_run_of(%(id)s::bigint) AS id"
    return db.row(query, id=audit_id)["id"] if is_installed(db) else None


def steps(db: Database, run_ids: list[int]) -> dict[int, dict[str, Row]]:
    """By run and then by name, in the order of their definition. Items and outputs are left out."""
    found: dict[int, dict[str, Row]] = {run_id: {} for run_id in run_ids}
    query = f"""SELECT run_id, step, status, after, {_SECONDS}, waits_for, waits_until, signal, may_signal
                FROM unnest(%(ids)s::bigint[]) AS run_id,
                     pgrelay._visible_steps(run_id, p_with_items := false) ORDER BY step_number"""
    for row in db.rows(query, ids=run_ids):
        found[row["run_id"]][row["step"]] = row
    return found


def to_signal(db: Database, name: str, most_runs: int) -> list[Row]:
    """A workflow's steps that wait for a signal which the role may send, each with its run's input."""
    query = "SELECT pgrelay._runs_awaiting_signals(%(name)s, %(limit)s::integer) AS ids"
    run_ids = db.row(query, name=name, limit=most_runs)["ids"]
    query = f"""SELECT r.run_id, r.input, s.* FROM pgrelay.workflow_runs AS r, LATERAL (
                    SELECT step, signal, {_SECONDS} FROM pgrelay._visible_steps(r.run_id, false)
                    WHERE may_signal) AS s
                WHERE r.run_id = ANY (%(ids)s::bigint[]) ORDER BY r.run_id"""
    return db.rows(query, ids=run_ids)


def step(db: Database, run_id: int, name: str, most_items: int) -> tuple[Row | None, list[Row]]:
    """A step in full, and some of its items: first those that failed, and last those that succeeded."""
    query = f"""SELECT *, {_SECONDS} FROM pgrelay._visible_steps(%(id)s::bigint, p_with_items := false)
                WHERE step = %(name)s"""
    for found in db.rows(query, id=run_id, name=name):
        query = "SELECT * FROM pgrelay._find_items(%(id)s::bigint, %(number)s::integer, %(limit)s::integer)"
        return found, db.rows(query, id=run_id, number=found["step_number"], limit=most_items)
    return None, []


def with_steps(db: Database, job_runs: list[Row]) -> list[Row]:
    """Adds `workflow_run_id` to the runs of workflows, and `steps` unless they have been resumed since."""
    untagged = [run for run in job_runs if not run["command_tag"]]
    if not untagged or not is_installed(db):
        return job_runs
    query = "SELECT id, pgrelay._workflow_run_of(id) AS run_id FROM unnest(%(ids)s::bigint[]) AS id"
    audited = {row["id"]: row["run_id"] for row in db.rows(query, ids=[run["run_id"] for run in untagged])}

    def id_of(run: Row) -> int | None:
        return audited.get(run["run_id"]) if run["finished_at"] else int(run["run_id"])

    query = "SELECT run_id, attempt FROM pgrelay.workflow_runs WHERE run_id = ANY (%(ids)s::bigint[])"
    rounds = {row["run_id"]: row["attempt"] for row in db.rows(query, ids=list(map(id_of, untagged)))}
    found = steps(db, list(rounds))

    def extras(run: Row) -> Row:
        if (run_id := id_of(run)) is None or run_id not in rounds:
            return {}
        is_latest = run["attempt"] == rounds[run_id]
        return {"workflow_run_id": run_id} | ({"steps": list(found[run_id].values())} if is_latest else {})

    return [run | extras(run) for run in job_runs]
