"""Prometheus metrics, read when scraped. Every label has a fixed set of values, and none is users' text."""

import asyncio
import json
import logging
import time
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from pg_relay.processor.context import Context
from pg_relay.processor.observe.counters import STATUSES
from pg_relay.processor.observe.watch import Watch
from pg_relay.processor.postgres.connecting import Refused, Unreachable, open_control
from pg_relay.processor.postgres.session import ConnectionLost, SqlError
from pg_relay.version import __version__
from pg_relay_server.dispatch.protocol import DELIVERY, DETACHED, INLINE

log = logging.getLogger("pg_relay")

HEALTH_SECONDS = 5
# However often it is scraped, a Processor asks the database no more often than this.
FRESH_SECONDS = 1.0

_HEALTH = """
    SELECT json_build_object(
        'healthy', healthy::integer, 'processors', processors, 'due_rows', due_depth,
        'oldest_due_age_seconds', coalesce(extract(epoch FROM oldest_due_age), 0),
        'overdue_jobs', overdue_jobs, 'failing_jobs', failing_jobs, 'running', running,
        'absent_nodes', absent_nodes,
        'replication_lag_seconds', coalesce(extract(epoch FROM replication_lag), 0),
        'problems', (SELECT json_agg(json_build_array(kind, severity, coalesce(counted.rows, 0)))
                     FROM unnest(pgrelay._problem_kinds()) AS kind
                     CROSS JOIN unnest('{problem,warning}'::text[]) AS severity
                     LEFT JOIN (SELECT kind, severity, of_its_kind AS rows FROM pgrelay._first_problems(1))
                         AS counted USING (kind, severity)))
    FROM pgrelay.health()"""
_HEALTH_HELP = {
    "healthy": "1 if no row of pgrelay.problems is a problem.",
    "processors": "Live Processors.",
    "due_rows": "Events and jobs that are due and have not started.",
    "oldest_due_age_seconds": "How long the oldest of them has been due.",
    "overdue_jobs": "Jobs more than a minute late.",
    "failing_jobs": "Jobs whose last run failed.",
    "running": "Leased runs in progress, on all Processors.",
    "absent_nodes": "Other nodes of a cluster that are not live.",
    "replication_lag_seconds": "The longest replication lag in a cluster.",
}


class Metrics:
    def __init__(self, context: Context, watch: Watch) -> None:
        self._database = _Database(context)
        self._registry = CollectorRegistry()
        self._registry.register(_ThisProcessor(context, watch))
        self._registry.register(self._database)
        ProcessCollector(registry=self._registry)

    async def read(self) -> CollectorRegistry:
        await self._database.refresh()
        return self._registry


class _ThisProcessor(Collector):
    def __init__(self, context: Context, watch: Watch) -> None:
        self._context, self._watch = context, watch

    def collect(self) -> Iterator[Metric]:
        context = self._context
        lanes = {
            lane: (context.capacity.lanes[lane].size, context.busy(lane))
            for lane in (INLINE, DETACHED, DELIVERY)
        }
        return of_claimer(self._watch.is_polling, [context.counters.by_status[s] for s in STATUSES], lanes)


def of_claimer(is_polling: bool, ended: Iterable[int], lanes: dict[str, tuple[int, int]]) -> Iterator[Metric]:
    """`ended` has a count for each of STATUSES, and each lane has its size and its runs in progress."""
    yield InfoMetricFamily("pg_relay_build", "This Processor's release.", {"version": __version__})
    yield GaugeMetricFamily("pg_relay_polling", "1 if /healthz says ok.", is_polling)
    runs = CounterMetricFamily("pg_relay_runs", "Runs that this Processor saw end.", labels=["status"])
    for status, count in zip(STATUSES, ended, strict=True):
        runs.add_metric([status], count)
    yield runs
    sizes = GaugeMetricFamily("pg_relay_workers", "How many runs a lane can hold.", labels=["lane"])
    busy = GaugeMetricFamily("pg_relay_busy_workers", "How many it holds now.", labels=["lane"])
    for lane, (size, running) in lanes.items():
        sizes.add_metric([lane], size)
        busy.add_metric([lane], running)
    yield from (sizes, busy)


def _problems(counts: list[tuple[str, str, int]]) -> Metric:
    gauge = GaugeMetricFamily("pg_relay_problems", "Rows of pgrelay.problems.", labels=["kind", "severity"])
    for kind, severity, rows in counts:
        gauge.add_metric([kind, severity], rows)
    return gauge


class _Database(Collector):
    """pgrelay.health() and pgrelay.problems of the server in use, over a connection that lasts one scrape."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = asyncio.Lock()
        self._health: dict[str, Any] = {}
        self._stale_at = 0.0

    async def refresh(self) -> None:
        async with self._lock:
            if time.monotonic() >= self._stale_at:
                self._health = await self._read_or_nothing()
                self._stale_at = time.monotonic() + FRESH_SECONDS

    def collect(self) -> Iterator[Metric]:
        health = self._health
        yield GaugeMetricFamily("pg_relay_database_up", "1 if pgrelay.health() answered.", bool(health))
        for name, value in health.items():
            if name == "problems":
                yield _problems(value)
            elif value is not None:  # While a table is locked, health() can count nothing.
                yield GaugeMetricFamily(f"pg_relay_{name}", _HEALTH_HELP[name], value)

    async def _read_or_nothing(self) -> dict[str, Any]:
        try:
            return await asyncio.wait_for(self._read(), HEALTH_SECONDS)
        except (Refused, Unreachable, ConnectionLost, SqlError, asyncio.TimeoutError) as error:
            log.debug(
                "cannot read health for /metrics", extra={"fields": {"reason": str(error) or "timeout"}}
            )
            return {}

    async def _read(self) -> dict[str, Any]:
        server = self._context.server
        session = await server.open_monitor() if server else (await open_control(self._context.config.dsn))[0]
        try:
            health: dict[str, Any] = json.loads((await session.call(_HEALTH)).value or b"")
            return health
        finally:
            session.close()
