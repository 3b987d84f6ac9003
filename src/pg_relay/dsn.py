"""What a connection string means, with libpq's variables and service file.

No message repeats a connection string, since it may hold a password.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo, timeout_from_conninfo
from psycopg.pq import PGconn

from pg_relay.failure import Failure
from pg_relay_server import server_dsn
from pg_relay_server.deliveries.webhook import SECRET_PREFIX

Parameters = dict[str, Any]

# Each holds unless the DSN, a variable or the service file sets it.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}
# psycopg reads these to try hosts in turn, and does not know the service file.
_READ_BY_PSYCOPG = ("host", "hostaddr", "port", "target_session_attrs", "load_balance_hosts")
_READ_BY_US = ("options", "sslcert", "sslkey", "sslrootcert", *_DEFAULTS)
# An empty password makes libpq pass over ours, in PGPASSWORD or a service file, and read the password file.
_NOT_OUR_PASSWORD = {"password": ""}


def parameters_of(dsn: str) -> Parameters:
    """What the text itself says.

    A bare name is a database's, as for psql. A mangled URI is not: the server's error would quote it.
    """
    try:
        dsn.encode()
        is_name = dsn and not {"=", ":", "@"} & set(dsn)
        parameters: Parameters = {"dbname": dsn} if is_name else conninfo_to_dict(dsn)
        timeout_from_conninfo(parameters)
    except (psycopg.ProgrammingError, UnicodeError):
        hint = 'Write it as "host=... dbname=... user=..." or as a postgresql:// URI.'
        raise Failure("the DSN is malformed", hint) from None
    return parameters


def resolve(dsn: str) -> Parameters:
    """The parameters to connect with. Among several hosts they pick the primary, unless told otherwise."""
    given = parameters_of(dsn)
    parameters = _DEFAULTS | _filled_in_by_libpq(given) | given
    has_several_hosts = any("," in parameters.get(key, "") for key in ("host", "hostaddr"))
    # libpq fills in "any" when nothing sets it, so that value counts only from the DSN or the variable.
    is_chosen = (
        "target_session_attrs" in given
        or "PGTARGETSESSIONATTRS" in os.environ
        or parameters.get("target_session_attrs") != "any"
    )
    if has_several_hosts and not is_chosen:
        parameters["target_session_attrs"] = "primary"
    return parameters


def resolve_elsewhere(dsn: str) -> Parameters:
    """As resolve(), for a server that must not be offered the password of PGPASSWORD or PGSERVICE."""
    has_own_service = "service" in parameters_of(dsn) and "PGPASSWORD" not in os.environ
    return ({} if has_own_service else _NOT_OUR_PASSWORD) | resolve(dsn)


def of_server(dsn: str, secrets: Mapping[str, str], database: str | None = None) -> Parameters:
    """For a registered server. The variables for the host, port, database and password describe our own."""
    try:
        given = server_dsn.parameters_of(dsn)
    except server_dsn.BadDsn as bad:
        raise Failure(bad.message, bad.hint) from None
    for keyword in given.keys() & server_dsn.SECRET_KEYWORDS:
        if given[keyword] not in secrets:
            raise Failure(f"{SECRET_PREFIX}{given[keyword]} is not set", "Give it to every Processor.")
        given[keyword] = secrets[given[keyword]]
    ours = _NOT_OUR_PASSWORD | {
        "host": "",
        "hostaddr": "",
        "port": "5432",
        "dbname": given["user"],
        "options": "",
        "tcp_user_timeout": "20000",
    }
    if os.environ.get("PGSSLMODE") in ("disable", "allow"):  # That suits a server next door, and no other.
        ours["sslmode"] = "prefer"
    if "," in given.get("host", "") + given.get("hostaddr", ""):
        ours["target_session_attrs"] = "primary"
    return _DEFAULTS | ours | given | ({"dbname": database} if database else {})


def _filled_in_by_libpq(given: Parameters) -> Parameters:
    """libpq has no call that only resolves a service, so it is given a connection that cannot start.

    It fills in every parameter, and then stops at the invalid channel_binding before it opens a socket.
    Having a password keeps it from reading the password file.
    """
    conninfo = make_conninfo(**given | {"channel_binding": "invalid", "password": "unused"})
    stopped = PGconn.connect_start(conninfo.encode())
    try:
        values = {option.keyword.decode(): option.val for option in stopped.info}
    finally:
        stopped.finish()
    keys = (*_READ_BY_PSYCOPG, *_READ_BY_US)
    return {key: value.decode(errors="replace") for key in keys if (value := values.get(key))}


def names_a_role(parameters: Parameters) -> bool:
    """Whether anything may choose the role. If not, libpq takes the system account's name."""
    return bool(parameters.keys() & {"user", "service"} or os.environ.keys() & {"PGUSER", "PGSERVICE"})


def pinned_to(parameters: Parameters, reached: psycopg.ConnectionInfo) -> Parameters:
    """For further connections to the server that one has reached."""
    return parameters | {"host": reached.host, "hostaddr": reached.hostaddr, "port": reached.port}


def as_other_role(parameters: Parameters, role: str) -> Parameters:
    """For a login with that role's own credentials: its line in the password file, and its certificate.

    ROLE.crt is looked for beside our certificate, and ROLE.key beside our key. A role that has none
    presents ours, which the server may map to it in pg_ident.conf.
    """
    login = _NOT_OUR_PASSWORD | {"user": role}

    def beside_ours(key: str, suffix: str) -> str:
        folder = Path(parameters[key]).parent if parameters.get(key) else os.path.expanduser("~/.postgresql")
        return os.path.join(folder, role.replace("/", "%2F") + suffix)

    if os.path.exists(certificate := beside_ours("sslcert", ".crt")):
        login |= {"sslcert": certificate, "sslkey": beside_ours("sslkey", ".key")}
    return parameters | login
