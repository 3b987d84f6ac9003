"""One role cannot read or change another's jobs and events."""

import json
from contextlib import suppress

import psycopg
import pytest

from tests.jobs import (
    call,
    claim,
    column,
    due_job,
    finish,
    history,
    listed,
    make_due,
    notices_of,
    notify,
    schedule,
    statuses,
    value,
)
from tests.security.attempts import DENIED, once, refused

SECRET = "s3cret"
BY_NAME = ("pause_job", "resume_job", "run_job_now", "stop_job", "unschedule_job")


@pytest.fixture
def alices_rows(db, alice):
    """A job and an event that have failed, and a job that is running. All that is private holds SECRET."""
    call(db, "register_channel", "open", "sql", f"SELECT '{SECRET}'")
    private = {"concurrency_key": SECRET, "settings": json.dumps({"app.token": SECRET})}
    make_due(db, schedule(alice, "failed", payload=f"SELECT '{SECRET}'", **private))
    notify(alice, "open", SECRET)
    for run in claim(db):
        finish(db, run, "error", message=SECRET, detail=SECRET)
    db.execute("UPDATE pgrelay.log SET hint = message, notices = ARRAY[message]")
    make_due(db, schedule(alice, "running", payload=f"SELECT '{SECRET}'"))
    assert len(claim(db)) == 1


def everything(db):
    return [
        column(db, f"SELECT t::text FROM pgrelay.{table} AS t ORDER BY 1")
        for table in ("queue", "log", "lease")
    ]


@pytest.mark.usefixtures("alices_rows")
def test_a_user_sees_only_its_own_rows(db, alice, bob):
    sources = {"queue": 3, "log": 2, "list_scheduled_jobs()": 2, "scheduled_job_runs()": 2}
    for source, count in sources.items():
        hers = column(alice, f"SELECT t::text FROM pgrelay.{source} AS t")
        assert len(hers) == count
        assert SECRET in "".join(hers)
        assert column(bob, f"SELECT t::text FROM pgrelay.{source} AS t") == []
    assert [(channel.name, channel.action) for channel in call(bob, "list_channels")] == [("open", None)]
    with refused("42704"):
        call(bob, "scheduled_job_runs", "failed")
    with refused("42704") as caught:
        call(bob, "pause_job", "FAILED")
    assert "failed" not in caught.value.diag.message_hint

    db.execute("ANALYZE pgrelay.queue, pgrelay.log")
    assert value(bob, "SELECT count(*) FROM pg_stats WHERE schemaname = 'pgrelay'") == 0


@pytest.mark.usefixtures("alices_rows")
def test_a_users_own_function_is_not_shown_rows_before_they_are_filtered(alice, bob):
    for role, count in ((alice, 3), (bob, 0)):
        shown = notices_of(role)
        role.execute("""
            CREATE FUNCTION pg_temp.show(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
            AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$;
            SELECT FROM pgrelay.queue WHERE pg_temp.show(payload)""")
        assert len(shown) == count


@pytest.mark.usefixtures("alices_rows")
def test_the_monitor_sees_every_job_and_run_but_no_payload_or_message(login):
    monitor = login("monitor", "pgrelay_monitor")
    assert [job.name for job in call(monitor, "list_scheduled_jobs")] == ["failed", "running"]
    assert [run.status for run in call(monitor, "scheduled_job_runs")] == ["running", "error"]
    readable = column(
        monitor,
        """SELECT oid::regclass::text FROM pg_class
           WHERE relnamespace = 'pgrelay'::regnamespace AND has_any_column_privilege(oid, 'SELECT')
           UNION ALL
           SELECT oid::regproc::text || '()' FROM pg_proc
           WHERE pronamespace = 'pgrelay'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
             AND pronargs = pronargdefaults""",
    )
    assert "pgrelay.list_channels()" in readable
    for source in readable:
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):  # Some answer only inside a step.
            assert SECRET not in str(column(monitor, f"SELECT t::text FROM {source} AS t")), source


@pytest.mark.usefixtures("alices_rows")
@pytest.mark.parametrize("groups", [["pgrelay_user"], ["pgrelay_user", "pgrelay_monitor"]], ids="+".join)
def test_a_user_cannot_change_anothers_rows(db, login, groups):
    bob, before = login("bob", *groups), everything(db)
    for name in ("failed", "running"):
        for function in BY_NAME:
            with refused(DENIED, "belongs to another role"):
                call(bob, function, name)
        for register in (schedule, once):
            with refused(DENIED, "belongs to another role"):
                register(bob, name)
    for row_id in column(db, "SELECT id FROM pgrelay.queue"):
        assert call(bob, "cancel", row_id) == [(False,)]
    for run_id in column(db, "SELECT id FROM pgrelay.log"):
        with refused("42704", "there is no run"):
            call(bob, "retry", run_id)
    assert everything(db) == before


def test_set_role_decides_who_the_caller_is(db, alice, bob):
    schedule(alice, "hers")
    db.execute(f"SET ROLE {bob.info.user}")
    schedule(db, "his")
    job = listed(db, "his")
    assert (job.owner, job.run_as, job.login) == (bob.info.user, bob.info.user, True)
    with refused(DENIED):
        call(db, "pause_job", "hers")


def test_p_senders_guards_every_way_onto_a_channel(db, alice, bob):
    call(db, "register_channel", "guarded", "sql", "SELECT 1", senders=[alice.info.user])
    ways = [
        lambda role, channel: notify(role, channel),
        lambda role, channel: schedule(role, "on", payload=None, channel=channel),
        lambda role, channel: once(role, "once", None, channel=channel),
        lambda role, channel: schedule(role, "alerting", on_failure=channel),
    ]
    for way in ways:
        for channel in ("guarded", "pg_relay.health"):
            with refused(DENIED, f'may not send to channel "{channel}"'):
                way(bob, channel)
        with refused("22023", "only carries jobs"):
            way(bob, "pg_relay.adhoc")
        way(alice, "guarded")
    assert call(bob, "list_channels") == []

    make_due(db, listed(db, "alerting").job_id)
    runs = claim(db)
    call(db, "register_channel", "guarded", "sql", "SELECT 1", senders=[])
    for run in runs:
        finish(db, run, "error")
    on_channel = [run for run in runs if run.channel == "guarded"]
    assert len(on_channel) == 2
    for run in on_channel:
        with refused(DENIED, "may not send"):
            call(alice, "retry", run.run_id)
    assert claim(db) == [], "the failure of a former sender's job was sent to the channel"


def test_a_channel_job_takes_no_option_that_would_steer_the_action(db, bob):
    call(db, "register_channel", "open", "sql", "SELECT 1")
    options = {"settings": '{"search_path": "mine"}', "database": "postgres", "login": True}
    for name, option in (options | {"run_as": bob.info.user}).items():
        with refused("22023", "do not apply with p_channel"):
            schedule(bob, channel="open", **{name: option})


def test_a_former_admin_cannot_touch_the_jobs_that_run_as_pgrelay(db, admin):
    job = schedule(admin)
    db.execute(f"REVOKE pgrelay_admin FROM {admin.info.user}; GRANT pgrelay_user TO {admin.info.user}")
    for attempt in (lambda: schedule(admin), lambda: call(admin, "run_job_now", "job")):
        with refused(DENIED):
            attempt()
    assert call(admin, "cancel", job) == [(False,)]


def test_an_admin_that_replaces_a_superusers_job_does_not_inherit_its_role(db, admin):
    job = due_job(db, login=True)
    with refused(DENIED):
        schedule(admin, payload="SELECT 2", run_as=db.info.user, login=True)
    assert schedule(admin, payload="SELECT 2") == job
    assert [(run.payload, run.run_as, run.login) for run in claim(db)] == [("SELECT 2", None, False)]


def test_runs_that_a_user_queued_do_not_run_the_job_of_the_admin_who_takes_the_name(db, admin, bob):
    job = schedule(bob, "close")
    call(bob, "run_job_now", "close")
    call(bob, "pause_job", "close")
    told = notices_of(admin)
    schedule(admin, "close", payload="SELECT 'close the books'")

    assert claim(db) == []
    assert statuses(db, job) == ["cancelled"]
    assert history(db, job)[0].owner == bob.info.user
    ((severity, message, hint),) = told
    assert severity == "WARNING"
    assert f'belonged to role "{bob.info.user}"' in message
    assert "paused" in hint


def test_a_doubtful_spec_is_shown_only_to_its_owner(alice, bob):
    schedule(alice, "job", "1 day 09:00")
    doubtful = "SELECT subject FROM pgrelay.problems WHERE kind = 'doubtful_spec'"
    assert (column(alice, doubtful), column(bob, doubtful)) == (["job"], [])


def test_coverage_is_shown_to_its_owner_and_is_not_inherited_by_another_role(db, alice, bob, login):
    make_due(db, schedule(alice, "close", "1 hour", catch_up=True), "70 minutes")
    for status in ("error", "ok"):
        finish(db, claim(db)[0], status)
    viewers = (alice, bob, login("monitor", "pgrelay_monitor"))
    assert [len(column(each, "SELECT gaps FROM pgrelay.coverage")) for each in viewers] == [1, 0, 1]
    assert call(bob, "_visible_coverage", listed(db, "close").job_id) == []
    covered = value(alice, "SELECT range_merge(covered) FROM pgrelay.coverage")
    assert call(bob, "covered", "close", covered) == [(True,)]
    with refused(DENIED):
        call(bob, "dismiss_gap", "close", "(,)")

    for heir in (bob, alice):
        call(db, "unschedule_job", "close")
        call(db, "purge_queue", "0")
        schedule(heir, "close", "1 hour", catch_up=True)
        assert value(heir, "SELECT isempty(covered + gaps) FROM pgrelay.coverage")
