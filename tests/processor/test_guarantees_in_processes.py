"""The guarantees, with real Processors."""

import signal
from datetime import timedelta

import pytest

from pg_relay.install import uninstall_script
from tests.jobs import (
    Gate,
    backend_is_gone,
    call,
    column,
    due_job,
    history,
    listed,
    make_due,
    queue_row,
    results,
    schedule,
    statuses,
    value,
)
from tests.support import wait_for


def test_guarantee_2_kill_9_refires_once_the_old_sql_has_ended(db, processor, gate):
    # This SQL does not notice that its client has gone.
    job = due_job(db, payload=f"SET client_connection_check_interval = 0; {Gate.WAIT}; SELECT work('job', 0)")
    victim = processor()
    (old_backend,) = gate.reached()
    victim.kill()
    wait_for(lambda: call(db, "health")[0].processors == 0)

    assert processor("--once").wait() == 0
    assert (gate.waiting(), statuses(db, job), listed(db).state) == ([old_backend], [], "running")
    processor()
    gate.open()
    assert [row.status for row in results(db, job, 2)] == ["interrupted", "ok"]
    assert queue_row(db, job).run_count == 1


def test_a_killed_processors_sql_is_ended_by_the_server(db, processor, gate):
    due_job(db, payload=Gate.WAIT)
    victim = processor()
    (backend,) = gate.reached()
    victim.kill()
    wait_for(lambda: backend_is_gone(db, backend))


def test_guarantee_4_two_processors_never_overlap_a_job(db, processor):
    call(db, "register_channel", "work", "sql", "SELECT work($1, 0.03)")
    schedule(db, "inline", "10 ms", "SELECT work('inline', 0.03)")
    schedule(db, "detached", "10 ms", "SELECT work('detached', 0.03)", detached=True)
    schedule(db, "channel", "10 ms", "channel", channel="work")
    db.execute("SELECT pgrelay.run_job_now(name) FROM pgrelay.list_scheduled_jobs(), generate_series(1, 10)")
    processor(), processor()
    wait_for(lambda: call(db, "health")[0].processors == 2)
    db.execute("TRUNCATE seen")
    wait_for(
        lambda: value(db, "SELECT count(*) FROM (SELECT FROM seen GROUP BY what HAVING count(*) > 30) s") == 3
    )
    assert value(db, "SELECT max(running) FROM crowd") == 1


def test_guarantee_5_a_job_that_overruns_starts_on_whole_multiples(db, processor):
    job = due_job(db, spec="1 second", payload="SELECT pg_sleep(1.5)")
    processor()
    first, second = results(db, job, 2)[:2]
    # Two seconds, unless a loaded machine stretched the run past another slot.
    slots = (first.finished_at - first.started_at) // timedelta(seconds=1) + 1
    assert slots >= 2
    assert second.scheduled_for == first.started_at + timedelta(seconds=slots)


def test_guarantee_7_a_running_processor_notices_that_the_companion_is_gone(db, processor):
    job = due_job(
        db, spec=value(db, "SELECT pgrelay.fortnightly(to_char(now() - '2 days'::interval, 'dy'), 'noon')")
    )
    processor()
    results(db, job)
    db.execute(uninstall_script(["schedule"]))
    make_due(db, job)
    results(db, job, 2)
    results(db, due_job(db, "later"))
    assert statuses(db, job) == ["ok", "error"]


@pytest.mark.parametrize("detached", [False, True])
def test_guarantee_8_adhoc_sql_runs_as_psql_would(db, processor, detached):
    db.execute(
        "CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$ BEGIN PERFORM work('call', 0); COMMIT; END $$"
    )
    tags = {
        "CREATE INDEX CONCURRENTLY ON seen (what)": "CREATE INDEX",
        "VACUUM seen": "VACUUM",
        "CALL commits()": "CALL",
        "SELECT work('100%', 0); INSERT INTO seen VALUES ('$1');": "INSERT 0 1",
    }
    # One key, because VACUUM and CREATE INDEX CONCURRENTLY of one table can deadlock.
    jobs = {sql: due_job(db, sql, payload=sql, detached=detached, concurrency_key="seen") for sql in tags}
    assert processor("--once").wait() == 0
    for sql, job in jobs.items():
        assert [(row.status, row.command_tag) for row in history(db, job)] == [("ok", tags[sql])]
    assert value(db, "SELECT indisvalid FROM pg_index WHERE indrelid = 'seen'::regclass")
    assert sorted(column(db, "SELECT what FROM seen")) == ["$1", "100%", "call"]


def test_the_nightly_vacuum_really_runs(db, processor):
    db.execute("""CREATE SCHEMA myapp AUTHORIZATION pgrelay CREATE TABLE big_table (n integer);
                  INSERT INTO myapp.big_table SELECT generate_series(1, 100)""")
    db.execute("""SELECT pgrelay.schedule_job('nightly-vacuum', '0 3 * * *', 'VACUUM ANALYZE myapp.big_table',
                                              p_detached := true)""")
    db.execute("SELECT * FROM pgrelay.run_job_now('nightly-vacuum')")
    assert processor("--once").wait() == 0
    assert value(db, "SELECT reltuples FROM pg_class WHERE relname = 'big_table'") == 100


def test_guarantee_9_lanes(db, processor, gate):
    for number in range(3):
        due_job(db, f"detached {number}", payload=Gate.WAIT, detached=True)
    processor("--workers", 1)
    gate.reached(3)
    slow, quick = due_job(db, "slow", payload=Gate.WAIT, timeout="0.3 s"), due_job(db, "quick")
    (timed_out,) = results(db, slow)
    assert (timed_out.status, timed_out.sqlstate, timed_out.message) == (
        "error",
        "57014",
        "timed out after 0.3 s",
    )
    assert results(db, quick)[0].status == "ok"
    assert len(gate.waiting()) == 3


def test_guarantee_10_an_occurrence_is_launched_when_due_and_never_early(db, processor):
    """How late is a matter for the benchmark."""
    job = schedule(db, spec="* * * * * *", payload="SELECT work(current_setting('pgrelay.scheduled_for'), 0)")
    processor()
    rows = results(db, job, 3)
    assert all(row.scheduled_for.microsecond == 0 and row.started_at >= row.scheduled_for for row in rows)
    assert value(db, "SELECT bool_and(began >= what::timestamptz) FROM seen")


def test_a_job_can_unschedule_itself(db, processor):
    sql = "SELECT pgrelay.unschedule_job(current_setting('pgrelay.job_name'))"
    call(db, "register_channel", "chan", "sql", sql)
    jobs = [due_job(db, "adhoc", "1 ms", sql), due_job(db, "channel", "1 ms", channel="chan")]
    assert processor("--once").wait() == 0
    assert [statuses(db, job) for job in jobs] == [["cancelled", "ok"]] * 2


def test_a_long_inline_run_takes_one_worker(db, processor, gate):
    due_job(db, "long", payload=Gate.WAIT)
    processor("--workers", 2)
    gate.reached()
    assert results(db, due_job(db, "quick"))[0].status == "ok"


@pytest.mark.parametrize("odd", [Gate.WAIT, "SELECT pg_terminate_backend(pg_backend_pid())"])
def test_in_a_burst_a_slow_or_fatal_job_harms_none_of_those_behind_it(db, processor, gate, odd):
    with db.transaction():
        jobs = [
            due_job(db, str(n), payload=odd if n == 100 else f"SELECT work('{n}', 0)") for n in range(200)
        ]
    del jobs[100]
    processor("--workers", 2)
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'") == 199)
    assert column(db, "SELECT what::integer FROM seen ORDER BY 1") == [n for n in range(200) if n != 100]
    assert {(tuple(statuses(db, job)), queue_row(db, job).run_count) for job in jobs} == {(("ok",), 1)}


def test_sigterm_lets_the_run_finish_and_starts_no_other(db, processor, gate):
    job = due_job(db, payload=Gate.WAIT)
    process = processor()
    gate.reached()
    process.terminate()
    wait_for(lambda: "stopping" in process.log_text())
    later = due_job(db, "later")
    gate.open()
    assert (process.wait(), statuses(db, job), statuses(db, later)) == (0, ["ok"], [])


@pytest.mark.parametrize("flags", [(), ("--grace", 0.1)])
def test_a_second_signal_or_the_end_of_grace_leaves_the_run_due(db, processor, gate, flags):
    job = due_job(db, payload=Gate.WAIT)
    before = queue_row(db, job)
    process = processor(*flags)
    gate.reached()
    process.terminate()
    if not flags:
        wait_for(lambda: "stopping" in process.log_text())
        process.send_signal(signal.SIGINT)
    assert (process.wait(), statuses(db, job), gate.waiting()) == (0, ["interrupted"], [])
    after = queue_row(db, job)
    assert (after.run_at, after.run_count, after.interruptions) == (before.run_at, 0, 0)


def test_a_run_outlives_the_loss_of_the_control_connection(db, processor, gate):
    job = due_job(db, payload=Gate.WAIT, detached=True)
    processor()
    gate.reached()
    old = value(db, "SELECT claimer_pid FROM pgrelay.lease")
    db.execute("SELECT pg_terminate_backend(%s)", [old])
    wait_for(lambda: value(db, "SELECT claimer_pid FROM pgrelay.lease") != old)
    gate.open()
    assert [row.status for row in results(db, job)] == ["ok"]


def test_a_finish_waits_for_a_locked_job_without_stalling_the_processor(db, connect, processor, gate):
    job = due_job(db, payload=f"{Gate.WAIT}; SELECT work('held', 0)")
    processor("--workers", 1)
    gate.reached()
    idle = connect(autocommit=False)
    call(idle, "pause_job", "job")
    gate.open()
    results(db, due_job(db, "other"))
    idle.commit()
    assert ([row.status for row in results(db, job)], listed(db).state) == (["ok"], "paused")


@pytest.mark.parametrize("channel", [None, "chan"])
def test_a_result_outlasts_its_processor_and_an_open_transaction_on_the_job(
    db, connect, processor, gate, channel
):
    work = f"SELECT work('once', 0); {Gate.WAIT}; DO $$ BEGIN RAISE WARNING 'mind'; END $$"
    call(db, "register_channel", "chan", "sql", work)
    job = due_job(db, payload=work, channel=channel)
    process = processor()
    (worker,) = gate.reached()
    deploy = connect(autocommit=False)
    call(deploy, "resume_job", "job")
    gate.open()
    deploy.execute("ALTER TABLE seen ADD note text")
    assert process.stop() == 0
    assert (listed(db).state, listed(db).run_count) == ("scheduled", 1)
    unlocked_at = value(db, "SELECT clock_timestamp()")
    deploy.commit()

    assert processor("--once").wait() == 0
    (run,) = history(db, job)
    assert (run.status, run.message, run.backend_pid) == ("ok", "WARNING: mind", worker)
    assert run.finished_at < unlocked_at
    assert column(db, "SELECT what FROM seen") == ["once"]
