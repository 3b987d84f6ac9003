"""Channels that are set up to lose deliveries."""

from collections.abc import Iterator

from pg_relay.client.database import Database
from pg_relay.client.wording import some_of
from pg_relay.doctor.finding import Finding, warning


def without_retries(db: Database) -> Iterator[Finding]:
    query = """
        SELECT name FROM pgrelay.channels
        WHERE action_type IN ('webhook', 'notify') AND max_retries = 0 ORDER BY name"""
    if names := [row["name"] for row in db.rows(query)]:
        yield warning(
            "retries",
            "These webhook and email channels have no retries, so a moment's outage fails an event "
            f"for good: {some_of(names)}.",
            "Register each again without p_max_retries, and its events are retried for about three days.",
        )
