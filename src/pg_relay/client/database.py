"""A connection whose rows are JSON objects made by the server. It only reads, except within `writing`.

The server's JSON spells an instant the same under every DateStyle, with the offset that the server's own
zone rules give it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import datetime, timezone
from itertools import count
from typing import Any

import psycopg
from psycopg.sql import Identifier

from pg_relay import connection as postgres
from pg_relay.dsn import Parameters, as_other_role, pinned_to, resolve
from pg_relay.failure import Failure

Row = dict[str, Any]

_APPLICATION_NAME = "pg_relay command"
_MISSING = (psycopg.errors.InvalidSchemaName, psycopg.errors.UndefinedFunction, psycopg.errors.UndefinedTable)

# Local to each transaction, so that nothing is left behind on a pooler's connection.
_SETTINGS = """
    SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
           pg_catalog.set_config('IntervalStyle', 'postgres', true),
           pg_catalog.set_config('jit', 'off', true)"""


class QueryFailed(Failure):
    def __init__(self, message: str, hint: str | None, sqlstate: str | None) -> None:
        super().__init__(message, hint)
        self.sqlstate = sqlstate
        """None if the server gave no answer."""


class Database:
    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]], parameters: Parameters) -> None:
        self._connection, self._parameters = connection, parameters
        self.settings: dict[str, str] = {}
        """For every query."""
        self._cursors = count()
        self.name, self.role = connection.info.dbname, connection.info.user
        self.address = f"{connection.info.host}:{connection.info.port}"

    @contextmanager
    def transaction(self) -> Iterator[psycopg.Connection[tuple[Any, ...]]]:
        """A savepoint, if one is open already."""
        try:
            with self._connection.transaction():
                self._connection.execute(_SETTINGS)
                for setting in self.settings.items():
                    self._connection.execute("SELECT set_config(%s, %s, true)", setting)
                yield self._connection
        except psycopg.Error as error:
            raise self._explained(error) from None
        except UnicodeEncodeError as error:
            raise Failure(f"{error.object!a} is not valid UTF-8") from None

    def rows(self, query: str, **arguments: object) -> list[Row]:
        with self.transaction() as connection:
            return [row for (row,) in connection.execute(_as_json(query), arguments)]

    def deferred(self, query: str) -> Callable[[], list[Row]]:
        """It runs when its rows are asked for, later in this transaction, on the data of this moment."""
        cursor = f"deferred_{next(self._cursors)}".encode()
        with self.transaction() as connection:
            connection.execute(b"DECLARE %b NO SCROLL CURSOR FOR %b" % (cursor, _as_json(query)))

        def fetch() -> list[Row]:
            with self.transaction() as connection:
                return [row for (row,) in connection.execute(b"FETCH ALL FROM %b" % cursor)]

        return fetch

    def row(self, query: str, **arguments: object) -> Row:
        (only,) = self.rows(query, **arguments)
        return only

    @contextmanager
    def writing(self) -> Iterator[psycopg.Connection[tuple[Any, ...]]]:
        """One transaction, in which queries may change things."""
        try:
            self._connection.read_only = False
            with self._connection.transaction():
                yield self._connection
        except psycopg.Error as error:
            raise self._explained(error) from None
        finally:
            if not self.is_closed:
                self._connection.read_only = True

    @property
    def is_closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def use_zone(self, zone: str | None, is_typed: bool = True) -> None:
        """Reads and shows times in this zone from now on. None keeps the session's."""
        if zone is not None:
            spelling = "_checked_zone" if is_typed else "_known_zone"  # A Processor's own zone is honoured.
            self.settings["TimeZone"] = self.row(f"SELECT pgrelay.{spelling}(%(zone)s) AS z", zone=zone)["z"]
            if self.row("SELECT abs(extract(timezone FROM now())) >= 86400 AS far")["far"]:
                raise Failure(
                    f'time zone "{zone}" is a day or more from UTC', 'Use one such as "Europe/Berlin".'
                )

    def login_refusal(self, role: str, database: str | None) -> str | None:
        """Why this machine and account cannot log in to the same server as that role, or None if they can."""
        parameters = pinned_to(self._parameters, self._connection.info) | {"dbname": database or self.name}
        if role != self.role:
            parameters = as_other_role(parameters, role)
        try:
            postgres.connect(parameters, _APPLICATION_NAME).close()
        except postgres.CannotConnect as failure:
            return failure.reason
        return None

    def _explained(self, error: psycopg.Error) -> QueryFailed:
        message, hint = postgres.message_of(error), error.diag.message_hint
        if isinstance(error, _MISSING):
            message = (
                f'pg_relay is missing from database "{self.name}", or older than this command: {message}'
            )
            hint = "Run pg_relay install as a superuser, or name the right database with --dsn."
        elif isinstance(error, psycopg.errors.InsufficientPrivilege) and not hint:
            needed = "pgrelay_monitor" if self._connection.read_only else "pgrelay_admin"
            hint = f"An administrator can run GRANT {needed} TO {Identifier(self.role).as_string()}."
            if self._connection.info.parameter_status("is_superuser") == "on":
                hint = "pg_relay's own functions have lost a privilege. Run pg_relay install again."
        return QueryFailed(message, hint, error.sqlstate)


def _as_json(query: str) -> bytes:
    return f"SELECT to_json(answer.*) FROM ({query}) AS answer".encode()


def connect(dsn: str | None) -> AbstractContextManager[Database]:
    return closing(open_database(dsn))


def open_database(dsn: str | None) -> Database:
    parameters = resolve(dsn or "")
    connection = postgres.connect(parameters, _APPLICATION_NAME)
    connection.read_only = True
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    return Database(connection, parameters)


def instant(text: str) -> datetime:
    """Reads a timestamptz from the server's JSON, keeping its offset."""
    if text.startswith("10000-"):  # The end of 9999, further east. The calendar repeats every 400 years.
        earlier = instant(f"9600{text[5:]}").astimezone(timezone.utc)
        return earlier.replace(year=9999)
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z" if "." in text else "%Y-%m-%dT%H:%M:%S%z")
