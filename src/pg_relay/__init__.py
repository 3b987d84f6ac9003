"""pg_relay: a job scheduler and durable queue that lives in PostgreSQL."""

__version__ = "0.1.0"
