"""A cluster's nodes and the replication between them. A single node has nothing to report."""

from collections.abc import Iterator

from pg_relay.client.database import Database
from pg_relay.doctor.finding import Finding, ok


def in_contact(db: Database) -> Iterator[Finding]:
    """A node that is not live is in pgrelay.problems."""
    findings = db.rows("SELECT * FROM pgrelay._cluster_findings()")
    for each in (each for each in findings if not each["absent_node"]):
        message = each["message"]
        yield Finding("nodes", each["level"], f"{message[0].upper()}{message[1:]}.", each["fix"])
    if not findings and (nodes := db.rows("SELECT name FROM pgrelay.list_nodes()")):
        yield ok("nodes", f"Every node is live: {', '.join(node['name'] for node in nodes)}.")
