"""Whether the server has room for all that its Processors and workers may open."""

from collections.abc import Iterator

from pg_relay.client.database import Database
from pg_relay.doctor.finding import Finding, ok, warning
from pg_relay.processor.postgres.allowance import FOR_RUNS

_COUNTS = f"""
    SELECT pgrelay._declared_connections() AS wanted, {FOR_RUNS} AS allowed,
           current_setting('max_connections') AS max_connections"""


def fit(db: Database) -> Iterator[Finding]:
    counts = db.row(_COUNTS)
    if not counts["wanted"]:
        return
    said = (
        f"Processors and workers may want {counts['wanted']} connections at once, and max_connections = "
        f"{counts['max_connections']} leaves {max(counts['allowed'], 0)} for them and the application."
    )
    if counts["wanted"] <= counts["allowed"]:
        yield ok("connections", said)
    else:
        fix = "Raise max_connections, or lower --detached-workers, --workers or --concurrency."
        yield warning("connections", f"{said} Runs that get none will wait.", fix)
