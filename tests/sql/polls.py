"""Polls as today's Processor makes them, and what they read."""

import json
import uuid
from collections import Counter
from contextlib import contextmanager

from tests.jobs import value

_PAGES_READ = """
    SELECT relname, pg_stat_get_xact_blocks_fetched(oid) FROM pg_class
    WHERE relnamespace = 'pgrelay'::regnamespace AND relkind IN ('r', 'i')"""


def poll(db, **fields):
    request = {"processor_id": str(uuid.UUID(int=1)), "free": {"inline": 8, "detached": 32}} | fields
    return json.loads(value(db, "SELECT pgrelay._poll(3, %s)", json.dumps(request)))


@contextmanager
def pages_read(db):
    """Once the block has ended, the pages that it read, by table and index. Use it inside a transaction."""
    before, pages = Counter(dict(db.execute(_PAGES_READ).fetchall())), Counter()
    yield pages
    pages += Counter(dict(db.execute(_PAGES_READ).fetchall())) - before
