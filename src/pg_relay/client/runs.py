"""Ended runs of jobs."""

from pg_relay.client.database import Database, Row

_SECONDS = "extract(epoch FROM finished_at - started_at) AS seconds"


def find(
    db: Database,
    name: str | None = None,
    *,
    failed: bool = False,
    since: str | None = None,
    before: int | None = None,
    limit: int,
) -> list[Row]:
    """Newest first. `before` is the id of the last run on the previous page."""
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
