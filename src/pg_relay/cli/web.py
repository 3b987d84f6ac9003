"""`pg_relay web`."""

import asyncio
import os
import secrets

import click
from yarl import URL

from pg_relay.cli import options
from pg_relay.cli.terminal import plain_errors
from pg_relay.dsn import resolve
from pg_relay.failure import Failure
from pg_relay.web.guard import Guard
from pg_relay.web.server import Dashboard, serve

_TOKEN_VARIABLE = "PG_RELAY_WEB_TOKEN"
_SHORTEST_TOKEN = 16


@click.command()
@options.dsn
@options.option(
    "--http",
    command="web",
    metavar="HOST:PORT",
    default="127.0.0.1:9851",
    callback=options.address,
    help="Where to listen. Port 0 picks a free one.",
)
@options.option(
    "--allow-host",
    command="web",
    metavar="NAME",
    multiple=True,
    help="A host name that browsers may use, such as a proxy's. May be repeated.",
)
@options.timezone("web")
def web(
    dsn: str | None, http: tuple[str, int] | None, allow_host: tuple[str, ...], timezone: str | None
) -> None:
    """Serve the dashboard, with the rights of the DSN's role.

    It prints a URL with a random token, without which nothing answers. PG_RELAY_WEB_TOKEN sets your own.
    """
    if http is None:
        raise click.UsageError("--http is empty.")
    host, port = http
    own_token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    token = own_token or secrets.token_urlsafe(24)

    def announce(port: int) -> None:
        url = URL.build(scheme="http", host="localhost" if host in ("", "0.0.0.0", "::") else host, port=port)
        # Output ends up in logs, so a token that lasts is kept out of it.
        click.echo(f"{url}/?token={f'${_TOKEN_VARIABLE}' if own_token else token}")

    with plain_errors():
        if len(token) < _SHORTEST_TOKEN or not token.isascii():
            hint = "Make one with: openssl rand -hex 24"
            raise Failure(f"{_TOKEN_VARIABLE} must have at least {_SHORTEST_TOKEN} ASCII characters", hint)
        resolve(dsn or "")  # A malformed DSN will not mend itself, as a server that is down may.
        guard = Guard(token, [host, *map(_host_name, options.listed(allow_host))])
        asyncio.run(serve(Dashboard(dsn, timezone, guard), host, port, announce))


def _host_name(text: str) -> str:
    """People also type a port, or the whole URL."""
    try:
        name = URL(text if "//" in text else f"//{text}").raw_host
    except ValueError:
        name = None
    if not name:
        raise Failure(f'"{text}" is not a host name', "Give --allow-host a name such as jobs.example.com.")
    return name
