"""One run of a Django task: its context, its signals, and the output that get_result() reads."""

import json
import os
import socket
from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction
from traceback import format_exception
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from pg_relay.django import orm, results
from pg_relay.django.application import app
from pg_relay.django.framework import (
    Task,
    TaskContext,
    TaskError,
    TaskResult,
    TaskResultStatus,
    normalize_json,
    signals,
)
from pg_relay.tasks.handler import Event, Output, Retry, check_returned
from pg_relay.tasks.task import current_event
from pg_relay_server.dispatch.protocol import MAX_OUTPUT_BYTES


def as_json(value: object) -> Any:
    """As it will arrive. Raises TypeError or ValueError for what JSON cannot hold."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))


def function_for(task: "Task[Any, Any]", atomic: bool) -> Callable[..., Any]:
    """The function of the App's task. Its parameters are the keys of the payload."""

    def run(
        args: list[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        enqueued_at: str | None = None,
        run_after: str | None = None,
    ) -> Any:
        call = {
            "args": args or [],
            "kwargs": kwargs or {},
            "enqueued_at": enqueued_at,
            "run_after": run_after,
        }
        return _run(task, atomic, current_event(), call)

    @wraps(run)
    async def run_async(**call: Any) -> Any:
        """Signals and transactions need a thread. Task.call() hands the coroutine back to this loop."""
        return await sync_to_async(run)(**call)

    return run_async if iscoroutinefunction(task.func) else run


def _run(task: "Task[Any, Any]", atomic: bool, event: Event[Any], call: dict[str, Any]) -> Any:
    """The signals are outside an atomic task's transaction, so task_finished tells what has committed."""
    sender = type(task.get_backend())
    result = _started(task, event, call)
    signals.task_started.send(sender, task_result=result)
    try:
        perform = partial(_perform, result, call)
        output = orm.atomically(event, perform) if atomic else perform()
    except Retry:
        raise
    except BaseException as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
        results.update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now(), _return_value=None)
        signals.task_finished.send_robust(sender, task_result=result)
        raise
    results.update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
    # A receiver's exception is only logged: it must not make finished work run again.
    signals.task_finished.send_robust(sender, task_result=result)
    return json.loads(output)


def _started(task: "Task[Any, Any]", event: Event[Any], call: dict[str, Any]) -> "TaskResult[Any]":
    result, now = results.new_result(task, event.id, call), timezone.now()
    results.update(result, status=TaskResultStatus.RUNNING, started_at=now, last_attempted_at=now)
    if event.attempt > 1:
        earlier = results.of_state(task, event.id, app.tasks[event.channel].handle(event.id).state())
        results.update(result, errors=earlier.errors, started_at=earlier.started_at or now)
    result.worker_ids.extend([results.UNKNOWN_WORKER] * (event.attempt - 1))
    result.worker_ids.append(f"{socket.gethostname()}:{os.getpid()}")
    return result


def _perform(result: "TaskResult[Any]", call: dict[str, Any]) -> Output:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    returned = result.task.call(*context, *result.args, **result.kwargs)
    check_returned(returned)
    results.update(result, _return_value=as_json(returned))
    outcome = call | {"return_value": result._return_value, "worker_id": result.worker_ids[-1]}
    if len(output := json.dumps(outcome)) > MAX_OUTPUT_BYTES:  # Large arguments must not fail finished work.
        output = json.dumps(outcome | {"args": [], "kwargs": {}})
    return Output(output)
