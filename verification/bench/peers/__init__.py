"""What pg_relay is measured against. A peer's library is imported only when that peer runs."""

import shutil
from importlib import metadata

from pg_relay.sandbox import Binaries
from verification.bench.peers import pg_cron

NAMES = (
    "pg_cron",
    "pgqueuer",
    "procrastinate",
    "croniter",
    "dateutil",
    "ceiling",
    "aiohttp",
    "DBOS",
    "Absurd",
    "Celery",
    "awa",
)
_DISTRIBUTIONS = {"Absurd": "absurd-sdk", "awa": "awa-pg", "dateutil": "python-dateutil"}


def installed_versions(binaries: Binaries) -> dict[str, str]:
    """A peer that is not here is missing."""
    versions = {"ceiling": ""}
    if version := pg_cron.installed_version(binaries):
        versions["pg_cron"] = version
    libraries = ["pgqueuer", "procrastinate", "croniter", "dateutil", "aiohttp", "DBOS", "Absurd", "awa"]
    if shutil.which("redis-server"):
        libraries.append("Celery")
    for name in libraries:
        for distribution in metadata.distributions(name=_DISTRIBUTIONS.get(name, name)):
            versions[name] = distribution.version
    return versions
