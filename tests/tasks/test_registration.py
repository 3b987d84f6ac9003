"""Who owns a worker channel, and what becomes of an app's periodic jobs from one version to the next."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue

from pg_relay import App, current_event
from tests.jobs import call, column, disconnect, listed, make_due, notify, schedule, value

YEARLY = "0 0 1 1 *"


def version(*periodic, name="shop", **options):
    app = App(name)
    for each in periodic:
        app.periodic(YEARLY, name=each, timezone="UTC", **options)(lambda: str(current_event().period))
    return app


def jobs(db):
    return column(db, "SELECT name FROM pgrelay.jobs ORDER BY name")


def a_minute_passes(db):
    db.execute("UPDATE pgrelay._declared_job SET declared_at = declared_at - interval '1 minute'")


def channel(db, name):
    return db.execute("SELECT * FROM pgrelay.channels WHERE name = %s", [name]).fetchone()


def test_a_channel_is_its_owners_alone(db, own, owner, connect, new_role):
    call(own, "register_channel", "mine", "worker", None)
    assert (channel(db, "mine").owner, channel(db, "mine").senders) == (owner, [owner])
    other = connect(new_role())
    for attempt in [
        lambda: notify(other, "mine"),
        lambda: call(other, "notify_many", "mine", ["a"]),
        lambda: call(other, "claim", channels=["mine"]),
        lambda: call(other, "register_channel", "mine", "worker", None),
        lambda: call(other, "register_channel", "mine", "worker", None, owner=owner),
        lambda: call(other, "register_channel", "new", "worker", None, owner=owner),
        lambda: call(other, "drop_channel", "mine"),
        lambda: version("mine").register(other),
    ]:
        with pytest.raises(InsufficientPrivilege):
            attempt()
    call(own, "drop_channel", "mine")
    with pytest.raises(InsufficientPrivilege, match="belongs to another role"):
        call(other, "register_channel", "mine", "worker", None)


def test_an_owner_gains_nothing_else(db, own, connect, new_role):
    call(db, "register_channel", "open", "worker", None)
    call(own, "register_channel", "mine", "worker", None)
    call(db, "pause_channel", "mine")
    for attempt in [
        lambda: call(own, "register_channel", "mine", "sql", "SELECT 1"),
        lambda: call(own, "register_channel", "open", "worker", None),
        lambda: call(own, "register_channel", "mine", "worker", None, on_failure="open"),
        lambda: call(own, "drop_channel", "open"),
        lambda: call(own, "drop_channel", "mine"),
        lambda: call(connect(new_role("pgrelay_worker")), "register_channel", "new", "worker", None),
        lambda: version("new").register(connect(new_role("pgrelay_user"))),
    ]:
        with pytest.raises(InsufficientPrivilege):
            attempt()
    call(own, "register_channel", "mine", "worker", None, max_retries=2)
    assert channel(db, "mine").paused


def test_an_owners_priority_is_nothing_to_other_claimers(db, own):
    call(own, "register_channel", "mine", "worker", None, priority=2**31 - 1)
    call(db, "register_channel", "theirs", "sql", "SELECT 1")
    notify(own, "mine")
    theirs = notify(db, "theirs")
    assert [run.queue_id for run in call(db, "claim", 1)] == [theirs]


def test_an_admin_says_whether_it_takes_a_channel_over(db, own, owner, new_role):
    call(own, "register_channel", "mine", "worker", None)
    with pytest.raises(InvalidParameterValue, match="belongs to role"):
        call(db, "register_channel", "mine", "worker", None)
    web = new_role("pgrelay_user")
    call(db, "register_channel", "mine", "worker", None, owner=owner, senders=[web])
    version("mine").register(own)
    assert channel(db, "mine").senders == [owner, web]
    call(db, "register_channel", "mine", "sql", "SELECT 1", owner=value(db, "SELECT current_user"))
    with pytest.raises(InsufficientPrivilege):
        call(own, "register_channel", "mine", "worker", None)


def test_a_worker_registers_its_app_and_runs_its_periodic_jobs(db, owner_dsn):
    app = version(
        "sweep", retries=8, timeout=60, priority=10, rate_limit=5, max_concurrency=2, on_failure="told"
    )
    app.task(lambda: None, name="told")
    assert app.drain(owner_dsn) == 0
    row = channel(db, "sweep")
    assert (row.max_retries, row.timeout.seconds, row.priority, row.rate_limit) == (8, 60, 10, 5)
    make_due(db, listed(db, "sweep").job_id)
    assert app.drain(owner_dsn) == 1
    assert "datetime" in value(db, "SELECT output FROM pgrelay.log")


def test_registering_again_changes_nothing_and_holds_up_no_claim(db, own):
    version("a").register(own)
    call(own, "pause_job", "a")
    with own.transaction():
        version("a").register(own)
        db.execute("SELECT FROM pgrelay.queue, pgrelay.channel FOR UPDATE NOWAIT")
    assert listed(db, "a").paused


def test_a_mere_worker_runs_what_an_admin_registered(db, worker_dsn, caplog):
    version("a", retries=1).register(db)
    notify(db, "a")
    assert version("a", retries=1).drain(worker_dsn) == 1 and "differ" not in caplog.text
    version("a", retries=2).drain(worker_dsn)
    assert "differ from the code's" in caplog.text and channel(db, "a").max_retries == 1


def test_a_task_does_not_replace_a_namesake_of_another_kind(db):
    call(db, "register_channel", "a", "sql", "SELECT 1")
    schedule(db, "b")
    for name in "a", "b":
        with pytest.raises(psycopg.Error, match=f'"{name}" exists'):
            version(name).register(db)


def test_a_job_that_left_the_code_goes_once_no_worker_has_it(db, own, owner, connect, new_role):
    version("kept", "old").register(own)
    version("of another app", name="another").register(own)
    version("of another role").register(connect(new_role()))
    schedule(own, "by sql", channel="kept", payload=None)
    everything = jobs(db)
    version("kept").register(own)
    assert jobs(db) == everything, "an old worker may be restarting"

    old_worker = connect(owner)
    call(old_worker, "claim", channels=["old"])
    a_minute_passes(db)
    version("kept").register(own)
    assert jobs(db) == everything
    disconnect(db, old_worker)
    call(connect(owner), "_tidy_app", "shop", ["kept"])
    assert jobs(db) == [name for name in everything if name != "old"]


def test_an_old_worker_leaves_a_new_versions_job(db, own, owner, connect):
    old_worker = connect(owner)
    version("new").register(own)
    a_minute_passes(db)
    call(old_worker, "_tidy_app", "shop", [])
    assert jobs(db) == ["new"]


def test_a_worker_that_was_away_gets_its_job_back_unless_a_person_withdrew_it(db, own):
    version("a", "b").register(own)
    call(own, "unschedule_job", "b")
    a_minute_passes(db)
    version().register(own)
    assert jobs(db) == []
    assert call(own, "_tidy_app", "shop", ["a", "b"])[0][0] == ["a"]
    version("a", "b").register(own, only=["a"])
    assert jobs(db) == ["a"] and call(own, "_tidy_app", "shop", ["a", "b"])[0][0] == []


def test_an_app_refuses_another_roles_channel_unless_it_names_that_role(db, own, owner, connect, new_role):
    shop = new_role()
    call(own, "register_channel", "a", "worker", None, senders=[shop], workers=[shop])
    app = App()
    app.task(lambda: None, name="a")
    for connection in connect(shop), db:
        with pytest.raises(InsufficientPrivilege, match=f'belongs to role "{owner}"'):
            app.register(connection)
        for count in 1, 2:
            with pytest.raises(InsufficientPrivilege, match=f'belongs to role "{owner}"'):
                app.tasks["a"].using(connection).send_many([()] * count)
    app.owner = owner
    assert app.tasks["a"].using(db).send().state().status == "waiting"
    app.register(connect(shop))
    assert channel(db, "a").owner == owner


def test_a_scheduled_run_that_fails_tells_the_failure_task(db, owner_dsn):
    app, told = App(), []
    app.periodic(YEARLY, name="sweep", timezone="UTC", on_failure="told")(lambda: 1 / 0)
    app.handler("told")(lambda event: told.append(event.payload))
    call(db, "register_channel", "told", "worker", None, owner=conninfo_to_dict(owner_dsn)["user"])
    app.drain(owner_dsn)
    make_due(db, listed(db, "sweep").job_id)
    app.drain(owner_dsn)
    assert len(told) == 1 and "ZeroDivisionError" in told[0]


def test_a_task_that_is_no_longer_periodic_loses_its_job(db, own, owner, connect):
    version("a").register(own)
    new_worker = connect(owner)
    call(new_worker, "claim", channels=["a"])
    a_minute_passes(db)
    call(new_worker, "_tidy_app", "shop", [])
    assert jobs(db) == []


def test_an_owner_cannot_reach_a_channel_that_was_taken_from_it_by_failing(db, own):
    call(own, "register_channel", "told", "worker", None)
    call(own, "register_channel", "mine", "worker", None, on_failure="told")
    call(
        db,
        "register_channel",
        "told",
        "sql",
        "SELECT 1",
        senders="{}",
        owner=value(db, "SELECT current_user"),
    )
    notify(own, "mine")
    (run,) = call(own, "claim", channels=["mine"])
    call(own, "finish", run.run_id, "error", "boom")
    assert column(db, "SELECT channel FROM pgrelay.queue") == ["mine"]
