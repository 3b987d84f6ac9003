"""The views problems, running and job_changes, with no Processor."""

import json
import re
from datetime import timedelta

import psycopg
import pytest

from pg_relay.client.wording import duration
from tests.jobs import call, claim, column, disconnect, due_job, finish, make_due, notify, schedule, value
from tests.monitoring.support import age_leases, age_log, problems, run_by_hand, summary
from verification.backlogs import copy_row


def changes(db):
    return db.execute("SELECT * FROM pgrelay.job_changes ORDER BY changed_at").fetchall()


def test_health_is_false_exactly_when_a_row_is_a_problem(db, connect, present):
    def healthy():
        return call(db, "health")[0].healthy

    assert (summary(db), healthy()) == ([], True)
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    notify(db, "mail")
    call(db, "pause_channel", "mail")
    assert (summary(db), healthy()) == ([("paused", "mail", "warning")], True)
    schedule(db, "close")
    run_by_hand(db, "close", "error")
    assert (summary(db)[0], healthy()) == (("failing", "close", "problem"), False)
    run_by_hand(db, "close")
    disconnect(db, present)
    assert (summary(db)[0], healthy()) == (("no_processor", db.info.dbname, "problem"), False)


def test_a_user_sees_its_own_rows_and_a_monitor_no_message_or_sql(db, login, present):
    alice, bob, monitor = login("pgrelay_user"), login("pgrelay_user"), login("pgrelay_monitor")
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    schedule(alice, "hers", payload="SELECT 'secret'", concurrency_key="secret")
    run_by_hand(db, "hers", "error", message="secret", sqlstate="P0001")
    for sender in (alice, db, db):
        notify(sender, "mail", "secret")
        finish(db, claim(db)[0], "error", message="secret")
    call(alice, "run_job_now", "hers")
    claim(db)

    def seen(reader):
        views = ("problems", "running", "job_changes")
        return [reader.execute(f"SELECT * FROM pgrelay.{view}").fetchall() for view in views]

    assert seen(bob) == [[], [], []]
    assert [len(rows) for rows in seen(alice)] == [len(rows) for rows in seen(monitor)] == [2, 1, 3]
    assert "secret" not in repr(seen(monitor)) and "P0001" in problems(monitor)[0].message
    assert all("secret" in row.message for row in problems(alice) + problems(db))
    assert [problems(reader)[1].message[:7] for reader in (alice, db)] == ["1 event", "3 event"]


def test_a_spell_of_failures_has_one_start_and_outlasts_an_interruption(db, connect, present):
    schedule(db, "close")
    run_by_hand(db, "close", "error", message="first")
    (first,) = problems(db)
    last_run = run_by_hand(db, "close", "error", message="second")
    call(db, "run_job_now", "close")
    claim(dying := connect())
    disconnect(db, dying)
    claim(db, 0)
    assert value(db, "SELECT last_status FROM pgrelay.jobs") == "interrupted"
    (still,) = problems(db)
    assert (still.since, "second" in still.message, f"retry({last_run})" in still.hint) == (
        first.since,
        True,
        True,
    )


def test_a_skipped_occurrence_is_no_recovery(db, present):
    job = schedule(db, "close", max_lateness="1 minute")
    run_by_hand(db, "close", "error", message="the ledger is locked")
    make_due(db, job, "1 hour")
    assert claim(db) == []
    assert summary(db) == [("failing", "close", "problem"), ("missed", "close", "problem")]
    assert "the ledger is locked" in problems(db)[0].message


@pytest.mark.parametrize("catch_up", [False, True])
def test_a_failure_with_an_automatic_retry_waiting_is_a_warning_for_five_minutes(db, present, catch_up):
    def severities():
        return {severity for _, _, severity in summary(db)}

    due_job(db, "close", "1 hour", max_retries=5, catch_up=catch_up)
    finish(db, claim(db)[0], "error")
    assert summary(db) == [("failing", "close", "warning")]  # A period whose retry waits is no gap.
    earlier = "- interval '5 minutes'"
    db.execute(f"UPDATE pgrelay.queue SET failing_since = failing_since {earlier}")
    db.execute(f"UPDATE pgrelay.queue SET scheduled_for = scheduled_for {earlier}")
    assert severities() == {"problem"}


def test_neither_a_retry_by_hand_nor_a_later_runs_makes_a_problem_a_warning_again(db, present):
    schedule(db, "close", max_retries=1)
    run_by_hand(db, "close", "error")
    db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE attempt = 2")
    finish(db, last := claim(db)[0], "error")
    run_by_hand(db, "close", "error")
    call(db, "retry", last.run_id)
    assert summary(db) == [("failing", "close", "problem")]


def test_a_failed_period_outlasts_the_logs_purge_until_it_is_retried_or_dismissed(db, present):
    job = schedule(db, "close", "1 hour", catch_up=True)
    make_due(db, job, "130 minutes")
    runs = []
    for status in ("error", "error", "ok"):
        runs += claim(db)
        finish(db, runs[-1], status)
    call(db, "purge_log", "0")
    (row,) = problems(db)
    assert (row.kind, row.severity, row.message[:9]) == ("missed", "problem", "2 periods")
    db.execute("SELECT " + re.search(r"pgrelay.dismiss_gap\(.*'\)", row.hint)[0])
    assert f"retry({runs[1].run_id})" in problems(db)[0].hint
    call(db, "retry", runs[1].run_id)
    finish(db, claim(db)[0])
    assert (summary(db), call(db, "dismiss_gap", "close", "(,)")) == ([], [(False,)])


def test_a_job_that_keeps_no_successes_keeps_the_cause_of_its_failure_through_a_purge(db, connect, present):
    schedule(db, "close", log="errors")
    run_by_hand(db, "close", "error", message="the ledger is locked")
    call(db, "run_job_now", "close")
    claim(dying := connect())
    disconnect(db, dying)
    claim(db, 0)
    call(db, "purge_log", "0")
    assert "the ledger is locked" in problems(db)[0].message


def test_a_channel_is_failing_only_if_no_attempt_has_succeeded_for_five_minutes(db, login, present):
    alice, bob = login("pgrelay_user"), login("pgrelay_user")
    call(db, "register_channel", "hook", "sql", "SELECT 1", max_retries=9, retry_delay="1 hour")
    notify(alice, "hook")
    finish(db, claim(db)[0], "error", message="refused")
    age_log(db, "290 s")
    assert summary(db) == []
    age_log(db, "10 s")
    assert summary(db) == summary(alice) == [("failing", "hook", "problem")]
    assert (summary(bob), call(db, "health")[0].failing_jobs) == ([], 0)
    notify(db, "hook")
    finish(db, claim(db)[0])
    assert summary(db) == []


@pytest.mark.parametrize(
    "options", [{"timeout": "1 hour"}, {"rate_limit": 1, "rate_period": "1 hour"}], ids=str
)
def test_a_wait_that_a_channels_settings_allow_is_no_stall(db, present, options):
    call(db, "register_channel", "slow", "sql", "SELECT 1", max_concurrency=1)
    notify(db, "slow")
    call(db, "register_channel", "slow", "sql", "SELECT 1", max_concurrency=1, **options)
    claim(db)
    age_leases(db, "2 minutes")
    make_due(db, notify(db, "slow"), "2 minutes")
    assert summary(db) == []
    call(db, "register_channel", "slow", "sql", "SELECT 1", max_concurrency=1)
    assert summary(db) == [("backlog", "slow", "problem")]


def test_jobs_are_counted_by_the_states_that_the_view_gives(db, connect):
    for name in ("idle", "idle too", "paused", "running", "paused while running", "broken", "dead"):
        schedule(db, name)
    call(db, "run_job_now", "dead")
    claim(dying := connect())
    db.execute("UPDATE pgrelay.queue SET spec = '0 25 * * *', run_at = now() WHERE job_name = 'broken'")
    db.execute("SELECT pgrelay.run_job_now(name) FROM pgrelay.jobs WHERE name LIKE '%running'")
    claim(db)
    db.execute("SELECT pgrelay.pause_job(name) FROM pgrelay.jobs WHERE name LIKE 'paused%'")
    disconnect(db, dying)
    listed = dict(db.execute("SELECT state, count(*) FROM pgrelay.jobs GROUP BY 1").fetchall())
    assert dict(call(db, "_job_counts")) == listed == {"scheduled": 3, "paused": 1, "running": 2, "broken": 1}


def test_a_skipped_one_off_job_can_be_dismissed(db, present):
    job = call(db, "schedule_once", "migrate", "now", "SELECT 1", max_lateness="1 minute")[0][0]
    make_due(db, job, "1 hour")
    assert claim(db) == []
    assert [f"cancel({job})" in row.hint for row in problems(db)] == [True]
    assert (value(db, "SELECT pgrelay.cancel(%s)", job), summary(db)) == (True, [])


@pytest.mark.parametrize(
    ("spec", "options", "usual", "fine_for", "slow_at"),
    [
        ("1 year", {}, "1 s", "50 s", "70 s"),
        ("1 year", {}, "2 h", "9 h", "11 h"),
        ("1 year", {}, None, "59 min", "61 min"),
        ("manual", {}, None, "59 min", "61 min"),
        ("5 minutes", {}, None, "14 min", "16 min"),
        ("1 year", {"slow_after": "20 s"}, "2 h", "10 s", "30 s"),
    ],
)
def test_when_a_run_is_slow(db, present, spec, options, usual, fine_for, slow_at):
    job = schedule(db, "close", spec, detached=True, **options)
    for took in [usual, usual, "100 h"] if usual else []:
        run_id = run_by_hand(db, "close")
        db.execute(
            "UPDATE pgrelay.log SET started_at = finished_at - %s::interval WHERE id = %s", [took, run_id]
        )
    call(db, "run_job_now", "close")
    claim(db)
    age_leases(db, fine_for)
    assert summary(db) == []
    assert value(db, "SELECT usual IS NOT DISTINCT FROM %s::interval FROM pgrelay.running", usual)
    age_leases(db, value(db, "SELECT %s::interval - %s::interval", slow_at, fine_for))
    assert summary(db) == [("slow", "close", "problem" if options else "warning")]
    if spec != "manual":
        make_due(db, job, "2 minutes")
        assert summary(db) == [("slow", "close", "problem")]


def test_a_duration_is_spelt_as_the_commands_spell_it(db):
    seconds = [0, 0.003, 0.9996, 4.24, 9.96, 59.4, 59.6, 307, 3599.6, 7380, 86399.6, 183600]
    query = "SELECT pgrelay._spell_duration(make_interval(secs => unnest(%s::float8[])))"
    assert column(db, query, [float(each) for each in seconds]) == [duration(each) for each in seconds]


def test_every_late_job_has_a_row_and_the_latest_have_their_cause(db, present):
    first = schedule(db, "first")
    late = "now() - i * interval '1 minute'"
    copy_row(db, "pgrelay.queue", f"id = {first}", range(2, 152), job_name="'job ' || i", run_at=late)
    causes = [row.message.partition(": ")[2] for row in problems(db) if row.kind == "overdue"]
    assert causes == ["no session is free for it."] * 100 + ["so are many others."] * 50


def test_problems_answers_while_the_queue_is_locked(db, connect, present):
    locker = connect(autocommit=False)
    locker.execute("LOCK pgrelay.queue")
    (row,) = problems(db)
    assert (row.kind, row.subject, str(locker.info.backend_pid) in row.hint) == (
        "cannot_launch",
        "pgrelay.queue",
        True,
    )
    assert call(db, "health")[0].healthy is False


def test_a_backlog_names_the_holder_of_an_old_snapshot(db, connect, present):
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    make_due(db, notify(db, "mail"), "6 minutes")
    reader = connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert "snapshot" not in problems(db)[0].message
    db.execute("SET synchronous_commit = off")
    db.execute("DO $$ BEGIN FOR i IN 0..10000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
    assert f"old snapshot of pid {reader.info.backend_pid}" in problems(db)[0].message


def test_every_change_to_a_job_is_recorded_and_nothing_else(db, login):
    alice = login("pgrelay_user")
    for _ in range(2):
        schedule(alice, "close", "1 year", timeout="1 minute")
    call(alice, "alter_job", "close", json.dumps({"spec": "2 years", "timeout": None}))
    for verb in ("pause_job", "pause_job", "resume_job", "stop_job"):
        call(alice, verb, "close")
    failed = run_by_hand(db, "close", "error")
    call(alice, "retry", failed)
    claim(db)
    call(db, "stop_job", "close")
    call(db, "unschedule_job", "close")

    created, changed, *_, withdrawn = rows = changes(alice)
    her, admin = alice.info.user, db.info.user
    assert [(row.change, row.changed_by) for row in rows] == [
        *[(change, her) for change in ("created", "changed", "paused", "resumed")],
        *[("triggered", admin), ("retried", her), ("stopped", admin), ("unscheduled", admin)],
    ]
    assert (created.before, created.after["payload"]) == (None, "SELECT 1")
    assert changed.before == {"spec": "1 year", "timeout": "PT1M"}
    assert changed.after == {"spec": "2 years", "timeout": None}
    assert (withdrawn.before["spec"], withdrawn.after) == ("2 years", None)
    call(db, "purge_log", "0")
    assert changes(db) == []


def test_a_good_run_notifies_the_channel_of_p_on_success(db):
    call(db, "register_channel", "heartbeat", "sql", "SELECT 1")
    call(db, "pause_channel", "heartbeat")
    schedule(db, "close", on_success="heartbeat", log="errors")
    run_by_hand(db, "close", "error")
    good = run_by_hand(db, "close")
    (told,) = column(db, "SELECT payload::json FROM pgrelay.queue WHERE channel = 'heartbeat'")
    assert (told["job"], told["run_id"]) == ("close", good)
    db.execute("SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE channel = 'heartbeat'")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        call(db, "drop_channel", "heartbeat")


def test_a_dead_lease_is_not_running(db, connect):
    due_job(db, "close")
    claim(worker := connect())
    (row,) = db.execute("SELECT * FROM pgrelay.running")
    assert (row.name, row.backend_pid, row.elapsed > timedelta(0)) == ("close", worker.info.backend_pid, True)
    disconnect(db, worker)
    assert db.execute("SELECT FROM pgrelay.running").rowcount == 0


def test_managing_an_admins_job_gets_a_hint_about_rights(db, login):
    schedule(db, "close")
    alice = login("pgrelay_user")
    for attempt, words in [
        (lambda: call(alice, "run_job_now", "close"), "pgrelay_admin have the right"),
        (lambda: schedule(alice, "close"), "choose another"),
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege) as refusal:
            attempt()
        assert words in refusal.value.diag.message_hint


def test_an_idle_purge_does_not_read_the_results_that_stay_again(db):
    job = schedule(db)
    first = run_by_hand(db, "job")
    db.execute(f"""
        CREATE TEMPORARY TABLE jobs AS SELECT j.*, n FROM pgrelay.queue AS j, generate_series(1, 2500) AS n;
        UPDATE jobs SET id = id + 100 + n, job_name = n, last_run_id = last_run_id + 2 * n;
        CREATE TEMPORARY TABLE runs AS SELECT g.*, n FROM pgrelay.log AS g, generate_series(1, 5000) AS n;
        UPDATE runs SET id = {first} + n, queue_id = {job} + 100 + n / 2,
                        finished_at = now() - interval '1 year' + n / 10 * interval '1 second';
        ALTER TABLE jobs DROP n; ALTER TABLE runs DROP n;
        INSERT INTO pgrelay.queue TABLE jobs; INSERT INTO pgrelay.log TABLE runs""")
    fetched = "SELECT pg_stat_get_xact_tuples_returned('pgrelay.log_finished'::regclass)"
    with db.transaction():
        while value(db, "SELECT pgrelay._tidy()"):
            pass
        assert value(db, "SELECT count(*) FROM pgrelay.log") == 2501
        before = value(db, fetched)
        db.execute("SELECT pgrelay._tidy()")
        assert 0 < value(db, fetched) - before < 2500
