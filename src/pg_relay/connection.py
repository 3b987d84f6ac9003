"""Connecting to PostgreSQL, and putting its errors into words. Every command connects here."""

import os
import ssl
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.conninfo import make_conninfo

from pg_relay.dsn import Parameters, names_a_role
from pg_relay.failure import Failure

opened: "WeakSet[psycopg.BaseConnection[Any]]" = WeakSet()
"""This process's connections, whose sockets a forked child must let go of."""


class CannotConnect(Failure):
    """libpq gives no SQLSTATE for a failed connection: only its text, which may be in any language."""

    def __init__(self, error: psycopg.Error, parameters: Parameters) -> None:
        self.reason = message_of(error)
        hint = "Check that the server is running, its pg_hba.conf, and --dsn (or PGHOST, PGPORT, PGDATABASE)."
        if parameters.get("host", "/").startswith("/") and not parameters.get("hostaddr"):
            hint += (
                " If the local socket admits only the system account of the same name, try host=localhost."
            )
        if not names_a_role(parameters):
            hint += " Only the Processor is pgrelay by default: name a role, as with user=pgrelay."
        super().__init__(f"cannot connect: {self.reason}", hint)


def connect(parameters: Parameters, application_name: str) -> psycopg.Connection[Any]:
    """In autocommit, and with no prepared statements, so that it works through a pooler."""
    try:
        conninfo = _conninfo(parameters, application_name)
        connection = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise CannotConnect(error, parameters) from None
    opened.add(connection)
    return connection


async def connect_async(parameters: Parameters, application_name: str) -> psycopg.AsyncConnection[Any]:
    try:
        conninfo = _conninfo(parameters, application_name)
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise CannotConnect(error, parameters) from None
    opened.add(connection)
    return connection


def _conninfo(parameters: Parameters, application_name: str) -> str:
    if parameters.get("sslrootcert") == "system":
        _find_system_authorities()
    ours = {"client_encoding": "UTF8", "fallback_application_name": application_name}
    return make_conninfo(**parameters | ours)


def _find_system_authorities() -> None:
    """psycopg's wheel has an OpenSSL of its own, which looks in an empty folder. Python's knows where."""
    paths = ssl.get_default_verify_paths()
    for variable, path in ("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath):
        if path:
            os.environ.setdefault(variable, path)


def message_of(error: psycopg.Error) -> str:
    """The server's own message, or else libpq's on one line, without the prefix that psycopg adds."""
    return error.diag.message_primary or " ".join(str(error).split()).removeprefix("connection failed: ")
