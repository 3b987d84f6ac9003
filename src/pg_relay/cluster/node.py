"""A superuser's connection to one database that is, or is to be, a node."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row
from psycopg.sql import Composed

from pg_relay.connection import CannotConnect, connect, message_of
from pg_relay.dsn import resolve
from pg_relay.failure import Failure
from pg_relay.install import InstallError, install
from pg_relay.install_client import psycopg_client

Query = str | Composed

_POLL_SECONDS = 0.05


class Member(NamedTuple):
    id: int
    name: str
    address: str
    removed: bool


class Identity(NamedTuple):
    node_id: int
    cluster_id: str
    joined: bool


class Unreachable(Failure):
    pass


class Node:
    def __init__(self, dsn: str, patience_seconds: float) -> None:
        try:
            self._connection = connect(resolve(dsn), "pg_relay cluster")
        except CannotConnect as failure:
            raise Unreachable(failure.message, failure.hint) from None
        self._connection.row_factory = namedtuple_row
        info = self._connection.info
        self._dsn, self._patience_seconds = dsn, patience_seconds
        self.label = f"{info.host}:{info.port}/{info.dbname}"
        self.user, self.password = info.user, info.password
        self.address = make_conninfo(host=info.host, port=info.port, dbname=info.dbname, user=info.user)
        """How this command reached it, without the password."""
        try:
            self._check()
        except Failure:
            self.close()
            raise

    def _check(self) -> None:
        self.rows("SET search_path = pg_catalog, pg_temp; SET statement_timeout = 0; SET lock_timeout = 0")
        self.rows("SET default_transaction_isolation = 'read committed'")
        if not self.value("SELECT current_setting('is_superuser')::boolean"):
            raise Failure(f'{self.label}: role "{self.user}" is not a superuser', "Connect as a superuser.")
        if not self.value("SELECT to_regclass('pgrelay._identity') IS NOT NULL"):
            raise Failure(f"{self.label}: pg_relay is not installed", "Run pg_relay install there first.")

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: Query, *arguments: object) -> Sequence[Any]:
        try:
            cursor = self._connection.execute(query, arguments or None)
        except psycopg.Error as error:
            message = " ".join(message_of(error).split())
            raise Failure(f"{self.label}: {message}", error.diag.message_hint) from None
        return cursor.fetchall() if cursor.description else []

    def value(self, query: Query, *arguments: object) -> Any:
        rows = self.rows(query, *arguments)
        return rows[0][0] if rows else None

    def wait_until(self, what: str, query: Query, *arguments: object) -> None:
        deadline = time.monotonic() + self._patience_seconds
        while not self.value(query, *arguments):
            if time.monotonic() > deadline:
                raise Failure(
                    f"{self.label}: waited {self._patience_seconds:g} s for {what}",
                    "The servers' logs may say why. Run the same command again to carry on from here.",
                )
            time.sleep(_POLL_SECONDS)

    @property
    def identity(self) -> Identity | None:
        rows = self.rows("SELECT node_id, cluster_id::text, joined FROM pgrelay._identity")
        return Identity(*rows[0]) if rows else None

    @property
    def id(self) -> int:
        node_id: int = self.value("SELECT pgrelay._this_node()")
        return node_id

    def parts(self) -> list[str]:
        return [row.part for row in self.rows("SELECT part FROM pgrelay._installed_part")]

    def install(self, parts: Sequence[str], root: Path) -> str:
        """Installs the parts and upgrades those that it has. Returns what to tell the user."""
        try:
            return install(psycopg_client(self._dsn), parts, root=root, wait_seconds=self._patience_seconds)
        except InstallError as error:
            raise Failure(
                f"{self.label}: {error}",
                "Nodes cannot replicate until all are upgraded, so run this command again.",
            ) from None

    def migrations(self) -> list[str]:
        """Those that shape the shared tables."""
        migrations: list[str] = self.value("SELECT pgrelay._shared_migrations()")
        return migrations

    def members(self) -> list[Member]:
        """Every node that this one has heard of, oldest first."""
        query = "SELECT id, name, address, removed_at IS NOT NULL AS removed FROM pgrelay.node ORDER BY id"
        return [Member(*row) for row in self.rows(query)]
