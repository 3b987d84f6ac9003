"""Rules that hold for every table, whichever migration made it."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import PARTS, SOURCE_ROOT, install
from tests.jobs import column
from tests.support import open_connection, temporary_database

TABLES = "pg_class AS c WHERE relnamespace::regnamespace::text IN ('pgrelay', 'cron') AND relkind = 'r'"


@pytest.fixture(scope="module")
def db(server):
    with temporary_database(server.dsn()) as dsn, open_connection(dsn) as connection:
        install(psycopg_client(dsn), PARTS)
        yield connection


def test_every_table_has_a_replica_identity(db):
    """Without one, a user's CREATE PUBLICATION FOR ALL TABLES makes each update and delete fail."""
    lacking = "relpersistence = 'p' AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL"
    assert column(db, f"SELECT relname FROM {TABLES} AND {lacking}") == []


def test_shared_tables_belong_to_the_role_that_applies_their_changes(db):
    shared = f"SELECT DISTINCT relowner::regrole::text FROM {TABLES}"
    assert column(db, f"{shared} AND relname IN (SELECT name FROM pgrelay._shared_tables())") == [
        "pgrelay_owner"
    ]


def test_every_api_file_has_its_place_in_the_order():
    for api in (SOURCE_ROOT / "sql").glob("*/api"):
        files = sorted(file.relative_to(api).as_posix() for file in api.rglob("*.sql"))
        assert sorted((api / "order.txt").read_text().split()) == files
