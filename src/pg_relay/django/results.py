"""A TaskResult, from what pg_relay knows of an event."""

import json
import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from pg_relay.django.framework import Task, TaskError, TaskResult, TaskResultStatus
from pg_relay.tasks.handle import State

UNKNOWN_WORKER = "unknown"

_STATUSES = {
    "waiting": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "ok": TaskResultStatus.SUCCESSFUL,
}
# As traceback.format_exception_only() writes it. A SyntaxError's comes after some indented lines.
_EXCEPTION_CLASS = re.compile(r"^[\w.<>]+(?=: |$)", re.M)


def new_result(task: "Task[Any, Any]", id: int, call: dict[str, Any]) -> "TaskResult[Any]":
    """`call` has the keys of a payload."""
    run_after = _instant(call.get("run_after"))
    return TaskResult(
        task=task.using(run_after=run_after) if run_after else task,
        id=str(id),
        status=TaskResultStatus("READY"),
        enqueued_at=_instant(call.get("enqueued_at")),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.get("args", []),
        kwargs=call.get("kwargs", {}),
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def update(result: "TaskResult[Any]", **fields: Any) -> None:
    """A TaskResult is frozen, and this is how Django's own backends change one."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def of_state(task: "Task[Any, Any]", id: int, state: State) -> "TaskResult[Any]":
    """An event's payload goes when it succeeds, so a run's output repeats it beside the return value."""
    call = json.loads(state.output or state.payload or "{}")
    result = new_result(task, id, {"enqueued_at": state.sent_at} | call)
    update(
        result,
        status=_STATUSES.get(state.status, TaskResultStatus.FAILED),
        started_at=_instant(state.first_started_at),
        last_attempted_at=_instant(state.started_at),
        errors=[_error(each["message"], each["detail"]) for each in state.errors],
        worker_ids=[UNKNOWN_WORKER] * state.attempts,
        _return_value=call.get("return_value"),
    )
    if "worker_id" in call:
        result.worker_ids[-1:] = [call["worker_id"]]
    if state.status in ("cancelled", "expired"):
        result.errors.append(_error(state.message or state.status, ""))
    if result.is_finished:
        update(result, finished_at=_instant(state.finished_at))
    return result


def aware(at: datetime) -> datetime:
    """Without USE_TZ, Django's times are naive ones in TIME_ZONE."""
    return at if timezone.is_aware(at) else timezone.make_aware(at)


def _instant(text: str | None) -> datetime | None:
    at = parse_datetime(text) if text else None
    return timezone.make_naive(at) if at and not settings.USE_TZ else at


def _error(message: str, detail: str) -> TaskError:
    """What no exception caused, such as a timeout, a crash or a cancel, is a TaskFailed."""
    if detail.endswith(f"Discard: {message}".rstrip()):
        return TaskError(exception_class_path="pg_relay.Discard", traceback=f"{detail}\n")
    if detail and (match := _EXCEPTION_CLASS.search(message)):
        path = match[0] if "." in match[0] else f"builtins.{match[0]}"
        return TaskError(exception_class_path=path, traceback=f"{detail}\n")
    return TaskError(exception_class_path="pg_relay.TaskFailed", traceback=f"{message}\n{detail}")
