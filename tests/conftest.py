"""Fixtures: a real server for each pytest process, and a fresh database for each test.

PG_VERSION picks the server. PG_RELAY_TEST_DSN names an existing one instead, as a superuser; role
pgrelay must be able to log in to it. PG_RELAY_TEST_PARTS picks the parts that `dsn` starts with.
"""

import os
from contextlib import ExitStack

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_relay.cli.install import psycopg_client
from pg_relay.install import DEFAULT_PARTS, SOURCE_ROOT, install
from pg_relay.sandbox import Server
from tests.support import Processor, open_connection, temporary_database

EXTERNAL_DSN = os.environ.get("PG_RELAY_TEST_DSN")


class ExternalServer:
    def dsn(self, dbname=None, user=None):
        return make_conninfo(EXTERNAL_DSN, dbname=dbname, user=user)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow tests at their full size")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since a test spends a fifth of its time waiting."""
    return (yield) + 1


def pytest_collection_modifyitems(config, items):
    if EXTERNAL_DSN:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sandbox")])
        items[:] = [item for item in items if not item.get_closest_marker("sandbox")]


@pytest.fixture(scope="session")
def server():
    if EXTERNAL_DSN:
        yield ExternalServer()
    else:
        # Autovacuum would make sessions plan again at any moment, in tests that count pages.
        settings = {"max_connections": "200", "max_prepared_transactions": "4", "autovacuum_naptime": "1d"}
        with Server(settings=settings) as sandbox:
            yield sandbox


@pytest.fixture(scope="session")
def template(server):
    """The name of the database that `dsn` clones."""
    present = [part for part in DEFAULT_PARTS if (SOURCE_ROOT / "sql" / part).is_dir()]
    with temporary_database(server.dsn()) as template_dsn:
        install(psycopg_client(template_dsn), os.environ.get("PG_RELAY_TEST_PARTS") or present)
        yield conninfo_to_dict(template_dsn)["dbname"]


@pytest.fixture
def dsn(server, template):
    """A new database with pg_relay in it."""
    with temporary_database(server.dsn(), f"TEMPLATE {template}") as new_dsn:
        yield new_dsn


@pytest.fixture
def empty_dsn(server):
    """A new database with nothing in it."""
    with temporary_database(server.dsn()) as new_dsn:
        yield new_dsn


@pytest.fixture
def connect(dsn):
    """Opens autocommit connections to `dsn`. Keywords go to psycopg.connect: user=, dbname=, autocommit=."""
    with ExitStack() as stack:

        def connect(user=None, **options):
            connection = open_connection(dsn, user=user, **options)
            stack.callback(connection.close)
            return connection

        yield connect


@pytest.fixture
def db(connect):
    """A superuser's connection to `dsn`."""
    return connect()


@pytest.fixture
def processor(dsn, tmp_path):
    """Starts Processors, and does not wait for them to connect.

    They log in as pgrelay, also to a `dsn=` of the test's own, unless that names a user other than the
    superuser. Their logs are shown when the test fails.
    """
    started = []
    default_dsn, superuser = dsn, conninfo_to_dict(dsn).get("user")

    def start(*flags, env=None, dsn=None):
        dsn = dsn or default_dsn
        if conninfo_to_dict(dsn).get("user") in (None, superuser):
            dsn = make_conninfo(dsn, user="pgrelay")
        started.append(Processor(dsn, flags, env, tmp_path / f"processor-{len(started)}.log"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        print(f"--- Processor {process.pid}\n{process.log_text()[-20_000:]}")
