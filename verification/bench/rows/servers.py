"""Work on another server, which is reached as a managed one is: with a password, over TLS."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from pg_relay.sandbox import Server
from verification.bench import canaries
from verification.bench.bulk import NUMBERED_INSERT
from verification.bench.results import Record, check
from verification.bench.stage import RELAY_SUCCESSES, SETTINGS, SINK, Database, Stage, sleep_until
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import Row, Steps
from verification.faults.proxy import Proxy
from verification.managed import ENVIRONMENT, PASSWORD, dsn_of, managed_server

_THERE, _HERE, _LOOP = "on another server", "here", "a loop of connections"
_PARALLEL = 4
# Long enough for the first logins to time out, and for the jobs behind them to fail.
_SILENT_SECONDS = 14

_BURST = Line("burst", "{jobs:,} jobs due at once, time to the last", "ms", (Ratio(_THERE, _HERE, "≤", 2),))
_DATABASES = Line(
    "databases",
    f"A step over {{databases:,}} databases there, {_PARALLEL} at a time",
    "ms",
    (Ratio("pg_relay", _LOOP, "≤", 1.5),),
)
_SILENT = Line(
    "silent",
    "{jobs:,} jobs due on a silent server: another job's lateness",
    "ms",
    (Limit("pg_relay", "p99", 100),),
)


def _bursts(stage: Stage, record: Record) -> Steps:
    jobs = record.sizes["jobs"] = stage.plan.scaled(1000)
    with managed_server(settings=SETTINGS) as target:
        for _ in range(stage.plan.repeats):
            yield 8
            with stage.database() as db:
                record.add("burst", _HERE, _burst(stage, db, db, None, jobs))
            yield 8
            with stage.database() as db, Database.connect(target.dsn(), autocommit=True) as far:
                far.execute(f"DROP TABLE IF EXISTS sink; {SINK}")
                db.execute("SELECT pgrelay.register_server('far', %s)", [dsn_of(target, "postgres")])
                record.add("burst", _THERE, _burst(stage, db, far, "far", jobs))


def _burst(stage: Stage, db: Database, sink: Database, server: str | None, jobs: int) -> float:
    with stage.processor(db, ENVIRONMENT):
        db.execute("SELECT pgrelay.schedule_once('warm-up', now(), 'SELECT 1', p_server := %s)", [server])
        db.wait_for_count("warm-up runs", RELAY_SUCCESSES, 1)
        due = _schedule_together(db, server, jobs)
        sleep_until(due + 0.5)
        db.wait_for_count("successes audited", RELAY_SUCCESSES, jobs + 1)
        check("rows, distinct", sink.value("SELECT ARRAY[count(*), count(DISTINCT n)] FROM sink"), [jobs] * 2)
        return 1000 * (sink.value("SELECT date_part('epoch', max(at)) FROM sink") - due)


def _schedule_together(db: Database, server: str | None, jobs: int) -> int:
    """Returns when they are due."""
    db.execute(
        f"""SELECT pgrelay.schedule_job('job ' || i, %s, {NUMBERED_INSERT.replace("%", "%%")}, p_server := %s)
            FROM generate_series(1, %s) AS i""",
        [time.strftime("%M %H * * *", time.gmtime(time.time() - 120)), server, jobs],
    )
    due = math.ceil(time.time() + 3)
    db.execute("UPDATE pgrelay.queue SET run_at = to_timestamp(%s) WHERE job_name LIKE 'job %%'", [due])
    return due


def _databases(stage: Stage, record: Record) -> Steps:
    count = record.sizes["databases"] = stage.plan.scaled(200)
    names = [f"tenant_{number}" for number in range(count)]
    yield count / 10
    with managed_server() as target:
        with psycopg.connect(target.dsn("template1"), autocommit=True) as template:
            template.execute(SINK)
        with psycopg.connect(target.dsn(), autocommit=True) as far:
            strategy = " STRATEGY file_copy" if target.binaries.version >= 15 else ""
            for name in names:
                far.execute(f"CREATE DATABASE {name}{strategy}")
        target.settings |= SETTINGS  # Only now, as each new database would wait for the disk.
        target.restart()
        os.sync()
        _loop(target, names)  # A database's first connection builds its cache of the catalog.
        for _ in range(stage.plan.repeats):
            yield 5
            record.add("databases", _LOOP, _loop(target, names))
            yield 8
            record.add("databases", "pg_relay", _step(stage, target, count))


def _loop(target: Server, names: list[str]) -> float:
    def visit(name: str) -> None:
        with psycopg.connect(dsn_of(target, name), password=PASSWORD, autocommit=True) as connection:
            connection.execute("INSERT INTO sink (n) VALUES (1)")

    started = time.perf_counter()
    with ThreadPoolExecutor(_PARALLEL) as pool:
        list(pool.map(visit, names))
    return 1000 * (time.perf_counter() - started)


def _step(stage: Stage, target: Server, count: int) -> float:
    """The second of two runs, so that the workflow code has been loaded."""
    with stage.database() as db, stage.processor(db, ENVIRONMENT):
        db.execute("SELECT pgrelay.register_server('far', %s)", [dsn_of(target, "postgres")])
        for runs, pattern in enumerate(["tenant_0", "tenant_%"], 1):
            db.execute(
                """SELECT pgrelay.schedule_workflow('tenants', 'manual', ARRAY[pgrelay.step(
                       'each', 'INSERT INTO sink (n) VALUES (1)', p_databases := %s, p_max_parallel := %s)],
                       p_server := 'far')""",
                [pattern, _PARALLEL],
            )
            run_id = db.value("SELECT pgrelay.start_workflow('tenants')")
            db.wait_for_count("runs", f"{RELAY_SUCCESSES} AND job_name = 'tenants'", runs)
        items = "SELECT count(item) FROM pgrelay.workflow_steps WHERE run_id = %s AND status = 'ok'"
        check("databases done", db.value(items, run_id), count)
        took = "SELECT finished_at - started_at FROM pgrelay.workflow_runs WHERE run_id = %s"
        return 1000 * db.value(took, run_id).total_seconds()


def _silent(stage: Stage, record: Record) -> Steps:
    jobs = record.sizes["jobs"] = stage.plan.scaled(1000)
    yield _SILENT_SECONDS + 10
    with Proxy(stage.server.port) as proxy, stage.database() as db, stage.processor(db):
        proxy.partition()
        db.execute(
            "SELECT pgrelay.register_server('far', %s)", [f"host=127.0.0.1 port={proxy.port} user=jobs"]
        )
        canaries.start(db)
        due = _schedule_together(db, "far", jobs)
        sleep_until(due + _SILENT_SECONDS)
        record.add(
            "silent", "pg_relay", *canaries.lateness(canaries.stop(db), due, due + _SILENT_SECONDS).job
        )
        db.wait_for_count(
            "its runs that failed", "SELECT count(*) FROM pgrelay.log WHERE sqlstate = '08001'", jobs
        )


REMOTE_BURST = Row("remote_burst", (_BURST,), _bursts)
DATABASES = Row("databases", (_DATABASES,), _databases)
SILENT_SERVER = Row("silent_server", (_SILENT,), _silent)
