"""Upgrading while an application sends, and the release's Processor works."""

import pytest

from pg_relay.install import install
from pg_relay.install_client import psycopg_client
from tests.upgrade import load

pytestmark = pytest.mark.sandbox


@pytest.fixture
def dsn(empty_dsn, release):
    release.install(empty_dsn)
    return empty_dsn


def test_nothing_is_lost_or_done_twice(release, dsn, db, processor):
    db.execute(load.TABLES)
    load.register(db, release)
    released = processor(env=release.env)
    with load.sending(dsn, workflows=not release.is_first):
        load.wait_for_more(db)
        install(psycopg_client(dsn))
        assert released.wait() != 0
        processor()
        load.wait_for_more(db)
    load.assert_each_took_effect_once(db)
