"""Containers on private networks, removed however the program ends short of SIGKILL."""

import secrets
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import docker
import psycopg
from docker.errors import NotFound
from docker.models.containers import Container
from docker.models.networks import Network
from docker.types import Mount
from psycopg.conninfo import make_conninfo

_LABEL = "pg_relay.fleet"
_PORT = "5432/tcp"
_START_SECONDS = 120
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class ServerContainer:
    """A PostgreSQL that trusts everyone on its networks and on the host's loopback."""

    name: str
    container: Container

    def dsn(self, dbname: str = "postgres", user: str = "postgres") -> str:
        """For use on the host. The port changes when the container restarts, so ask again."""
        self.container.reload()
        port = self.container.ports[_PORT][0]["HostPort"]
        return make_conninfo(host="127.0.0.1", port=port, dbname=dbname, user=user)

    def inner_dsn(self, dbname: str = "postgres", user: str = "postgres") -> str:
        """For use in another container that shares a network with this one."""
        return make_conninfo(host=self.name, dbname=dbname, user=user)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.container.reload()
            if self.container.status != "running":
                break
            with suppress(psycopg.OperationalError), psycopg.connect(self.dsn(), connect_timeout=5):
                return
            time.sleep(0.2)
        raise RuntimeError(f"server {self.name} did not start:\n{self.container.logs(tail=20).decode()}")


class Fleet:
    """Owns what it starts. Enter it in the main thread; it makes SIGTERM and SIGHUP act like Ctrl-C."""

    def __init__(self, client: docker.DockerClient) -> None:
        self.client = client
        self._id = f"pg-relay-{secrets.token_hex(4)}"
        self._networks: dict[str, Network] = {}

    def __enter__(self) -> "Fleet":
        self._handlers = {ending: signal.signal(ending, signal.default_int_handler) for ending in _ENDINGS}
        return self

    def __exit__(self, *_: object) -> None:
        # Found by label, because an interrupt can fall between creating a container and hearing its id.
        mine = {"label": f"{_LABEL}={self._id}"}
        with ExitStack() as cleanup:
            for ending, handler in self._handlers.items():
                signal.signal(ending, signal.SIG_IGN)
                cleanup.callback(signal.signal, ending, handler)
            for network in self.client.networks.list(filters=mine):
                cleanup.callback(network.remove)
            for container in self.client.containers.list(all=True, filters=mine, ignore_removed=True):
                cleanup.callback(_remove, container)

    def network(self, name: str, internal: bool = False) -> Network:
        """The fleet's network of this name, created on first use."""
        if name not in self._networks:
            self._networks[name] = self.client.networks.create(
                f"{self._id}-{name}", internal=internal, labels={_LABEL: self._id}
            )
        return self._networks[name]

    def start_server(
        self, name: str, image: str, settings: Mapping[str, str] | None = None, network: str = "default"
    ) -> ServerContainer:
        """Start PostgreSQL and wait until it takes connections."""
        options = [f"--{setting}={value}" for setting, value in (settings or {}).items()]
        container = self._start(
            name,
            image,
            ["postgres", *options],
            network,
            environment={"POSTGRES_HOST_AUTH_METHOD": "trust"},
            ports={_PORT: ("127.0.0.1", None)},
            shm_size="256m",
            # Some storage drivers are very slow at CREATE DATABASE. The volume goes with the container.
            mounts=[Mount("/var/lib/postgresql", source=None)],
        )
        server = ServerContainer(name, container)
        server.wait_until_ready()
        return server

    def start_processor(
        self,
        name: str,
        image: str,
        dsn: str,
        *flags: str,
        env: Mapping[str, str] | None = None,
        network: str = "default",
    ) -> Container:
        """Start `pg_relay run`, given a server's `inner_dsn`."""
        return self._start(name, image, ["run", "--dsn", dsn, *flags], network, environment=dict(env or {}))

    def join(self, server: ServerContainer, network: str) -> None:
        """Put a server on a further network, under its name."""
        # Docker would move the published port to a network with a gateway, and drop the host's connections.
        self.network(network, internal=True).connect(server.container, aliases=[server.name])

    def leave(self, server: ServerContainer, network: str) -> None:
        """Pull a server's cable out of a network it joined. The host still reaches it through its first."""
        self.network(network).disconnect(server.container)

    def _start(
        self, name: str, image: str, command: Sequence[str], network: str, **options: object
    ) -> Container:
        network_name = self.network(network).name
        container = self.client.containers.create(
            image,
            command,
            name=f"{self._id}-{name}",
            labels={_LABEL: self._id},
            network=network_name,
            # Looking up a server that is cut off asks no outside resolver, and fails in a second.
            dns=["127.0.0.1"],
            dns_opt=["timeout:1", "attempts:1"],
            networking_config={network_name: self.client.api.create_endpoint_config(aliases=[name])},
            **options,
        )
        container.start()
        return container


def _remove(container: Container) -> None:
    with suppress(NotFound):
        container.remove(force=True, v=True)
