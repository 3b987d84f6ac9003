"""Arguments that name a job or a channel, which the shell completes from the database."""

import os
from collections.abc import Callable

import click

from pg_relay.client import events, jobs
from pg_relay.client.database import Database, connect
from pg_relay.failure import Failure

ID = click.IntRange(1, 2**63 - 1)

_MOST_OFFERED = 200


def job_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return _offered(context, typed, lambda db: jobs.names(db, typed, None, typed[:-1], _MOST_OFFERED))


def channel_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return _offered(
        context, typed, lambda db: [each["name"] for each in events.channels(db, typed, 0, _MOST_OFFERED)]
    )


def _offered(context: click.Context, typed: str, find: Callable[[Database], list[str]]) -> list[str]:
    """Shells put what they are offered on the command line unquoted, so only harmless names are."""
    try:
        with connect(context.params.get("dsn") or os.environ.get("PG_RELAY_DSN")) as db:
            names = find(db)
    except Failure:
        return []
    return [
        name for name in names if name.startswith(typed) and all(c.isalnum() or c in "-_./@+" for c in name)
    ]
