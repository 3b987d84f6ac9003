"""Timeouts always end the work: `pg_relay work` supervises its processes."""

import os
import re
import signal
import socket
import subprocess
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tests.jobs import call, column, due_job, history, notify, results, statuses, value
from tests.support import wait_for

TIMED_OUT = ("error", "57014")


def processes():
    """The parent and the group of each that is alive, by pid."""
    table = subprocess.run(
        ["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True
    ).stdout
    rows = [line.split() for line in table.splitlines()]
    return {int(pid): (int(parent), int(group)) for pid, parent, group, state in rows if state[0] != "Z"}


def children(worker):
    return {pid for pid, (parent, _) in processes().items() if parent == worker.pid}


def members(groups):
    return {pid for pid, (_, group) in processes().items() if group in groups}


def connected(worker, times):
    wait_for(lambda: worker.log_text().count("INFO connected") >= times)


def time_out_after(db, channel, timeout, **more):
    call(db, "register_channel", channel, "worker", None, timeout=timeout, **more)


def endings(db, event, count=1):
    return [(audit.status, audit.sqlstate) for audit in results(db, event, count)]


@pytest.mark.parametrize(
    ("channel", "how"),
    [("hang_sync", "sleep"), ("hang_sync", "subprocess")]
    + [("hang", how) for how in ("to_thread", "own_executor", "wait_for", "blocking")],
)
def test_code_that_hangs_is_ended_at_its_timeout_and_never_overlaps_its_retry(
    db, work, tmp_path, channel, how
):
    time_out_after(db, channel, "0.5 s", max_retries=1, retry_delay="1 ms")
    event = notify(db, channel, how)
    work()
    assert endings(db, event, 2) == [TIMED_OUT] * 2
    beats = (tmp_path / "beats").read_text().split()
    assert beats == sorted(beats) and set(beats) == {"1", "2"}


def test_a_process_with_a_hung_thread_is_replaced_at_once_and_its_other_runs_finish(db, work, folder):
    time_out_after(db, "hang_sync", "0.5 s")
    other, hung, worker = notify(db, "sync", "other"), notify(db, "hang_sync", "sleep"), work()
    connected(worker, 2)
    assert endings(db, notify(db, "escape", "stop")) == [("ok", None)]
    assert history(db, hung) == []  # Its thread goes on, and so it has its lease.
    folder.open()
    assert (endings(db, hung), endings(db, other)) == ([TIMED_OUT], [("ok", None)])
    assert not members({int(folder.notes("pid")[0])})
    assert worker.stop() == 0


def test_other_runs_of_such_a_process_have_only_the_grace_and_are_not_blamed(db, work, folder):
    time_out_after(db, "hang_sync", "0.5 s")
    other, hung = notify(db, "sync", "other"), notify(db, "hang_sync", "sleep")
    work("--grace", 0.2)
    assert endings(db, hung) == [TIMED_OUT]
    folder.reached("start", 2)
    assert value(db, "SELECT interruptions FROM pgrelay.queue WHERE id = %s", other) == 0
    folder.open()
    assert [audit.status for audit in results(db, other, 2)] == ["interrupted", "ok"]


def test_a_loop_that_holds_the_gil_is_ended_and_the_runs_that_it_froze_are_not_blamed(db, work, folder):
    time_out_after(db, "hang_sync", "1 s")
    other = notify(db, "sync", "other")
    work()
    folder.reached("start", 1)
    assert endings(db, notify(db, "hang_sync", "gil")) == [TIMED_OUT]
    assert not members({int(folder.notes("pid")[0])})
    folder.reached("start", 2)
    assert value(db, "SELECT interruptions FROM pgrelay.queue WHERE id = %s", other) == 0
    folder.open()
    assert [audit.status for audit in results(db, other, 2)] == ["interrupted", "ok"]


def test_once_stays_to_audit_what_it_has_ended_even_a_coroutine_that_ignores_its_cancellation(db, work):
    time_out_after(db, "hang", "0.2 s")
    event = notify(db, "hang", "deaf")
    assert work("--once").wait() == 0
    assert [(audit.status, audit.sqlstate) for audit in history(db, event)] == [TIMED_OUT]


def test_stop_job_ends_a_thread(db, work, folder):
    job = due_job(db, payload="sleep", channel="hang_sync")
    work()
    folder.reached("pid", 1)
    call(db, "stop_job", "job")
    assert results(db, job)[0].status == "cancelled"


def test_a_killed_supervisor_leaves_no_process_behind(db, work, folder):
    worker = work("--processes", 2, "--http", "127.0.0.1:0")
    connected(worker, 2)
    notify(db, "hang_sync", "gil")
    folder.reached("pid", 1)
    groups = children(worker)
    assert len(groups) == 3
    wait_for(lambda: len(members(groups)) == 7)  # Each has a guard, and the handler has a subprocess.
    worker.kill()
    wait_for(lambda: not members(groups))


def test_processes_share_the_work_and_one_that_dies_is_replaced(db, work, folder):
    events = [notify(db, "sync", str(number)) for number in range(2)]
    worker = work("--processes", 2, "--concurrency", 1)
    folder.reached("start", 2)
    os.kill(min(children(worker)), signal.SIGKILL)
    folder.reached("start", 3)
    folder.open()
    wait_for(lambda: all("ok" in statuses(db, event) for event in events))
    assert sorted(column(db, "SELECT status FROM pgrelay.log")) == ["interrupted", "ok", "ok"]
    groups = children(worker)
    assert (len(groups), worker.stop()) == (2, 0)
    wait_for(lambda: not members(groups))


def test_a_signal_to_every_process_is_one_signal_and_a_second_ends_the_runs(db, work, folder):
    event, worker = notify(db, "sync"), work("--grace", 600)
    folder.reached("start", 1)
    for pid in members(children(worker)):
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: "stopping" in worker.log_text())
    worker.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(2)
    assert "exiting with handlers" not in worker.log_text()
    assert worker.stop() == 0
    folder.open()
    assert (work("--once").wait(), statuses(db, event)) == (0, ["interrupted", "ok"])


def test_a_mistake_at_the_start_is_told_once_and_ends_the_command(db, work):
    db.execute("DELETE FROM pgrelay.channel WHERE name = 'sync'")
    worker = work("--processes", 3)
    assert (worker.wait(), worker.log_text().count('no channel "sync"')) == (1, 1)


def test_running_names_each_runs_event_host_and_pid(db, work, folder):
    event, worker = notify(db, "sync"), work()
    due_job(db, payload="job", channel="sync")
    folder.reached("start", 2)
    where = socket.gethostname(), *children(worker)
    shown = db.execute("SELECT event_id, host, pid FROM pgrelay.running ORDER BY 1").fetchall()
    assert shown == [(event, *where), (None, *where)]


def test_channels_chooses_among_the_handlers(db, work, folder):
    folder.open()
    events = [notify(db, channel) for channel in ("sync", "async", "atomic")]
    assert work("--once", "--channels", "sync, atomic").wait() == 0
    assert [statuses(db, event) for event in events] == [["ok"], [], ["ok"]]
    misspelt, empty = work("--channels", "atomik"), work("--channels", "")
    assert (misspelt.wait(), empty.wait()) == (1, 2)
    assert 'Did you mean "atomic"?' in misspelt.log_text()


def test_http_answers_for_all_processes_and_counts_across_a_replacement(db, work, folder, role):
    time_out_after(db, "hang_sync", "0.2 s")
    folder.open()
    worker = work("--processes", 2, "--concurrency", 3, "--http", "127.0.0.1:0")
    port = wait_for(lambda: re.search(r"serving HTTP .* port=(\d+)", worker.log_text()))[1]

    def get(path):
        try:
            return urlopen(f"http://127.0.0.1:{port}{path}").read().decode()
        except HTTPError as error:
            return error.code

    for channel, payload in ("sync", "1"), ("async", "2"), ("hang_sync", "sleep"):
        results(db, notify(db, channel, payload))
    expected = {'pg_relay_runs_total{status="ok"} 2.0', 'pg_relay_runs_total{status="error"} 1.0'}
    expected |= {"pg_relay_processes 2.0", "pg_relay_replaced_processes_total 1.0"}
    expected |= {'pg_relay_workers{lane="delivery"} 6.0'}
    wait_for(lambda: expected <= set(get("/metrics").splitlines()))
    assert get("/healthz") == "ok\n"
    db.execute(f"ALTER ROLE {role} NOLOGIN")
    db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
    wait_for(lambda: get("/healthz") == 503)
    assert worker.stop() == 0


def test_an_address_that_is_taken_is_named(work):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = work("--http", f"127.0.0.1:{taken.getsockname()[1]}")
        assert (worker.wait(), "cannot listen" in worker.log_text()) == (1, True)
