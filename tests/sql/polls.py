"""Counting the pages that polls read."""

from collections import Counter
from contextlib import contextmanager

_PAGES_READ = """
    SELECT relname, pg_stat_get_xact_blocks_fetched(oid) FROM pg_class
    WHERE relnamespace = 'pgrelay'::regnamespace AND relkind IN ('r', 'i')"""


@contextmanager
def pages_read(db):
    """Once the block has ended, the pages that it read, by table and index. Use it inside a transaction."""
    before, pages = Counter(dict(db.execute(_PAGES_READ).fetchall())), Counter()
    yield pages
    pages += Counter(dict(db.execute(_PAGES_READ).fetchall())) - before
