import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.jobs import call
from tests.support import open_connection, temporary_database
from verification.faults.proxy import Proxy
from verification.managed import ENVIRONMENT, ROLE, dsn_of, managed_server


@pytest.fixture(scope="session")
def managed():
    with managed_server() as server:
        yield server


class Far:
    """A database on the managed server, which is registered as "far" and reached through a proxy."""

    def __init__(self, server, dsn, proxy):
        self.server, self.dsn, self.proxy = server, dsn, proxy
        self.name = conninfo_to_dict(dsn)["dbname"]
        self.registered_dsn = dsn_of(server, self.name, proxy.port)
        self.db = open_connection(dsn)
        self.db.execute(f"SET ROLE {ROLE}; CREATE TABLE effect (what text); RESET ROLE")

    def reconnect(self):
        self.db.close()
        self.db = open_connection(self.dsn)

    def effects(self):
        return sorted(row.what for row in self.db.execute("TABLE effect"))


@pytest.fixture
def far(db, managed):
    with temporary_database(managed.dsn(), f"OWNER {ROLE}") as dsn, Proxy(managed.port) as proxy:
        far = Far(managed, dsn, proxy)
        call(db, "register_server", "far", far.registered_dsn)
        yield far
        far.db.close()


@pytest.fixture
def start(processor):
    """Starts a Processor that has the password."""
    return lambda *flags: processor(*flags, env=ENVIRONMENT)
