"""A Processor's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pg_relay.processor.executors.email.server import SmtpServer
from pg_relay.processor.executors.webhook.addresses import Network

DEFAULT_WORKERS = 8
DEFAULT_DETACHED_WORKERS = 32
DEFAULT_DELIVERIES = 200
MAX_WORKERS = 10_000
DEFAULT_GRACE_SECONDS = 30.0


@dataclass(frozen=True)
class Config:
    dsn: str = field(default="", repr=False)
    workers: int = DEFAULT_WORKERS
    """--workers and --detached-workers are the sizes of the inline and detached lanes: one session a slot."""
    detached_workers: int = DEFAULT_DETACHED_WORKERS
    grace_seconds: float = DEFAULT_GRACE_SECONDS
    once: bool = False
    smtp: SmtpServer | None = None
    smtp_from: str | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    allowed_networks: Sequence[Network] = ()
    """Where a url from a payload may lead, besides public addresses."""
    deliveries: int = DEFAULT_DELIVERIES
    commands: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """By name, a program and its arguments."""
    has_atomic_handlers: bool = False
    """Then each delivery may hold a connection."""

    @property
    def max_sessions(self) -> int:
        return self.workers + self.detached_workers

    @property
    def most_connections(self) -> int:
        """Its sessions, its control connection, and the connections of a worker's atomic handlers."""
        return 1 + self.max_sessions + (self.deliveries if self.has_atomic_handlers else 0)
