"""The calculator, as the policy is handed it."""

from functools import lru_cache

from pg_relay_server import calculator
from pg_relay_server.calculator import SpecError, first_period_start, form, last_within, skip_past
from pg_relay_server.dispatch.store.statement import Statement

__all__ = ["first_period_start", "form", "last_before", "last_within", "next_run", "skip_past"]

# A long search, which jobs that share a spec all ask for at their first launch.
last_before = lru_cache(maxsize=64)(calculator.last_before)

_COMPANION_INSTALLED = Statement("SELECT pgrelay._companion_installed()")


def next_run(spec: str, after_us: int, zone: str) -> int | None:
    if calculator.is_companion_value(spec) and not _COMPANION_INSTALLED.value():
        raise SpecError(
            'the spec is a pgrelay.schedule value, but the "schedule" part is no longer installed',
            "Run pg_relay install --parts schedule, then register the job again.",
        )
    return calculator.next_run(spec, after_us, zone)
