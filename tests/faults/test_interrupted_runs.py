"""Interruptions that meet other changes."""

import pytest

from tests.support import wait_for


def one(db, sql):
    return db.execute(sql).fetchone()[0]


@pytest.mark.parametrize("recovered_first", [False, True])
def test_a_run_interrupted_around_a_reschedule_is_counted_once(db, connect, recovered_first):
    db.execute("SELECT pgrelay.schedule_job('job', '1 day', 'SELECT 1', p_start_at := now())")
    claimer = connect()
    assert claimer.execute("SELECT FROM pgrelay.claim()").fetchall()
    claimer.close()
    wait_for(lambda: one(db, "SELECT state FROM pgrelay.list_scheduled_jobs()") == "scheduled")
    if recovered_first:
        db.execute("SELECT pgrelay.claim(0, 0)")
    db.execute("SELECT pgrelay.schedule_job('job', '2 days', 'SELECT 1')")

    assert one(db, "SELECT pgrelay.finish(run_id) FROM pgrelay.claim()")
    job = db.execute("SELECT * FROM pgrelay.list_scheduled_jobs()").fetchone()
    assert (job.run_count, job.last_status) == (1, "ok")
    assert job.first_run_at is not None
