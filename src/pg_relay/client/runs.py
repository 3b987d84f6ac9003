"""Runs of jobs: a page of the history, or the latest as they happen."""

import time
from collections.abc import Iterator

from pg_relay.client.database import Database, Row

_SECONDS = "extract(epoch FROM finished_at - started_at) AS seconds"

POLL_SECONDS = 0.5

_RUNS = """
    SELECT r.*, CASE WHEN r.status = 'error' THEN ended.context END AS context,
           ended.period_from, ended.period_to
    FROM pgrelay.scheduled_job_runs({arguments}) AS r LEFT JOIN LATERAL (
        SELECT context, period_from, period_to FROM pgrelay.runs WHERE run_id = r.run_id LIMIT 1
    ) AS ended ON true"""
# A result is stamped a little before it commits, so each look reaches back behind the one before.
_SINCE = f"""
    {_RUNS.format(arguments="%(name)s, NULL, %(looked_at)s::timestamptz - interval '10 seconds'")}
    WHERE finished_at IS NOT NULL OR started_at < now() - interval '1 second'"""


def find(
    db: Database,
    name: str | None = None,
    *,
    failed: bool = False,
    since: str | None = None,
    before: int | None = None,
    limit: int,
) -> list[Row]:
    """Ended runs, newest first. `before` is the id of the last run on the previous page."""
    return db.rows(
        f"""SELECT *, {_SECONDS} FROM pgrelay.runs
            WHERE run_id = ANY ((SELECT pgrelay._find_runs(
                %(name)s, %(failed)s, %(since)s::timestamptz, %(before)s::bigint, %(limit)s::integer
            ))::bigint[])
            ORDER BY started_at DESC, run_id DESC""",
        name=name,
        failed=failed,
        since=since,
        before=before,
        limit=limit,
    )


def one(db: Database, run_id: int) -> Row | None:
    found = db.rows(f"SELECT *, {_SECONDS} FROM pgrelay.runs WHERE run_id = %(id)s::bigint", id=run_id)
    return found[0] if found else None


def latest_of_each(db: Database, names: list[str], count: int) -> dict[str, list[Row]]:
    """A few facts about each job's latest runs, oldest first."""
    rows = db.rows(
        f"""SELECT name, json_agg(r ORDER BY started_at, run_id) AS runs
            FROM (SELECT name, run_id, status, started_at, {_SECONDS} FROM pgrelay.runs
                  WHERE run_id = ANY ((SELECT pgrelay._latest_runs(%(names)s::text[], %(count)s))::bigint[])
            ) AS r GROUP BY name""",
        names=names,
        count=count,
    )
    return {row["name"]: row["runs"] for row in rows}


def latest(db: Database, name: str | None, limit: int) -> list[Row]:
    """Oldest first, those in progress included."""
    query = _RUNS.format(arguments="%(name)s, %(limit)s::integer")
    return db.rows(query, name=name, limit=limit)[::-1]


def follow(db: Database, name: str | None, limit: int) -> Iterator[list[Row]]:
    """The latest runs, then for ever those that have ended since. One that lasts also comes as running."""
    looked_at = _now(db)
    seen = set(map(_key, db.rows(_SINCE, name=name, looked_at=looked_at)))
    first = latest(db, name, limit)
    shown = set(map(_key, first))
    yield first
    while True:
        time.sleep(POLL_SECONDS)
        now = _now(db)
        runs = db.rows(_SINCE, name=name, looked_at=looked_at)[::-1]
        yield [run for run in runs if _key(run) not in seen and _key(run) not in shown]
        seen, looked_at = set(map(_key, runs)), now


def _key(run: Row) -> tuple[int, bool]:
    return run["run_id"], run["finished_at"] is None


def _now(db: Database) -> str:
    return str(db.row("SELECT now()")["now"])
