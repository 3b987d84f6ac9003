"""Jobs on another server, while Processors are killed, that server restarts, and commits lose their answers.

That server is the witness. Each run inserts a row there, and holds an advisory lock that exposes an overlap.
"""

import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from verification.faults.proxy import Proxy, Trap
from verification.faults.rig import PATIENCE_SECONDS, ProcessorProcess, first_traceback, wait_until
from verification.managed import ENVIRONMENT, ROLE, dsn_of, managed_server

_RECURRING_JOBS, _JOBS_FOR_A_FAULT = 6, 20

# No rollback undoes nextval().
_WITNESS = f"""
    CREATE TABLE effect (job text, due timestamptz, run_id bigint);
    CREATE SEQUENCE overlap;
    GRANT ALL ON effect, overlap TO {ROLE};
    CREATE FUNCTION work(seconds float8) RETURNS void LANGUAGE sql AS $$
        SELECT nextval('overlap')
        WHERE NOT pg_try_advisory_xact_lock(hashtextextended(current_setting('pgrelay.job_name'), 0));
        INSERT INTO effect VALUES (
            current_setting('pgrelay.job_name'), current_setting('pgrelay.scheduled_for')::timestamptz,
            current_setting('pgrelay.run_id')::bigint);
        SELECT pg_sleep(seconds) $$"""
# As on PostgreSQL 13, the backends of half of these do not notice that their Processor has died.
_RECURRING = f"""
    SELECT pgrelay.schedule_job('every second ' || n, '1 second', 'SELECT work(0.7)', p_server := 'far',
               p_settings := CASE WHEN n % 2 = 0 THEN '{{"client_connection_check_interval": 0}}'::jsonb END)
    FROM generate_series(1, {_RECURRING_JOBS}) AS n"""
_ONE_OFF = f"""
    SELECT pgrelay.schedule_once('once ' || %s || '.' || n, now() + n * interval '30 ms', 'SELECT work(0.01)',
                                 p_server := 'far', p_max_retries := 20)
    FROM generate_series(1, {_JOBS_FOR_A_FAULT}) AS n"""
_AUDITS = """SELECT job_name, id, status, (sqlstate = '08007') IS TRUE,
                    starts_with(detail, 'It committed') IS TRUE FROM pgrelay.log"""
_UNFINISHED = """SELECT FROM pgrelay.queue WHERE job_name LIKE 'once %' AND resolution IS NULL
                 UNION ALL SELECT FROM pgrelay.lease"""


class Audit(NamedTuple):
    job: str
    run_id: int
    status: str
    is_unknown: bool = False
    recovered: bool = False
    """Recovery found that it had committed."""


@dataclass
class Evidence:
    faults: Counter[str] = field(default_factory=Counter)
    one_offs: list[str] = field(default_factory=list)
    effects: list[tuple[str, object, int]] = field(default_factory=list)
    """The job, its occurrence and the run."""
    audits: list[Audit] = field(default_factory=list)
    overlaps: int = 0
    unfinished: int = 0
    tracebacks: list[str] = field(default_factory=list)


def conduct(faults: int, seed: int, logs: Path | None = None) -> Evidence:
    """At least one fault of each kind."""
    with ExitStack() as stack:
        folder = logs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        home = stack.enter_context(Server())
        target = stack.enter_context(managed_server(needs_tls=False))  # The proxy must read what is sent.
        stage = _Stage(home, target, stack.enter_context(Proxy(target.port)), folder)
        stack.callback(stage.kill_processors)
        return stage.run(faults, random.Random(seed))


def _ask(server: Server, sql: str, *arguments: object) -> list[Any]:
    with psycopg.connect(server.dsn(), autocommit=True) as db:
        cursor = db.execute(sql.encode(), arguments or None)
        return cursor.fetchall() if cursor.description is not None else []


class _Stage:
    def __init__(self, home: Server, target: Server, proxy: Proxy, logs: Path) -> None:
        self._home, self._target, self._proxy, self._logs = home, target, proxy, logs
        self._started: list[ProcessorProcess] = []
        self._faults: dict[str, Callable[[], object]] = {
            "kill": self._kill,
            "restart_target": lambda: self._restart("fast"),
            "crash_target": lambda: self._restart("immediate"),
            "cut_in_commit": lambda: self._spring(answer=None, silent=False),
            "cut_after_commit": lambda: self._spring(answer=b"COMMIT", silent=False),
            "drop_after_commit": lambda: self._spring(answer=b"COMMIT", silent=True),
        }

    def run(self, count: int, chance: random.Random) -> Evidence:
        home, evidence = self._home, Evidence()
        install(psycopg_client(home.dsn()), "core")
        _ask(self._target, _WITNESS)
        dsn = dsn_of(self._target, "postgres", self._proxy.port, "disable")
        _ask(home, "SELECT pgrelay.register_server('far', %s)", dsn)
        _ask(home, "UPDATE pgrelay.channel SET retry_delay = '0.2 s'")
        _ask(home, _RECURRING)
        self._start_processor()
        self._start_processor()
        while evidence.faults.total() < count:
            for kind in chance.sample(list(self._faults), len(self._faults)):
                _ask(home, _ONE_OFF, str(len(_ask(home, "SELECT FROM pgrelay.queue"))))
                self._wait_for_an_effect()
                time.sleep(chance.uniform(0, 0.3))
                evidence.faults[kind] += bool(self._faults[kind]())
        _ask(home, "SELECT pgrelay.pause_job(name) FROM pgrelay.jobs WHERE spec IS NOT NULL")
        wait_until(lambda: not _ask(home, _UNFINISHED), PATIENCE_SECONDS, 0.2)
        return self._gather(evidence)

    def kill_processors(self) -> None:
        for process in self._started:
            process.kill()

    def _start_processor(self) -> None:
        log = self._logs / f"processor-{len(self._started)}.log"
        self._started.append(
            ProcessorProcess(self._home.dsn(user="pgrelay"), log, 8, environment=ENVIRONMENT)
        )

    def _wait_for_an_effect(self) -> None:
        """So that the next fault finds work going on."""
        before = _ask(self._target, "SELECT count(*) FROM effect")
        if not wait_until(
            lambda: _ask(self._target, "SELECT count(*) FROM effect") > before, PATIENCE_SECONDS
        ):
            raise RuntimeError("nothing has run on the other server since the last fault")

    def _kill(self) -> bool:
        """The older of the two. It counts if that had a run there."""
        victim = self._started[-2]
        query = """SELECT FROM pgrelay.lease AS l JOIN pgrelay.processor AS p ON p.id = l.processor_id
                   WHERE p.pid = %s AND l.remote IS NOT NULL"""
        has_run = wait_until(lambda: _ask(self._home, query, victim.pid), 2)
        victim.kill()
        self._start_processor()
        return bool(has_run)

    def _restart(self, mode: str) -> bool:
        self._target.restart(mode)
        return True

    def _spring(self, answer: bytes | None, silent: bool) -> bool:
        link = self._proxy.spring(Trap(b"COMMIT\0", answer, silent), PATIENCE_SECONDS)
        if link and silent:
            time.sleep(1)
            self._proxy.cut(link)
        return link is not None

    def _gather(self, evidence: Evidence) -> Evidence:
        home, target = self._home, self._target
        evidence.unfinished = len(_ask(home, _UNFINISHED))
        evidence.one_offs = [
            name for (name,) in _ask(home, "SELECT job_name FROM pgrelay.queue WHERE job_name LIKE 'once %'")
        ]
        evidence.effects = _ask(target, "TABLE effect")
        evidence.audits = [Audit(*row) for row in _ask(home, _AUDITS)]
        evidence.overlaps = _ask(
            target, "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM overlap"
        )[0][0]
        logs = [path.read_text(errors="replace") for path in (*self._logs.glob("*.log"), home.log_path)]
        evidence.tracebacks = [found for log in logs if (found := first_traceback(log))]
        return evidence


def check(evidence: Evidence) -> dict[str, list[str]]:
    """The violations, by rule. A run whose audit row says that its outcome is unknown may have had either."""
    took_effect = {run_id for _, _, run_id in evidence.effects}
    ok = {audit.run_id for audit in evidence.audits if audit.status == "ok"}
    unknown = {audit.run_id: audit.job for audit in evidence.audits if audit.is_unknown}
    times = Counter((job, due) for job, due, _ in evidence.effects)
    excused = {job for job, _ in times} | set(unknown.values())
    found = {
        "overlap": ["a run started beside another of its job"] * evidence.overlaps,
        "lost": [f"{job} never took effect" for job in evidence.one_offs if job not in excused],
        "repeated": [f"{job} took effect {n} times for {due}" for (job, due), n in times.items() if n > 1],
        "audit": [f"run {run_id} is ok, and had no effect" for run_id in sorted(ok - took_effect)]
        + [f"run {run_id} took effect, and is not ok" for run_id in sorted(took_effect - ok - set(unknown))],
        "left_running": ["a run or a one-off job never ended"] * evidence.unfinished,
        "processors": evidence.tracebacks,
        "fast_path": []
        if any(audit.recovered for audit in evidence.audits)
        else ["recovery found no commit"],
    }
    return {rule: violations for rule, violations in found.items() if violations}
