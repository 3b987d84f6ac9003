"""Handlers for real workers. Each notes its start in $FOLDER, and waits for a file `open` there."""

import asyncio
import ctypes
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pg_relay import App, Event

app = App()
FORK = multiprocessing.get_context("fork")


def note(what, event):
    with Path(os.environ["FOLDER"], "notes").open("a") as notes:
        notes.write(f"{what} {event.payload}\n")


def is_open():
    return Path(os.environ["FOLDER"], "open").exists()


@app.handler("sync")
def on_a_thread(event):
    note("start", event)
    while not is_open():
        time.sleep(0.02)
    note("end", event)


@app.handler("async")
async def on_the_loop(event):
    note("start", event)
    try:
        while not is_open():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("cancelled", event)
        raise
    note("end", event)


@app.handler("atomic", atomic=True)
def atomically(event):
    event.connection.execute("INSERT INTO seen VALUES (%s)", [event.payload])
    on_a_thread(event)


@app.handler("async_atomic", atomic=True)
async def atomically_on_the_loop(event):
    await event.connection.execute("INSERT INTO seen VALUES (%s)", [event.payload])
    await on_the_loop(event)


@app.handler("freeze")
def holds_the_interpreter(event):
    """As a long call into C does: no other thread runs meanwhile."""
    note("start", event)
    ctypes.PyDLL(None).sleep(int(event.payload))
    note("end", event)


@app.handler("burn")
def computes(event):
    note("start", event)
    until = time.monotonic() + int(event.payload)
    while time.monotonic() < until:
        pass


@app.handler("poison")
async def crashes(event):
    await asyncio.sleep(0.2)
    if event.payload == "poison":
        os._exit(9)
    await asyncio.sleep(0.1)


@app.handler("pool")
def uses_a_pool(event):
    for _ in range(10):
        with FORK.Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]


@app.handler("async_pool")
async def uses_a_pool_on_the_loop(event):
    uses_a_pool(event)


@app.handler("children")
def signals_and_joins_children(event):
    quick, slow = FORK.Process(target=int), FORK.Process(target=time.sleep, args=[600])
    quick.start(), slow.start(), slow.terminate()
    quick.join(), slow.join()
    assert (quick.exitcode, slow.exitcode) == (0, -signal.SIGTERM)


def in_a_child(event):
    event.payload = os.getpid()
    note("child", event)
    while not is_open():
        time.sleep(0.02)


@app.handler("executor")
@app.handler("atomic_executor", atomic=True)
def uses_a_process_executor(event):
    with ProcessPoolExecutor(1, FORK) as executor:
        executor.submit(in_a_child, Event(event.id)).result()


@app.handler("escape")
async def raises_out_of_the_loop(event):
    async def task():
        raise SystemExit(3) if event.payload == "exit" else KeyboardInterrupt

    if event.payload == "callback":
        asyncio.get_running_loop().call_soon(sys.exit)
    elif event.payload == "stop":
        asyncio.get_running_loop().stop()
    else:
        await asyncio.gather(task())


def beat(event):
    """Notes a line every 50 ms, for ever, by which a test sees whether two attempts overlap."""
    while True:
        with Path(os.environ["FOLDER"], "beats").open("a") as beats:
            beats.write(f"{event.attempt}\n")
        time.sleep(0.05)


@app.handler("hang")
async def goes_on_for_ever(event):
    note("pid", Event(0, os.getpid()))
    match event.payload:
        case "to_thread":
            await asyncio.to_thread(beat, event)
        case "own_executor":
            await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), beat, event)
        case "wait_for":
            await asyncio.wait_for(asyncio.to_thread(beat, event), 0.1)
        case "blocking":
            beat(event)
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1)


@app.handler("hang_sync")
def goes_on_for_ever_on_a_thread(event):
    note("pid", Event(0, os.getpid()))
    match event.payload:
        case "sleep":
            beat(event)
        case "subprocess":
            subprocess.run(
                ["sh", "-c", f"while :; do echo {event.attempt} >> $FOLDER/beats; sleep 0.05; done"]
            )
        case "gil":
            subprocess.Popen(["sleep", "600"])
            re.match(r"(a+)+$", "a" * 64 + "b")
