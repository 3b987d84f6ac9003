"""What pgrelay._dispatch() can be asked to do. Requests and answers are JSON."""

import gc
import json
from collections.abc import Callable
from typing import Any

from pg_relay_server.dispatch import direct, finish, protocol
from pg_relay_server.dispatch.policy.changes import Audit
from pg_relay_server.dispatch.policy.finish import reported
from pg_relay_server.dispatch.policy.rows import Candidate, Claimer
from pg_relay_server.dispatch.poll import answer
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.dispatch.store.statement import Record, as_json
from pg_relay_server.dispatch.worker_poll import answer_worker


class _Workflows:
    """Dispatch's hooks. A backend loads the workflow package only when it meets a row of one."""

    def serve(self, due: list[Candidate], now_us: int) -> None:
        from pg_relay_server.workflow import advance

        advance.serve(due, now_us)

    def prepare_tasks(self, due: list[Candidate]) -> list[Candidate]:
        from pg_relay_server.workflow import advance

        return advance.prepare_tasks(due)

    def keep_output(self, task_id: int, output: str) -> str | None:
        from pg_relay_server.workflow.store import tasks

        return tasks.keep_output(task_id, output)

    def after_tasks(self, ended: list[Audit]) -> None:
        from pg_relay_server.workflow import advance

        advance.after_tasks(ended)


_HOOKS = _Workflows()


def dispatch(operation: str, request: str) -> str:
    # A poll makes thousands of objects and no cycles, so looking for garbage meanwhile is time lost.
    gc.disable()
    try:
        return _OPERATIONS[operation](json.loads(request))
    finally:
        gc.enable()


def _poll(request: Record) -> str:
    # The answer goes to the client unread, and ASCII is the same in every encoding.
    return json.dumps(protocol.write(answer(protocol.read_poll(request), _HOOKS)))


def _poll_as_worker(request: Record) -> str:
    return json.dumps(protocol.write(answer_worker(request, _HOOKS)))


def _claim(request: Record) -> str:
    claimer = Claimer(None, request["abilities"] or protocol.BASIC_ABILITIES, channels=request["channels"])
    return as_json(protocol.write(direct.claim(claimer, request["limits"], _HOOKS)))


def _finish(report: Record) -> str:
    return as_json(finish.end_or_keep(report["run_id"], reported(protocol.read(Result, report)), _HOOKS))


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
