"""`pg_relay work` as a real process: beside others, killed, stopped, timed out and frozen."""

import os
import signal
import subprocess

import pytest

from pg_relay.processor.postgres.connecting import CONTROL_IDLE_SECONDS
from tests.jobs import call, column, due_job, history, notify, results, statuses, value
from tests.support import DEADLINE_SECONDS, wait_for

EVERY_KIND = ["sync", "async", "atomic", "async_atomic"]


def one_of_each(db):
    return [notify(db, channel, channel) for channel in EVERY_KIND]


def test_workers_and_a_processor_take_only_their_own_channels(db, work, processor, folder):
    call(db, "register_channel", "sql", "sql", "INSERT INTO seen VALUES ($1)")
    call(db, "register_channel", "other", "worker", None)
    folder.open()
    processor(), work(), work()
    for channel in "other", "sql", *EVERY_KIND:
        db.execute("SELECT pgrelay.notify(%s, %s::text || i) FROM generate_series(1, 25) AS i", [channel] * 2)
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log") == 125)
    assert folder.notes("start") == sorted(f"{channel}{i + 1}" for channel in EVERY_KIND for i in range(25))
    assert column(db, "SELECT DISTINCT status FROM pgrelay.log") == ["ok"]
    assert column(db, "SELECT channel || state FROM pgrelay.events") == ["otherwaiting"] * 25
    assert value(db, "SELECT count(*) FROM seen") == 75
    assert value(db, "SELECT processors FROM pgrelay.health()") == 1
    needs = "SELECT pgrelay._is_served(pgrelay._channel_needs(c)) FROM pgrelay.channel AS c WHERE name = %s"
    assert (value(db, needs, "sync"), value(db, needs, "other")) == (True, False)


def test_a_kill_loses_nothing_and_an_atomic_handler_repeats_nothing(db, work, folder):
    events, first = one_of_each(db), work()
    folder.reached("start", 4)
    first.kill()
    first.wait()
    folder.open()
    assert work("--once").wait() == 0
    assert [statuses(db, event) for event in events] == [["interrupted", "ok"]] * 4
    assert sorted(column(db, "TABLE seen")) == ["async_atomic", "atomic"]


def test_one_signal_lets_runs_finish(db, work, folder):
    events, worker = one_of_each(db), work()
    folder.reached("start", 4)
    worker.send_signal(signal.SIGTERM)
    wait_for(lambda: "stopping" in worker.log_text())
    late = notify(db, "sync")
    folder.open()
    assert worker.wait() == 0
    assert [statuses(db, event) for event in [*events, late]] == [["ok"]] * 4 + [[]]


def test_the_end_of_the_grace_leaves_runs_due_and_blameless(db, work, folder):
    events, worker = one_of_each(db), work("--grace", 0)
    folder.reached("start", 4)
    assert worker.stop() == 0
    assert (folder.notes("cancelled"), folder.notes("end")) == (["async", "async_atomic"], [])
    folder.open()
    assert work("--once").wait() == 0
    for event in events:
        assert statuses(db, event) == ["interrupted", "ok"]
        assert "was shut down" in history(db, event)[0].message
    assert sorted(column(db, "TABLE seen")) == ["async_atomic", "atomic"]


def test_a_timeout_ends_every_kind_of_handler_and_nothing_of_an_atomic_one_commits(db, work, folder):
    for channel in EVERY_KIND:
        call(db, "register_channel", channel, "worker", None, timeout="1.5 s")
    events = one_of_each(db)
    work()
    for event in events:
        assert [(audit.status, audit.sqlstate) for audit in results(db, event)] == [("error", "57014")]
    assert (folder.notes("cancelled"), folder.notes("end")) == (["async", "async_atomic"], [])
    assert column(db, "TABLE seen") == []


def test_stop_job_cancels_a_coroutine(db, work, folder):
    job = due_job(db, payload="job", channel="async")
    work()
    folder.reached("start", 1)
    call(db, "stop_job", "job")
    assert (results(db, job)[0].status, folder.notes("cancelled")) == ("cancelled", ["job"])


def test_a_handler_that_blocks_or_computes_keeps_its_lease(db, work, processor, folder, pytestconfig):
    """For longer than a Processor may be silent. One worker is left idle, to take whatever is lost."""
    seconds = 60 if pytestconfig.getoption("thorough") else CONTROL_IDLE_SECONDS + 2
    events = [notify(db, channel, str(seconds)) for channel in ("burn", "freeze")]
    processor(), *(work("--concurrency", 1) for _ in range(3))
    wait_for(lambda: all(history(db, event) for event in events), timeout=seconds + DEADLINE_SECONDS)
    assert [statuses(db, event) for event in events] == [["ok"]] * 2
    assert len(folder.notes("start")) == 2


def test_a_worker_that_loses_its_connection_goes_on_with_its_runs(db, work, folder):
    events, worker = one_of_each(db), work()
    folder.reached("start", 4)
    db.execute("SELECT pg_terminate_backend(backend_pid) FROM pgrelay._claimer")
    wait_for(lambda: worker.log_text().count("INFO connected") == 2)
    folder.open()
    assert [[audit.status for audit in results(db, event)] for event in events] == [["ok"]] * 4


def test_a_target_that_is_not_an_app_is_named(work):
    complaints = {
        "tasks.py": "is not MODULE:APP",
        "taks:app": "no module 'taks'",
        "tasks:os": "no pg_relay.App",
    }
    for target, process in [(target, work(target=target)) for target in complaints]:
        assert process.wait() != 0
        assert complaints[target] in process.log_text() and "Traceback" not in process.log_text()


def test_a_handler_that_crashes_its_worker_fails_alone(db, work):
    before, culprit, after = (notify(db, "poison", payload) for payload in ("fine", "poison", "fine"))
    assert [work("--once").wait() for _ in range(4)] == [9, 9, 9, 0]
    assert statuses(db, culprit) == ["interrupted", "interrupted", "error"]
    assert statuses(db, before) == statuses(db, after) == ["interrupted", "interrupted", "ok"]


def test_a_handler_may_use_multiprocessing(db, work):
    worker = work()
    for channel in "pool", "async_pool", "children":
        assert [(audit.status, audit.detail) for audit in results(db, notify(db, channel))] == [("ok", None)]
    assert "stopping" not in worker.log_text()
    assert worker.stop() == 0


@pytest.mark.parametrize("channel", ["executor", "atomic_executor"])
def test_a_forked_child_neither_keeps_a_killed_workers_run_nor_overlaps_its_repeat(db, work, folder, channel):
    event, first = notify(db, channel), work()
    (child,) = map(int, folder.reached("child", 1))
    os.kill(child, signal.SIGSTOP)  # So it is not by a thread of its own that the child ends.
    first.kill()
    work()
    assert results(db, event)[0].status == "interrupted"
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(child)], capture_output=True)
    assert state.stdout.strip()[:1] in (b"", b"Z")
    folder.open()
    assert [audit.status for audit in results(db, event, 2)] == ["interrupted", "ok"]


def test_what_a_handlers_task_raises_out_of_the_loop_fails_that_run_and_no_more(db, work, folder):
    other, worker = notify(db, "sync", "other"), work()
    folder.reached("start", 1)
    ended = [results(db, notify(db, "escape", how))[0] for how in ("exit", "interrupt", "callback", "stop")]
    assert [audit.message for audit in ended] == ["SystemExit: 3", "KeyboardInterrupt", None, None]
    folder.open()
    assert [audit.status for audit in results(db, other)] == ["ok"]
    assert worker.stop() == 0
