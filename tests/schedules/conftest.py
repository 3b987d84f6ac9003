"""The calculators write nothing, so these tests share one database and take a new connection each."""

import psycopg
import pytest

from tests.support import open_connection, temporary_database


@pytest.fixture(scope="session")
def shared_dsn(server, template):
    with temporary_database(server.dsn(), f"TEMPLATE {template}") as dsn:
        yield dsn


@pytest.fixture
def sql(shared_dsn):
    with open_connection(shared_dsn, options="-c TimeZone=UTC") as connection:
        yield Calculator(connection)


class Calculator:
    def __init__(self, connection):
        self.connection = connection

    def set(self, name, value):
        self.connection.execute("SELECT set_config(%s, %s, false)", [name, value])

    def column(self, expression, *arguments):
        # Binary results can be read under any DateStyle.
        rows = self.connection.execute(f"SELECT {expression}", arguments or None, binary=True)
        return [row[0] for row in rows]

    def value(self, expression, *arguments):
        (value,) = self.column(expression, *arguments)
        return value

    def refusal(self, expression, *arguments):
        """The diagnostics of a refusal, which must have SQLSTATE 22023 and no trace of Python."""
        with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
            self.column(expression, *arguments)
        for trace in ("Traceback", "PL/Python", "Error", "plpy"):
            assert trace not in str(caught.value)
        return caught.value.diag
