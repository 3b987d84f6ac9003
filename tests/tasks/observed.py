"""An app with a lifespan, logging of its own and Sentry. What they see goes to $FOLDER."""

import json
import logging.config
import os
import time
from pathlib import Path

import sentry_sdk
from sentry_sdk.transport import Transport

from pg_relay import App, Retry

FOLDER = Path(os.environ["FOLDER"])


def note(line):
    with (FOLDER / "notes").open("a") as notes:
        notes.write(line + "\n")


class ToFile(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with (FOLDER / "sentry").open("a") as events:
                events.write(json.dumps(event) + "\n")


sentry_sdk.init("http://key@127.0.0.1/1", transport=ToFile, auto_enabling_integrations=False)
logging.config.dictConfig(
    {
        "version": 1,
        "formatters": {"own": {"format": "OWN %(levelname)s %(message)s"}},
        "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
        "root": {"handlers": ["own"], "level": "WARNING"},
    }
)


async def lifespan(app):
    note(f"opened {os.getpid()}")
    yield
    note(f"closed {os.getpid()}")


app = App(lifespan=lifespan)


@app.handler("sync")
def fails(event):
    sentry_sdk.set_tag(f"event{event.id}", "yes")
    raise Retry(600) if event.payload == "later" else LookupError("no such order")


@app.handler("async")
async def fails_on_the_loop(event):
    fails(event)


@app.handler("hang_sync")
def hangs(event):
    time.sleep(600)
