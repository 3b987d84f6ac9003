"""pg_relay: a job scheduler and durable queue that lives in PostgreSQL."""

from pg_relay.signing import webhook_key
from pg_relay.tasks.app import App
from pg_relay.tasks.handler import Discard, Event, Retry
from pg_relay.version import __version__

__all__ = ["App", "Discard", "Event", "Retry", "__version__", "webhook_key"]
