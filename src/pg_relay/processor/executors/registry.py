"""One executor for each action type."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from importlib import import_module
from typing import NamedTuple

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.config import Config
from pg_relay.processor.executors import sql_channel, sql_job
from pg_relay.processor.executors.email import sender as email
from pg_relay_server.dispatch.protocol import Result, Run


class Executor(NamedTuple):
    execute: Callable[[Attempt], Awaitable[Result]]
    abilities: Callable[[Config], Iterable[str]]
    """What a Processor with these settings can run by it, in the words of pgrelay._channel_needs()."""


def _email_client(config: Config) -> AbstractAsyncContextManager[email.Sender]:
    return nullcontext(email.Sender(config.smtp, config.smtp_from))


async def _send_email(attempt: Attempt) -> Result:
    run, accepted = attempt.run, set(attempt.run.accepted or ())
    sender = await attempt.context.client(_email_client)
    try:
        return email.with_receipt(await sender.deliver(run, accepted), run, accepted)
    except asyncio.CancelledError:  # A timeout or a shutdown may come between two SMTP transactions.
        attempt.aborted = attempt.aborted and email.with_receipt(attempt.aborted, run, accepted)
        raise


@asynccontextmanager
async def _webhook_client(config: Config) -> AsyncIterator[Callable[[Run], Awaitable[Result]]]:
    """aiohttp is large and slow to load, so that waits for the first webhook, and happens in a thread."""
    module = await asyncio.to_thread(import_module, "pg_relay.processor.executors.webhook.sender")
    async with aclosing(module.Sender(config)) as sender:
        yield sender.deliver


async def _send_webhook(attempt: Attempt) -> Result:
    deliver = await attempt.context.client(_webhook_client)
    return await deliver(attempt.run)


def _webhook_abilities(config: Config) -> list[str]:
    secrets = [f"secret:{name}" for name in config.secrets]
    return ["webhook", "from_payload", *secrets] if config.deliveries else []


EXECUTORS = {
    "adhoc": Executor(sql_job.execute, lambda _: ["adhoc", "workflow"]),
    "sql": Executor(sql_channel.execute, lambda _: ["sql"]),
    "health": Executor(sql_channel.execute, lambda _: ["health"]),
    "notify": Executor(_send_email, lambda config: ["notify"] if config.smtp and config.deliveries else []),
    "webhook": Executor(_send_webhook, _webhook_abilities),
}


def abilities(config: Config, executors: Mapping[str, Executor]) -> list[str]:
    return [ability for executor in executors.values() for ability in executor.abilities(config)]


def last_resorts(config: Config) -> list[str]:
    """Email that nobody can send fails, with the reason in its audit row, rather than wait unseen."""
    return ["notify"] if config.deliveries and not config.smtp else []
