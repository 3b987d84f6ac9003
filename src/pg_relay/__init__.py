"""pg_relay: a job scheduler and durable queue that lives in PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from pg_relay.version import __version__

if TYPE_CHECKING:
    from pg_relay.signing import webhook_key
    from pg_relay.tasks.app import App
    from pg_relay.tasks.handle import Handle, TaskFailed
    from pg_relay.tasks.handler import Discard, Event, Retry
    from pg_relay.tasks.task import Task, current_event
else:
    # Every command imports this package, and most need none of these, so each is loaded on first use.
    _MODULES = {
        "webhook_key": "signing",
        "App": "tasks.app",
        **dict.fromkeys(["Handle", "TaskFailed"], "tasks.handle"),
        **dict.fromkeys(["Discard", "Event", "Retry"], "tasks.handler"),
        **dict.fromkeys(["Task", "current_event"], "tasks.task"),
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'pg_relay' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"pg_relay.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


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
