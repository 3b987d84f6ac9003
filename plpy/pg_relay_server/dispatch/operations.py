"""What pgrelay._dispatch() can be asked to do. Requests and answers are JSON."""

import gc
import json
from collections.abc import Callable
from typing import Any

from pg_relay_server.dispatch import finish, protocol
from pg_relay_server.dispatch.claim import Claim
from pg_relay_server.dispatch.policy.fairness import Capacity
from pg_relay_server.dispatch.policy.finish import reported
from pg_relay_server.dispatch.policy.rows import Claimer
from pg_relay_server.dispatch.poll import answer
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.dispatch.recover import recover
from pg_relay_server.dispatch.store.statement import Record, as_json
from pg_relay_server.dispatch.worker_poll import answer_worker


def dispatch(operation: str, request: str) -> str:
    # A poll makes thousands of objects and no cycles, so looking for garbage meanwhile is time lost.
    gc.disable()
    try:
        return _OPERATIONS[operation](json.loads(request))
    finally:
        gc.enable()


def _poll(request: Record) -> str:
    # The answer goes to the client unread, and ASCII is the same in every encoding.
    return json.dumps(protocol.write(answer(protocol.read_poll(request))))


def _poll_as_worker(request: Record) -> str:
    return json.dumps(protocol.write(answer_worker(request)))


def _claim(request: Record) -> str:
    channels = request["channels"]
    recover(channels)
    abilities = protocol.BASIC_ABILITIES if channels is None else request["abilities"]
    # The caller opens its own sessions, so nothing of ours overrides a role's defaults.
    claimer = Claimer(None, [*abilities, "role_defaults"], channels)
    claim = Claim(claimer, Capacity(request["free"]))
    claim.make()
    return as_json(protocol.write(claim.runs))


def _finish(report: Record) -> str:
    return as_json(not finish.end_or_keep({report["run_id"]: reported(protocol.read(Result, report))}))


def _end_events(reports: list[Record]) -> str:
    finish.end_events(reports)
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
