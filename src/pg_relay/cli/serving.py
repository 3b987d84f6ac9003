"""What `pg_relay run` and `pg_relay work` share: flags, signals, and how a failure is reported."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine

import click

from pg_relay.cli.options import address, option
from pg_relay.processor import config
from pg_relay.processor.loop import Loop
from pg_relay.processor.observe import logs
from pg_relay.processor.postgres.connecting import Refused

log = logging.getLogger("pg_relay")

_Main = Coroutine[None, None, None]

once = option("--once", is_flag=True, help="Exit when nothing is due or running.")
grace = option(
    "--grace",
    type=click.FloatRange(0),
    default=config.DEFAULT_GRACE_SECONDS,
    metavar="SECONDS",
    help="How long runs may go on after SIGTERM.",
)
http = option("--http", metavar="HOST:PORT", callback=address, help="Serve /healthz and /metrics there.")
log_level = option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning"], case_sensitive=False),
    default=logs.DEFAULT_LEVEL,
    help="At debug, successful runs are logged too.",
)
log_format = option(
    "--log-format",
    type=click.Choice(list(logs.FORMATS), case_sensitive=False),
    default="text",
    help="The log goes to standard error, a record on each line.",
)


def stop_on_signals(loop: Loop) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, loop.stop)


def run_to_the_end(main: _Main, log_format: str, run: Callable[[_Main], None] = asyncio.run) -> None:
    # Python's default looks for garbage every few runs, and finds the same ones still in progress.
    gc.set_threshold(20_000)
    try:
        run(main)
    except Refused as error:
        if log_format == "text":
            raise click.ClickException(str(error)) from None
        log.error("cannot run", extra={"fields": {"reason": str(error)}})
        raise SystemExit(1) from None
    except Exception:
        log.exception("crashed")
        raise SystemExit(1) from None
