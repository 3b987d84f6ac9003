"""The guarantees that can be shown by stepping connections through claim() and finish()."""

from datetime import timedelta

import pytest

from pg_relay.install import install_script, uninstall_script
from pg_relay_server.dispatch.protocol import Report, Result
from tests.jobs import (
    backend_is_gone,
    call,
    claim,
    disconnect,
    due_job,
    finish,
    history,
    listed,
    make_due,
    notices_of,
    poll,
    queue_row,
    schedule,
    statuses,
    value,
)
from tests.support import wait_for


def schedule_state(row):
    return row.run_at, row.run_count, row.first_run_at


def pretend_launched(db, ago):
    """Moves a lease, and its job's next occurrence, into the past."""
    db.execute("UPDATE pgrelay.lease SET launched_at = launched_at - %s::interval", [ago])
    db.execute("UPDATE pgrelay.queue SET run_at = run_at - %s::interval WHERE run_id IS NOT NULL", [ago])


def test_guarantee_1_advance_at_launch(db):
    job = due_job(db, spec="1 hour")
    (run,) = claim(db)
    launched = queue_row(db, job)
    assert (launched.run_count, launched.run_at) == (1, launched.first_run_at + timedelta(hours=1))
    finish(db, run)
    assert schedule_state(queue_row(db, job)) == schedule_state(launched)


def test_rolled_back_claim_leaves_the_job_due(db):
    job = due_job(db)
    before = queue_row(db, job)
    with db.transaction(force_rollback=True):
        claim(db)
        assert queue_row(db, job).run_at > before.run_at
    assert queue_row(db, job) == before
    assert len(claim(db)) == 1


def test_guarantee_2_crash_safety(db, connect):
    job = due_job(db)
    before = schedule_state(queue_row(db, job))
    claimer = connect()
    (lost,) = claim(claimer)
    disconnect(db, claimer)

    shown = listed(db)
    assert (shown.state, shown.next_run_at, shown.run_count, shown.first_run_at) == ("scheduled", *before)
    assert claim(db, limit=0) == []
    assert schedule_state(queue_row(db, job)) == before
    (again,) = claim(db)
    assert again.scheduled_for == lost.scheduled_for
    assert not finish(db, lost)
    assert finish(db, again)
    assert (statuses(db, job), queue_row(db, job).run_count) == (["interrupted", "ok"], 1)


def test_three_interruptions_in_a_row_are_an_error(db, connect):
    job = due_job(db)
    for _ in range(3):
        claimer = connect()
        assert len(claim(claimer)) == 1
        disconnect(db, claimer)
    assert claim(db) == []
    assert statuses(db, job) == ["interrupted", "interrupted", "error"]
    assert listed(db).next_run_at > value(db, "SELECT now()")


def test_guarantee_3_failure_never_stops_a_schedule(db):
    job = schedule(db)
    for _ in range(5):
        make_due(db, job)
        finish(db, *claim(db), "error", message="no")
    assert statuses(db, job) == ["error"] * 5
    assert (listed(db).state, listed(db).run_count) == ("scheduled", 5)


def test_guarantee_4_no_overlap(db, connect):
    job = due_job(db, max_retries=1)
    other = connect()
    call(db, "run_job_now", "job")
    with db.transaction():
        (first,) = claim(db)
        assert claim(other) == []
    make_due(db, job)
    assert claim(other) == []

    finish(db, first, "error")
    db.execute("UPDATE pgrelay.queue SET run_at = now()")
    for _ in range(3):
        (run,) = claim(other)
        assert claim(db) == []
        finish(other, run)
    assert sorted(row.cause for row in history(db, job)) == ["manual", "retry", "schedule", "schedule"]


def test_sql_still_executing_for_a_dead_claimer_blocks_the_job(db, connect):
    due_job(db)
    claimer, worker = connect(), connect()
    (run,) = claim(claimer)
    assert call(claimer, "attach", run.run_id, worker.info.backend_pid) == [(True,)]
    disconnect(db, claimer)
    assert (claim(db), listed(db).state) == ([], "running")
    disconnect(db, worker)
    assert len(claim(db)) == 1


def test_a_name_registered_again_waits_for_the_withdrawn_jobs_run(db):
    due_job(db)
    (old,) = claim(db)
    call(db, "unschedule_job", "job")
    new = due_job(db)
    assert claim(db) == []
    finish(db, old)
    assert [run.queue_id for run in claim(db)] == [new]


@pytest.mark.parametrize("spec", ["1 hour", "0 * * * *"])
def test_guarantee_5_missed_occurrences_are_skipped(db, spec):
    job = schedule(db, spec=spec, timezone="UTC")
    db.execute("UPDATE pgrelay.queue SET run_at = date_trunc('hour', now(), 'UTC') - interval '2160 hours'")
    finish(db, *claim(db))
    assert claim(db) == []
    (row,) = history(db, job)
    assert row.skipped_slots == (row.started_at - row.scheduled_for) // timedelta(hours=1) >= 2160


def test_an_overrun_moves_an_interval_job_to_a_whole_multiple_since_launch(db):
    job = due_job(db, spec="1 hour")
    (run,) = claim(db)
    pretend_launched(db, "150 minutes")
    finish(db, run)
    (row,) = history(db, job)
    assert (queue_row(db, job).run_at, row.skipped_slots) == (row.started_at + timedelta(hours=3), 2)


def test_a_paused_job_fires_once_when_resumed(db):
    job = schedule(db, spec="1 hour")
    call(db, "pause_job", "job")
    make_due(db, job, "3 days")
    assert claim(db) == []
    call(db, "resume_job", "job")
    finish(db, *claim(db))
    assert claim(db) == []


def test_guarantee_6_same_name_updates_in_place(db):
    job = due_job(db, spec="1 hour", timeout="1 minute", detached=True)
    finish(db, *claim(db))
    call(db, "pause_job", "job")
    before = listed(db)

    assert schedule(db, spec=" 1  HOUR ", payload="SELECT 2") == job
    after = listed(db)
    assert (after.payload, after.timeout, after.detached) == ("SELECT 2", None, False)
    assert (after.state, after.next_run_at, after.run_count) == ("paused", before.next_run_at, 1)
    assert statuses(db, job) == ["ok"]

    schedule(db, spec="2 hours")
    assert listed(db).next_run_at > before.next_run_at + timedelta(minutes=59)


def test_guarantee_7_withdrawn(db):
    job = due_job(db)
    call(db, "run_job_now", "job")
    assert call(db, "unschedule_job", "job") == [(job, "job", "unscheduled", None)]
    assert (claim(db), listed(db), statuses(db, job)) == ([], None, ["cancelled"])
    assert queue_row(db, job).resolved_at is not None
    assert schedule(db) != job
    assert call(db, "purge_queue", "0") == [(2,)]


def test_guarantee_7_expired(db):
    job = due_job(db, expire_at="2020-01-01")
    assert (claim(db), queue_row(db, job)) == ([], None)
    assert [run.status for run in call(db, "scheduled_job_runs", "job")] == ["expired"]


def test_guarantee_7_broken_spec(db):
    spec = value(db, "SELECT pgrelay.daily('04:30')::text")
    job, cron_job = due_job(db, spec=spec), schedule(db, "other")
    finish(db, *claim(db))
    db.execute(uninstall_script(["schedule"]))
    make_due(db, job)
    make_due(db, cron_job)

    assert [run.job_name for run in claim(db) + claim(db)] == ["other"]
    assert statuses(db, job) == ["ok", "error"]
    assert "pg_relay install" in history(db, job)[-1].hint
    assert (listed(db), call(db, "health")[0].failing_jobs) == (None, 1)
    assert [row.state for row in call(db, "list_scheduled_jobs", include_broken=True)] == [
        "broken",
        "running",
    ]

    db.execute(install_script(["schedule"]))
    assert due_job(db, spec=spec) == job
    assert len(claim(db)) == 1


@pytest.mark.parametrize("crash", [False, True])
def test_a_new_schedule_survives_the_run_that_was_in_progress(db, connect, crash):
    job = due_job(db, spec="1 second")
    claimer = connect()
    (run,) = claim(claimer)
    schedule(db, spec="1000 days")
    chosen = queue_row(db, job).run_at
    if crash:
        disconnect(db, claimer)
        claimer, (again,) = db, claim(db)
        assert again.scheduled_for == run.scheduled_for
        run = again
    finish(claimer, run)
    assert (queue_row(db, job).run_at, statuses(db, job)[-1], claim(db)) == (chosen, "ok", [])


@pytest.mark.parametrize("verb", ["pause_job", "unschedule_job"])
def test_pausing_or_withdrawing_survives_a_crash(db, connect, verb):
    job = due_job(db)
    claimer = connect()
    claim(claimer)
    call(db, verb, "job")
    disconnect(db, claimer)
    assert claim(db) == []
    assert "interrupted" in statuses(db, job)


def test_an_open_transaction_on_one_job_holds_up_no_other(db, connect):
    due_job(db, "held")
    call(db, "run_job_now", "held")
    due_job(db, "free")
    idle = connect(autocommit=False)
    call(idle, "resume_job", "held")
    assert [run.job_name for run in claim(db, limit=1)] == ["free"]


def test_a_lost_run_fires_again_although_the_outage_outlasted_its_timeout(db):
    job = due_job(db)
    (run,) = poll(db, workers=1).runs
    db.execute("UPDATE pgrelay.lease SET deadline_at = now()")
    answer = poll(db, workers=1, reports=[Report(run.run_id, Result("lost"))])
    assert statuses(db, job) == ["interrupted"]
    assert [again.scheduled_for for again in answer.runs] == [run.scheduled_for]


def test_a_worker_is_not_ended_while_it_may_be_running_another_job_of_its_chain(db, connect):
    due_job(db, "stopped"), due_job(db, "innocent")
    worker = connect("pgrelay")
    runs = {run.job_name: run for run in claim(db)}
    for run in runs.values():
        call(db, "attach", run.run_id, worker.info.backend_pid)
    call(db, "stop_job", "stopped")
    assert finish(worker, runs["innocent"])
    claim(db)
    wait_for(lambda: backend_is_gone(db, worker.info.backend_pid))


def test_a_run_that_has_ended_under_a_lock_cannot_be_stopped(db, connect):
    job = due_job(db)
    (run,) = claim(db)
    holder = connect(autocommit=False)
    said = notices_of(holder)
    call(holder, "resume_job", "job")
    assert finish(db, run)
    call(holder, "stop_job", "job")
    holder.commit()
    assert (claim(db), statuses(db, job)) == ([], ["ok"])
    assert [message for _, message, _ in said] == ['job "job" is not running']
