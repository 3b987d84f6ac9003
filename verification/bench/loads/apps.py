"""The apps that the loads give to `pg_relay work`."""

import os
import time

import psycopg

from pg_relay import App, Event

SLOW_CHANNELS = ("first", "second", "third")

atomic, four_channels = App(), App()


@atomic.handler("atomic", atomic=True)
def insert(event: Event) -> None:
    event.connection.execute("INSERT INTO sink (n) SELECT %s FROM pg_sleep(1)", [event.id])


def sleep(event: Event) -> None:
    time.sleep(10)


for channel in SLOW_CHANNELS:
    four_channels.handler(channel)(sleep)


@four_channels.handler("fourth")
def note_the_wait(event: Event) -> None:
    """The payload is when it was sent."""
    microseconds = round(1e6 * (time.time() - float(event.payload or "")))
    with psycopg.connect(os.environ["SINK_DSN"]) as connection:
        connection.execute("INSERT INTO sink (n) VALUES (%s)", [microseconds])
