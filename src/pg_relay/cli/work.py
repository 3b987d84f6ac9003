"""`pg_relay work`."""

import importlib
import os
import sys
from functools import partial

import click
from click.core import ParameterSource

from pg_relay.cli import options, serving
from pg_relay.cli.options import option
from pg_relay.processor import config
from pg_relay.processor.observe import logs
from pg_relay.processor.postgres.connecting import Refused
from pg_relay.tasks import event_loop, process, supervisor
from pg_relay.tasks.app import App
from pg_relay.tasks.forks import Forks
from pg_relay.tasks.loop import DEFAULT_ASYNC_CONCURRENCY, DEFAULT_CONCURRENCY, Settings
from pg_relay.tasks.vitals import Vitals

MAX_PROCESSES = 256


@click.command()
@click.argument("target", metavar="MODULE:APP")
@options.dsn
@option(
    "--processes",
    type=click.IntRange(1, MAX_PROCESSES),
    default=1,
    help="Worker processes. Each imports the app, and has connections of its own.",
)
@option(
    "--concurrency",
    type=click.IntRange(1, config.MAX_WORKERS),
    help=f"Runs at one time in each process: {DEFAULT_CONCURRENCY}, or {DEFAULT_ASYNC_CONCURRENCY} if every "
    "handler is async and none is atomic.",
)
@option("--channels", metavar="NAME,...", multiple=True, help="Work on these alone. May be repeated.")
@serving.once
@serving.grace
@serving.http
@serving.log_level
@serving.log_format
def work(
    target: str,
    dsn: str | None,
    processes: int,
    concurrency: int | None,
    channels: tuple[str, ...],
    once: bool,
    grace: float,
    http: tuple[str, int] | None,
    log_level: str,
    log_format: str,
) -> None:
    """Run the handlers of a pg_relay.App, such as myshop.tasks:app.

    It logs in as a member of pgrelay_worker. SIGTERM lets its runs finish; a second signal leaves them due.
    """
    names = options.listed(channels)
    if channels and not names:
        raise click.BadParameter("it names no channel.", param_hint="--channels")
    settings = Settings(dsn or "", processes, concurrency, names, grace, once)
    is_default = click.get_current_context().get_parameter_source("log_level") is ParameterSource.DEFAULT
    level = None if is_default else log_level
    logs.configure_alone(supervisor.log, level, log_format)
    supervising = supervisor.Supervisor(settings, partial(_in_process, target, settings, level, log_format))
    if http:
        _serve_http(supervising, *http)
    sys.exit(supervising.run())


def _serve_http(supervising: supervisor.Supervisor, host: str, port: int) -> None:
    from pg_relay.processor.observe import http
    from pg_relay.tasks import health

    try:
        listener = http.listen(host, port, supervisor.log)
    except Refused as error:
        raise click.ClickException(str(error)) from None
    with listener:
        supervising.start_service(partial(health.serve, listener, supervising.totals))


def _in_process(target: str, settings: Settings, level: str | None, log_format: str, vitals: Vitals) -> None:
    try:
        app = _load(target)
        logs.configure_beside_app(level, log_format)
        Forks().watch()
        serving.run_to_the_end(process.work(app, settings, vitals), log_format, event_loop.run)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)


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
