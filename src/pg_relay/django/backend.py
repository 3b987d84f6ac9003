"""The backend of django.tasks. Each Django task is a task of the project's App."""

import re
import threading
from dataclasses import replace
from typing import Any

from django.core import checks
from django.db import connection
from django.utils import timezone

from pg_relay.django import results, runs
from pg_relay.django.application import app
from pg_relay.django.channels import OPTIONS, Channel, RelayTask
from pg_relay.django.framework import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
)
from pg_relay.tasks.handle import State
from pg_relay.tasks.requests import Look

defined: "dict[str, Task[Any, Any]]" = {}
"""By path, the tasks of the modules that have been imported."""

_declaring = threading.Lock()


class Backend(BaseTaskBackend):
    task_class = RelayTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: "Task[Any, Any]") -> None:
        """Django calls this as each Task is made: first by its decorator, and then by using()."""
        super().validate_task(task)
        defined.setdefault(task.module_path, task)

    def enqueue(self, task: "Task[Any, Any]", args: Any, kwargs: Any) -> "TaskResult[Any]":
        """In the default database's transaction, if one is open."""
        self.validate_task(task)
        self._check_keeps_its_limits(task)
        call = {
            "args": runs.as_json(args),
            "kwargs": runs.as_json(kwargs),
            "enqueued_at": results.aware(timezone.now()).isoformat(),
        }
        sender = app.tasks[self.declare(task)].options()
        if task.run_after is not None:
            run_at = results.aware(task.run_after)
            call["run_after"], sender = run_at.isoformat(), sender.options(run_at=run_at)
        result = results.new_result(task, sender.send(**call).id, call)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[Any]":
        if not re.fullmatch(r"[0-9]{1,18}", str(result_id)):
            raise TaskResultDoesNotExist(result_id)
        state = State.of((app.test_queue or app.database).ask(Look(int(result_id))))
        channel = Channel.named(state.channel or "")
        if state.status == "gone" or not channel or not (task := channel.task_for(self.alias)):
            raise TaskResultDoesNotExist(result_id)
        return results.of_state(task, int(result_id), state)

    def declare(self, task: "Task[Any, Any]") -> str:
        """Makes it a task of the App, once, and returns its channel."""
        channel = Channel.of(task)
        with _declaring:
            if channel.name not in app.tasks:
                options = self._options_of(task)
                timeless = replace(task, run_after=None, backend=self.alias)
                function = runs.function_for(timeless, options.pop("atomic", False))
                app.task(function, name=channel.name, priority=channel.priority, **options)
        return channel.name

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        faults = [
            f"TASKS[{self.alias!r}] has no option {name!r}. Its options are: {', '.join(OPTIONS)}."
            for name in self.options
            if name not in OPTIONS
        ]
        if connection.vendor != "postgresql":
            faults.append("pg_relay needs the default database to be PostgreSQL.")
        return [checks.Error(fault, id="pg_relay.E001") for fault in faults]

    def _check_keeps_its_limits(self, task: "Task[Any, Any]") -> None:
        """A second channel would have the same allowance again."""
        limits = self._options_of(task).keys() & {"max_concurrency", "rate_limit"}
        if limits and Channel.of(task) != Channel.of(defined[task.module_path]):
            raise InvalidTask(
                f"Task {task.module_path!r} has a {min(limits)}, which holds for one priority and queue. "
                "Set those in @task(), and not with using()."
            )

    def _options_of(self, task: "Task[Any, Any]") -> dict[str, Any]:
        own = {name: value for name in OPTIONS if (value := getattr(task, name, None)) is not None}
        return {**self.options, **own}
