"""Loads that must not hold up other work, by the names that `--load` takes."""

from verification.bench.loads import connections, events, jobs, workflows

LOADS = events.LOADS | jobs.LOADS | workflows.LOADS | connections.LOADS
