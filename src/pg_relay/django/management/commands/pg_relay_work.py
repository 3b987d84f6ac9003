"""`manage.py pg_relay_work`."""

from functools import partial
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections

from pg_relay.cli import options as cli_options
from pg_relay.cli.work import work
from pg_relay.django import worker
from pg_relay.django.application import app


class Command(BaseCommand):
    help = (
        "Runs the project's tasks, as `pg_relay work` does. It logs in to the default database, or to --dsn."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queues", action="append", metavar="NAME,...", help="Work on these alone.")
        for option in _passed_on():
            parser.add_argument(
                *option.opts, action="store_true" if option.is_flag else "append", help=option.help
            )

    def handle(self, *args: Any, **given: Any) -> None:
        queues = cli_options.listed(given["queues"] or [])
        if given["queues"] and not queues:
            raise CommandError("--queues names no queue.")
        for queue in queues:
            if not any(queue in each.queues or not each.queues for each in worker.backends()):
                raise CommandError(f"queue {queue!r} is not in the QUEUES of a pg_relay backend in TASKS.")
        worker.declare_tasks()
        app.choose_channels = partial(worker.choose, queues)

        # As a flag, it outranks PG_RELAY_DSN, which is the Processor's login. The user's --dsn comes later.
        arguments = ["pg_relay.django:app", f"--dsn={worker.default_dsn()}"]
        for option in _passed_on():
            value, flag = given[option.name], option.opts[0]
            arguments += [flag] * value if option.is_flag else [f"{flag}={each}" for each in value or []]
        _close_before_forking()
        work.main(arguments, "manage.py pg_relay_work")


def _passed_on() -> list[Any]:
    return [each for each in work.params if isinstance(each, click.Option)]


def _close_before_forking() -> None:
    connections.close_all()
    for connection in connections.all(initialized_only=True):
        if connection.settings_dict["OPTIONS"].get("pool") and connection.vendor == "postgresql":
            connection.close_pool()  # type: ignore[attr-defined]
