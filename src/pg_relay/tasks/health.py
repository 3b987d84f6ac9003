"""/healthz and /metrics of `pg_relay work`, for all of its processes. Imported only with --http."""

import asyncio
import socket
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pg_relay.processor.observe import http, metrics
from pg_relay.processor.postgres.connecting import CONTROL_IDLE_SECONDS
from pg_relay.tasks.vitals import Totals
from pg_relay_server.dispatch.protocol import DELIVERY


def serve(listener: socket.socket, totals: Totals) -> None:
    """For ever. It has a process of its own, so that it answers whatever the handlers do."""
    processes, registry = _Processes(totals), CollectorRegistry()
    registry.register(processes)

    async def read() -> CollectorRegistry:
        return registry

    async def main() -> None:
        async with http.serving(listener, processes.is_polling, read):
            await asyncio.Event().wait()

    asyncio.run(main())


class _Processes(Collector):
    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def is_polling(self) -> bool:
        polled_at: float = self._totals.figures.polled_at
        return polled_at > 0 and time.monotonic() - polled_at < CONTROL_IDLE_SECONDS

    def collect(self) -> Iterator[Metric]:
        totals, figures = self._totals, self._totals.figures
        lanes = {DELIVERY: (figures.concurrency, figures.running)}
        yield from metrics.of_claimer(self.is_polling(), figures.runs, lanes)
        yield GaugeMetricFamily(
            "pg_relay_processes", "Worker processes, with any that retire.", totals.processes
        )
        yield CounterMetricFamily("pg_relay_replaced_processes", "Those that were replaced.", totals.replaced)
