"""The life of one worker process, from opening the app's lifespan to its end."""

import asyncio
import gc
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

import psycopg

from pg_relay.connection import connect
from pg_relay.dsn import resolve
from pg_relay.failure import Failure
from pg_relay.processor.postgres.connecting import Refused
from pg_relay.tasks import groups, hooks
from pg_relay.tasks.app import App
from pg_relay.tasks.connections import CONTROL_NAME
from pg_relay.tasks.loop import Settings, Worker
from pg_relay.tasks.vitals import Vitals

log = logging.getLogger("pg_relay")

# How long the lifespan may take to close, and exit hooks to run, while code that should have stopped goes on.
CLOSING_SECONDS = 5.0


async def work(app: App, settings: Settings, vitals: Vitals) -> None:
    """Raises Refused. It does not return if handlers are still running."""
    async with AsyncExitStack() as lifespan:
        if task := asyncio.current_task():
            _on_stop_signals(task.cancel)
        try:
            await hooks.open_lifespan(lifespan, app.lifespan, app)
        except asyncio.CancelledError:
            return
        gc.freeze()  # Runs make full collections frequent, and each would walk all that the app has loaded.
        worker = Worker(app, settings, vitals, abandon=lambda: _close_and_end(lifespan))
        loop, context = worker.loop, worker.loop.context

        def stop(at_once: bool) -> None:
            """However often it is called, it is the first stop until `at_once` makes it the second."""
            vitals.is_retiring = True
            if not context.stopping:
                loop.stop()
            if at_once:
                loop.stop()

        # A service manager signals every process, so only the supervisor's count of signals is believed.
        _on_stop_signals(lambda: stop(vitals.stop_signals > 1))
        worker.overruns.watch(stop)
        try:
            await loop.run()
        except BaseException as error:  # A handler can even cancel this task.
            if isinstance(error, Refused):
                vitals.is_accepted = False
            if context.running:
                log.exception("crashed")
                groups.kill_own()
            raise
        if context.running:  # The leases have gone with the connection, so nothing may delay this.
            groups.kill_own()


def _on_stop_signals(act: Callable[[], object]) -> None:
    for number in groups.STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, act)


async def _close_and_end(lifespan: AsyncExitStack) -> NoReturn:
    """Only the end of the process stops a thread, and its lease must not end a moment sooner."""
    asyncio.get_running_loop().call_later(CLOSING_SECONDS, groups.kill_own)
    try:
        await lifespan.aclose()
    except Exception:
        log.exception("the lifespan failed to close")
    finally:
        groups.run_exit_hooks()
        groups.kill_own()


def announce_end(dsn: str, vitals: Vitals) -> None:
    """For a process that cannot say so itself. If this fails, its runs may be audited as after a crash."""
    if vitals.worker_id:
        with suppress(Failure, psycopg.Error), connect(resolve(dsn), CONTROL_NAME) as connection:
            connection.execute("SELECT pgrelay._announce_shutdown(%s)", [vitals.worker_id.decode()])
