"""The app of a worker whose handlers hang on their first attempt, each in its own way."""

import asyncio
import fcntl
import json
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pg_relay import App, Event
from verification.faults.handlers import tell_the_receiver

OVERLAP = "overlap of "

app = App()


def _attempt(event: Event, hang: Callable[[], object]) -> None:
    """The kernel holds the lock for as long as the code may be running, so an overlap cannot go unseen."""
    name = event.json()["name"]
    with Path(os.environ["FOLDER"], name).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell_the_receiver(replace(event, payload=json.dumps({"name": OVERLAP + name, "seconds": 0})))
        if event.attempt == 1:
            hang()
    tell_the_receiver(event)


@app.handler("hung-def")
def sleeps(event: Event) -> None:
    _attempt(event, lambda: time.sleep(3600))


@app.handler("hung-thread")
async def leaves_a_thread(event: Event) -> None:
    await asyncio.to_thread(sleeps, event)


@app.handler("hung-gil")
@app.handler("hung-supervisor-killed")
def holds_the_gil(event: Event) -> None:
    _attempt(event, lambda: re.match(r"(a+)+$", "a" * 64 + "b"))
