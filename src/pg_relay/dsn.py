"""Reading a connection string without ever repeating it, since it may hold a password."""

from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from pg_relay.failure import Failure


def parameters_of(dsn: str) -> dict[str, Any]:
    """A bare name is a database's, as for psql. A mangled URI is not: the server's error would quote it."""
    try:
        dsn.encode()
        is_name = dsn and not {"=", ":", "@"} & set(dsn)
        parameters: dict[str, Any] = {"dbname": dsn} if is_name else conninfo_to_dict(dsn)
        timeout_from_conninfo(parameters)
    except (psycopg.ProgrammingError, UnicodeError):
        hint = 'Write it as "host=... dbname=... user=..." or as a postgresql:// URI.'
        raise Failure("the DSN is malformed", hint) from None
    return parameters
