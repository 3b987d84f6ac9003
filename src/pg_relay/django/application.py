"""The one App of a Django project."""

from collections.abc import Awaitable
from contextlib import nullcontext
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async

from pg_relay.django import orm
from pg_relay.tasks.app import App
from pg_relay.tasks.handler import Event, Handler
from pg_relay.tasks.testing import Sent, TestQueue


class _TestQueue(TestQueue):
    """Every task's queries are made on the test's own thread, and so in the test's transaction."""

    async def adrain(self) -> int:
        return await sync_to_async(self.drain)()

    def _is_async(self, sent: Sent) -> bool:
        return False

    def _call(self, sent: Sent) -> Any:
        returned = super()._call(sent)
        return async_to_sync(_awaited)(returned) if super()._is_async(sent) else returned


class DjangoApp(App):
    """Its tasks are sent on the ORM's connection, and an atomic one runs in the ORM's transaction."""

    _test_queue_class = _TestQueue

    def __init__(self) -> None:
        super().__init__("django")
        self.database = orm.OrmDatabase(self)

    def _default_connection(self) -> object:
        return self.database

    def _add(self, channel: str, handler: Handler) -> None:
        run = partial(_run_async if handler.is_async else _run, handler)
        super()._add(channel, Handler(run, handler.is_async, atomic=False, uses_orm=True))


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _run(handler: Handler, event: Event[Any]) -> Any:
    """With no lease this is a test, whose connection must stay open."""
    call = partial(handler.function, event)
    with orm.fresh_connections() if event._lease else nullcontext():
        return orm.atomically(event, call) if handler.atomic else call()


async def _run_async(handler: Handler, event: Event[Any]) -> Any:
    """A transaction belongs to a thread. The coroutine runs on the loop, and its queries on that thread."""
    async with orm.own_connections() if event._lease else nullcontext():
        if not handler.atomic:
            return await handler.function(event)
        return await sync_to_async(orm.atomically)(event, partial(async_to_sync(handler.function), event))


app = DjangoApp()
