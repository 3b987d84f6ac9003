"""What pgrelay._dispatch() can be asked to do. Requests and answers are JSON."""

import gc
import json
from collections.abc import Callable
from typing import Any

from pg_relay_server.dispatch import direct, finish, protocol, wire
from pg_relay_server.dispatch.hooks import Workflows
from pg_relay_server.dispatch.policy.finish import reported
from pg_relay_server.dispatch.policy.rows import Claimer
from pg_relay_server.dispatch.poll import answer
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.dispatch.store import lines
from pg_relay_server.dispatch.store.statement import Record, as_json
from pg_relay_server.dispatch.worker_poll import answer_worker


def _workflows() -> Workflows:
    from pg_relay_server.workflow import advance

    return advance


def dispatch(operation: str, request: str) -> str:
    # A poll makes thousands of objects and no cycles, so looking for garbage meanwhile is time lost.
    gc.disable()
    try:
        return _OPERATIONS[operation](json.loads(request))
    finally:
        gc.enable()


def _poll(request: Record) -> str:
    answered = answer(wire.read_poll(request), _workflows)
    # The answer goes to the client unread, and ASCII is the same in every encoding.
    text = json.dumps(wire.write(answered))
    if answered.as_of_us:  # An early claim commits only at its time, so nobody sees it or acts on it before.
        lines.sleep_until(answered.as_of_us)
    return text


def _poll_as_worker(request: Record) -> str:
    return json.dumps(wire.write(answer_worker(request, _workflows)))


def _claim(request: Record) -> str:
    claimer = Claimer(None, request["abilities"] or protocol.BASIC_ABILITIES, channels=request["channels"])
    return as_json([run._asdict() for run in direct.claim(claimer, request["limits"], _workflows)])


def _finish(report: Record) -> str:
    return as_json(finish.end_or_keep(report["run_id"], reported(wire.read(Result, report)), _workflows))


def _end_events(reports: list[Record]) -> str:
    finish.end_events(reports, _workflows)
    return "null"


def _workflow(request: Record) -> str:
    from pg_relay_server.workflow import requests

    return requests.answer(request)


_OPERATIONS: dict[str, Callable[[Any], str]] = {
    "poll": _poll,
    "poll_as_worker": _poll_as_worker,
    "claim": _claim,
    "finish": _finish,
    "end_events": _end_events,
    "workflow": _workflow,
}
