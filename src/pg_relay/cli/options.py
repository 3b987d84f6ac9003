"""Flags with variables: PG_RELAY_GRACE for the Processor's, PG_RELAY_RUNS_LIMIT for another command's."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from psycopg.conninfo import make_conninfo

_Function = TypeVar("_Function", bound=Callable[..., Any])


def option(flag: str, *aliases: str, command: str = "", **settings: Any) -> Callable[[_Function], _Function]:
    variable = "_".join(filter(None, ["PG_RELAY", command, flag.removeprefix("--")]))
    return click.option(
        flag,
        *aliases,
        envvar=variable.replace("-", "_").upper(),
        show_envvar=True,
        show_default="default" in settings,
        **settings,
    )


def connection_string(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    """A bare name is a database's, as for psql. A mangled URI is not: the server's error would repeat it."""
    return make_conninfo(dbname=text) if text and not {"=", ":", "@"} & set(text) else text


def dsn(function: _Function) -> _Function:
    text = "Connection string, URI or database name. Without it, libpq's variables decide."
    return option("--dsn", callback=connection_string, help=text)(function)


def dsn_and_json(command: str) -> Callable[[_Function], _Function]:
    as_json = option("--json", "as_json", command=command, is_flag=True, help="Print JSON.")
    return lambda function: dsn(as_json(function))


def timezone(command: str, purpose: str = "The zone to show times in") -> Callable[[_Function], _Function]:
    return option("--timezone", command=command, metavar="ZONE", help=f"{purpose}, instead of the session's.")
