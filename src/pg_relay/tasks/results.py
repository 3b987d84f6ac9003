"""What a handler's return or exception means for its run."""

import inspect
import traceback

import psycopg

from pg_relay.processor.notices import MAX_MESSAGE_CHARACTERS
from pg_relay.tasks.handler import Discard, Retry
from pg_relay_server.dispatch.protocol import MAX_POSTPONE_SECONDS, Result


def check_returned(value: object) -> None:
    """Calling a generator or coroutine function runs none of its code, which must not pass for success."""
    if value is None:
        return
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the handler returned a coroutine: it, and any decorator on it, must be async def")
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise TypeError("the handler is a generator: it must not yield")


def of_exception(error: BaseException) -> Result:
    if isinstance(error, Retry):
        if not error.seconds <= MAX_POSTPONE_SECONDS:
            return Result("error", f"Retry({error.seconds:g}) is past the limit of 366 days")
        return Result("postponed", retry_after_seconds=max(error.seconds, 0))
    # The end of a long traceback is what says where it happened.
    detail = "".join(traceback.format_exception(error))[-MAX_MESSAGE_CHARACTERS:].rstrip()
    if isinstance(error, Discard):
        return Result("error", str(error.reason)[:MAX_MESSAGE_CHARACTERS], detail=detail, final=True)
    message = "".join(traceback.format_exception_only(error))[:MAX_MESSAGE_CHARACTERS].rstrip()
    sqlstate = error.sqlstate if isinstance(error, psycopg.Error) else None
    return Result("error", message, sqlstate, detail)
