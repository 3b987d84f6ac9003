"""pg_relay: a job scheduler and durable queue that lives in PostgreSQL."""

from pg_relay.signing import webhook_key
from pg_relay.version import __version__
from pg_relay.worker.app import App
from pg_relay.worker.handler import Discard, Event, Retry

__all__ = ["App", "Discard", "Event", "Retry", "__version__", "webhook_key"]
