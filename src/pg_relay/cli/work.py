"""`pg_relay work`."""

import importlib
import logging
import os
import sys

import click

from pg_relay.cli import options, serving
from pg_relay.cli.options import option
from pg_relay.processor import config
from pg_relay.processor.observe import logs
from pg_relay.tasks.app import App
from pg_relay.tasks.forks import Forks
from pg_relay.tasks.loop import DEFAULT_ASYNC_CONCURRENCY, DEFAULT_CONCURRENCY, exit_if_running, loop_for

log = logging.getLogger("pg_relay")


@click.command()
@click.argument("target", metavar="MODULE:APP")
@options.dsn
@option(
    "--concurrency",
    type=click.IntRange(1, config.MAX_WORKERS),
    help=f"Runs at one time: {DEFAULT_CONCURRENCY}, or {DEFAULT_ASYNC_CONCURRENCY} if every handler is async "
    "and none is atomic.",
)
@serving.once
@serving.grace
@serving.log_level
@serving.log_format
def work(
    target: str,
    dsn: str | None,
    concurrency: int | None,
    once: bool,
    grace: float,
    log_level: str,
    log_format: str,
) -> None:
    """Run the handlers of a pg_relay.App, such as myshop.tasks:app.

    It logs in as a member of pgrelay_worker. SIGTERM lets its runs finish; a second signal leaves them due.
    """
    from pg_relay.tasks import event_loop

    logs.configure(log_level, log_format)
    app = _load(target)
    Forks().watch()

    async def main() -> None:
        loop = loop_for(app.handlers, dsn or "", concurrency, grace, once)
        serving.stop_on_signals(loop)
        try:
            await loop.run()
        except BaseException:  # A handler can even cancel this task.
            if loop.context.running:
                log.exception("crashed")
            exit_if_running(loop.context, 1)
            raise
        exit_if_running(loop.context)

    serving.run_to_the_end(main(), log_format, event_loop.run)


def _load(target: str) -> App:
    """The module is looked for in the current directory first, as `python -m` would."""
    module_name, _, name = (part.strip() for part in target.partition(":"))
    name = name or "app"
    if not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(".py"):
        raise click.UsageError(f"{target!r} is not MODULE:APP. For myshop/tasks.py, write myshop.tasks:app.")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # One of the module's own imports, which its traceback shows.
        raise click.ClickException(f"there is no module {module_name!r} here or on PYTHONPATH.") from None
    app = getattr(module, name, None)
    if not isinstance(app, App):
        raise click.ClickException(f"module {module_name!r} has no pg_relay.App named {name!r}.")
    return app
