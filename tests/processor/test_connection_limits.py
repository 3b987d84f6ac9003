"""Processors and workers on a server with few connections: they leave some, and give back the rest."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.processor.postgres.allowance import FIRST_FEW, MOST_BORROWED
from pg_relay.sandbox import Server
from pg_relay_server.dispatch.policy.sessions import KEPT_FOR_URGENT
from tests.jobs import Gate, call, column, due_job, notify, results, schedule, value
from tests.support import Processor, open_connection, temporary_database, wait_for

pytestmark = pytest.mark.sandbox

MAX_CONNECTIONS = 33
FOR_RUNS = MAX_CONNECTIONS - 3 - 10  # Less those that are kept for superusers, and for others.
OPEN = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
WARMED_UP = f"{OPEN} AND state = 'idle' AND (query = '' OR query LIKE '%mark_committed%')"
OK = "SELECT count(*) FROM pgrelay.log WHERE status = 'ok' AND job_name IS DISTINCT FROM 'canary'"


@pytest.fixture(scope="module")
def small_server():
    with Server(settings={"max_connections": str(MAX_CONNECTIONS)}) as server:
        with open_connection(server.dsn()) as db:
            db.execute("CREATE ROLE shop LOGIN")
        yield server


@pytest.fixture
def dsn(small_server):
    with temporary_database(small_server.dsn()) as new_dsn:
        install(psycopg_client(new_dsn), "core")
        yield new_dsn


def others_can_log_in(connect, count):
    for connection in [connect("shop") for _ in range(count)]:
        connection.close()


def test_processors_leave_connections_to_others_and_close_their_spares(db, connect, processor, gate):
    # Neither can fill the server alone. One that had no run would keep idle workers, or borrow for its first.
    running = [processor("--detached-workers", FOR_RUNS - 13) for _ in range(2)]
    wait_for(lambda: value(db, WARMED_UP) == len(running) * FIRST_FEW)
    for n in range(40):
        due_job(db, str(n), payload=Gate.WAIT, detached=True, login=n % 4 == 0, run_as="pgrelay")
    wait_for(lambda: any("left to others" in each.log_text() for each in running))
    # Less the test's connection, and each Processor's control connection and what it holds back.
    room = FOR_RUNS - 1 - len(running) * (1 + KEPT_FOR_URGENT + MOST_BORROWED)
    wait_for(lambda: len(gate.waiting()) == room)
    others_can_log_in(connect, 10)

    canary = schedule(db, "canary", "1 second", login=True, run_as="pgrelay")
    assert {row.status for row in results(db, canary, 3)} == {"ok"}
    assert len(gate.waiting()) == room  # They have not inherited what the canary borrowed.
    call(db, "unschedule_job", "canary")

    gate.open()
    wait_for(lambda: value(db, OK) == 40)
    audited = "SELECT DISTINCT (status, attempt)::text FROM pgrelay.log WHERE job_name <> 'canary'"
    assert column(db, audited) == ["(ok,1)"]
    assert column(db, "SELECT DISTINCT run_count FROM pgrelay.jobs") == [1]
    wait_for(lambda: value(db, OPEN) <= 1 + len(running) * (1 + FIRST_FEW))


def test_a_processor_has_its_first_few_connections_on_a_server_that_others_have_filled(
    db, connect, processor, gate
):
    for _ in range(FOR_RUNS):
        connect("shop")
    for n in range(8):
        due_job(db, str(n), payload=Gate.WAIT)
    process = processor()
    wait_for(lambda: "left to others" in process.log_text())
    assert len(gate.reached(FIRST_FEW + MOST_BORROWED)) == FIRST_FEW + MOST_BORROWED
    gate.open()
    wait_for(lambda: value(db, OK) == 8)
    assert value(db, "SELECT count(*) FROM pgrelay.log") == 8

    wait_for(lambda: value(db, f"{OPEN} AND usename = 'pgrelay'") == 1 + FIRST_FEW)
    assert results(db, due_job(db, detached=True, login=True, run_as="shop"))[0].status == "ok"


@pytest.fixture
def work(db, dsn, tmp_path):
    """Starts `pg_relay work` with atomic handlers, which wait for the Gate."""
    (tmp_path / "gated.py").write_text(f"""
from pg_relay import App
app = App()
app.handler("sync", atomic=True)(lambda event: event.connection.execute("{Gate.WAIT}"))
@app.handler("async", atomic=True)
async def awaited(event):
    await event.connection.execute("{Gate.WAIT}")
""")
    for channel in "sync", "async":
        call(db, "register_channel", channel, "worker", None)
    started = []

    def start():
        log, flags = Path(tmp_path, f"worker-{len(started)}.log"), ["gated:app", "--concurrency", 16]
        started.append(Processor(dsn, flags, {"PYTHONPATH": str(tmp_path)}, log, command="work"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_workers_leave_connections_to_others_and_close_their_spares(db, connect, work, gate):
    running = [work(), work()]
    wait_for(lambda: all("connected" in each.log_text() for each in running))
    for n in range(40):
        notify(db, ["sync", "async"][n % 2])
    wait_for(lambda: any("left to others" in each.log_text() for each in running))
    most = FOR_RUNS - 3 + FIRST_FEW  # One of them may have come too late for any but its first few.
    least = FOR_RUNS - 3 - len(running)  # Each leaves room for a login of the other's.
    wait_for(lambda: least <= len(gate.waiting()) <= most)
    others_can_log_in(connect, 10 - FIRST_FEW - len(running))

    gate.open()
    wait_for(lambda: value(db, OK) == 40)
    assert value(db, "SELECT count(*) FROM pgrelay.log") == 40
    wait_for(lambda: value(db, OPEN) == 1 + len(running) * (1 + FIRST_FEW))


def test_doctor_compares_what_all_may_want_with_the_limit(db, dsn, processor, work):
    def finding(wanted):
        wait_for(lambda: value(db, "SELECT pgrelay._declared_connections()") == wanted)
        command = [sys.executable, "-m", "pg_relay", "doctor", "--json", "--dsn", dsn]
        findings = json.loads(subprocess.run(command, capture_output=True).stdout)
        return next(each for each in findings if each["check"] == "connections")

    processor("--workers", 4, "--detached-workers", 2)
    assert finding(7)["level"] == "ok"
    work()
    crowded = finding(7 + 17)
    assert (crowded["level"], "max_connections" in crowded["fix"]) == ("warning", True)
    assert "want 24 connections" in crowded["message"] and f"leaves {FOR_RUNS} " in crowded["message"]
