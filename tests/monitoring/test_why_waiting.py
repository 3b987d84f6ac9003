"""`problems` explains a wait by what keeps a claim from taking the row."""

import pytest

from tests.jobs import call, claim, disconnect, make_due, notify, schedule, value
from tests.monitoring.support import problems

pytestmark = pytest.mark.usefixtures("present")


def explained(db, subject):
    (row,) = [row for row in problems(db) if row.subject == subject and row.kind in ("backlog", "overdue")]
    return f"{row.message} {row.hint}"


@pytest.mark.parametrize(("limits", "key"), [({}, "k"), ({"max_concurrency": 5}, None)])
def test_a_claim_that_has_not_committed_is_named_by_its_pid(db, connect, limits, key):
    call(db, "register_channel", "orders", "sql", "SELECT 1", **limits)
    notify(db, "orders", concurrency_key=key)
    other = connect()
    with other.transaction(force_rollback=True):
        assert len(claim(other)) == 1
        make_due(db, notify(db, "orders", concurrency_key=key), "10 minutes")
        other.execute("SELECT pg_sleep(1)")  # A lock that is younger is no cause.
        assert claim(db) == []
        assert f"it waits for a claim by pid {other.info.backend_pid}" in explained(db, "orders")
    assert "no session is free" in explained(db, "orders")


def test_a_row_behind_an_older_one_of_its_key_is_told_what_holds_that_one(db):
    for channel in ("first", "second"):
        call(db, "register_channel", channel, "sql", "SELECT 1", max_concurrency=1)
    notify(db, "first")
    assert len(claim(db)) == 1
    make_due(db, notify(db, "first", concurrency_key="k"), "20 minutes")
    make_due(db, notify(db, "second", concurrency_key="k"), "10 minutes")
    assert claim(db) == []
    assert 'key goes first, and channel "first" is at its p_max_concurrency of 1' in explained(db, "second")
    call(db, "pause_channel", "first")
    assert "resume_channel('first')" in explained(db, "second")


def test_a_jobs_extra_runs_are_not_said_to_have_a_key(db):
    schedule(db)
    for at in ("10 minutes", "20 minutes"):
        call(db, "run_job_now", "job")
        make_due(db, value(db, "SELECT max(id) FROM pgrelay.queue"), at)
    second = value(db, "SELECT min(id) FROM pgrelay.queue WHERE job_id IS NOT NULL")
    assert call(db, "_why_waiting", second)[0].cause.startswith("an earlier run of its job goes first")
    (run,) = claim(db)
    said = explained(db, "pg_relay.adhoc")
    assert (f'it waits for run {run.run_id} of job "job"' in said, "key" in said) == (True, False)


def test_a_run_that_was_cut_short_is_late_from_when_it_was_first_due(db, connect):
    """After a crash its lease is kept for up to a minute, and each new launch moves the job on again."""
    make_due(db, schedule(db), "10 minutes")
    claimer = connect()
    assert len(claim(claimer)) == 1
    assert "overdue" not in [row.kind for row in problems(db)]
    disconnect(db, claimer)
    assert "is late by 10m" in explained(db, "job")
