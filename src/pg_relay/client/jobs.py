"""One job in full, or a page of them."""

import json
from collections.abc import Collection, Iterator

from pg_relay.client import state
from pg_relay.client.database import Database, Row
from pg_relay.client.wording import interval

# The columns of the view that are shown in places of their own. Any other is an option, so a new one shows.
_NOT_OPTIONS = {
    *("job_id", "name", "spec", "description", "timezone", "state", "paused", "payload", "owner"),
    *("next_run_at", "next_retry_at", "last_run_at", "last_status", "run_count", "first_run_at"),
    *("exactly_once", "steps"),
}
_ON_BY_DEFAULT = {"settle"}
_INTERVALS = {"timeout", "max_lateness", "jitter", "delay", "slow_after", "retry_delay", "rate_period"}


def find(db: Database, name: str) -> Row | None:
    return next(iter(db.rows("SELECT * FROM pgrelay.jobs WHERE name = %(name)s", name=name)), None)


def one(db: Database, name: str) -> Row:
    """An unknown name fails with the nearest match."""
    return find(db, name) or db.row("SELECT pgrelay._not_found('job', %(name)s)", name=name)


def names(db: Database, containing: str | None, only: str | None, after: str | None, limit: int) -> list[str]:
    query = "SELECT pgrelay._find_jobs(%(containing)s, %(only)s, %(after)s, %(limit)s::integer) AS names"
    return list(db.row(query, containing=containing, only=only, after=after, limit=limit)["names"])


def named(db: Database, names: list[str]) -> list[Row]:
    return db.rows(
        """SELECT job_id, name, spec, description, timezone, state, paused, owner,
                  next_run_at, last_run_at, last_status
           FROM pgrelay.jobs WHERE name = ANY (%(names)s::text[]) ORDER BY name""",
        names=names,
    )


def options(row: Row, other_columns: Collection[str] = _NOT_OPTIONS) -> Iterator[tuple[str, str]]:
    """Those that are set, in words."""
    for name, value in row.items():
        if name not in other_columns and value is not None and value is not (name in _ON_BY_DEFAULT):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield name, interval(text) if name in _INTERVALS else text


def default_zone(db: Database) -> str:
    """The zone of jobs that have none: the Processor's, if one is there to be seen."""
    return str([*state.processor_zones(db), state.session(db)["timezone"]][0])


def next_runs(db: Database, job: Row, count: int, zone: str) -> list[str]:
    """When it starts next, and the times after that. `zone` is for a job that has none."""
    if job["paused"] or not job["next_run_at"]:
        return []
    starts = db.rows(
        """WITH RECURSIVE plan AS MATERIALIZED (
               SELECT coalesce(p.shift, '0') AS shift, p."window", p.frozen
               FROM (SELECT) AS one LEFT JOIN pgrelay._plans(ARRAY[%(name)s::text]) AS p ON true),
           start (number, at) AS (
               SELECT 1, pgrelay._start_of(%(next)s::timestamptz, %(spec)s, %(zone)s, shift, "window", frozen)
               FROM plan
               UNION ALL
               SELECT number + 1, pgrelay._start_of(due.at, %(spec)s, %(zone)s, shift, "window", frozen)
               FROM start, plan, LATERAL (
                   SELECT pgrelay._next_run_in(%(spec)s, greatest(start.at, now()) - shift, %(zone)s) + shift
                   OFFSET 0) AS due (at)
               WHERE number < %(count)s AND %(spec)s::text IS NOT NULL AND isfinite(start.at))
           SELECT at FROM start
           WHERE isfinite(at) AND (number = 1 OR at < coalesce(%(expiry)s::timestamptz, 'infinity'))
           ORDER BY number""",
        name=job["name"],
        spec=job["spec"] if job["description"] else None,
        count=count,
        next=job["next_run_at"],
        zone=job["timezone"] or zone,
        expiry=job["expire_at"],
    )
    return [row["at"] for row in starts]


def try_spec(db: Database, spec: str, zone: str, after: str | None, count: int) -> Row:
    """What a spec means in a zone. `runs` are on that zone's clock, and `in_utc` are the same instants."""
    db.use_zone(zone, is_typed=zone != default_zone(db))
    return db.row(
        """SELECT pgrelay.describe(%(spec)s) AS description, current_setting('TimeZone') AS zone, runs,
                  ARRAY(SELECT to_char(timezone('UTC', unnest(runs)), 'Dy HH24:MI:SS')) AS in_utc,
                  ARRAY(SELECT to_json(r) FROM pgrelay._spec_remarks(%(spec)s, %(zone)s) AS r) AS remarks
           FROM (SELECT ARRAY(SELECT pgrelay.preview(%(spec)s, %(count)s::integer,
                              coalesce(pgrelay._checked_time(%(after)s), now())))) AS p (runs)""",
        spec=spec,
        zone=zone,
        after=after,
        count=count,
    )


def problems(db: Database, name: str, channel: str | None) -> list[Row]:
    """Those of the job, of its channel, and those that hold up every job."""
    return db.rows(
        """SELECT * FROM pgrelay.problems
           WHERE subject = %(name)s OR kind IN ('no_processor', 'cannot_launch')
              OR (kind = 'paused' AND subject = current_database())
              OR (kind IN ('paused', 'unserved', 'backlog') AND subject = %(channel)s)""",
        name=name,
        channel=channel or "pg_relay.adhoc",
    )


def running(
    db: Database, name: str | None = None, run_id: int | None = None, limit: int | None = None
) -> list[Row]:
    """Oldest first. `blockers` says who each of `blocked_by` is, as far as the role may see."""
    return db.rows(
        """SELECT r.*, extract(epoch FROM r.elapsed) AS seconds, extract(epoch FROM r.usual) AS usual_seconds,
                  ARRAY(SELECT json_build_object('pid', b.pid, 'role', a.usename, 'state', a.state,
                                                 'application', a.application_name)
                        FROM unnest(r.blocked_by) AS b (pid)
                        LEFT JOIN pg_stat_activity AS a ON a.pid = b.pid AND r.server IS NULL
                  ) AS blockers
           FROM pgrelay.running AS r
           WHERE (%(name)s::text IS NULL OR r.name = %(name)s)
             AND (%(run_id)s::bigint IS NULL OR r.run_id = %(run_id)s::bigint) LIMIT %(limit)s""",
        run_id=run_id,
        name=name,
        limit=limit,
    )


def changes(db: Database, name: str, limit: int) -> list[Row]:
    """Newest first."""
    query = "SELECT * FROM pgrelay.job_changes WHERE name = %(name)s ORDER BY changed_at DESC LIMIT %(limit)s"
    return db.rows(query, name=name, limit=limit)
