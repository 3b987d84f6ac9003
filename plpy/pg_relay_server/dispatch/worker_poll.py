"""The poll of `pg_relay work`.

Its role is trusted with its own channels and nothing else. So the poll is built afresh from the few things
that a worker has to say: whatever is kept on a lease must not be able to fail another claimer's recovery.
"""

from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.poll import answer
from pg_relay_server.dispatch.protocol import (
    MAX_OUTPUT_BYTES,
    MAX_POSTPONE_SECONDS,
    OK,
    Answer,
    Attachment,
    Poll,
    Report,
    Result,
    success,
)
from pg_relay_server.dispatch.store import worker_backends
from pg_relay_server.dispatch.store.statement import Record
from pg_relay_server.dispatch.wire import read_poll

_STATUSES = ("ok", "error", "postponed", "unstarted", "lost", "shutdown", "timeout")
_MAX_CHARACTERS = 10_000


def answer_worker(request: Record, hooks: Hooks) -> Answer:
    """All but the request's "poll" comes from pgrelay._poll_as_worker()."""
    said = read_poll(request["poll"] | {"processor_id": request["id"]})
    pids = {int(each.run_id): int(each.pid) for each in said.attachments}
    own = worker_backends.own(list(pids.values()))
    answered = answer(
        Poll(
            processor_id=request["id"],
            abilities=request["abilities"],
            channels=request["channels"],
            reports=[Report(int(each.run_id), _checked(each.result)) for each in said.reports],
            attachments=[Attachment(run_id, pid) for run_id, pid in pids.items() if pid in own],
            launches=said.launches,
            recover=said.recover,
            running=said.running,
            clock=said.clock,
            wants=said.wants,
            has_last_chance=said.has_last_chance,
            sweep=said.sweep,
        ),
        hooks,
    )
    worker_backends.note_login(answered.attached)
    return answered


def _checked(said: Result) -> Result:
    if said is OK:
        return said
    if said.output is not None:
        return _checked_output(said.output)
    delay = said.retry_after_seconds
    if said.status not in _STATUSES or not 0 <= (delay or 0) <= MAX_POSTPONE_SECONDS:
        raise ValueError("a worker cannot report this result")
    texts = said.message, said.sqlstate, said.detail, said.hint
    message, sqlstate, detail, hint = [None if text is None else _text(text) for text in texts]
    return Result(
        said.status,
        message,
        sqlstate,
        detail,
        hint,
        final=bool(said.final),
        retry_after_seconds=delay or None,
    )


def _checked_output(output: object) -> Result:
    if not isinstance(output, str) or not output.isascii() or "\0" in output:
        raise ValueError("a worker cannot report this output")
    if len(output) > MAX_OUTPUT_BYTES:
        return Result(
            "error", f"the output has {len(output)} bytes; the limit is 1 MiB (1048576)", final=True
        )
    return success(output)


def _text(value: object) -> str:
    return str(value)[:_MAX_CHARACTERS].replace("\0", "?")
