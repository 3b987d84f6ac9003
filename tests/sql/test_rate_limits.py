"""At most p_rate_limit starts in any p_rate_period."""

import pytest

from tests.jobs import call, claim, due_job, finish, notify, value


@pytest.fixture
def db(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", rate_limit=5, rate_period="1 hour")
    db.execute("SELECT pgrelay.notify('chan') FROM generate_series(1, 30)")
    return db


def let_pass(db, time):
    db.execute("UPDATE pgrelay._recent_start SET started_at = started_at - %s::interval", [time])


def test_the_period_slides(db):
    started = [len(claim(db, 2))]
    for time in "40 min", "19 min", "2 min", "38 min", "2 min", "3 hours":
        let_pass(db, time)
        started.append(len(claim(db)))
    assert started == [2, 3, 0, 2, 0, 3, 5]
    assert (
        value(db, "SELECT count(*) FROM pgrelay._recent_start WHERE started_at > now() - '2 hours'::interval")
        == 1
    )


def test_jobs_keys_and_finished_runs_count_and_other_channels_go_on(db):
    due_job(db, channel="chan"), notify(db, "chan", concurrency_key="k")
    runs = claim(db)
    assert len(runs) == 5 and {"job", None} == {run.job_name for run in runs}
    for run in runs:
        finish(db, run)
    other = due_job(db, "other")
    assert [run.queue_id for run in claim(db)] == [other]


def test_a_claim_that_is_open_holds_the_channel_and_one_rolled_back_counts_nothing(db, connect):
    with db.transaction(force_rollback=True):
        assert len(claim(db, 1)) == 1
        assert claim(connect()) == []
    assert len(claim(db)) == 5


def test_a_processor_goes_on_when_the_limit_rises_and_not_before(db, processor):
    claim(db)
    let_pass(db, "59 min 58 s")
    rises_at = value(db, "SELECT started_at + interval '1 hour' FROM pgrelay._recent_start")
    assert processor("--once").wait() == 0
    started = db.execute("SELECT count(*), min(started_at) >= %s FROM pgrelay.log", [rises_at]).fetchone()
    assert started == (5, True)


def test_a_new_limit_applies_at_once(db):
    claim(db)
    call(db, "register_channel", "chan", "sql", "SELECT 1", rate_limit=7, rate_period="1 day")
    assert len(claim(db)) == 2
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    assert len(claim(db)) == 10
