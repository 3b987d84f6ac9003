"""p_requires: a run starts only once other jobs have covered its period."""

import json

import psycopg
import pytest

from tests.holds.support import HOUR, clock, held, look_again, problems, window
from tests.jobs import call, claim, finish, history, listed, make_due, schedule, value
from tests.support import wait_for
from tests.workflow.helpers import ended, register, start, step


def started(db, status="ok"):
    look_again(db)
    return sorted(run.job_name for run in claim(db) if finish(db, run, status))


def has_covered(db, name, start, end):
    db.execute("UPDATE pgrelay.queue SET period = ROW(%s, %s, false) WHERE job_name = %s", [start, end, name])


def test_a_run_waits_for_each_required_job_and_is_late_only_once_that_is(db):
    now = clock(db)
    load, young = schedule(db, "load", "1 hour"), schedule(db, "young", "1 day", start_at=now + 48 * HOUR)
    close = schedule(db, "close", "1 day", requires="{young,load}", catch_up=True)
    has_covered(db, "load", now - 100 * HOUR, now - 3 * HOUR)
    db.execute("UPDATE pgrelay.queue SET run_at = %s WHERE id = %s", [now - 2 * HOUR, close])

    def trouble():
        assert started(db) == []
        # A minute on, for a row that has just stopped waiting on purpose.
        db.execute("""UPDATE pgrelay.queue SET hold = hold || jsonb_build_object(
                          'late_us', (hold -> 'late_us')::bigint - 61000000) WHERE hold ? 'late_us'""")
        return (late := problems(db).get("close")) and late.message.partition('requires job "load", which ')[
            2
        ]

    assert trouble() is None
    assert held(db)[0].reason == 'it requires job "load", which has yet to cover its period'
    assert (held(db)[0].until, listed(db, "close").next_run_at) == (None, now - 2 * HOUR)
    call(db, "pause_job", "load")
    assert trouble() == "is paused."
    call(db, "resume_job", "load")
    call(db, "pause_channel", "pg_relay.adhoc")
    make_due(db, load, "2 hours")
    unmet = "SELECT trouble FROM pgrelay._unmet_requirement('{load}', tstzrange(%s, %s))"
    assert value(db, unmet, now - 5 * HOUR, now) == "is late"
    call(db, "resume_channel", "pg_relay.adhoc")
    assert (started(db, "error"), trouble()) == (["load"], "has failed.")

    call(db, "run_job_now", "load")
    assert started(db) + started(db) == ["load", "close"]
    assert (history(db, close)[0].scheduled_for, history(db, young), problems(db)) == (now - 2 * HOUR, [], {})

    call(db, "unschedule_job", "load")
    make_due(db, close)
    assert trouble() == "is no longer scheduled."


def test_a_manual_run_waits_too(db, processor):
    now = clock(db)
    schedule(db, "load", "1 year")
    has_covered(db, "load", now - 20000 * HOUR, now - HOUR)
    job = schedule(db, "close", "1 year", requires="{load}")
    register(db, *(step(name, after=[]) for name in "abcdefgh"), spec="1 year", requires="{load}", batch=True)
    call(db, "run_job_now", "close")
    run = start(db)
    processor()
    wait_for(lambda: [row.cause for row in held(db)] == ["manual"] + ["step"] * 8)
    with db.transaction(force_rollback=True):  # No batch would have taken the steps before a claim saw them.
        db.execute("UPDATE pgrelay.queue SET hold = NULL, run_at = now() WHERE channel = 'pg_relay.step'")
        batch = """SELECT t.ids, t.is_empty FROM pgrelay._due_lines('pg_relay.step') AS head,
                          pgrelay._lock_tasks(head.line, '-infinity', 0, now(), 10) AS t"""
        assert db.execute(batch).fetchall() == [(None, False)]
    call(db, "run_job_now", "load")
    assert (ended(db, run).status, wait_for(lambda: history(db, job))[0].status) == ("ok", "ok")
    periods = """SELECT pgrelay.covered('load', tstzrange(period_from, period_to))
                 FROM pgrelay.runs WHERE name = 'close'"""
    assert value(db, periods)


def test_a_job_uses_periods_while_it_is_required(db):
    uses = "SELECT pgrelay._uses_periods(j) FROM pgrelay.queue AS j WHERE job_name = 'load'"
    schedule(db, "load")
    assert not value(db, uses)
    schedule(db, "close", requires="{load}")
    assert value(db, uses)
    schedule(db, "close")
    assert not value(db, uses)


def test_what_could_never_be_met_is_refused(db):
    schedule(db, "nightly")
    schedule(db, "weekly", requires="{nightly}")
    schedule(db, "monthly", requires="{weekly}")
    schedule(db, "by hand", "manual")
    call(db, "schedule_once", "once", "2090-01-01", "SELECT 1")
    for name, required, cause in (
        ("nightly", ["monthly"], 'would wait for itself, by way of "monthly"'),
        ("nightly", ["nightly"], 'job "nightly" would wait for itself\n'),
        ("weekly", ["Nightly"], 'no such job\nHINT:  Did you mean "nightly"'),
        ("weekly", ["by hand"], "does not recur"),
        ("weekly", ["once"], "does not recur"),
        ("weekly", [None], "is empty"),
        ("weekly", ["nightly"] * 101, "limit of 100"),
        ("by hand", ["nightly"], "has no period"),
    ):
        with pytest.raises(psycopg.Error, match=cause):
            call(db, "alter_job", name, json.dumps({"requires": required}))


def test_a_job_can_be_altered_after_one_that_it_requires_was_withdrawn(db):
    schedule(db, "load")
    schedule(db, "close", requires="{load}")
    call(db, "unschedule_job", "load")
    call(db, "alter_job", "close", '{"spec": "2 days"}')
    assert db.execute("SELECT spec, requires FROM pgrelay.jobs").fetchall() == [("2 days", ["load"])]
    for changes, cause in (({"requires": ["load"]}, "no such job"), ({"spec": "manual"}, "has no period")):
        with pytest.raises(psycopg.Error, match=cause):
            call(db, "alter_job", "close", json.dumps(changes))


def test_a_freeze_that_passes_during_the_wait_does_not_put_the_run_off(db):
    now = clock(db)
    schedule(db, "load", "1 year")
    has_covered(db, "load", now - 20000 * HOUR, now - 3 * HOUR)
    make_due(db, schedule(db, "close", "30 days", requires="{load}"), "1 hour")
    assert started(db) == []
    call(db, "add_freeze", "short", f"[{now},)")
    assert started(db) == []
    call(db, "drop_freeze", "short")
    call(db, "run_job_now", "load")
    assert started(db) + started(db) == ["load", "close"]


def test_a_period_that_gets_ready_outside_the_window_runs_when_that_opens(db):
    """By then the period has grown. Waiting for all of it would end outside the window again, every day."""
    now = clock(db)
    schedule(db, "load", "1 year")
    has_covered(db, "load", now - 20000 * HOUR, now - 3 * HOUR)
    opened, closed = window(now - HOUR, now + HOUR), window(now + 2 * HOUR, now + 3 * HOUR)
    make_due(db, schedule(db, "close", "1 day", requires="{load}", window=opened, timezone="UTC"))

    def pass_into(times):
        change = "UPDATE pgrelay.queue SET options = options || %s WHERE job_name = 'close'"
        db.execute(change, [json.dumps({"window": times})])

    assert started(db) == []
    pass_into(closed)
    call(db, "run_job_now", "load")
    assert (started(db), started(db), started(db)) == (["load"], [], [])
    assert held(db)[0].until == now + 2 * HOUR
    pass_into(opened)
    assert started(db) == ["close"]
