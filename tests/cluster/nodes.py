"""A test's handle on one node."""

from contextlib import contextmanager

from pg_relay import cluster
from tests.support import open_connection, wait_for

SETTINGS = {
    "wal_level": "logical",
    "max_replication_slots": "40",
    "max_wal_senders": "40",
    "max_logical_replication_workers": "30",
    "max_worker_processes": "40",
    "wal_retrieve_retry_interval": "100ms",
    "wal_writer_delay": "10ms",
}
_TABLES = ("queue", "log", "lease", "channel", "retention", "node", "cluster", "_pg_cron_job")


class Node:
    def __init__(self, name, dsn):
        self.name, self.dsn = name, dsn
        self.connect()

    def connect(self):
        self.connection = open_connection(self.dsn)

    def rows(self, query, *arguments):
        cursor = self.connection.execute(query, arguments or None)
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, query, *arguments):
        return self.rows(query, *arguments)[0][0]

    def jobs(self, name):
        return self.rows("SELECT * FROM pgrelay.list_scheduled_jobs() WHERE name = %s", name)

    def contents(self):
        return [self.rows(f"SELECT t::text FROM pgrelay.{table} AS t ORDER BY 1") for table in _TABLES]

    def _switch(self, sender, state):
        name = self.value("SELECT pgrelay._subscription_name(pgrelay._node_id(%s))", sender.name)
        self.rows(f"ALTER SUBSCRIPTION {name} {state}")
        worker = """SELECT count(pid) FROM pg_stat_subscription JOIN pg_subscription AS s ON s.oid = subid
                    JOIN pg_database AS d ON d.oid = subdbid
                    WHERE datname = current_database() AND s.subname = %s"""
        wait_for(lambda: self.value(worker, name) == (state == "ENABLE"))

    @contextmanager
    def deaf_to(self, *senders):
        """Holds back what the senders commit until the block ends."""
        for sender in senders:
            self._switch(sender, "DISABLE")
        try:
            yield
        finally:
            for sender in senders:
                self._switch(sender, "ENABLE")


def form_cluster(first, *others):
    cluster.init(first.name, first.dsn)
    for node in others:
        cluster.join(node.name, node.dsn, [first.dsn], patience_seconds=60)


def agree(*nodes):
    """Waits until the nodes hold the same rows."""
    wait_for(lambda: all(node.contents() == nodes[0].contents() for node in nodes[1:]), message="agreement")
