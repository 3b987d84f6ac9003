"""What a job has covered, its gaps, and backfills."""

from collections.abc import Collection

from pg_relay.client import jobs
from pg_relay.client.database import Database, Row

SLOTS = 400
"""How many parts a drawing of the coverage has. A shorter gap still gets a whole one."""

_EDGES = "json_build_object('from', lower(part), 'to', upper(part))"


def of(db: Database, name: str, most: int) -> Row | None:
    """None unless the job recurs. `gaps` are the oldest `most`."""
    found = db.rows(
        f"""SELECT uses_periods, lower(covered) AS covered_from, upper(covered) AS covered_to,
                   ARRAY(SELECT {_EDGES} FROM unnest(gaps) AS part LIMIT %(most)s) AS gaps,
                   (SELECT count(*) FROM unnest(gaps)) AS gap_count,
                   (SELECT count(*) FROM unnest(dismissed)) AS dismissed_count,
                   CASE WHEN backfill IS NOT NULL THEN json_build_object(
                       'from', lower(backfill), 'to', upper(backfill), 'at', lower(backfill_left),
                       'percent', floor(100 * extract(epoch FROM lower(backfill_left) - lower(backfill))
                                        / extract(epoch FROM upper(backfill) - lower(backfill)))::integer)
                   END AS backfill
            FROM pgrelay.coverage WHERE name = %(name)s""",
        name=name,
        most=most,
    )
    return found[0] if found else None


def drawing(db: Database, name: str) -> Row | None:
    """From the earliest time on record until now. Each of `bars` has a kind, and the slots of its edges."""
    found = db.rows(
        """SELECT starts_at, ends_at, ARRAY(
                      SELECT json_build_object('kind', kind, 'start', lower(bar), 'end', upper(bar))
                      FROM (VALUES (1, 'covered', covered), (2, 'dismissed', dismissed),
                                   (3, 'backfill', multirange(coalesce(backfill_left, 'empty')) - covered),
                                   (4, 'gap', gaps)) AS layer (place, kind, parts),
                           unnest((SELECT range_agg(int4range(
                                       floor(date_part('epoch', lower(part) - starts_at) / slot)::integer,
                                       ceil(date_part('epoch', upper(part) - starts_at) / slot)::integer))
                                   FROM unnest(parts) AS part)) AS bar
                      ORDER BY place) AS bars
           FROM pgrelay.coverage,
                LATERAL (SELECT least(lower(covered), lower(gaps), lower(dismissed), lower(backfill)),
                                greatest(upper(covered), upper(gaps), upper(dismissed), now())
                        ) AS t (starts_at, ends_at),
                LATERAL (SELECT date_part('epoch', ends_at - starts_at) / %(slots)s) AS s (slot)
           WHERE name = %(name)s AND starts_at < ends_at""",
        name=name,
        slots=SLOTS,
    )
    return found[0] if found else None


def using_periods(db: Database, names: Collection[str]) -> set[str]:
    query = "SELECT name FROM pgrelay.coverage WHERE name = ANY (%(names)s::text[]) AND uses_periods"
    return {row["name"] for row in db.rows(query, names=list(names))} if names else set()


def use_zone_of(db: Database, name: str) -> None:
    """Reads and shows times in the zone of the job's occurrences from now on."""
    job = jobs.one(db, name)
    own = db.row("SELECT own_zone FROM pgrelay._spec_facts(%(spec)s)", spec=job["spec"])["own_zone"]
    db.use_zone(own or job["timezone"] or jobs.default_zone(db), is_typed=False)


def plan(db: Database, most: int, **backfill: object) -> Row:
    """What a backfill would do, with its first `most` parts. It locks the job, so `db` must be writing."""
    return db.row(
        f"""SELECT runs, lower(asked) AS from, upper(asked) AS to,
                   extract(epoch FROM left_out) AS seconds_left_out, cardinality(resumes) AS resumes,
                   ARRAY(SELECT {_EDGES} FROM unnest(parts) AS part LIMIT %(most)s) AS parts,
                   (SELECT count(*) FROM unnest(parts)) AS part_count
            FROM pgrelay._plan_backfill(
                %(name)s, %(start)s::timestamptz, %(end)s::timestamptz, %(again)s, true)""",
        most=most,
        **backfill,
    )
