"""Counting and logging how runs ended, in the audit log's words."""

import logging
from collections import Counter

from pg_relay_server.dispatch.protocol import Result, Run

log = logging.getLogger("pg_relay")

STATUSES = ("ok", "error", "interrupted", "cancelled")

_AUDITED_AS = {
    "recorded": "ok",
    "timeout": "error",
    "stop": "cancelled",
    "lost": "interrupted",
    "shutdown": "interrupted",
    "evicted": "interrupted",
    "postponed": "skipped",
}


class Counters:
    def __init__(self) -> None:
        self.by_status: Counter[str] = Counter()
        self._unexplained: dict[int, tuple[Run, float]] = {}

    def count(self, status: str, runs: int = 1) -> None:
        self.by_status[_AUDITED_AS.get(status, status)] += runs

    def run_ended(self, run: Run, result: Result, seconds: float) -> None:
        if result.status in ("lost", "timeout"):
            # A timeout and stop_job() look the same from here. The poll that reports it says which it was.
            self._unexplained[run.run_id] = run, seconds
        elif result.status != "unstarted":
            self._record(run, seconds, result.status, result.sqlstate)

    def explain(self, run_id: int, ending: str) -> None:
        if unexplained := self._unexplained.pop(run_id, None):
            self._record(*unexplained, ending, "57014" if ending == "timeout" else None)

    def _record(self, run: Run, seconds: float, status: str, sqlstate: str | None) -> None:
        """A run's message is left out: it can quote the payload. The audit log has it."""
        status = _AUDITED_AS.get(status, status)
        self.count(status)
        level = logging.DEBUG if status in ("ok", "skipped") else logging.WARNING
        if log.isEnabledFor(level):
            fields = {"run_id": run.run_id, "job": run.job_name, "channel": run.channel, "status": status}
            fields |= {"sqlstate": sqlstate, "milliseconds": round(seconds * 1000)}
            log.log(level, "run ended", extra={"fields": fields})
