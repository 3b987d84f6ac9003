"""Telling the log, Sentry and OpenTelemetry of runs. Neither library is imported unless the app has."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pg_relay_server.dispatch.protocol import Run

log = logging.getLogger("pg_relay.tasks")

KEY = "$context"
"""In a payload that is a JSON object, the sender's trace context. No argument can have this name."""

Scope = Callable[["Run"], AbstractContextManager[Any]]


def carrier() -> dict[str, str]:
    """The current trace context, for a sender to put under KEY. Empty if there is none."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers


def scopes() -> list[Scope]:
    """What each run must be inside, for the libraries that the app has set up by now."""
    found: list[Scope] = []
    if (sentry := sys.modules.get("sentry_sdk")) and hasattr(sentry, "isolation_scope"):
        found.append(_sentry_scope)
    if (trace := sys.modules.get("opentelemetry.trace")) and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    ):
        found.append(_span)
    return found


def report(what: str, error: BaseException, run: "Run") -> None:
    """Sentry 3 makes no event of a log record. Sentry 2 does, but drops a repeat of one exception."""
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.capture_exception(error)
    fields = {"run_id": run.run_id, "job": run.job_name, "channel": run.channel, "attempt": run.attempt}
    log.error(what, exc_info=error, extra={"fields": fields})
    if trace := sys.modules.get("opentelemetry.trace"):
        span = trace.get_current_span()
        span.record_exception(error)
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)


@contextmanager
def _sentry_scope(run: "Run") -> Iterator[None]:
    """A copy of the context would still share one scope, and with it every run's tags and breadcrumbs."""
    with sys.modules["sentry_sdk"].isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tag("pg_relay.channel", run.channel)
        yield


@contextmanager
def _span(run: "Run") -> Iterator[None]:
    from opentelemetry import context, propagate, trace

    attributes: dict[str, str | int] = {
        "messaging.system": "pg_relay",
        "messaging.operation.type": "process",
        "messaging.destination.name": run.channel,
        "messaging.message.id": str(run.queue_id),
        "pg_relay.run_id": run.run_id,
        "pg_relay.attempt": run.attempt,
    }
    token = context.attach(propagate.extract(_senders_headers(run.payload)))
    try:
        with trace.get_tracer("pg_relay").start_as_current_span(
            f"process {run.channel}", kind=trace.SpanKind.CONSUMER, attributes=attributes
        ):
            yield
    finally:
        context.detach(token)


def _senders_headers(payload: str | None) -> dict[str, str]:
    """A payload is any text that a sender chose."""
    if payload and KEY in payload:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {name: value for name, value in json.loads(payload)[KEY].items() if isinstance(value, str)}
    return {}
