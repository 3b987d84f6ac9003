"""Private, disposable PostgreSQL servers for the demo and the tests."""

from pg_relay.sandbox.binaries import Binaries, SandboxError, find_postgres
from pg_relay.sandbox.server import Server

__all__ = ["Binaries", "SandboxError", "Server", "find_postgres"]
