"""`pg_relay run`."""

import asyncio
import signal
from typing import Any

import click

from pg_relay.processor import config, logs
from pg_relay.processor.connecting import Refused
from pg_relay.processor.loop import Processor
from pg_relay.processor.mail import SmtpServer


def _option(flag: str, **options: Any) -> Any:
    variable = "PG_RELAY_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default="default" in options, **options)


@click.command()
@_option("--dsn", help="Connection string or URI. Without it, libpq's variables decide. The role is pgrelay.")
@_option("--workers", type=click.IntRange(1), default=config.DEFAULT_WORKERS, help="Inline runs at one time.")
@_option(
    "--detached-workers",
    type=click.IntRange(0),
    default=config.DEFAULT_DETACHED_WORKERS,
    help="Detached runs at one time.",
)
@_option("--once", is_flag=True, help="Exit when nothing is due or running.")
@_option(
    "--grace",
    type=click.FloatRange(0),
    default=config.DEFAULT_GRACE_SECONDS,
    metavar="SECONDS",
    help="How long runs may go on after SIGTERM.",
)
@_option(
    "--smtp-url", metavar="URL", help="smtp://, smtp+starttls:// or smtps://[user:password@]host[:port]."
)
@_option("--smtp-from", metavar="ADDRESS", help="The sender of emails whose channel names none.")
@_option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
    default="info",
    help="At debug, successful runs are logged too.",
)
def run(
    dsn: str | None,
    workers: int,
    detached_workers: int,
    once: bool,
    grace: float,
    smtp_url: str | None,
    smtp_from: str | None,
    log_level: str,
) -> None:
    """Run a Processor, which launches jobs and events as they fall due."""
    try:
        smtp = SmtpServer.from_url(smtp_url) if smtp_url else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--smtp-url (PG_RELAY_SMTP_URL)") from None
    logs.configure(log_level)
    try:
        asyncio.run(_serve(config.Config(dsn or "", workers, detached_workers, grace, once, smtp, smtp_from)))
    except Refused as error:
        raise click.ClickException(str(error)) from None


async def _serve(settings: config.Config) -> None:
    processor = Processor(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, processor.stop)
    await processor.run()
