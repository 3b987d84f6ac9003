"""What a handler's return or exception means for its run."""

import traceback

import psycopg

from pg_relay.processor.notices import MAX_MESSAGE_CHARACTERS
from pg_relay.tasks.handler import Discard, Output, Retry, check_returned
from pg_relay_server.dispatch.protocol import MAX_POSTPONE_SECONDS, Result, success
from pg_relay_server.dispatch.wire import in_ascii

# Audits a success from inside its own transaction. It gives no row if the run has lost its lease.
FINISH = "SELECT true WHERE pgrelay.finish(CAST(%(run_id)s AS bigint), p_output := CAST(%(output)s AS text))"


def of_return(value: object) -> Result:
    check_returned(value)
    return success(in_ascii(value) if isinstance(value, Output) else None)


def finish_arguments(run_id: int, returned: object) -> dict[str, int | str | None]:
    """For FINISH. Bind them, as a statement's text shows in pg_stat_activity and the server's log."""
    return {"run_id": run_id, "output": of_return(returned).output}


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
