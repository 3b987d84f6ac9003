"""One executor for each action type."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.config import Config
from pg_relay.processor.executors import sql_channel, sql_job
from pg_relay.processor.executors.command import runner as command
from pg_relay_server.dispatch.protocol import Result, Run


class Executor(NamedTuple):
    execute: Callable[[Attempt], Awaitable[Result]]
    abilities: Callable[[Config], Iterable[str]]
    """What a Processor with these settings can run by it, in the words of pgrelay._channel_needs()."""


async def _load(module: str) -> ModuleType:
    """Loading aiohttp or aiosmtplib is slow, so it waits for their first run, and happens in a thread."""
    return await asyncio.to_thread(import_module, f"pg_relay.processor.executors.{module}")


@asynccontextmanager
async def _email_client(config: Config) -> AsyncIterator[Callable[[Attempt], Awaitable[Result]]]:
    yield (await _load("email.sender")).Sender(config.smtp, config.smtp_from).execute


async def _send_email(attempt: Attempt) -> Result:
    execute = await attempt.context.client(_email_client)
    return await execute(attempt)


@asynccontextmanager
async def _webhook_client(config: Config) -> AsyncIterator[Callable[[Run], Awaitable[Result]]]:
    async with aclosing((await _load("webhook.sender")).Sender(config)) as sender:
        yield sender.deliver


async def _send_webhook(attempt: Attempt) -> Result:
    deliver = await attempt.context.client(_webhook_client)
    return await deliver(attempt.run)


def _webhook_abilities(config: Config) -> list[str]:
    secrets = [f"secret:{name}" for name in config.secrets]
    return ["webhook", "from_payload", *secrets] if config.deliveries else []


def _command_abilities(config: Config) -> list[str]:
    return ["command", *(f"command:{name}" for name in config.commands)] if config.commands else []


EXECUTORS = {
    "adhoc": Executor(sql_job.execute, lambda _: ["adhoc", "workflow"]),
    "sql": Executor(sql_channel.execute, lambda _: ["sql"]),
    "health": Executor(sql_channel.execute, lambda _: ["health"]),
    "notify": Executor(_send_email, lambda config: ["notify"] if config.smtp and config.deliveries else []),
    "webhook": Executor(_send_webhook, _webhook_abilities),
    "command": Executor(command.execute, _command_abilities),
}


def abilities(config: Config, executors: Mapping[str, Executor]) -> list[str]:
    return [ability for executor in executors.values() for ability in executor.abilities(config)]


def last_resorts(config: Config) -> list[str]:
    """Email that nobody can send fails, with the reason in its audit row, rather than wait unseen."""
    return ["notify"] if config.deliveries and not config.smtp else []
