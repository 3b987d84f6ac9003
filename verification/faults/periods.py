"""The ledger's jobs, operator and late writers, under faults."""

from contextlib import suppress

import psycopg

from verification.faults.rig import Client
from verification.faults.workload import LONE, Job, Workload
from verification.ledger import ROLL_UP, Ledger


class Periods(Workload):
    workers = 16
    jobs = (Job("steady-lone", "* * * * * *", 0.5),)
    statements = ((ROLL_UP.encode(), LONE[1]), LONE)

    def _set_up(self) -> None:
        self._is_closed = False
        self._writers = [Client(self._rig) for _ in range(2)]
        self._ledger = Ledger(self._sql, self._writers, self._random.randrange(2**32), is_alone=False)
        self._ledger.set_up(run_seconds=0.1)

    def _tick(self) -> None:
        self._ledger.step()
        self._retry_at_times()

    def _wind_down(self) -> None:
        for writer in self._writers:
            with suppress(psycopg.OperationalError):  # A fault has ended its connection.
                writer("SELECT 1")
        self._ledger.stop()

    def has_drained(self, since: float) -> bool:
        if not self._is_closed and self._ledger.is_closed():
            self._is_closed = True
            self._rig.sql("SELECT pgrelay.unschedule_job(name) FROM ledger.job")
            for client in (self._sql, *self._writers):
                client.close()
        # A result that met the lock of unschedule_job() stays on its lease until a later poll.
        has_leases = self._rig.sql("SELECT FROM pgrelay.lease WHERE job_name ~ '^ledger'")
        return self._is_closed and not has_leases and super().has_drained(since)
