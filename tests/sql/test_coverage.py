"""The record of what a job has covered, and that no time is covered twice unasked."""

import psycopg
import pytest
from psycopg.types.range import Range

from tests.jobs import call, claim, column, finish, make_due, notices_of, schedule, value
from tests.sql.test_periods import HOUR, bounds, drain, hour, missed, pass_time, run_once  # noqa: F401
from tests.support import wait_for
from tests.workflow.helpers import register, step

# ruff: noqa: F811

HOURLY = {"spec": "@hourly", "timezone": "UTC"}


def hours(db, hour, which, name="job"):
    """One of the view's multiranges, in hours from the top of this one."""
    ranges = value(db, f"SELECT {which} FROM pgrelay.coverage WHERE name = %s", name)
    return in_hours(ranges, hour)


def in_hours(ranges, hour):
    return [tuple((edge - hour) / HOUR for edge in bounds(each)) for each in ranges]


def between(hour, start, end):
    return Range(hour + start * HOUR, hour + end * HOUR)


def job_with_gaps(db, *statuses, **options):
    job = schedule(db, catch_up=True, **HOURLY | options)
    pass_time(db, len(statuses))
    for status in statuses:
        run_once(db, status)
    return job


def test_a_gap_outlives_the_purge_and_a_manual_run_takes_the_oldest(db, hour):
    job_with_gaps(db, "ok", "error", "error", "ok", "error")
    call(db, "purge_log", "0")
    assert (hours(db, hour, "covered"), hours(db, hour, "gaps")) == (
        [(-5, -4), (-2, -1)],
        [(-4, -2), (-1, 0)],
    )
    asked = [(-5, -4), (-5, -3), (-6, -4), (-2, -1), (0, 1), (-3, -3)]
    answers = [call(db, "covered", "job", between(hour, *edges))[0][0] for edges in asked]
    assert answers == [True, False, False, True, False, True]

    assert call(db, "dismiss_gap", "job", between(hour, -3.5, -2)) == [(True,)]
    assert (hours(db, hour, "gaps"), hours(db, hour, "dismissed")) == ([(-4, -3.5), (-1, 0)], [(-3.5, -2)])
    for _ in range(3):
        call(db, "run_job_now", "job")
    first, second, third = drain(db)
    assert (in_hours([first, second], hour), third.isempty, missed(db)) == ([(-4, -3.5), (-1, 0)], True, [])
    assert hours(db, hour, "covered") == [(-5, -3.5), (-2, 0)]
    assert call(db, "covered", "job", between(hour, -5, 0)) == [(True,)]
    with pytest.raises(psycopg.errors.UndefinedObject):
        call(db, "covered", "jbo", between(hour, -5, 0))


def test_a_backfill_runs_only_what_is_not_covered_unless_it_is_asked_to(db, hour):
    job_with_gaps(db, "ok", "error", "ok")
    failed = value(db, "SELECT id FROM pgrelay.log WHERE status = 'error'")
    notices = notices_of(db)
    assert call(db, "backfill", "job", hour - 5 * HOUR, hour) == [(3,)]
    assert [message[:15] for _, message, _ in notices] == ["left out 2h00m "]
    assert (len(missed(db)), hours(db, hour, "gaps")) == (1, [])
    assert in_hours([run_once(db), run_once(db, "error")], hour) == [(-5, -4), (-4, -3)]
    assert hours(db, hour, "ARRAY[backfill, backfill_left]") == [(-5, -1), (-3, -1)]
    assert (in_hours(drain(db), hour), hours(db, hour, "gaps")) == ([(-2, -1)], [(-4, -3)])
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="another run has covered"):
        call(db, "retry", failed)

    assert call(db, "backfill", "job", hour - 5.5 * HOUR, hour - 2.5 * HOUR, exact=True) == [(2,)]
    assert (in_hours(drain(db), hour), hours(db, hour, "covered")) == ([(-5.5, -5), (-4, -3)], [(-5.5, 0)])
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="has covered all of the time"):
        call(db, "backfill", "job", hour - 5 * HOUR, hour)
    assert call(db, "backfill", "job", hour - 2 * HOUR, hour, again=True) == [(2,)]
    assert in_hours([run_once(db), run_once(db, "error")], hour) == [(-2, -1), (-1, 0)]
    assert (drain(db), hours(db, hour, "covered"), missed(db)) == ([], [(-5.5, 0)], [])


def test_a_backfill_takes_from_the_schedule_only_time_that_joins_on(db, hour):
    schedule(db, **HOURLY)
    pass_time(db, 4)
    run_once(db, "error")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="has yet to reach"):
        call(db, "backfill", "job", hour - HOUR, hour)
    call(db, "backfill", "job", hour - 4 * HOUR, hour - 2 * HOUR)
    assert in_hours(drain(db), hour) == [(-4, -3), (-3, -2)]
    pass_time(db, 1)
    assert (in_hours(drain(db), hour), hours(db, hour, "covered")) == ([(-3, 0)], [(-5, 0)])


def test_a_retry_takes_only_what_is_left_of_its_period(db, hour):
    job = job_with_gaps(db, "error", max_retries=1)
    assert (missed(db), call(db, "dismiss_gap", "job", "(,)")) == ([], [(False,)])
    call(db, "backfill", "job", hour - HOUR, hour - HOUR / 2, exact=True)
    assert in_hours(drain(db), hour) == [(-1, -0.5)]
    db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE job_id = %s", [job])
    assert in_hours(drain(db), hour) == [(-0.5, 0)]


@pytest.mark.parametrize("ending", ["unscheduled", "purged", "expired"])
def test_coverage_is_found_again_within_30_days(db, hour, ending):
    job = job_with_gaps(db, "error", "ok")
    if ending == "expired":
        db.execute("UPDATE pgrelay.queue SET expire_at = now(), run_at = now() WHERE id = %s", [job])
        assert claim(db) == []
    else:
        call(db, "unschedule_job", "job")
    if ending == "purged":
        assert call(db, "purge_queue", "0") == [(1,)]
    pass_time(db, 3)
    schedule(db, catch_up=True, **HOURLY)
    assert in_hours(drain(db), hour) == [(-3, -2), (-2, -1), (-1, 0)]
    assert (hours(db, hour, "covered"), hours(db, hour, "gaps")) == ([(-4, 0)], [(-5, -4)])
    db.execute(value(db, "SELECT hint FROM pgrelay.problems WHERE kind = 'missed'").partition("then run ")[2])
    assert in_hours([run_once(db, "error")], hour) == [(-5, -4)]

    call(db, "unschedule_job", "job")
    pass_time(db, 30 * 24 + 1)
    if ending != "unscheduled":
        call(db, "purge_queue", "0")
        call(db, "_tidy")
        assert column(db, "SELECT name FROM pgrelay._coverage UNION SELECT name FROM pgrelay._past_job") == []
    schedule(db, catch_up=True, **HOURLY)
    assert (drain(db), hours(db, hour, "covered + gaps")) == ([], [])


@pytest.mark.parametrize("status", ["ok", "error"])
def test_a_run_in_progress_keeps_its_period_when_its_name_is_registered_again(db, hour, status):
    schedule(db, payload="SELECT pgrelay.period()", **HOURLY)
    pass_time(db, 1)
    (run,) = claim(db)
    call(db, "unschedule_job", "job")
    schedule(db, payload="SELECT pgrelay.period()", **HOURLY)
    assert (missed(db), hours(db, hour, "covered")) == ([], [])
    finish(db, run, status)
    pass_time(db, 1)
    assert in_hours(drain(db), hour) == [(-1, 0)]
    assert hours(db, hour, "gaps") == ([] if status == "ok" else [(-2, -1)])


def test_coverage_starts_at_registration_whatever_the_spec_was_then(db, hour):
    schedule(db, "mistyped", catch_up=True)
    schedule(db, "by hand", "manual")
    schedule(db, "pruned", catch_up=True, **HOURLY)
    call(db, "unschedule_job", "pruned")
    pass_time(db, 3)
    for name in ("mistyped", "by hand", "pruned"):
        schedule(db, name, catch_up=True, **HOURLY)
    first = "SELECT job_name, pgrelay._first_period_at(j) FROM pgrelay.queue AS j WHERE resolution IS NULL"
    assert dict(db.execute(first).fetchall()) == {
        "mistyped": hour - 3 * HOUR,
        "by hand": hour,
        "pruned": hour - 3 * HOUR,
    }
    pass_time(db, 1)
    while runs := claim(db):
        for run in runs:
            finish(db, run)
    covered = [hours(db, hour, "covered", name) for name in ("mistyped", "by hand", "pruned")]
    assert covered == [[(-4, 0)], [(-1, 0)], [(-4, 0)]]


def test_a_past_start_is_not_caught_up_and_the_notice_says_how_to_run_it(db, hour):
    notices = notices_of(db)
    for _ in range(2):
        schedule(db, catch_up=True, start_at=hour - 2 * HOUR, **HOURLY)
    ((_, _, hint),) = notices
    db.execute(hint.partition("that: ")[2])
    assert in_hours(drain(db), hour) == [(-2, -1), (-1, 0)]


def test_which_jobs_use_periods(db, processor):
    db.execute(
        "CREATE FUNCTION load() RETURNS tstzrange LANGUAGE plpgsql AS 'BEGIN RETURN pgrelay.period(); END'"
    )
    call(db, "register_channel", "chan", "sql", "SELECT pgrelay.PERIOD()")
    schedule(db, "catches up", catch_up=True)
    schedule(db, "setting", payload="SELECT current_setting('pgrelay.period_to')")
    schedule(db, "channel", payload=None, channel="chan")
    schedule(db, "calls", payload="SELECT load()")
    schedule(db, "periodic", payload="SELECT 1 AS periodic")
    schedule(db, "read only", payload="SELECT load()", settings='{"default_transaction_read_only": "on"}')
    for name, sql in {"step": "SELECT\nperiod()", "step calls": "SELECT load()", "flow": "SELECT 1"}.items():
        db.execute(
            "SELECT pgrelay.schedule_workflow(%s, '1 year', ARRAY[pgrelay.step('a', %s)])", [name, sql]
        )
    using = "SELECT name FROM pgrelay.coverage WHERE uses_periods"
    by_text = {"catches up", "setting", "channel", "step"}
    assert set(column(db, using)) == by_text
    for name in ("calls", "periodic", "read only", "step calls", "flow"):
        call(db, "run_job_now", name)
    processor()
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.runs") >= 5)
    assert set(column(db, "SELECT status FROM pgrelay.runs")) == {"ok"}
    assert set(column(db, using)) == by_text | {"calls", "step calls"}


def test_a_job_whose_spec_ends_keeps_its_gaps_in_view(db):
    job = schedule(db, spec="FREQ=DAILY;BYHOUR=9", catch_up=True)
    ended_rule = "DTSTART:20200101T090000Z RRULE:FREQ=DAILY;COUNT=4"
    db.execute("UPDATE pgrelay.queue SET spec = %s, run_at = '2020-01-02 09:00Z'", [ended_rule])
    first, second, _ = (run_once(db, status) for status in ("error", "error", "ok"))
    call(db, "purge_log", "0")
    db.execute(
        "SET pgrelay.run_id = 1; SELECT pgrelay.purge_queue('0'); RESET pgrelay.run_id"
    )  # As a job would.
    db.execute(value(db, "SELECT hint FROM pgrelay.problems WHERE kind = 'missed'").partition("then run ")[2])
    assert (drain(db), len(missed(db))) == ([first], 1)
    assert (call(db, "dismiss_gap", "job", second), missed(db)) == ([(True,)], [])
    assert value(db, "SELECT resolution FROM pgrelay.queue WHERE id = %s", job) == "done"


def test_a_workflow_follows_the_same_rule(db, processor, hour):
    db.execute("CREATE TABLE open (); GRANT SELECT ON open TO pgrelay")
    steps = "ARRAY[pgrelay.step('a', 'SELECT 1 / count(*) FROM open')]"
    db.execute(f"""SELECT pgrelay.schedule_workflow(
        'job', '@hourly', {steps}, p_timezone := 'UTC', p_catch_up := true, p_max_runs := 3)""")
    pass_time(db, 2)

    def runs(count):
        ended = (
            "SELECT run_id, period FROM pgrelay.workflow_runs WHERE finished_at IS NOT NULL ORDER BY run_id"
        )
        return wait_for(lambda: len(rows := db.execute(ended).fetchall()) >= count and rows)

    processor()
    failed = runs(2)[0].run_id
    call(db, "pause_job", "job")
    db.execute("INSERT INTO open DEFAULT VALUES")
    db.execute("SELECT pgrelay.start_workflow('job') FROM generate_series(1, 3)")
    first, second, third = (run.period for run in runs(5)[2:])
    assert (in_hours([first, second], hour), third.isempty, missed(db)) == ([(-2, -1), (-1, 0)], True, [])
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="another run has covered"):
        call(db, "retry_workflow", failed)


def test_filling_a_workflows_gap_repeats_no_step_unasked(db, processor):
    db.execute("CREATE TABLE open (); CREATE TABLE added (p tstzrange); GRANT ALL ON open, added TO pgrelay")
    steps = (
        step("add", "INSERT INTO added SELECT pgrelay.period()"),
        step("b", "SELECT 1 / count(*) FROM open"),
    )
    options = {"name": "job", "spec": "1 hour", "catch_up": True}
    make_due(db, register(db, *steps, **options), "90 minutes")

    def added_once_idle(at_least):
        busy = "SELECT count(*) FROM pgrelay.queue WHERE workflow_id IS NOT NULL OR job_id IS NOT NULL"
        added = "SELECT p FROM added WHERE NOT isempty(p) ORDER BY p"
        wait_for(lambda: len(column(db, added)) >= at_least and not value(db, busy))
        return column(db, added)

    processor()
    first, second = added_once_idle(2)
    call(db, "unschedule_job", "job")
    call(db, "purge_log", "0")
    register(db, *steps, **options)
    notices = notices_of(db)
    call(db, "run_job_now", "job")
    assert added_once_idle(2) == [first, second]
    assert "would repeat the steps that succeeded" in notices[0][1]
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="no backfill can take part"):
        call(db, "backfill", "job", first.lower, first.upper - HOUR / 2, exact=True)

    # The resumed runs fail again before the backfill's own row has its turn.
    assert call(db, "backfill", "job", first.lower, second.upper, exact=True) == [(2,)]
    assert added_once_idle(2) == [first, second]
    call(db, "backfill", "job", second.lower, second.upper, exact=True, again=True)
    assert added_once_idle(3) == [first, second, second]
    db.execute("INSERT INTO open DEFAULT VALUES")
    assert call(db, "backfill", "job", first.lower - HOUR, second.upper, exact=True) == [(3,)]
    assert added_once_idle(4) == [Range(first.lower - HOUR, first.lower), first, second, second]
    assert (call(db, "covered", "job", Range(first.lower - HOUR, second.upper)), missed(db)) == (
        [(True,)],
        [],
    )
