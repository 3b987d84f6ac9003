"""`pg_relay run`."""

import asyncio
import ipaddress
import os
import re
import resource
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from pg_relay.cli import options, serving
from pg_relay.cli.options import option
from pg_relay.processor import config
from pg_relay.processor.context import Context
from pg_relay.processor.duties import ProcessorDuties
from pg_relay.processor.executors.command import declared
from pg_relay.processor.executors.email import oauth
from pg_relay.processor.executors.email.server import SmtpServer
from pg_relay.processor.executors.registry import EXECUTORS
from pg_relay.processor.executors.webhook import secrets
from pg_relay.processor.executors.webhook.addresses import Network
from pg_relay.processor.loop import Loop
from pg_relay.processor.observe import logs

_SPARE_THREADS = 8


def _smtp_server(context: click.Context, parameter: click.Parameter, url: str | None) -> SmtpServer | None:
    try:
        return SmtpServer.from_url(url) if url else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _sender(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if not text:
        return None
    from pg_relay.processor.executors.email.message import checked_sender  # Slow to load.

    try:
        return checked_sender(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _ehlo_name(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    name = (text or "").strip()
    if name and not re.fullmatch(r"[\w.-]+|\[[\w.:]+\]", name, re.ASCII):
        raise click.BadParameter("write it as db1.example.com or [192.0.2.7]")
    return name or None


def _arguments(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str]:
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _token(server: SmtpServer | None, file: Path | None, command: list[str]) -> oauth.Token | None:
    if not file and not command:
        return None
    if file and command:
        raise click.UsageError("Give --smtp-token-file or --smtp-token-command, not both.")
    if server is None or not server.user or server.password:
        raise click.UsageError(
            "With a token, --smtp-url needs a user and no password, "
            "as in smtp+starttls://db@example.com@smtp.office365.com."
        )
    return oauth.Token(partial(oauth.read_file, file) if file else partial(oauth.run_command, command))


def _networks(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[Network]:
    try:
        return [ipaddress.ip_network(each) for each in options.listed(texts)]
    except ValueError as error:
        raise click.BadParameter(f"{error}. Write a network as 10.1.0.0/16, or one address.") from None


class _Lines(click.types.StringParamType):
    envvar_list_splitter = "\n"


def _commands(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    try:
        return declared.by_name(texts)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@options.dsn
@option(
    "--workers",
    type=click.IntRange(1, config.MAX_WORKERS),
    default=config.DEFAULT_WORKERS,
    help="Inline runs at one time.",
)
@option(
    "--detached-workers",
    type=click.IntRange(0, config.MAX_WORKERS),
    default=config.DEFAULT_DETACHED_WORKERS,
    help="Detached runs at one time.",
)
@option(
    "--deliveries",
    type=click.IntRange(0, config.MAX_WORKERS),
    default=config.DEFAULT_DELIVERIES,
    help="Webhooks and emails at one time.",
)
@serving.once
@serving.grace
@serving.http
@option(
    "--smtp-url",
    metavar="URL",
    callback=_smtp_server,
    help="smtp://, smtp+starttls:// or smtps://[user:password@]host[:port].",
)
@option(
    "--smtp-from", metavar="ADDRESS", callback=_sender, help="The sender of emails whose channel names none."
)
@option(
    "--smtp-token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Holds an OAuth access token, to log in with instead of a password.",
)
@option("--smtp-token-command", metavar="COMMAND", callback=_arguments, help="Prints such a token.")
@option(
    "--smtp-ehlo",
    metavar="NAME",
    callback=_ehlo_name,
    help="The name to greet the mail server with, instead of this host's.",
)
@option(
    "--allow-network",
    metavar="CIDR",
    multiple=True,
    callback=_networks,
    help="Let a webhook's url from a payload lead there, though it is not public. May be repeated.",
)
@option(
    "--command",
    metavar="'NAME=PROGRAM ARGUMENTS'",
    type=_Lines(),
    multiple=True,
    callback=_commands,
    help="Serve the channels of type command that have this name as their action. May be repeated.",
)
@serving.log_level
@serving.log_format
def run(
    dsn: str | None,
    workers: int,
    detached_workers: int,
    deliveries: int,
    once: bool,
    grace: float,
    http: tuple[str, int] | None,
    smtp_url: SmtpServer | None,
    smtp_from: str | None,
    smtp_token_file: Path | None,
    smtp_token_command: list[str],
    smtp_ehlo: str | None,
    allow_network: list[Network],
    command: dict[str, list[str]],
    log_level: str,
    log_format: str,
) -> None:
    """Run a Processor, which launches jobs and events when due.

    It logs in as the role pgrelay. SIGTERM lets its runs finish; a second signal leaves them due.
    """
    logs.configure(log_level, log_format)
    token = _token(smtp_url, smtp_token_file, smtp_token_command)
    settings = config.Config(
        dsn=dsn or "",
        workers=workers,
        detached_workers=detached_workers,
        deliveries=deliveries,
        grace_seconds=grace,
        once=once,
        smtp=smtp_url and replace(smtp_url, token=token, ehlo_name=smtp_ehlo),
        smtp_from=smtp_from,
        secrets=secrets.from_environment(os.environ),
        allowed_networks=allow_network,
        commands=command,
    )
    serving.run_to_the_end(_serve(settings, http), log_format)


def _make_room_for(deliveries: int) -> None:
    """Each has a socket, and a thread while it looks up a name, which may hang."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(deliveries + _SPARE_THREADS))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


async def _serve(settings: config.Config, address: tuple[str, int] | None) -> None:
    _make_room_for(settings.deliveries)
    # Beside a busy thread, such as the one that loads aiohttp, the loop waits this long after each system
    # call to run Python again. The default is 5 ms, and a launch makes a dozen such calls.
    sys.setswitchinterval(0.0005)
    context = Context(settings)
    duties = ProcessorDuties(context)
    loop = Loop(context, duties, EXECUTORS)
    serving.stop_on_signals(loop)
    if address:
        from pg_relay.processor.observe import http, metrics

        read = metrics.Metrics(context, duties.watch).read
        async with http.serving(http.listen(*address, serving.log), lambda: duties.watch.is_polling, read):
            await loop.run()
    else:
        await loop.run()
