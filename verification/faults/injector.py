"""The faults. Each method tries one, and records it only if it hit something."""

import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psycopg

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from verification.faults import neighbours, steps, workload
from verification.faults.evidence import Fault, History, Hold, Move
from verification.faults.proxy import POLL, Trap
from verification.faults.rig import (
    OTHER_DATABASE,
    PATIENCE_SECONDS,
    ProcessorProcess,
    Rig,
    copy_source,
    wait_until,
)

AIM_SECONDS = 1.0

# The control connections of Processors and workers.
_CLAIMERS = """
    SELECT a.pid, a.client_port, coalesce(p.pid::text, a.usename) AS process FROM pgrelay._claimer AS c
    JOIN pg_stat_activity AS a ON (a.pid, a.backend_start) = (c.backend_pid, c.backend_started_at)
    LEFT JOIN pgrelay.processor AS p USING (backend_pid, backend_started_at)
"""
_LEASES = f"""
    SELECT l.run_id, l.job_name, l.processor_id, l.claimer_pid, l.worker_pid, c.process,
           c.client_port AS claimer_port, w.client_port AS worker_port, w.state = 'active' AS executing
    FROM pgrelay.lease AS l JOIN ({_CLAIMERS}) AS c ON c.pid = l.claimer_pid
    LEFT JOIN LATERAL pg_stat_get_activity(coalesce(l.worker_pid, 0)) AS w ON true
    WHERE c.process = ANY (%s) AND l.run_id <> ALL (%s::bigint[])
    ORDER BY l.run_id
"""
_POLLING = """
    SELECT 1 FROM pg_stat_get_activity(%s)
    WHERE state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
"""
# Those of some runs that still have their lease, or whose re-fire could be executing and is not.
_NOT_RESUMED = """
    SELECT 1 FROM pgrelay.lease WHERE run_id = ANY (%s::bigint[]) AND coalesce(job_name, '') !~ '^stalled'
    UNION ALL
    SELECT 1 FROM pgrelay.log AS g JOIN pgrelay.queue AS q ON g.queue_id IN (q.id, q.job_id)
    WHERE g.id = ANY (%s::bigint[]) AND q.refire AND NOT q.paused AND q.resolved_at IS NULL
      AND q.channel <> 'limited' AND coalesce(g.job_name, '') !~ '^stalled' AND NOT EXISTS (
          SELECT FROM pgrelay.lease AS l JOIN pg_stat_activity AS a ON a.pid = l.worker_pid
          WHERE (l.queue_id = q.id OR l.job_name = g.job_name)
            AND (a.wait_event = 'PgSleep' OR a.wait_event_type = 'Lock'))
"""
_END_BATCH = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = 'pgrelay' AND wait_event = 'PgSleep' AND query ~ '_run_batch' LIMIT 1
"""
_SUSPECTS = """
    SELECT l.run_id, l.job_name FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id
    WHERE l.worker_started_at < pg_postmaster_start_time() AND q.interruptions > 0
"""
_LAST_RUN_ID = "SELECT last_value FROM pgrelay.log_id_seq"
_REFUSED = re.compile(r"\] pgrelay FATAL: +(remaining connection slots|sorry, too many clients)")

# What the statement contains, and what its answer contains if it committed some work.
_CLAIM = POLL, b'"runs": [['


def _must_run_again(lease: Any) -> bool:
    """Whether losing its Processor now is sure to leave a run for another to take over."""
    name = lease.job_name or ""
    if workload.family(name) == "burst":
        return True  # Not this run, perhaps, but those behind it.
    return workload.family(name) in ("steady", "once", "monthly") and not workload.is_transactional(name)


def _is_short_script(lease: Any) -> bool:
    """A run that is exactly once would commit unheard, and leave no recovery to time."""
    name = lease.job_name or ""
    return _must_run_again(lease) and "long" not in name and not workload.is_exactly_once(name)


class Injector:
    def __init__(self, rig: Rig, seed: int, statements: Sequence[tuple[bytes, bytes]]) -> None:
        self.history = History()
        self._statements = statements
        self._rig = rig
        self._sql = rig.sql
        self._random = random.Random(seed)
        self._stranded: list[int] = []
        """Runs that a slow fault holds. Other faults leave them alone, or they would hasten the recovery."""
        self._suspects: list[int] = []
        """Runs held back after a crash. They wait their turn, whatever becomes of their Processor."""
        self._isolated: ProcessorProcess | None = None
        self._undo: list[tuple[float, Callable[[], None]]] = []
        self._job_of: dict[int, str] = {}
        self._specs: dict[str, str] = {}
        self._sources = [rig.root, self._changed_source()]

    def _changed_source(self) -> Path:
        """A copy in which the dispatcher differs, so that installing it replaces code that is in use."""
        root = copy_source(self._rig.root, self._rig.folder / "changed")
        module = root / "plpy/pg_relay_server/dispatch/poll.py"
        module.write_text(module.read_text() + "\nCHANGED = True\n")
        return root

    def _record(self, kind: str, at: float | None = None, runs: list[int] | None = None) -> bool:
        jobs = tuple(self._job_of[run_id] for run_id in runs or ())
        self.history.faults.append(Fault(kind, at or time.time(), tuple(runs or ()), jobs))
        return True

    def _record_outage(self, kind: str, began: float, held: Sequence[str] = ()) -> bool:
        self.history.faults.append(Fault(kind, time.time(), jobs=tuple(held), outage_from=began))
        return True

    def _leased(self, condition: str, *arguments: object) -> list[int]:
        leases = dict(self._sql(f"SELECT run_id, job_name FROM pgrelay.lease WHERE {condition}", *arguments))
        self._job_of |= leases
        return list(leases)

    def _targets(self, proxied: bool = False) -> list[ProcessorProcess]:
        free = [each for each in self._rig.processors if each is not self._isolated]
        return [each for each in free if each.proxy or not proxied]

    def _aim(
        self,
        among: list[ProcessorProcess],
        wanted: Callable[[Any], object] = bool,
        seconds: float = AIM_SECONDS,
    ) -> tuple[Any, Any]:
        """A run in progress, and its Processor."""
        by_name = {each.known_as: each for each in among}
        leases = wait_until(
            lambda: list(filter(wanted, self._sql(_LEASES, list(by_name), self._stranded))), seconds
        )
        if not leases:
            return None, None
        lease = self._random.choice(leases)
        return lease, by_name[lease.process]

    def _runs_of(self, lease: Any) -> list[int]:
        condition = "processor_id = %s AND run_id <> ALL (%s::bigint[])"
        return self._leased(condition, lease.processor_id, self._stranded + self._suspects)

    def _resumed(self, runs: list[int]) -> bool:
        return not self._sql(_NOT_RESUMED, runs, runs)

    # A Processor

    def kill(self) -> bool:
        lease, processor = self._aim(self._targets())
        # Work can only resume on a Processor that is up.
        if not lease or not wait_until(lambda: not self._absent(), AIM_SECONDS):
            return False
        at = time.time()
        processor.kill()
        runs = self._runs_of(lease)
        processor.start()
        # No other fault meanwhile, or the time measured would be that of two recoveries.
        wait_until(lambda: self._resumed(runs), PATIENCE_SECONDS)
        return bool(runs) and self._record("kill", at, runs)

    def stall(self) -> bool:
        lease, processor = self._aim(self._targets())
        if not lease:
            return False
        processor.freeze()
        hit = self._runs_of(lease)
        time.sleep(self._random.uniform(0.05, 0.5))
        processor.thaw()
        return bool(hit) and self._record("stall")

    # A connection

    def terminate_control(self) -> bool:
        lease, _ = self._aim(self._targets())
        return bool(lease) and self._terminate(lease.claimer_pid) and self._record("terminate_control")

    def terminate_worker(self) -> bool:
        lease, _ = self._aim(self._targets(), lambda each: each.executing)
        return bool(lease) and self._terminate(lease.worker_pid) and self._record("terminate_worker")

    def terminate_batch(self) -> bool:
        ended = wait_until(lambda: self._sql(_END_BATCH), AIM_SECONDS, interval=0.015)
        return bool(ended) and ended[0][0] and self._record("terminate_batch")

    def _terminate(self, pid: int) -> bool:
        return self._sql.value("SELECT pg_terminate_backend(%s)", pid)

    def cut_control(self) -> bool:
        lease, processor = self._aim(self._targets(proxied=True))
        return bool(lease) and self._cut(processor, lease.claimer_port) and self._record("cut_control")

    def cut_worker(self) -> bool:
        lease, processor = self._aim(self._targets(proxied=True), lambda each: each.executing)
        return bool(lease) and self._cut(processor, lease.worker_port) and self._record("cut_worker")

    def _cut(self, processor: ProcessorProcess, port: int) -> bool:
        if link := processor.proxy.link(port):
            processor.proxy.cut(link)
        return bool(link)

    def cut_after_send(self) -> bool:
        request, _ = self._random.choice([_CLAIM, *self._statements])
        return self._spring(Trap(request, None, silent=False)) and self._record("cut_after_send")

    def cut_after_claim(self) -> bool:
        return self._spring(Trap(*_CLAIM, silent=False)) and self._record("cut_after_claim")

    def cut_after_commit(self) -> bool:
        trap = Trap(*self._random.choice(self._statements), silent=False)
        return self._spring(trap) and self._record("cut_after_commit")

    def _spring(self, trap: Trap) -> bool:
        return bool(self._random.choice(self._targets(proxied=True)).proxy.spring(trap, AIM_SECONDS / 3))

    # Slow faults, which last until end_slow_faults()

    def isolate(self, processor: ProcessorProcess, kind: str) -> bool:
        """`kind` is freeze, partition or drop_after_claim."""
        lease, _ = self._aim([processor], _must_run_again, seconds=10)
        if not lease:
            return False
        if kind == "freeze":
            processor.freeze()
        elif kind == "partition":
            processor.proxy.partition()
        elif not processor.proxy.spring(Trap(*_CLAIM, silent=True), 10):
            return False
        at, self._isolated = time.time(), processor
        time.sleep(0.1)  # A poll that was already sent may still claim.
        wait_until(lambda: not self._sql(_POLLING, lease.claimer_pid), 5)
        runs = self._runs_of(lease)
        self._stranded += runs
        return bool(runs) and self._record(kind, at, runs)

    def drop_worker(self) -> bool:
        # Nothing is amiss until the SQL ends, and the round would have to wait for the long job's.
        lease, processor = self._aim(
            self._targets(proxied=True),
            lambda each: each.executing and _is_short_script(each),
        )
        if not lease or not (link := processor.proxy.link(lease.worker_port)):
            return False
        link.silent = True
        return self._strand("drop_worker", link.port)

    def drop_after_commit(self) -> bool:
        trap = Trap(*self._random.choice(self._statements), silent=True)
        return self._spring(trap) and self._strand("drop_after_commit", trap.link.port)

    def _strand(self, kind: str, port: int) -> bool:
        at = time.time()
        runs = self._leased("worker_pid IN (SELECT pid FROM pg_stat_activity WHERE client_port = %s)", port)
        self._stranded += runs
        return self._record(kind, at, runs)

    def end_slow_faults(self) -> None:
        """Once the others have taken over, the isolated Processor comes back with its stale beliefs."""
        wait_until(lambda: self.undo() or self._resumed(self._stranded), PATIENCE_SECONDS, interval=0.1)
        if self._isolated:
            self._isolated.thaw()
        for proxy in self._rig.proxies:
            proxy.heal()
        self._isolated, self._stranded = None, []
        time.sleep(0.5)

    # The server

    def restart(self) -> bool:
        return self._bounce("restart", "fast")

    def crash(self) -> bool:
        return self._bounce("crash", "immediate")

    def _bounce(self, kind: str, mode: str) -> bool:
        if not self._aim(self._targets())[0]:
            return False
        began = time.time()
        self._rig.server.restart(mode)
        return self._record_outage(kind, began, self._come_back())

    def _come_back(self) -> list[str]:
        """Returns the jobs that are being held back, as suspects of a crash."""
        self._sql.close()
        self.await_processors()
        held = dict(self._sql(_SUSPECTS))
        self._suspects += held
        return list(held.values())

    def promote(self) -> bool:
        """The standby is synchronous: what an asynchronous one has not received is beyond any promise."""
        rig, primary = self._rig, self._rig.server
        standby = primary.standby()
        self._sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self._sql("SELECT pg_reload_conf()")
        caught_up = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        if not wait_until(lambda: self._sql(caught_up), PATIENCE_SECONDS):
            raise RuntimeError("the standby did not catch up")
        time.sleep(0.5)
        hit, _ = self._aim(self._targets())
        began = time.time()
        primary.stop("immediate")
        rig.point_at(standby)
        time.sleep(0.3)
        standby.promote()
        rig.servers.append(standby)
        held = self._come_back()
        return bool(hit) and self._record_outage("promote", began, held)

    def exhaust(self) -> bool:
        """Takes every free connection slot, and each one that ending a Processor's backends frees."""
        server = self._rig.server
        log_size = server.log_path.stat().st_size

        def fill() -> None:
            with suppress(psycopg.OperationalError):
                while True:
                    hogs.callback(psycopg.connect(server.dsn(user="tenant")).close)

        began = time.time()
        with ExitStack() as hogs:
            fill()
            lease, _ = self._aim(self._targets())
            query = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE pid = %s OR (application_name = 'pg_relay session' AND state = 'idle')"""
            self._sql(query, lease.claimer_pid if lease else 0)
            wait_until(fill, 1.2, interval=0.02)
        self.await_processors()
        logged = server.log_path.read_bytes()[log_size:].decode(errors="replace")
        return bool(_REFUSED.search(logged)) and self._record_outage("exhaust", began)

    def reinstall(self) -> bool:
        if not self._aim(self._targets())[0]:
            return False
        self._sources.reverse()
        began = time.time()
        install(psycopg_client(self._rig.server.dsn()), root=self._sources[0], wait_seconds=PATIENCE_SECONDS)
        return self._record_outage("reinstall", began)

    def _absent(self) -> list[ProcessorProcess]:
        connected = {row.process for row in self._sql(_CLAIMERS)}
        return [each for each in self._targets() if each.known_as not in connected]

    def await_processors(self) -> None:
        if not wait_until(lambda: not self._absent(), PATIENCE_SECONDS):
            names = ", ".join(each.log_path.stem for each in self._absent())
            self.history.problems.append(f"not connected after {PATIENCE_SECONDS} s: {names}")
        for processor in self._rig.processors:
            if (status := processor.process.poll()) is not None:
                self.history.problems.append(f"a Processor exited by itself, with status {status}")
                processor.start()

    # Neighbours, and the clock

    def lock_table(self) -> bool:
        if not self._aim(self._targets())[0]:
            return False
        began = time.time()
        table, mode = self._random.choice(neighbours.TABLES), self._random.choice(neighbours.LOCK_MODES)
        neighbours.lock_briefly(self._rig, table, mode, self._random.uniform(0.1, 1))
        return self._record_outage("lock_table", began)

    def lock_past_timeout(self) -> bool:
        began, table = time.time(), self._random.choice(("queue", "lease"))
        self.history.problems += neighbours.time_out_under_a_lock(self._rig, table)
        return self._record_outage("lock_past_timeout", began)

    def copy(self) -> bool:
        self.history.problems += neighbours.serve_a_copy(
            self._rig, self._random.choice([None, OTHER_DATABASE])
        )
        return self._record("copy")

    def clock_ahead(self) -> bool:
        """Each time to another hour, or occurrences would come round twice."""
        hours = self._random.choice([1, 24, 24 * 20]) + 2 * len(self.history.faults)
        return self._step("clock_ahead", hours * 3600, self._random.uniform(0.2, 2.5))

    def clock_behind(self) -> bool:
        return self._step("clock_behind", -steps.SMALL_STEP_SECONDS, self._random.uniform(0.2, 4))

    def _step(self, kind: str, seconds_ahead: int, lasting: float) -> bool:
        self._rig.clock.set(seconds_ahead)
        time.sleep(lasting)
        self._rig.clock.set(0)
        self._record(kind)
        time.sleep(steps.RESUME_SECONDS)
        return True

    # Managing a job while it runs

    def _running_job(self, family: str) -> workload.Job | None:
        held = {hold.name for hold in self.history.holds if hold.last_run_id is None}
        jobs = {job.name: job for job in workload.JOBS if workload.family(job.name) == family}
        lease, _ = self._aim(
            self._rig.processors, lambda each: each.job_name in jobs.keys() - held, AIM_SECONDS / 10
        )
        return jobs[lease.job_name] if lease else None

    def pause(self) -> bool:
        if not (job := self._running_job("paused")):
            return False
        self._sql("SELECT pgrelay.pause_job(%s)", job.name)
        self._hold(job, lambda: self._sql("SELECT pgrelay.resume_job(%s)", job.name))
        return self._record("pause")

    def unschedule(self) -> bool:
        if not (job := self._running_job("withdrawn")):
            return False
        self._sql("SELECT pgrelay.unschedule_job(%s)", job.name)
        self._hold(job, lambda: workload.register(self._sql, job))
        return self._record("unschedule")

    def _hold(self, job: workload.Job, release: Callable[[], object]) -> None:
        hold = Hold(job.name, self._sql.value(_LAST_RUN_ID))
        self.history.holds.append(hold)

        def undo() -> None:
            hold.last_run_id = self._sql.value(_LAST_RUN_ID)
            release()

        self._undo.append((time.monotonic() + self._random.choice([0, 0.5, 5]), undo))

    def reschedule(self) -> bool:
        if not (job := self._running_job("moved")):
            return False
        to_odd = self._specs.get(job.name, job.spec) == workload.EVEN_SECONDS
        self._specs[job.name] = workload.ODD_SECONDS if to_odd else workload.EVEN_SECONDS
        began = time.time()
        workload.register(self._sql, job, self._specs[job.name])
        self.history.moves.append(Move(job.name, began, time.time(), int(to_odd)))
        return self._record("reschedule")

    def undo(self, everything: bool = False) -> None:
        """Resumes and registers again the jobs whose time has come."""
        for entry in [each for each in self._undo if everything or each[0] <= time.monotonic()]:
            self._undo.remove(entry)
            entry[1]()
