"""The containers, the cables between them, and the evidence of what ran where."""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import combinations
from typing import Any, TypeVar

import psycopg
from psycopg.rows import namedtuple_row

from verification.containers import Fleet

NAMES = ("a", "b", "c")
PATIENCE_SECONDS = 120

# Actions write to a table that is not replicated, so it shows where they ran without asking pg_relay.
_WITNESS = """
    CREATE TABLE public.effect (
        what text, scheduled_for timestamptz, at timestamptz DEFAULT clock_timestamp());
    GRANT INSERT ON public.effect TO PUBLIC;
    CREATE FUNCTION public.mark(p_what text) RETURNS void LANGUAGE sql BEGIN ATOMIC
        INSERT INTO public.effect VALUES (p_what, current_setting('pgrelay.scheduled_for')::timestamptz);
    END"""

_SHARED_TABLES = (
    "queue",
    "log",
    "lease",
    "channel",
    "retention",
    "health_snapshot",
    "node",
    "cluster",
    "_workflow_run",
    "_workflow_result",
    "_workflow_item",
    "_workflow_value",
)

_T = TypeVar("_T")


class Failed(Exception):
    pass


def wait_for(what: str, condition: Callable[[], _T]) -> _T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Failed(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.25)
    return result


def command(*arguments: str) -> str:
    result = subprocess.run([sys.executable, "-m", "pg_relay", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise Failed(f"pg_relay {arguments[0]} {arguments[1]} failed: {result.stdout}{result.stderr}")
    return result.stdout


class Node:
    def __init__(self, fleet: Fleet, name: str, image: str) -> None:
        self.name = name
        self.server = fleet.start_server(name, image, {"wal_level": "logical"}, network=name)
        self._connect()
        self.rows(_WITNESS)
        self.install()

    def _connect(self) -> None:
        self.dsn = self.server.dsn()
        self.connection = psycopg.connect(self.dsn, autocommit=True, row_factory=namedtuple_row)

    def install(self) -> None:
        command("install", "--dsn", self.dsn)

    def rows(self, query: str, *arguments: object) -> list[Any]:
        cursor = self.connection.execute(query, arguments or None)
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, query: str, *arguments: object) -> Any:
        return self.rows(query, *arguments)[0][0]

    def kill(self) -> None:
        """SIGKILL to every process of the server. Its Processor lives on, and keeps trying."""
        self.connection.close()
        self.server.container.kill()

    def revive(self) -> None:
        self.server.container.start()
        self.server.wait_until_ready()
        self._connect()

    def effects(self, pattern: str) -> list[Any]:
        return self.rows(
            "SELECT %s AS node, * FROM effect WHERE what LIKE %s ORDER BY at", self.name, pattern
        )

    def home_of(self, job: str) -> str | None:
        return self.value("SELECT min(node) FROM pgrelay.list_scheduled_jobs() WHERE name = %s", job)

    def digests(self) -> dict[str, str]:
        query = "SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM pgrelay.{} AS t"
        return {table: self.value(query.format(table)) for table in _SHARED_TABLES}


class Site:
    """Each pair of nodes has a network to itself, so that any one cable can be pulled."""

    def __init__(self, fleet: Fleet, server_image: str, processor_image: str) -> None:
        self._fleet = fleet
        self.nodes = [Node(fleet, name, server_image) for name in NAMES]
        for pair in combinations(self.nodes, 2):
            for node in pair:
                fleet.join(node.server, _cable(*pair))
        first, *others = self.nodes
        command("cluster", "init", first.name, "--dsn", first.dsn, "--address", first.server.inner_dsn())
        for number, node in enumerate(others, start=1):
            where = ["--dsn", node.dsn, "--address", node.server.inner_dsn()]
            command("cluster", "join", node.name, *where, *self.peers(self.nodes[:number]))
        for node in self.nodes:
            dsn = node.server.inner_dsn(user="pgrelay")
            fleet.start_processor(
                f"processor-{node.name}", processor_image, dsn, "--workers=3", network=node.name
            )
        self.await_health()

    def named(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def without(self, absent: Node) -> list[Node]:
        return [node for node in self.nodes if node is not absent]

    def peers(self, nodes: list[Node]) -> list[str]:
        return [word for node in nodes for word in ("--peer", node.dsn)]

    def cut(self, node: Node, *others: Node) -> None:
        for other in others:
            self._fleet.leave(node.server, _cable(node, other))

    def mend(self, node: Node, *others: Node) -> None:
        for other in others:
            self._fleet.join(node.server, _cable(node, other))

    def effects(self, pattern: str) -> list[Any]:
        return [effect for node in self.nodes for effect in node.effects(pattern)]

    def await_health(self) -> None:
        query = "SELECT count(*) FILTER (WHERE state = 'live') FROM pgrelay.list_nodes()"
        wait_for(
            "every node to see every node live",
            lambda: all(node.value(query) == len(self.nodes) for node in self.nodes),
        )

    def differences(self) -> list[str]:
        first, *others = [node.digests() for node in self.nodes]
        return [table for table in first if any(other[table] != first[table] for other in others)]

    def come_to_rest(self) -> list[str]:
        """Withdraws every job, lets the queue drain, and returns the tables that then differ."""
        withdraw = """
            SELECT pgrelay.stop_job(name), pgrelay.unschedule_job(name) FROM pgrelay.list_scheduled_jobs()
            WHERE node = %s AND state = 'running' AND detached"""
        for node in self.nodes:
            node.rows(withdraw, node.name)
            node.rows(
                "SELECT pgrelay.unschedule_job(name) FROM pgrelay.list_scheduled_jobs() WHERE node = %s",
                node.name,
            )
        busy = "SELECT count(*) FROM pgrelay.queue WHERE resolution IS NULL OR run_id IS NOT NULL"
        try:
            wait_for(
                "rest", lambda: not any(node.value(busy) for node in self.nodes) and not self.differences()
            )
        except Failed:
            return self.differences() or ["queue, which did not drain"]
        return []

    def subscriptions(self) -> list[Any]:
        """An error would end the apply worker, and be counted."""
        query = """
            SELECT s.subname, s.pid, e.apply_error_count FROM pg_stat_subscription AS s
            JOIN pg_stat_subscription_stats AS e USING (subid) ORDER BY 1"""
        return [row for node in self.nodes for row in node.rows(query)]


def _cable(one: Node, other: Node) -> str:
    return "".join(sorted([one.name, other.name]))
