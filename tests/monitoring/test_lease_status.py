"""While nobody is there to recover a run, every view gives it the status that recovery then does."""

import signal

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.jobs import (
    Gate,
    backend_is_gone,
    call,
    claim,
    column,
    disconnect,
    due_job,
    finish,
    make_due,
    notify,
    statuses,
    value,
)
from tests.monitoring.support import summary
from tests.support import wait_for
from tests.workflow.helpers import register, start, states, step
from verification.stepping import Stepper

MARK = """SELECT pgrelay._mark_committed(run_id, pgrelay._to_micros(worker_started_at))
          FROM pgrelay.lease ORDER BY run_id LIMIT 1"""
ENDING = "UPDATE pgrelay.lease SET ending = '{}'"
THIRD_TIME = "UPDATE pgrelay.queue SET interruptions = 2 WHERE run_id > 0"

# What happens before the backends go, and the audit row's status.
ENDS = {
    "committed": ([MARK], "ok"),
    "committed as it timed out": ([MARK, ENDING.format("timeout")], "ok"),
    "committed as it was stopped": ([MARK, ENDING.format("stop")], "ok"),
    "stopped": ([ENDING.format("stop")], "cancelled"),
    "timed out": ([ENDING.format("timeout")], "error"),
    "lost": ([], "interrupted"),
    "lost for the third time": ([THIRD_TIME], "error"),
    "shut down for the third time": ([THIRD_TIME, ENDING.format("shutdown")], "interrupted"),
    "never started": ([ENDING.format("unstarted")], None),
}
each_end = pytest.mark.parametrize(("statements", "status"), ENDS.values(), ids=ENDS)

VIEWS_OF_A_JOB = [
    "SELECT state, next_run_at, last_run_at, last_status, run_count FROM pgrelay.jobs WHERE name = 'job'",
    "SELECT run_id, status FROM pgrelay.scheduled_job_runs('job')",
    "SELECT runid, status FROM cron.job_run_details",
    "SELECT * FROM pgrelay.running",
    "SELECT running FROM pgrelay.health() UNION ALL SELECT sum(running) FROM pgrelay.channels",
    "SELECT * FROM pgrelay._job_counts()",
    "SELECT pgrelay._find_jobs(NULL, 'running', NULL, 10)",
]
VIEWS_OF_AN_EVENT = [
    "SELECT id, state FROM pgrelay.events",
    "SELECT running, failed FROM pgrelay.channels WHERE name = 'orders'",
    "SELECT running, failed FROM pgrelay._channel_counts('{orders}', 10)",
    """SELECT pgrelay._find_events('orders', state, NULL, 10)
       FROM unnest('{waiting,running,failed,cancelled}'::text[]) AS state""",
]


@pytest.fixture
def with_cron(dsn, db):
    install(psycopg_client(dsn), ["cron"])


def shown(db, views):
    return {view: db.execute(view).fetchall() for view in views}


def run_and_die(db, connection, statements, take=claim):
    wait_for(lambda: take(connection))
    run_id = value(db, "SELECT run_id FROM pgrelay.lease")
    assert call(connection, "attach", run_id, connection.info.backend_pid)[0][0]
    for statement in statements:
        connection.execute(statement)
    disconnect(db, connection)


def recover(db):
    call(db, "claim", 0, 0)
    assert not column(db, "SELECT run_id FROM pgrelay.lease")


def test_a_run_that_committed_before_its_processor_died_is_ok_and_not_due(db, processor, with_cron):
    gate = Gate(db)
    job = due_job(db, payload=Gate.WAIT)
    make_due(db, job, "10 minutes")
    doomed = processor()
    gate.reached()
    pids = db.execute("SELECT claimer_pid, worker_pid FROM pgrelay.lease").fetchone()
    doomed.send_signal(signal.SIGSTOP)
    gate.open()
    wait_for(lambda: column(db, "SELECT run_id FROM pgrelay._commit_mark"))
    doomed.kill()
    wait_for(lambda: all(backend_is_gone(db, pid) for pid in pids))

    assert statuses(db, job) == []
    listed = "SELECT state, last_status, next_run_at > now() FROM pgrelay.jobs WHERE name = 'job'"
    assert db.execute(listed).fetchone() == ("scheduled", "ok", True)
    assert column(db, "SELECT status FROM pgrelay.scheduled_job_runs('job')") == ["ok"]
    assert column(db, "SELECT status FROM cron.job_run_details") == ["succeeded"]
    assert [kind for kind, *_ in summary(db)] == ["no_processor"]
    recover(db)
    assert statuses(db, job) == ["ok"]


@each_end
def test_a_job_shows_as_recovery_will_leave_it(db, connect, with_cron, statements, status):
    job = due_job(db)
    run_and_die(db, connect(), statements)
    before = shown(db, VIEWS_OF_A_JOB)
    recover(db)
    assert statuses(db, job) == [status] * bool(status)
    assert before == shown(db, VIEWS_OF_A_JOB)


@pytest.mark.parametrize("status", ["ok", "error"])
def test_a_result_that_waits_for_a_locked_row_is_shown(db, connect, with_cron, status):
    job = due_job(db)
    (run,) = claim(db)
    with (other := connect()).transaction():
        other.execute("SELECT FROM pgrelay.queue FOR UPDATE")
        assert finish(db, run, status)
        assert statuses(db, job) == []
        before = shown(db, VIEWS_OF_A_JOB)
    recover(db)
    assert (statuses(db, job), before) == ([status], shown(db, VIEWS_OF_A_JOB))


@each_end
def test_an_event_shows_as_recovery_will_leave_it(db, connect, statements, status, max_retries=0):
    call(db, "register_channel", "orders", "sql", "SELECT 1", max_retries=max_retries)
    event = notify(db, "orders", concurrency_key="k")
    run_and_die(db, connect(), statements)
    before = shown(db, VIEWS_OF_AN_EVENT)
    recover(db)
    assert statuses(db, event) == [status] * bool(status)
    assert before == shown(db, VIEWS_OF_AN_EVENT)


def test_an_event_with_a_retry_to_come_is_waiting(db, connect):
    test_an_event_shows_as_recovery_will_leave_it(db, connect, *ENDS["timed out"], max_retries=1)
    assert column(db, "SELECT state FROM pgrelay.events") == ["waiting"]


@pytest.mark.parametrize(
    ("end", "state"),
    [("committed", "ok"), ("timed out", "error"), ("stopped", "cancelled"), ("lost", "waiting")],
)
def test_a_step_shows_as_recovery_will_leave_it(db, connect, end, state):
    register(db, step("only"))
    run = start(db)
    run_and_die(db, connect(), ENDS[end][0], take=lambda connection: Stepper(connection).claim().runs)
    assert states(db, run) == state
    recover(db)
    assert states(db, run) == state
