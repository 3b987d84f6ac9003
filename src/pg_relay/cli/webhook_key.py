"""`pg_relay webhook-key`."""

import os

import click

from pg_relay import signing
from pg_relay.processor.executors.webhook import secrets
from pg_relay_server.deliveries.webhook import SECRET, SECRET_PREFIX


@click.command("webhook-key")
@click.argument("name")
@click.argument("key_id")
def webhook_key(name: str, key_id: str) -> None:
    """Print the signing key of one receiver of a from_payload channel.

    NAME is that of the channel's secret, which is read from PG_RELAY_SECRET_NAME. KEY_ID is the payload's
    key_id, or else its url. No database is needed.
    """
    named = SECRET.fullmatch(name.strip()) or SECRET.fullmatch(f"${{{name}}}")
    if not named or name.strip().startswith("whsec_"):
        raise click.UsageError(f"NAME is the secret's name. Put its value in {SECRET_PREFIX}NAME.")
    variable = SECRET_PREFIX + named[1].upper()
    secret = secrets.from_environment(os.environ).get(named[1].upper())
    if secret is None:
        raise click.ClickException(f"{variable} is not set. Give it the value that the Processors have.")
    try:
        click.echo(signing.webhook_key(secret, key_id))
    except ValueError as error:
        raise click.ClickException(str(error)) from None
