"""`pg_relay install`, `uninstall` and `sql`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from pg_relay import install as installer
from pg_relay.install.errors import InstallError
from pg_relay.install_client import psycopg_client

_dsn_option = click.option(
    "--dsn",
    envvar="PG_RELAY_DSN",
    default="",
    show_envvar=True,
    help="Connection string or URI of a superuser. Without it, libpq's variables decide.",
)
# `--parts core schedule`, unquoted, leaves the later names as arguments.
_more_parts = click.argument("more_parts", nargs=-1, metavar="")
_parts_option = click.option(
    "--parts",
    multiple=True,
    metavar="LIST",
    help="Any of core, schedule, workflow, cron.  [default: all but cron]",
)


@click.command()
@_dsn_option
@_parts_option
@_more_parts
def install(dsn: str, parts: tuple[str, ...], more_parts: tuple[str, ...]) -> None:
    """Install pg_relay in a database, or upgrade it."""
    with _plain_errors():
        click.echo(installer.install(psycopg_client(dsn), parts + more_parts or installer.DEFAULT_PARTS))


@click.command()
@_dsn_option
@click.option(
    "--parts", multiple=True, metavar="LIST", help="Any of core, schedule, workflow, cron.  [default: all]"
)
@_more_parts
@click.option("--force", is_flag=True, help="Remove core even though it holds jobs or history.")
def uninstall(dsn: str, parts: tuple[str, ...], more_parts: tuple[str, ...], force: bool) -> None:
    """Remove pg_relay, or some of its parts, from a database."""
    with _plain_errors():
        click.echo(
            installer.uninstall(psycopg_client(dsn), parts + more_parts or installer.PARTS, force=force)
        )


@click.command()
@_parts_option
@_more_parts
@click.option("--no-transaction", is_flag=True, help="Leave out BEGIN and COMMIT, for a tool that adds them.")
def sql(parts: tuple[str, ...], more_parts: tuple[str, ...], no_transaction: bool) -> None:
    """Print the install script, for review or a migration tool."""
    with _plain_errors():
        named = parts + more_parts or installer.DEFAULT_PARTS
        click.echo(installer.install_script(named, transaction=not no_transaction), nl=False)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except InstallError as error:
        raise click.ClickException(str(error)) from error
