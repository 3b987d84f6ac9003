"""A member of pgrelay_worker may claim and finish the rows of its worker channels, and nothing else."""

import psycopg
import pytest

from pg_relay_server.dispatch.protocol import Sweep, Want
from tests.jobs import (
    backend_is_gone,
    call,
    claim,
    disconnect,
    due_job,
    finish,
    notify,
    poll,
    statuses,
    value,
)
from verification.stepping import Stepper


@pytest.fixture
def worker(db, login):
    worker = login("worker", "pgrelay_worker")
    call(db, "register_channel", "open", " Worker ", None)
    call(db, "register_channel", "mine", "worker", None, workers=[worker.info.user])
    call(db, "register_channel", "theirs", "worker", None, workers="{}")
    call(db, "register_channel", "sql", "sql", "SELECT 1", batch=False)
    return worker


def claimed(connection, channels):
    return call(connection, "claim", 10, channels=channels)


def poll_as(worker, channels="{open}", /, **said):
    """It has the same id as the Processor of tests.jobs.poll()."""
    return Stepper(worker, channels=channels).claim(recover=True, **said)


def test_each_claimer_gets_its_own_rows(db, worker, admin):
    events = {channel: notify(db, channel) for channel in ("open", "mine", "theirs", "sql")}
    job = due_job(db)
    assert claimed(worker, "{}") == []
    for claimer, channels, rows in [
        (admin, None, {job, events["sql"]}),
        (admin, "{sql}", {events["sql"]}),
        (admin, "{theirs,sql,sql}", {events["theirs"], events["sql"]}),
        (worker, "{mine}", {events["mine"]}),
        (worker, "{open,mine}", {events["open"], events["mine"]}),
    ]:
        with claimer.transaction(force_rollback=True):
            assert {run.queue_id for run in claimed(claimer, channels)} == rows
    assert {run.queue_id for run in poll(db, 10).runs} == {job, events["sql"]}

    (run,) = claimed(worker, "{mine}")
    assert finish(worker, run) and statuses(db, events["mine"]) == ["ok"]


@pytest.mark.parametrize(
    ("channels", "complaint"),
    [
        (None, "must name the channels"),
        ("{open,theirs}", 'may not work on channel "theirs"'),
        ("{sql}", 'of type "sql"'),
        ("{pg_relay.adhoc}", 'of type "adhoc"'),
        ("{Open}", 'Did you mean "open"'),
        ("{NULL}", "channel name is empty"),
    ],
)
def test_a_worker_is_refused_other_channels(worker, channels, complaint):
    with pytest.raises(psycopg.DatabaseError, match=complaint):
        claimed(worker, channels)


def test_a_workers_poll_gives_and_ends_only_its_own(db, worker, login):
    due_job(db), notify(db, "sql"), notify(db, "theirs")
    event, (processors,) = notify(db, "open"), poll(db, 1).runs
    every_line = poll(db, abilities=["sql", "worker:open", "worker:theirs"], sweep=Sweep()).swept.heads
    wants = [Want(head.line, head.action_type, 9) for head in every_line]
    answer = Stepper(worker, channels="{open,theirs,sql,pg_relay.adhoc}").tell(
        abilities=["adhoc", "sql", "worker:theirs"], wants=wants, sweep=Sweep(["sql", "theirs"])
    )
    (run,) = answer.runs
    assert (len(wants), list(answer.swept.heads)) == (3, [])
    assert run.queue_id == event

    run_ids = [processors.run_id, run.run_id]
    reports = [{"run_id": run_id, "result": {"status": "ok"}} for run_id in run_ids]
    poll_as(login("other", "pgrelay_worker"), reports=reports, running=run_ids)
    assert value(db, "SELECT count(*) FROM pgrelay.log") == 0
    poll_as(worker, reports=reports, running=run_ids)
    assert db.execute("SELECT queue_id FROM pgrelay.log").fetchall() == [(event,)]


def test_a_worker_cannot_finish_a_job_that_its_backend_executes(db, worker):
    due_job(db)
    (run,) = claim(db)
    assert call(db, "attach", run.run_id, worker.info.backend_pid) == [(True,)]
    assert not finish(worker, run)


def test_a_worker_cannot_have_another_roles_backend_ended(db, worker, connect):
    notify(db, "open")
    (run,), victim = poll_as(worker).runs, connect("pgrelay").info.backend_pid
    assert poll_as(worker, attachments=[{"run_id": run.run_id, "pid": victim}]).attached == []
    poll_as(worker, reports=[{"run_id": run.run_id, "result": {"status": "lost"}, "pid": victim}])
    assert not backend_is_gone(db, victim)


def test_a_workers_open_transaction_holds_up_no_other_recovery(db, worker, connect):
    job, crashing = due_job(db), connect()
    claim(crashing)
    disconnect(db, crashing)
    with worker.transaction():
        claimed(worker, "{open}"), poll_as(worker)
        assert [run.queue_id for run in claim(db)] == [job]


def test_what_a_worker_reports_cannot_fail_anybodys_claim(db, worker, connect):
    """A result whose row is locked is kept on the lease, for whoever claims next."""
    event, locker = notify(db, "open"), connect()
    (run,) = poll_as(worker).runs

    def report(**result):
        poll_as(worker, reports=[{"run_id": run.run_id, "result": result}])

    with locker.transaction():
        locker.execute("SELECT FROM pgrelay.queue FOR UPDATE")
        for result in {"status": "splendid"}, {"status": "postponed", "retry_after_seconds": 1e300}:
            with pytest.raises(psycopg.DatabaseError, match="cannot report"):
                report(**result)
        report(status="error", message={"\0": 1}, detail="\0", notices="not a list")
    assert (statuses(db, event), claim(db), statuses(db, event)) == ([], [], ["error"])


def test_a_workers_open_claim_holds_up_no_job_with_another_key(db, worker):
    db.execute(
        "SELECT pgrelay.notify('open', p_concurrency_key := 'k' || n) FROM generate_series(1, 2000) AS n"
    )
    for n in range(30):
        due_job(db, f"close {n}", concurrency_key=f"ledger {n}")
    with worker.transaction():
        assert len(call(worker, "claim", 2000, 0, "{open}")) == 2000
        assert len(claim(db, 30)) == 30
