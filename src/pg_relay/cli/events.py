"""`pg_relay events`."""

import click

from pg_relay.cli import options
from pg_relay.cli.arguments import channel_names
from pg_relay.cli.terminal import Output, Span, database, status_word
from pg_relay.client import events as queued
from pg_relay.client import state
from pg_relay.client.database import instant

_HEADERS = ["Event", "Channel", "State", "Due", "Attempt", "Payload", "Last error"]
_LONGEST_PAYLOAD = 60


@click.command()
@click.argument("channel", required=False, shell_complete=channel_names)
@options.dsn_and_json("events")
@options.timezone("events")
@options.option(
    "--limit", "-n", command="events", type=click.IntRange(0, 100_000), default=20, help="How many to show."
)
@options.option("--failed", command="events", is_flag=True, help="Only those whose retries are spent.")
def events(
    channel: str | None, dsn: str | None, as_json: bool, timezone: str | None, limit: int, failed: bool
) -> None:
    """List the events in the queue, of all channels or of one, newest last."""
    with database(dsn, timezone) as db:
        found = queued.find(db, channel, "failed" if failed else None, None, limit)[::-1]
        if channel is not None and not found:
            queued.channel(db, channel)
        now = instant(state.session(db)["now"])
    output = Output()
    if as_json:
        output.json(found)
    elif found or not output.is_terminal:
        rows: list[list[Span]] = [
            [
                (str(event["id"]), "dim"),
                event["channel"],
                status_word(event["state"]),
                output.time(instant(event["run_at"]), now),
                str(event["attempt"]),
                _shortened(event["payload"] or "-"),
                event["last_error"] or "",
            ]
            for event in found
        ]
        output.table(_HEADERS, rows)
    else:
        output.line("No event has failed." if failed else "No event is in the queue.")


def _shortened(payload: str) -> str:
    return payload if len(payload) <= _LONGEST_PAYLOAD else payload[: _LONGEST_PAYLOAD - 3] + "..."
