"""Alerts: what is sent, to whom, and how often."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.jobs import call, claim, column, disconnect, finish, make_due, notify, schedule, value
from tests.monitoring.support import problems, run_by_hand, summary
from tests.processor.test_email import smtp  # noqa: F401
from tests.support import wait_for
from verification.backlogs import copy_row


@pytest.fixture
def told(db, present):
    """Checks alerts as a Processor would, and returns the payloads that this queued."""
    call(db, "register_channel", "chat", "sql", "SELECT 1")

    def told():
        present.execute("SELECT pgrelay._check_alerts()")
        query = """WITH sent AS (DELETE FROM pgrelay.queue WHERE options ? 'alert' RETURNING id, payload)
                   SELECT payload::json FROM sent ORDER BY id"""
        return column(db, query)

    return told


def news(payloads):
    return sorted((each["state"], each["kind"], each["subject"]) for each in payloads)


def test_one_event_when_a_problem_opens_and_one_when_it_clears(db, told):
    schedule(db, "close")
    run_by_hand(db, "close", "error", message="the ledger is locked")
    call(db, "set_alert", "ops", "chat")
    (opened,) = told()
    assert set(opened) == {"state", "database", "server", "text", "detail", "count", "subjects", "at"} | {
        each.name for each in db.execute("SELECT * FROM pgrelay.problems").description
    }
    assert opened["state"] == "open" and opened["server"].endswith(f":{db.info.port}")
    assert all(words in opened["text"] for words in ("close", "ledger", db.info.dbname, opened["server"]))
    run_by_hand(db, "close", "error")
    call(db, "set_alert", "ops", "chat")
    assert (told(), value(db, "SELECT open FROM pgrelay.alerts")) == ([], 1)
    run_by_hand(db, "close")
    assert (news(told()), told()) == ([("cleared", "failing", "close")], [])


def test_an_alert_that_waits_for_its_retry_does_not_arrive_after_its_problem_has_cleared(db, present):
    call(db, "register_channel", "pager", "sql", "SELECT 1", max_retries=5, retry_delay="1 hour")
    for name in "close", "other":
        schedule(db, name)
        run_by_hand(db, name, "error")
    call(db, "set_alert", "ops", "pager")
    present.execute("SELECT pgrelay._check_alerts()")
    for _ in range(2):
        (run,) = claim(db)
        finish(db, run, "error")
    run_by_hand(db, "close")
    present.execute("SELECT pgrelay._check_alerts()")
    waiting = column(
        db, "SELECT payload::json FROM pgrelay.queue WHERE channel = 'pager' AND resolution IS NULL"
    )
    assert news(waiting) == [("cleared", "failing", "close"), ("open", "failing", "other")]


def test_an_alert_carries_the_detail_of_a_job_an_event_a_period_and_a_step(db, told, processor):
    fail = "DO $$ BEGIN RAISE 'unbalanced' USING DETAIL = 'Account 7 is short.'; END $$"
    call(db, "register_channel", "orders", "sql", fail)
    notify(db, "orders")
    make_due(db, schedule(db, "close", "1 hour", fail, catch_up=True))
    for name, items in (("flow", None), ("fan", "SELECT 1")):
        steps = "ARRAY[pgrelay.step('only', %s, p_for_each := %s)]"
        db.execute(f"SELECT pgrelay.schedule_workflow(%s, 'manual', {steps})", [name, fail, items])
        call(db, "start_workflow", name)
    assert processor("--once").wait() == 0
    call(db, "set_alert", "ops", "chat")
    sent = told()
    assert sorted(each["kind"] for each in sent) == ["failed", "failing", "failing", "failing", "missed"]
    assert all(each["detail"] == "Account 7 is short." and each["detail"] in each["text"] for each in sent)


def test_a_new_cause_is_sent_at_most_once_in_ten_minutes_and_a_new_number_is_no_new_cause(db, told):
    def after(minutes, message):
        db.execute("UPDATE pgrelay._open_alert SET sent_at = sent_at - %s * interval '1 minute'", [minutes])
        run_by_hand(db, "close", "error", message=message)
        return [(each["state"], each["message"].partition(": ")[2]) for each in told()]

    schedule(db, "close")
    call(db, "set_alert", "ops", "chat")
    assert after(0, "row 17 is locked") == [("open", "row 17 is locked")]
    assert after(9, "the disk is full") == []
    assert after(1, "the disk is full") == [("open", "the disk is full")]
    assert after(9, "row 17 is locked") == []
    assert after(1, "row 17 is locked") == [("open", "row 17 is locked")]
    assert after(60, "row 180 is locked") == []


@pytest.mark.parametrize(("jobs", "events"), [(20, 20), (21, 1), (1500, 1)])
def test_more_than_twenty_of_one_kind_are_one_event_each_way(db, told, jobs, events):
    first = schedule(db, "job 0")
    make_due(db, first, "2 minutes")
    copy_row(db, "pgrelay.queue", f"id = {first}", range(1, jobs), job_name="'job ' || i")
    call(db, "set_alert", "ops", "chat")
    for state in ("open", "cleared"):
        sent = told()
        assert (len(sent), sum(each["count"] for each in sent), told()) == (events, jobs, [])
        assert {each["state"] for each in sent} == {state} and "job 1" in str(sent)
        db.execute("UPDATE pgrelay.queue SET run_at = now() + interval '1 hour'")


def test_alerts_name_the_outage_that_a_processor_has_just_ended(db, processor):
    call(db, "register_channel", "chat", "worker", None)
    call(db, "set_alert", "ops", "chat", ["overdue"])
    for name in ("close", "report"):
        make_due(db, schedule(db, name, payload="SELECT pg_sleep(60)", detached=True), "1 hour")
    processor("--detached-workers", 1)
    query = "SELECT payload::json ->> 'message' FROM pgrelay.queue WHERE channel = 'chat'"
    messages = wait_for(lambda: column(db, query))
    assert [each for each in messages if "an outage, and no Processor was connected until" not in each] == []
    call(db, "pause_all")
    db.execute("SELECT pgrelay.stop_job(name) FROM pgrelay.jobs")


def test_a_rolling_restart_is_no_outage_and_a_reconnection_is(db, connect, present):
    def arrive():
        connection = connect(user="pgrelay")
        connection.execute("SELECT pgrelay._register_processor(%s, 'app2', 1, '0')", [uuid.UUID(int=2)])
        connection.execute(
            "SELECT pgrelay._announce('{adhoc}'), pgrelay._report_trouble(%s, NULL)", [uuid.UUID(int=2)]
        )
        return connection

    make_due(db, schedule(db, "close"), "2 minutes")
    successor = arrive()
    disconnect(db, present)
    assert "no session is free" in problems(db)[0].message
    disconnect(db, successor)
    arrive()
    assert "during an outage" in problems(db)[0].message


def test_pausing_everything_does_not_clear_what_it_only_hides(db, told):
    job = schedule(db, "close")
    make_due(db, job, "10 minutes")
    call(db, "set_alert", "ops", "chat", ["overdue"])
    assert news(told()) == [("open", "overdue", "close")]
    call(db, "pause_all")
    assert told() == []
    call(db, "unschedule_job", "close")
    call(db, "resume_all")
    assert news(told()) == [("cleared", "overdue", "close")]


def test_kinds_and_subjects_choose_the_rows(db, told):
    for name in ("billing-close", "report"):
        schedule(db, name)
        run_by_hand(db, name, "error")
    call(db, "register_channel", "billing", "sql", "SELECT 1")
    call(db, "pause_channel", "billing")
    notify(db, "billing")
    call(db, "set_alert", "ops", "chat", subjects="billing%")
    assert news(told()) == [("open", "failing", "billing-close")]
    call(db, "set_alert", "ops", "chat", [" Paused"])
    assert news(told()) == [("open", "paused", "billing")]
    call(db, "drop_alert", "ops")
    assert told() == []


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("etl_*", ["etl_1", "etl_10"]),
        ("etl_%", ["etl_1", "etl_10"]),
        ("etl?1", ["etl-1", "etl_1"]),
        ("etl\\_1", ["etl_1"]),
        ("*\\%", ["100%"]),
        ("*\\", ["a\\"]),
        ("etl", []),
    ],
)
def test_a_pattern_takes_either_wildcard_and_an_underscore_as_itself(db, told, pattern, matched):
    for name in ("etl_1", "etl_10", "etl-1", "100%", "a\\"):
        make_due(db, schedule(db, name), "2 minutes")
    call(db, "set_alert", "ops", "chat", subjects=pattern)
    assert [subject for _, _, subject in news(told())] == matched


def test_many_that_check_at_once_send_one_event(db, told, connect):
    schedule(db, "close")
    call(db, "set_alert", "ops", "chat")
    checkers = [connect(user="pgrelay") for _ in range(4)]
    for status, state in [("error", "open"), ("ok", "cleared")] * 3:
        run_by_hand(db, "close", status)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda each: each.execute("SELECT pgrelay._check_alerts()"), checkers))
        assert news(told()) == [(state, "failing", "close")]


def test_an_undelivered_alert_is_reported_only_on_another_channel(db, told, present):
    schedule(db, "close")
    run_by_hand(db, "close", "error")
    call(db, "set_alert", "ops", "chat", ["failing", "failed"])
    present.execute("SELECT pgrelay._check_alerts()")
    finish(db, claim(db)[0], "error")
    assert ("failed", "chat", "problem") in summary(db)
    assert value(present, "SELECT pgrelay._check_alerts()") == 0
    call(db, "register_channel", "pager", "sql", "SELECT 1")
    call(db, "set_alert", "backup", "pager", ["failed"])
    assert value(present, "SELECT pgrelay._check_alerts()") == 1


def test_a_locked_table_clears_nothing(db, told, connect):
    schedule(db, "close")
    run_by_hand(db, "close", "error")
    call(db, "set_alert", "ops", "chat")
    told()
    with connect(autocommit=False) as locker, pytest.raises(psycopg.errors.LockNotAvailable):
        locker.execute("LOCK pgrelay.log")
        told()
    assert told() == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("ops", "Chat"), 'no channel "Chat"'),
        (("ops", "pg_relay.health"), "reserved"),
        (("ops", "chat", ["falling"]), 'unknown kind of problem "falling"'),
        (("ops", "chat", "{}"), "empty"),
    ],
)
def test_an_alert_that_could_not_work_is_refused(db, told, arguments, words):
    with pytest.raises(psycopg.Error, match=words):
        call(db, "set_alert", *arguments)


def test_an_alerts_channel_cannot_be_dropped(db, told):
    call(db, "set_alert", "ops", "chat")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match='alert "ops"'):
        call(db, "drop_channel", "chat")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_processors_that_are_killed_and_restarted_send_one_email_each_way(db, processor, smtp, request):  # noqa: F811
    """A new Processor checks alerts at once, so every restart is a chance to repeat or to flap.

    With --thorough the job fails for a full minute.
    """
    inbox, env = smtp()
    db.execute("CREATE TABLE ledger AS SELECT 0 AS pages; GRANT SELECT ON ledger TO pgrelay")
    call(db, "register_channel", "mail", "notify", json.dumps({"to": "ops@example.com"}))
    call(db, "set_alert", "ops", "mail")
    schedule(db, "close", "0.1 seconds", "SELECT 1 / pages FROM ledger, pg_sleep(0.05)")
    fleet = [processor(env=env) for _ in range(3)]

    def emails():
        """Email is at least once: a kill between sending and reporting repeats one, with its Message-ID."""
        return list({mail["Message-ID"]: mail for _, mail in inbox.received}.values())

    def restart_one():
        wait_for(lambda: "connected" in fleet[-1].log_text())
        fleet.pop(0).kill()
        fleet.append(processor(env=env))

    for count in (1, 2):
        wait_for(lambda count=count: restart_one() or len(emails()) >= count)
        until = time.monotonic() + (60 / count if request.config.getoption("--thorough") else 0)
        restart_one()
        wait_for(lambda until=until: restart_one() or time.monotonic() > until, timeout=120)
        db.execute("UPDATE ledger SET pages = 1")

    assert value(db, "SELECT count(DISTINCT queue_id) FROM pgrelay.log WHERE channel = 'mail'") == 2

    opened, cleared = emails()
    assert opened["Subject"].startswith(f"Problem: close failing ({db.info.dbname} on ")
    assert cleared["Subject"].startswith("Cleared: close failing")
    for words in ("job close: division by zero", f":{db.info.port}", db.info.dbname, "What to do: "):
        assert words in opened.get_content()
