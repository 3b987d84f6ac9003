"""What waits for a window or a freeze, and what does not."""

import json
from datetime import datetime, timedelta

import psycopg
import pytest

from tests.holds.support import HOUR, clock, held, problems, window
from tests.jobs import (
    YEARLY,
    call,
    claim,
    column,
    due_job,
    finish,
    history,
    listed,
    make_due,
    notices_of,
    results,
    schedule,
    value,
)
from tests.support import wait_for
from tests.workflow.helpers import ended, register, start, step


def alter(db, name, **changes):
    call(db, "alter_job", name, json.dumps(changes))


def run_all(db, status="ok"):
    names = []
    while runs := claim(db):
        names += [run.job_name for run in runs if finish(db, run, status)]
    return names


def test_only_a_manual_run_starts_outside_the_window_and_the_others_are_not_late(db):
    now = clock(db)
    closed, opened = window(now + 2 * HOUR, now + 3 * HOUR), window(now - HOUR, now + HOUR)
    options = {"timezone": "UTC", "concurrency_key": "shared"}
    job = due_job(db, "night", "1 day", window=opened, max_retries=1, max_lateness="1 hour", **options)
    assert run_all(db, "error") == ["night"]
    alter(db, "night", window=closed)
    call(db, "backfill", "night", now - 96 * HOUR, now - 72 * HOUR)
    db.execute("UPDATE pgrelay.queue SET run_at = %s WHERE %s IN (id, job_id)", [now - 5 * HOUR, job])
    due_job(db, "behind it", **options)

    assert run_all(db) == ["behind it"]
    assert [(row.cause, row.due_at, row.until, row.reason) for row in held(db)] == [
        (cause, now - 5 * HOUR, now + 2 * HOUR, f'its window "{closed}" is closed')
        for cause in ("backfill", "retry", "schedule")
    ]
    assert (listed(db, "night").next_run_at, problems(db)) == (now + 2 * HOUR, {})
    versions = column(db, "SELECT xmin::text FROM pgrelay.queue ORDER BY id")
    assert (claim(db), column(db, "SELECT xmin::text FROM pgrelay.queue ORDER BY id")) == ([], versions)
    call(db, "run_job_now", "night")
    assert run_all(db) == ["night"]

    alter(db, "night", window=opened)
    assert (held(db), problems(db)) == ([], {})
    assert run_all(db) == ["night"] * 3
    assert {(row.cause, row.status) for row in history(db, job)[2:]} == {
        (cause, "ok") for cause in ("backfill", "retry", "schedule")
    }
    assert now - 5 * HOUR in [row.scheduled_for for row in history(db, job)]


def test_held_work_starts_when_the_window_opens_and_can_read_its_end(db, processor):
    db.execute("CREATE TABLE seen (name text, ends timestamptz, at timestamptz); GRANT ALL ON seen TO PUBLIC")
    note = """INSERT INTO seen SELECT current_setting('pgrelay.job_name'),
              current_setting('pgrelay.window_ends_at')::timestamptz, clock_timestamp()"""
    now = clock(db)
    options = {"timezone": "UTC", "window": window(now + 2 * HOUR, now + 3 * HOUR)}
    job = schedule(db, "hourly", "1 hour", note, catch_up=True, **options)
    make_due(db, job, "150 minutes")
    # The first step of the scheduled run shuts the window on the second.
    shut = f"""SELECT pgrelay.alter_job('flow', '{json.dumps({"window": options["window"]})}')"""
    make_due(db, register(db, step("shut", shut), step("note", note), spec=YEARLY, timezone="UTC"))
    register(db, step("note", note), name="by hand", **options)
    processor()
    assert ended(db, start(db, "by hand")).status == "ok"
    wait_for(lambda: [(row.name, row.step) for row in held(db)] == [("flow", "note"), ("hourly", None)])
    assert db.execute("DELETE FROM seen RETURNING name, ends::text").fetchall() == [("by hand", "infinity")]

    opens = clock(db) + timedelta(seconds=2)
    for name in ("flow", "hourly"):
        alter(db, name, window=window(opens, opens + HOUR))
    wait_for(lambda: value(db, "SELECT count(*) = 4 FROM seen"))
    assert column(db, "SELECT DISTINCT ends FROM seen WHERE at >= %s", opens) == [opens + HOUR]
    assert value(db, "SELECT min(at) FROM seen") >= opens
    first, second, third = (row.scheduled_for for row in results(db, job, 3))
    assert second - first == third - second == HOUR


def test_a_frozen_job_goes_on_at_its_next_occurrence_even_if_the_freeze_is_dropped(db):
    now = clock(db)
    night = (now - 11 * HOUR).replace(second=0)
    job = schedule(db, "app-night", f"{night.minute} {night.hour} * * *", timezone="UTC")
    db.execute("UPDATE pgrelay.queue SET run_at = %s WHERE id = %s", [night, job])
    due_job(db, "other")
    call(db, "schedule_once", "app-once", now, "SELECT 1")
    call(db, "add_freeze", "release", f"[{now - 12 * HOUR},{now + 24 * HOUR})", "app-*")
    call(db, "add_freeze", "booked", f"[{now + 240 * HOUR},)")
    call(db, "run_job_now", "app-night")

    assert run_all(db) == ["other"]
    assert [(row.name, row.cause, row.until) for row in held(db)] == [
        ("app-night", "manual", now + 24 * HOUR),
        ("app-night", "schedule", night + 48 * HOUR),
        ("app-once", "schedule", now + 24 * HOUR),
    ]
    assert {row.reason for row in held(db)} == {'freeze "release" holds it'}
    assert (problems(db), list(problems(db, "paused"))) == ({}, ["release"])
    assert column(db, "SELECT state FROM pgrelay.freezes ORDER BY name") == ["booked", "in force"]

    call(db, "add_freeze", "release", f"[{now - 12 * HOUR},)", "app-*")
    assert (run_all(db), [row.until for row in held(db)]) == ([], [None] * 3)

    # As when another node drops it: only a Processor's round of upkeep finds the rows.
    db.execute("DELETE FROM pgrelay._freeze WHERE name = 'release'; SELECT pgrelay._tidy()")
    assert sorted(run_all(db)) == ["app-night", "app-once"]
    alter(db, "app-night", timeout="1 minute")
    assert (run_all(db), problems(db)) == ([], {})
    assert [(row.cause, row.due_at, row.until) for row in held(db)] == [
        ("schedule", night, night + 24 * HOUR)
    ]


def test_a_freeze_holds_a_workflow_and_its_steps_and_loses_no_period(db, processor):
    freeze = "SELECT pgrelay.add_freeze('stop', tstzrange(now(), NULL), 'flow')"
    first = step(
        "freeze", f"{freeze} WHERE NOT EXISTS (SELECT FROM pgrelay.workflow_runs WHERE status = 'ok')"
    )
    register(db, first, step("next"), spec="1 second", catch_up=True)
    processor()
    wait_for(lambda: [row.step for row in held(db) if row.step] == ["next"])
    assert value(db, "SELECT count(*) FROM pgrelay.workflow_runs WHERE finished_at IS NOT NULL") == 0
    call(db, "drop_freeze", "stop")
    done = "SELECT period FROM pgrelay.workflow_runs WHERE status = 'ok' ORDER BY period"
    periods = wait_for(lambda: len(found := column(db, done)) > 1 and found)
    assert periods[0].upper == periods[1].lower


def test_a_delay_moves_the_start_but_not_the_occurrence_or_the_period(db):
    at = (clock(db) - 3 * HOUR).replace(second=0)
    job = schedule(db, "late", f"{at.minute} {at.hour} * * *", timezone="UTC", delay="2 hours")
    assert listed(db, "late").next_run_at == at + 26 * HOUR
    alter(db, "late", delay="1 hour")
    assert listed(db, "late").next_run_at == at + 25 * HOUR
    db.execute("UPDATE pgrelay.queue SET run_at = run_at - interval '24 hours' WHERE id = %s", [job])
    (run,) = claim(db)
    assert (run.scheduled_for, value(db, "SELECT upper(pgrelay.period())")) == (at, at)
    assert listed(db, "late").next_run_at == at + 25 * HOUR


def test_bad_windows_and_freezes_are_refused_and_doubtful_ones_remarked_on(db):
    for attempt, cause in (
        (lambda: schedule(db, window="1-5"), 'invalid window "1-5": time "1" needs minutes'),
        (lambda: schedule(db, window="mon " * 60), "the limit is 200"),
        (lambda: schedule(db, delay="-1 hour"), "p_delay"),
        (lambda: call(db, "add_freeze", "f", "empty"), "holds no time"),
        (lambda: call(db, "add_freeze", "f", None), "holds no time"),
        (lambda: call(db, "add_freeze", "f", "[2090-01-01,)", " "), "p_jobs is empty"),
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            attempt()
    said = notices_of(db)
    call(db, "add_freeze", "Xmas", "[2090-12-24,2090-12-26]", "nightly,weekly")
    call(db, "add_freeze", "old", f"(,{datetime(2020, 1, 1)})")
    assert [message for _, message, _ in said] == [
        'freeze "Xmas" ends when 2090-12-26 begins',
        'p_jobs "nightly,weekly" matches no job yet',
        'freeze "old" is over already',
    ]
    with pytest.raises(psycopg.errors.UndefinedObject, match='Did you mean "Xmas"'):
        call(db, "drop_freeze", "xmas")


def test_a_run_that_ends_at_its_launch_leaves_the_delay_to_the_next(db):
    schedule(db, "late", "1 day", delay="1 hour")
    call(db, "run_job_now", "late")
    (run,) = claim(db)
    assert value(
        db, "SELECT upper(pgrelay.period()) + interval '1 hour' BETWEEN %s AND now()", run.scheduled_for
    )


def test_catching_up_on_a_closed_window_is_not_late_but_an_older_backlog_is(db):
    now = clock(db)
    closed = window(now + 2 * HOUR, now + 3 * HOUR)
    for name, behind in (("keeps up", "5 hours"), ("falls behind", "30 hours")):
        make_due(db, schedule(db, name, "1 hour", catch_up=True, timezone="UTC", window=closed), behind)
    assert claim(db) == []
    for name in ("keeps up", "falls behind"):
        alter(db, name, window=None)
    # As if the window had closed six hours ago, and opened ten minutes ago.
    db.execute("""UPDATE pgrelay.queue SET hold = hold || jsonb_build_object(
        'since_us', pgrelay._to_micros(now() - interval '6 hours'),
        'excused_us', pgrelay._to_micros(now() - interval '10 minutes'))""")
    assert sorted(problems(db)) == ["falls behind", "keeps up"]
    runs = claim(db)
    assert (len(runs), list(problems(db))) == (2, ["falls behind"])
    assert all(finish(db, run) for run in runs)
    assert list(problems(db)) == ["falls behind"]
