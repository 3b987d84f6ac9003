"""Channels, and the events that are still in the queue."""

from collections.abc import Iterator

from pg_relay.client import jobs
from pg_relay.client.database import Database, Row

STATES = ("failed", "waiting", "running", "cancelled")

MOST_COUNTED = 10_000
"""A count above this stands for any higher number, so that a backlog does not slow the pages."""

_NOT_OPTIONS = {"name", "action_type", "action", "paused", "due", "running", "failed"}


def channel(db: Database, name: str) -> Row:
    """An unknown name fails with the nearest match."""
    # The view counts a whole backlog only if one of its counts is asked for.
    query = """SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) AS columns FROM pg_attribute
               WHERE attrelid = 'pgrelay.channels'::regclass
                 AND attname NOT IN ('due', 'running', 'failed')"""
    found = db.rows(
        f"SELECT {db.row(query)['columns']} FROM pgrelay.channels WHERE name = %(name)s", name=name
    )
    if not found:
        db.row("SELECT pgrelay._not_found('channel', %(name)s)", name=name)
    return _with_counts(db, found)[0]


def options(channel: Row) -> Iterator[tuple[str, str]]:
    return jobs.options(channel, _NOT_OPTIONS if channel["rate_limit"] else _NOT_OPTIONS | {"rate_period"})


def channels(db: Database, containing: str | None, offset: int, limit: int) -> list[Row]:
    """Those with failures first, and the built-in ones last."""
    found = db.rows(
        """WITH found AS (SELECT name, action_type, paused FROM pgrelay.channels
                          WHERE strpos(lower(name COLLATE "default"), lower(%(containing)s)) > 0)
           SELECT found.* FROM found
           JOIN pgrelay._channel_counts(ARRAY(SELECT name FROM found), 1) USING (name)
           ORDER BY failed = 0, starts_with(name, 'pg_relay.'), name OFFSET %(offset)s LIMIT %(limit)s""",
        containing=containing or "",
        offset=offset,
        limit=limit,
    )
    return _with_counts(db, found)


def _with_counts(db: Database, found: list[Row]) -> list[Row]:
    query = "SELECT * FROM pgrelay._channel_counts(%(names)s::text[], %(most)s::integer)"
    counts = db.rows(query, names=[each["name"] for each in found], most=MOST_COUNTED + 1)
    by_name = {each["name"]: each for each in counts}
    return [each | by_name[each["name"]] for each in found]


def find_ids(
    db: Database, channel: str | None, state: str | None, before: int | None, limit: int
) -> list[int]:
    """Newest first."""
    query = "SELECT pgrelay._find_events(%(channel)s, %(state)s, %(before)s::bigint, %(limit)s::int) AS ids"
    return list(db.row(query, channel=channel, state=state, before=before, limit=limit)["ids"])


def find(db: Database, channel: str | None, state: str | None, before: int | None, limit: int) -> list[Row]:
    query = "SELECT * FROM pgrelay.events WHERE id = ANY (%(ids)s::bigint[]) ORDER BY id DESC"
    return db.rows(query, ids=find_ids(db, channel, state, before, limit))
