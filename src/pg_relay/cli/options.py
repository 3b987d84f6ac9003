"""Flags with variables: PG_RELAY_GRACE for the Processor's, PG_RELAY_RUNS_LIMIT for another command's."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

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


def dsn(function: _Function) -> _Function:
    text = "Connection string, URI or database name. Without it, libpq's variables decide."
    return option("--dsn", help=text)(function)


def dsn_and_json(command: str) -> Callable[[_Function], _Function]:
    as_json = option("--json", "as_json", command=command, is_flag=True, help="Print JSON.")
    return lambda function: dsn(as_json(function))


def timezone(command: str, purpose: str = "The zone to show times in") -> Callable[[_Function], _Function]:
    return option("--timezone", command=command, metavar="ZONE", help=f"{purpose}, instead of the session's.")


def listed(texts: Iterable[str]) -> list[str]:
    """The values of a flag that may be repeated. Commas and spaces separate them too, as in its variable."""
    return [each for text in texts for each in text.replace(",", " ").split()]


def address(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    match = re.fullmatch(r"(?:(\[[^\s\]]+\]|[^\s:/\[]*):)?([0-9]{1,5})", text.strip())
    if not match or int(match[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, as in 127.0.0.1:9850, [::1]:9850 or :9850.")
    return "127.0.0.1" if match[1] is None else match[1].strip("[]"), int(match[2])
