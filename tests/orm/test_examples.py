"""The two applications in examples/: their own tests, and then the real thing."""

import json
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.sandbox.server import free_port
from tests.docs.pages import ROOT
from tests.faults.test_pgbouncer import pytestmark as needs_pgbouncer
from tests.jobs import column, value
from tests.support import open_connection, wait_for

SHOP, SERVICE = ROOT / "examples/django_shop", ROOT / "examples/fastapi_service"


def variables(dsn, role):
    """libpq's."""
    parts = conninfo_to_dict(dsn) | {"user": role}
    return {"PGDATABASE" if name == "dbname" else f"PG{name.upper()}": part for name, part in parts.items()}


def ask(port, path, body=None, headers=None):
    """None until the server is up."""
    try:
        request = Request(f"http://127.0.0.1:{port}{path}", body, headers or {})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)
    except URLError as error:
        if not isinstance(error.reason, ConnectionRefusedError):
            raise


@pytest.mark.parametrize(
    ("folder", "command", "report"),
    [
        (SHOP, ["manage.py", "test"], "Ran 3 tests"),
        (
            SERVICE,
            ["-m", "pytest", "-c", "/dev/null", "--rootdir", ".", "-p", "no:cacheprovider"],
            "2 passed",
        ),
    ],
    ids=["shop", "service"],
)
def test_their_own_tests_need_no_pg_relay_and_no_superuser(python, empty_dsn, folder, command, report):
    role = f"plain_{conninfo_to_dict(empty_dsn)['dbname']}"
    with open_connection(empty_dsn) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN CREATEDB; GRANT CREATE ON SCHEMA public TO {role}")
    tests = python(*command, cwd=folder, env=variables(empty_dsn, role))
    assert (tests.wait(), report in tests.log_text()) == (0, True)


class TestThroughPgBouncer:
    pytestmark = needs_pgbouncer

    def test_the_shop(self, python, db, dsn, role, pgbouncer):
        direct, pooled, port = variables(dsn, role), variables(pgbouncer("transaction"), role), free_port()
        assert python("manage.py", "migrate", cwd=SHOP, env=direct).wait() == 0
        python("manage.py", "runserver", "--noreload", str(port), cwd=SHOP, env=pooled)
        for _ in range(8):
            wait_for(lambda: ask(port, "/orders", b"email=ann@example.com&product=tea"))
        worker = python("manage.py", "pg_relay_work", "--once", cwd=SHOP, env=direct)
        assert (worker.wait(), worker.log_text().count("To: ann@example.com")) == (0, 8)
        assert value(db, "SELECT sold FROM shop_sales") == 8
        assert column(db, "SELECT name FROM pgrelay.jobs") == ["forget_old_orders"]

    def test_the_service(self, python, dsn, role, pgbouncer):
        direct, pooled, port = variables(dsn, role), variables(pgbouncer("transaction"), role), free_port()
        python("-m", "uvicorn", "service:api", "--port", str(port), cwd=SERVICE, env=pooled)
        deposit = b'{"amount": "1.50"}', {"Content-Type": "application/json"}
        for _ in range(8):
            wait_for(lambda: ask(port, "/accounts/ann/deposits", *deposit))
        assert (
            python("-m", "pg_relay", "work", "service:tasks", "--once", cwd=SERVICE, env=direct).wait() == 0
        )
        assert ask(port, "/accounts/ann") == "12.00"
