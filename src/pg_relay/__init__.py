"""pg_relay: a job scheduler and durable queue that lives in PostgreSQL."""

from pg_relay.signing import webhook_key
from pg_relay.tasks.app import App
from pg_relay.tasks.handle import Handle, TaskFailed
from pg_relay.tasks.handler import Discard, Event, Retry
from pg_relay.tasks.task import Task, current_event
from pg_relay.version import __version__

__all__ = [
    "App",
    "Discard",
    "Event",
    "Handle",
    "Retry",
    "Task",
    "TaskFailed",
    "__version__",
    "current_event",
    "webhook_key",
]
