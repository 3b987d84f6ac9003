"""The app that the fault run's workers serve."""

import asyncio
import logging
import os
from urllib.request import Request, urlopen

from pg_relay import App, Event

app = App()
# Receivers refuse on purpose, and a traceback in a log is taken for a fault of pg_relay's.
logging.getLogger("pg_relay.tasks").addFilter(lambda record: not record.exc_info)


@app.handler("sync")
def tell_the_receiver(event: Event) -> None:
    url = os.environ["PG_RELAY_SECRET_URL"] + "/handler"
    urlopen(Request(url, event.payload.encode(), {"webhook-id": event.message_key})).close()


@app.handler("async")
async def tell_the_receiver_later(event: Event) -> None:
    await asyncio.to_thread(tell_the_receiver, event)


@app.handler("atomic", atomic=True)
def tell_the_witness(event: Event) -> None:
    facts = "SELECT set_config('pgrelay.run_id', %s, true), set_config('pgrelay.scheduled_for', %s, true)"
    event.connection.execute(facts, [str(event.run_id), event.scheduled_for.isoformat()])
    event.connection.execute("SELECT witness.act(%s)", [event.payload])
