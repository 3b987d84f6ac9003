"""Where the servers run: in containers, or as sandbox servers when there is no Docker engine."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import docker

from pg_relay.sandbox import Server, find_postgres
from verification.containers import RECIPES, Fleet, ImageError, Images, engine

_SETTINGS = {
    "fsync": "off",
    "max_connections": "200",
    "max_prepared_transactions": "4",
    "autovacuum_naptime": "1d",  # It would make sessions plan again, in tests that count pages.
}


@dataclass(frozen=True)
class Host:
    description: str
    start: Callable[[int], str]  # From a major version to a superuser's DSN.


@contextmanager
def open_host(way: str) -> Iterator[Host]:
    """`way` is an image recipe, `sandbox` or `auto`. Leaving stops and removes whatever was started."""
    client = None if way == "sandbox" else _engine(required=way != "auto")
    with ExitStack() as stack:
        if client:
            images, fleet = Images(client, way), stack.enter_context(Fleet(client))
            yield Host(
                f"Docker {client.version()['Version']}, on {RECIPES[images.recipe]}",
                lambda version: fleet.start_server(f"pg{version}", images.server(version), _SETTINGS).dsn(),
            )
        else:
            yield Host(
                "sandbox servers, without Docker",
                lambda version: stack.enter_context(Server(find_postgres(version), _SETTINGS)).dsn(),
            )


def _engine(required: bool) -> docker.DockerClient | None:
    try:
        return engine()
    except ImageError:
        if required:
            raise
        return None
