"""Priorities and queues belong to channels, so a Django task has a channel for each pair in use.

The name says which: `shop.tasks.refund` with Django's defaults, or else `shop.tasks.refund@emails:10`.
"""

import re
import sys
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils.module_loading import import_string

from pg_relay.django.framework import Task

DEFAULT_QUEUE = "default"

_NAME = re.compile(r"([\w.]+\.\w+)(?:@(.*):(-?[0-9]{1,3}))?")


@dataclass(frozen=True, kw_only=True)
class RelayTask(Task):  # type: ignore[type-arg]
    """With the options of App.task(). None leaves one to the backend's OPTIONS."""

    atomic: bool | None = None
    retries: int | None = None
    retry_delay: float | timedelta | None = None
    timeout: float | timedelta | None = None
    max_concurrency: int | None = None
    rate_limit: int | None = None
    rate_period: float | timedelta | None = None
    on_failure: str | None = None


OPTIONS = [field.name for field in fields(RelayTask)[len(fields(Task)) :]]


class Channel(NamedTuple):
    path: str
    queue: str = DEFAULT_QUEUE
    priority: int = 0

    @classmethod
    def of(cls, task: "Task[Any, Any]") -> "Channel":
        return cls(task.module_path, task.queue_name, int(task.priority))

    @classmethod
    def named(cls, name: str) -> "Channel | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        channel = cls(match[1]) if match[3] is None else cls(match[1], match[2], int(match[3]))
        return channel if channel.name == name else None

    @property
    def name(self) -> str:
        return self.path if self == Channel(self.path) else f"{self.path}@{self.queue}:{self.priority}"

    def defined_task(self) -> "Task[Any, Any] | None":
        """As its decorator made it. None if this code has no such task."""
        if self.path.partition(".")[0] not in sys.modules:  # A channel `deploy.run` must not run deploy.py.
            return None
        try:
            task = import_string(self.path)
        except ImportError:
            return None
        return task if isinstance(task, Task) and task.module_path == self.path else None

    def task_for(self, backend: str) -> "Task[Any, Any] | None":
        task = self.defined_task()
        return task and task.using(priority=self.priority, queue_name=self.queue, backend=backend)
