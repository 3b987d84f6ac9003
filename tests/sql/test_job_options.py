"""Registering jobs, and the options that the claim acts on."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import psycopg
import pytest

from tests.jobs import (
    call,
    claim,
    disconnect,
    due_job,
    finish,
    history,
    listed,
    make_due,
    notices_of,
    queue_row,
    schedule,
    statuses,
    value,
)
from tests.support import wait_for


def test_bad_options_are_refused_and_change_nothing(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    schedule(db)
    before = listed(db)
    for options, sqlstate, words in [
        ({"spec": "0 25 * * *"}, "22023", "hour 25"),
        ({"spec": "0 0 30 2 *"}, "22023", "never matches a real date"),
        ({"spec": None}, "22023", "spec is NULL"),
        ({"name": " "}, "22023", "name is empty"),
        ({"name": "n" * 201}, "22023", "limit is 200"),
        ({"payload": None}, "22023", "nothing to run"),
        ({"payload": "x" * (2**20 + 1)}, "22023", "1 MiB"),
        ({"timezone": "Mars/Olympus"}, "22023", "Mars/Olympus"),
        ({"timeout": "13 hours"}, "22023", "12 hours"),
        ({"timeout": "0"}, "22023", "p_timeout"),
        ({"max_lateness": "-1 s"}, "22023", "p_max_lateness"),
        ({"max_retries": -1}, "22023", "p_max_retries"),
        ({"start_at": "infinity"}, "22023", "p_start_at"),
        ({"log": "some"}, "22023", "some"),
        ({"settings": json.dumps({f"app.s{n}": n for n in range(1001)})}, "22023", "limit of 1000"),
        ({"settings": "[1]"}, "22023", "not an object"),
        ({"settings": '{"wrok_mem": "1GB"}'}, "22023", "wrok_mem"),
        ({"settings": '{"work_mem": "256mb"}'}, "22023", "Valid units"),
        ({"settings": '{"timezone": "Mars/Olympus"}'}, "22023", "Mars/Olympus"),
        ({"settings": '{"shared_buffers": "1GB"}'}, "55P02", "restarting the server"),
        ({"settings": '{"ROLE": "postgres"}'}, "22023", "p_run_as"),
        ({"channel": "chan", "settings": "{}"}, "22023", "p_channel"),
        ({"channel": "CHAN"}, "42704", 'Did you mean "chan"'),
        ({"on_failure": "nowhere"}, "42704", "nowhere"),
        ({"run_as": "nobody"}, "42704", "nobody"),
        ({"run_as": "pg_monitor"}, "42501", "GRANT pg_monitor TO pgrelay"),
        ({"database": "nowhere"}, "3D000", "nowhere"),
    ]:
        with pytest.raises(psycopg.Error) as raised:
            schedule(db, **options)
        assert (raised.value.sqlstate, words in str(raised.value)) == (sqlstate, True), raised.value
        assert "Traceback" not in str(raised.value)
    assert call(db, "list_scheduled_jobs") == [before]


def test_checking_settings_leaves_the_session_as_it_was(db):
    settings = "SELECT array_agg(setting ORDER BY name) FROM pg_settings WHERE name !~ '^plpgsql'"
    before = value(db, settings)
    every = "SELECT jsonb_object_agg(name, setting) FROM pg_settings WHERE context = 'user'"
    changed = {"work_mem": "77MB", "TimeZone": "Japan", "statement_timeout": 1, "exit_on_error": True}
    with db.transaction():
        accepted = {name: text for name, text in value(db, every).items() if name != "client_encoding"}
        schedule(db, settings=json.dumps(accepted | changed))
        assert value(db, settings) == before


def test_a_job_that_would_expire_before_its_next_run_draws_a_warning(db):
    said = notices_of(db)
    for days, warnings in [(-1, 1), (1, 2), (3, 2)]:
        schedule(db, spec="2 days", expire_at=value(db, "SELECT now() + %s * interval '1 day'", days))
        assert ["will not run" in message for _, message, _ in said] == [True] * warnings


def test_white_space_of_any_kind_is_no_new_schedule(db):
    schedule(db, spec="1 day", timezone="Europe/Berlin")
    before = listed(db)
    schedule(db, spec="\u00a01\u202fDAY ", timezone=" Europe/Berlin\u00a0")
    assert (listed(db).next_run_at, listed(db).timezone) == (before.next_run_at, "Europe/Berlin")


def test_an_unknown_name_is_an_undefined_object(db):
    schedule(db, "Nightly")
    for verb in (
        "unschedule_job",
        "pause_job",
        "resume_job",
        "run_job_now",
        "stop_job",
        "scheduled_job_runs",
    ):
        with pytest.raises(psycopg.errors.UndefinedObject, match='Did you mean "Nightly"'):
            call(db, verb, "nightly ")


def test_the_jobs_zone_outranks_the_claimers(db):
    db.execute("SET TimeZone = 'Asia/Kathmandu'")
    zoned, plain = (
        due_job(db, "zoned", "0 12 * * *", timezone="asia/tokyo"),
        due_job(db, "plain", "0 12 * * *"),
    )
    claim(db)
    db.execute("SET TimeZone = 'UTC'")
    assert [f"{queue_row(db, job).run_at:%H:%M}" for job in (zoned, plain)] == ["03:00", "06:15"]
    assert listed(db, "zoned").timezone == "Asia/Tokyo"


def test_surprising_specs_are_remarked_on(db):
    seen = notices_of(db)
    schedule(db, spec="300")
    schedule(db, spec="0 0 */2 * 1")
    schedule(db, spec=value(db, "SELECT pgrelay.daily('4:30')::text"), timezone="Asia/Tokyo")
    assert [severity for severity, _, _ in seen] == ["NOTICE", "WARNING", "WARNING"]
    assert "+1" in seen[1][1] + seen[1][2]
    assert "in_zone" in seen[2][2]


@pytest.mark.parametrize(
    ("spec", "start", "first"),
    [
        ("90 minutes", "2100-01-01T00:07", "2100-01-01T00:07"),
        ("0 3 * * *", "2100-01-01T03:00", "2100-01-01T03:00"),
        ("0 3 * * *", "2100-01-01T03:01", "2100-01-02T03:00"),
    ],
)
def test_start_at_is_the_earliest_occurrence(db, spec, start, first):
    schedule(db, spec=spec, timezone="UTC")
    schedule(db, spec=spec, timezone="UTC", start_at=f"{start}+00")
    assert listed(db).next_run_at == datetime.fromisoformat(f"{first}+00:00")


def test_a_launch_past_max_lateness_is_skipped(db):
    job = schedule(db, spec="1 day", max_lateness="1 hour")
    make_due(db, job, "61 minutes")
    assert (claim(db), statuses(db, job), listed(db).run_count) == ([], ["skipped"], 0)
    assert listed(db).next_run_at > value(db, "SELECT now()")
    make_due(db, job, "50 minutes")
    assert len(claim(db)) == 1


def test_an_occurrence_that_is_in_time_runs_although_earlier_ones_are_skipped(db):
    recent = value(db, "SELECT date_trunc('minute', now() - interval '5 minutes') AT TIME ZONE 'UTC'")
    job = schedule(db, spec=f"{recent.minute} {recent.hour} * * *", timezone="UTC", max_lateness="1 hour")
    make_due(db, job, "2 days 1 hour")
    (run,) = claim(db) + claim(db)
    assert run.scheduled_for == recent.replace(tzinfo=timezone.utc)
    assert [(row.status, row.skipped_slots) for row in history(db, job)] == [("skipped", 2)]


def test_a_detached_job_does_not_take_its_channels_timeout(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", timeout="1 minute")
    due_job(db, "inline", channel="chan"), due_job(db, "detached", channel="chan", detached=True)
    assert {run.job_name: run.timeout for run in claim(db)} == {
        "inline": timedelta(minutes=1),
        "detached": None,
    }


@pytest.mark.parametrize("end", ["expire_at = now()", "spec = 'unreadable'"])
def test_on_failure_is_notified_when_a_retry_expires_or_the_spec_breaks(db, end):
    call(db, "register_channel", "alarm", "sql", "SELECT 1")
    call(db, "pause_channel", "alarm")
    job = due_job(db, max_retries=1, on_failure="alarm")
    finish(db, claim(db)[0], "error")
    db.execute(f"UPDATE pgrelay.queue SET {end} WHERE id = %s", [job])
    make_due(db, job if "spec" in end else value(db, "SELECT id FROM pgrelay.queue WHERE job_id = %s", job))
    assert claim(db) == []
    alert = json.loads(value(db, "SELECT string_agg(payload, '') FROM pgrelay.queue WHERE channel = 'alarm'"))
    assert (alert["job"], alert["run_id"]) == ("job", history(db, job)[-1].id)


def test_the_refire_after_a_crash_is_never_too_late(db, connect):
    due_job(db, max_lateness="1 hour")
    claimer = connect()
    claim(claimer)
    db.execute("UPDATE pgrelay.lease SET due_at = due_at - interval '1 day'")
    disconnect(db, claimer)
    assert len(claim(db)) == 1


def test_run_job_now_runs_a_paused_job_and_leaves_the_schedule_alone(db):
    job = schedule(db)
    (paused,) = call(db, "pause_job", "job")
    assert call(db, "run_job_now", "job") == [paused]
    (run,) = claim(db)
    assert [row.status for row in call(db, "scheduled_job_runs", "job")] == ["running"]
    finish(db, run)
    after = listed(db)
    assert (after.state, after.next_run_at, after.last_status) == ("paused", paused.next_run_at, "ok")
    assert [row.cause for row in history(db, job)] == ["manual"]


def test_on_failure_is_notified_once_retries_are_spent(db):
    call(db, "register_channel", "alerts", "sql", "SELECT 1")
    job = due_job(db, max_retries=2, on_failure="alerts")
    delays = []
    for _ in range(2):
        finish(db, *claim(db), "error")
        retry_id, retry_at = db.execute(
            "SELECT id, run_at FROM pgrelay.queue WHERE id <> %s", [job]
        ).fetchone()
        delays.append((retry_at - history(db, job)[-1].finished_at).total_seconds())
        make_due(db, retry_id)
    finish(db, *claim(db), "error", message="disk full")

    assert 10 <= delays[0] <= 12.5 and 20 <= delays[1] <= 25
    assert [row.attempt for row in history(db, job)] == [1, 2, 3]
    (alert,) = claim(db)
    assert {"job": "job", "message": "disk full", "attempts": 3}.items() <= json.loads(alert.payload).items()


def test_retries_pause_with_their_job(db):
    due_job(db, max_retries=1)
    (run,) = claim(db)
    call(db, "pause_job", "job")
    finish(db, run, "error")
    db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE job_id IS NOT NULL")
    assert claim(db) == []
    call(db, "resume_job", "job")
    assert [run.attempt for run in claim(db)] == [2]


def test_log_errors_keeps_only_what_went_wrong(db):
    job = schedule(db, log=" Errors")
    for status in ("ok", "error", "ok"):
        make_due(db, job)
        finish(db, *claim(db), status)
    assert (statuses(db, job), listed(db).last_status) == (["error"], "ok")


def test_schedule_once_runs_once_and_frees_its_name(db):
    ((job,),) = call(db, "schedule_once", "job", "2020-01-01", "SELECT 1", max_retries=1)
    finish(db, *claim(db), "error")
    assert listed(db).next_run_at > value(db, "SELECT now()")
    make_due(db, job)
    finish(db, *claim(db))
    assert (claim(db), listed(db), statuses(db, job)) == ([], None, ["error", "ok"])


def test_a_one_time_job_can_register_its_own_next_run(db):
    call(db, "schedule_once", "job", "2020-01-01", "SELECT 1")
    (run,) = claim(db)
    call(db, "schedule_once", "job", "2100-01-01 00:00+00", "SELECT 1")
    finish(db, run)
    assert listed(db).next_run_at == datetime.fromisoformat("2100-01-01T00:00+00:00")


def test_two_sessions_registering_one_name_make_one_job(db, connect):
    other = connect()
    with ThreadPoolExecutor() as pool:
        with db.transaction():
            first = schedule(db)
            second = pool.submit(schedule, other, payload="SELECT 2")
            wait_for(lambda: value(db, "SELECT pg_blocking_pids(%s)", other.info.backend_pid))
        assert second.result() == first
    assert listed(db).payload == "SELECT 2"


def test_timeouts_default_by_lane(db):
    due_job(db, "inline")
    due_job(db, "detached", detached=True)
    assert {run.job_name: run.timeout for run in claim(db)} == {
        "inline": timedelta(seconds=300),
        "detached": None,
    }


def test_a_claim_needs_read_committed(db):
    db.execute("SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(psycopg.Error, match="READ COMMITTED"):
        claim(db)
