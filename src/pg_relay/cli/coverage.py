"""Periods, gaps and backfills in words, for `show` and `runs`."""

from datetime import datetime

from pg_relay.cli.terminal import Output
from pg_relay.client.database import Row, instant

GAPS_LISTED = 5


def between(output: Output, start: str, end: str, now: datetime) -> str:
    return (
        "empty" if start == end else f"{output.time(instant(start), now)} to {output.time(instant(end), now)}"
    )


def gaps(output: Output, record: Row | None, now: datetime) -> list[str]:
    """A job that does not use periods has lost nothing by a gap."""
    if record is None or not record["uses_periods"]:
        return []
    listed = [between(output, gap["from"], gap["to"], now) for gap in record["gaps"]]
    more = record["gap_count"] - len(listed)
    return [*listed, f"and {more:,} more"] if more else listed


def progress(output: Output, record: Row | None, now: datetime) -> list[str]:
    if record is None or (backfill := record["backfill"]) is None:
        return []
    whole, at = (
        between(output, backfill["from"], backfill["to"], now),
        output.time(instant(backfill["at"]), now),
    )
    return [f"{backfill['percent']}% of {whole}; at {at}"]
