"""Timeouts and stop_job() at their edges, and what --once waits for."""

from datetime import timedelta

import pytest

from tests.jobs import Gate, call, disconnect, due_job, history, notify, results, statuses, value
from tests.support import wait_for


def test_a_channels_longer_timeout_applies_to_its_very_next_event(db, processor):
    action = "SELECT pg_sleep($1::float8)"
    call(db, "register_channel", "chan", "sql", action, timeout="0.1 s")
    processor()
    results(db, notify(db, "chan", "0"))
    call(db, "register_channel", "chan", "sql", action, timeout="1 hour")
    assert [(row.status, row.message) for row in results(db, notify(db, "chan", "1"))] == [("ok", None)]


def test_the_server_limits_a_batch_in_case_its_processor_freezes(db, connect):
    call(db, "register_channel", "chan", "sql", "SELECT pg_sleep(60)", timeout="2 s")
    event = notify(db, "chan")
    connect(user="pgrelay").execute(
        "SELECT pgrelay._limit_batch('chan'); SELECT pgrelay._run_batch('chan', 1)"
    )
    assert [row.message for row in history(db, event)] == ["timed out after 2 s"]


def test_a_timeout_that_is_shorter_than_a_login_is_audited(db, processor):
    processor()
    results(db, due_job(db, "warm-up"))
    job = due_job(db, payload="SELECT pg_sleep(60)", timeout="1 ms", run_as="pgrelay", login=True)
    # Each launch takes the next id, so this shows that there was only one.
    assert [(row.id, row.status, row.sqlstate) for row in results(db, job)] == [(job + 1, "error", "57014")]


def test_stop_job_does_not_wait_for_a_run_that_has_locked_its_own_job(db, processor, gate):
    job = due_job(db, payload=f"SELECT pgrelay.pause_job('job'); {Gate.WAIT}")
    processor()
    gate.reached()
    db.execute("SET lock_timeout = '5s'")
    assert call(db, "stop_job", "job")[0].job_id == job
    assert [row.status for row in results(db, job)] == ["cancelled"]


def test_a_timeout_ends_a_run_that_has_locked_its_own_lease(db, processor, gate):
    job = due_job(db, payload=f"SELECT pgrelay.stop_job('job'); {Gate.WAIT}", timeout="3 s")
    processor()
    first = results(db, job)[0]
    assert first.status in ("interrupted", "error")
    assert first.finished_at - first.started_at >= timedelta(seconds=3)
    assert first.backend_pid not in gate.waiting()


def test_once_waits_for_a_dead_processors_sql_and_then_fires_the_run(db, connect, processor):
    job = due_job(db)
    claimer, worker = connect(user="pgrelay"), connect(user="pgrelay")
    (run,) = call(claimer, "claim")
    call(claimer, "attach", run.run_id, worker.info.backend_pid)
    disconnect(db, claimer)
    once = processor("--once")
    wait_for(lambda: db.execute("SELECT orphaned_at FROM pgrelay.lease").fetchone()[0])
    worker.close()
    assert once.wait() == 0
    assert statuses(db, job) == ["interrupted", "ok"]


def test_once_looks_at_a_result_that_a_channel_job_left_on_its_lease(db, connect, processor, gate):
    call(db, "register_channel", "chan", "sql", f"SELECT FROM seen; {Gate.WAIT}")
    job = due_job(db, channel="chan")
    once = processor("--once")
    gate.reached()
    holder = connect(autocommit=False)
    call(holder, "resume_job", "job")
    gate.open()
    # This is granted as the action commits, and then holds the job for well under what --once waits.
    holder.execute("LOCK TABLE seen; SELECT pg_sleep(0.2); COMMIT")
    assert (once.wait(), statuses(db, job)) == (0, ["ok"])


def test_a_run_that_is_stopped_while_it_waits_behind_others_never_starts(db, processor):
    stop = "SET pgrelay.wake = on; SELECT pgrelay.stop_job('last')"
    payloads = ["SELECT 1"] * 5 + [stop] + ["SELECT pg_sleep(0.01)"] * 20

    def stopped_behind_others():
        """On a busy machine nothing may be prefetched. Then there was no run to stop, and it tries again."""
        db.execute("TRUNCATE seen")
        with db.transaction():
            for n, payload in enumerate(payloads):
                due_job(db, str(n), payload=payload)
            last = due_job(db, "last", payload="INSERT INTO seen VALUES ('last')")
        assert processor("--once", "--workers", 1).wait() == 0
        ran = value(db, "SELECT count(*) FROM seen")
        assert statuses(db, last)[-1] == ("ok" if ran else "cancelled")
        launch = "SELECT max(started_at) FROM pgrelay.log WHERE job_name = %s"
        assert not ran or value(db, launch, "last") > value(db, launch, "5")
        return not ran

    wait_for(stopped_behind_others)


@pytest.mark.parametrize("channel", [None, "chan"])
def test_a_run_that_times_out_on_a_lock_keeps_its_notices_context_and_blocker(db, processor, gate, channel):
    db.execute("""CREATE FUNCTION close_books() RETURNS void LANGUAGE plpgsql AS $$
                  BEGIN RAISE NOTICE 'half done'; PERFORM pg_advisory_xact_lock_shared(42); END $$""")
    call(db, "register_channel", "chan", "sql", "SELECT close_books()")
    processor()
    results(db, due_job(db, "warm-up"))
    (row,) = results(db, due_job(db, payload="SELECT close_books()", channel=channel, timeout="1.5 s"))
    assert (row.message, row.notices) == ("timed out after 1.5 s", ["NOTICE: half done"])
    assert "close_books() line 2" in row.context
    assert f'a lock held by pid {db.info.backend_pid} (role "{db.info.user}"' in row.detail
    assert "p_timeout" not in row.hint


def test_a_run_that_is_stopped_keeps_its_notices(db, processor, gate):
    job = due_job(db, payload=f"DO $$ BEGIN RAISE NOTICE 'half done'; END $$; {Gate.WAIT}")
    processor()
    gate.reached()
    call(db, "stop_job", "job")
    assert [(row.status, row.notices) for row in results(db, job)] == [("cancelled", ["NOTICE: half done"])]
