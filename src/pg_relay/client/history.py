"""Runs, past and as they happen."""

import time
from collections.abc import Iterator

from pg_relay.client.database import Database, Row

POLL_SECONDS = 0.5

_RUNS = """
    SELECT r.*, CASE WHEN r.status = 'error' THEN (SELECT context FROM pgrelay.runs WHERE run_id = r.run_id)
                END AS context
    FROM pgrelay.scheduled_job_runs({arguments}) AS r"""
# A result is stamped a little before it commits, so each look reaches back behind the one before.
_SINCE = f"""
    {_RUNS.format(arguments="%(name)s, NULL, %(looked_at)s::timestamptz - interval '10 seconds'")}
    WHERE finished_at IS NOT NULL OR started_at < now() - interval '1 second'"""


def latest(db: Database, name: str | None, limit: int) -> list[Row]:
    """Oldest first."""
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
