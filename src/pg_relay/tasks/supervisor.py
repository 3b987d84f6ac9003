"""The process that `pg_relay work` starts as. It keeps worker processes going, and ends those that must end.

It runs none of the app's code, and has no thread and no event loop, so it can always fork and always act.
"""

import logging
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pg_relay.processor.loop import FAREWELL_SECONDS
from pg_relay.processor.observe.counters import STATUSES
from pg_relay.tasks import groups, process
from pg_relay.tasks.loop import Settings
from pg_relay.tasks.process import CLOSING_SECONDS
from pg_relay.tasks.vitals import Totals, Vitals, shared

log = logging.getLogger("pg_relay.supervisor")

LOOK_SECONDS = 0.2
# An event loop that has had no turn for this long is not merely busy, and cannot end an overdue run itself.
FROZEN_SECONDS = 3.0
# A handler that crashes every process must not keep the machine forking.
RESTART_SECONDS = 1.0
# From the end of the grace, how long a process has to say farewell, close its clients and exit.
EXIT_SECONDS = FAREWELL_SECONDS + CLOSING_SECONDS + 1
_NEVER = float("inf")


@dataclass
class _Process:
    vitals: Vitals
    is_replaced: bool = False
    end_at: float = _NEVER
    kill_at: float = _NEVER


class Supervisor:
    def __init__(self, settings: Settings, work: Callable[[Vitals], None]) -> None:
        self.totals = shared(Totals)
        self._settings, self._work = settings, work
        self._groups = groups.Groups()
        self._processes: dict[int, _Process] = {}
        self._service: int | None = None
        self._owed = settings.processes
        """How many processes are yet to be started."""
        self._start_at = 0.0
        self._has_connected = False
        self._stop_signals = self._status = 0
        self._past_runs = [0] * len(STATUSES)

    def start_service(self, serve: Callable[[], None]) -> None:
        """Runs it in a process of its own, for as long as the supervisor lasts."""

        def main() -> None:
            for number in groups.STOP_SIGNALS:  # A service manager sends these to every process.
                signal.signal(number, signal.SIG_IGN)
            serve()

        self._service = self._groups.fork(main)

    def run(self) -> int:
        """Returns the command's exit status."""
        signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in (*groups.STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        while self._processes or self._owed:
            self._start_processes()
            if select.select([signals], [], [], LOOK_SECONDS)[0]:
                for received in os.read(signals, 100):
                    if received in groups.STOP_SIGNALS:
                        self._stop()
            for pid, each in self._processes.items():
                self._look_at(pid, each)
            self._reap()
            self._add_up()
        if self._service:
            groups.kill(self._service)
            os.waitpid(self._service, 0)
        return self._status

    def _start_processes(self) -> None:
        """The first starts alone, so that a mistake in the app or the flags is told once."""
        wanted = self._settings.processes if self._has_connected else 1
        while self._owed and len(self._working()) < wanted and time.monotonic() >= self._start_at:
            vitals = shared(Vitals)
            vitals.is_first = not self._has_connected
            vitals.figures.polled_at = self.totals.figures.polled_at  # So that /healthz spans the change.
            self._processes[self._groups.fork(partial(self._work, vitals))] = _Process(vitals)
            self._owed -= 1

    def _working(self) -> list[_Process]:
        return [each for each in self._processes.values() if not each.is_replaced]

    def _stop(self) -> None:
        self._stop_signals += 1
        self._owed = 0
        grace = self._settings.grace_seconds if self._stop_signals == 1 else 0
        for pid, each in self._processes.items():
            each.vitals.stop_signals = self._stop_signals
            each.end_at = min(each.end_at, time.monotonic() + grace + EXIT_SECONDS)
            os.kill(pid, signal.SIGTERM)

    def _look_at(self, pid: int, each: _Process) -> None:
        now, vitals = time.monotonic(), each.vitals
        self._has_connected |= vitals.is_accepted
        if each.kill_at == _NEVER:
            if now > vitals.beat_at + FROZEN_SECONDS and _overdue_runs(vitals):
                self._end(pid, each, "a run is past its timeout, and a handler blocks the whole process")
            elif now > each.end_at:
                self._end(pid, each, "it has not exited after its grace")
        elif now > each.kill_at:
            groups.kill(pid)
        if vitals.is_retiring and not each.is_replaced:
            each.end_at = min(each.end_at, now + self._settings.grace_seconds + EXIT_SECONDS)
            self._replace(each)

    def _end(self, pid: int, each: _Process, reason: str) -> None:
        """A stopped process does no work, but keeps its leases until the database knows why they end."""
        log.error("ending a process", extra={"fields": {"pid": pid, "reason": reason}})
        os.kill(pid, signal.SIGSTOP)
        each.vitals.is_retiring = True
        each.kill_at = time.monotonic() + FAREWELL_SECONDS

        def announce_and_kill() -> None:
            try:
                signal.alarm(round(FAREWELL_SECONDS))
                process.announce_end(self._settings.dsn, each.vitals)
                groups.kill(pid)
            finally:
                groups.kill_own()

        self._groups.fork(announce_and_kill)

    def _replace(self, each: _Process) -> None:
        each.is_replaced = True
        if not self._stop_signals:
            self._owed += 1
            self.totals.replaced += 1

    def _reap(self) -> None:
        """As the first process of a container, it is also given every orphan."""
        while self._processes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended[0], os.waitstatus_to_exitcode(ended[1])
            if each := self._processes.pop(pid, None):
                groups.kill(pid)
                self._ended(pid, each, status)
            elif pid == self._service:
                groups.kill(pid)
                self._service = None
                log.error("the process that serves HTTP has died", extra={"fields": {"status": status}})
                self._fail(status, stop=True)

    def _ended(self, pid: int, each: _Process, status: int) -> None:
        vitals, once = each.vitals, self._settings.once
        self._has_connected |= vitals.is_accepted
        self._past_runs = [sum(pair) for pair in zip(self._past_runs, vitals.figures.runs, strict=True)]
        self._past_runs[STATUSES.index("error")] += _overdue_runs(vitals)
        was_ended = status == -signal.SIGKILL and vitals.is_retiring
        if status in (0, -signal.SIGTERM) or was_ended:
            if not each.is_replaced and (vitals.is_retiring or not once):
                self._replace(each)
            elif once and was_ended and not self._stop_signals:
                self._owed += 1  # Its runs can be audited only now, and its replacement may have left.
        elif not vitals.is_accepted:  # It has said why, and another would fare no better.
            self._fail(status, stop=True)
        else:
            log.error("a process has died", extra={"fields": {"pid": pid, "status": status}})
            if once or self._stop_signals:
                self._fail(status, stop=False)
            elif not each.is_replaced:
                self._start_at = time.monotonic() + RESTART_SECONDS
                self._replace(each)

    def _fail(self, status: int, *, stop: bool) -> None:
        self._status = self._status or (status if status > 0 else 128 - status)
        if stop and not self._stop_signals:
            self._stop()

    def _add_up(self) -> None:
        total = self.totals.figures
        figures = [each.vitals.figures for each in self._processes.values()]
        self.totals.processes = len(figures)
        total.polled_at = max((each.polled_at for each in figures), default=total.polled_at)
        total.concurrency = sum(each.vitals.figures.concurrency for each in self._working())
        total.running = sum(each.running for each in figures)
        total.runs[:] = [sum(runs) for runs in zip(self._past_runs, *(f.runs for f in figures), strict=True)]


def _overdue_runs(vitals: Vitals) -> int:
    now = time.monotonic()
    return sum(0 < deadline < now for deadline in vitals.deadlines[: vitals.figures.concurrency])
