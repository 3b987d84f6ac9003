"""Upgrading a database that holds every kind of thing that its release can store."""

import re
import uuid
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.install.catalog import catalog
from tests.jobs import call, column, value
from tests.support import open_connection, temporary_database, wait_for

pytestmark = pytest.mark.sandbox

USER = f"upgrading_{uuid.uuid4().hex[:8]}"
# Views of tables whose rows come and go with a Processor, and views of the present moment.
PASSING = [f"dependant.all_of_{name}" for name in ("lease", "processor", "problems", "running")]
# An upgrade makes a job's latest period its span, and has keyed events batched.
REWRITTEN = {"dependant.all_of_queue": ["period", "backfill"]} | {
    f"dependant.all_of_{name}": ["batched"] for name in ("channel", "channels")
}
GRANTED = (
    "schedule_job",
    "schedule_once",
    "notify",
    "register_channel",
    "health",
    "claim",
    "list_scheduled_jobs",
)


def run_file(db, name):
    db.execute(Path(__file__).with_name(name).read_text(encoding="utf-8").replace(":'user'", f"'{USER}'"))


def grant(db):
    db.execute(f"GRANT EXECUTE ON FUNCTION {', '.join(f'pgrelay.{name}' for name in GRANTED)} TO {USER}")
    db.execute(f"GRANT SELECT ON pgrelay.log, cron.job TO {USER}")


def name_of(dsn):
    return conninfo_to_dict(dsn)["dbname"]


def upgrade(dsn):
    install(psycopg_client(dsn), "core")


def seen_by_the_user(db):
    """Without the database's name, the count of due rows, and the release's opinion of a spec."""
    views = "SELECT schemaname || '.' || viewname FROM pg_views WHERE schemaname IN ('app', 'dependant')"
    row = "regexp_replace((to_jsonb(t) - 'due' - 'doubt' - %s::text[])::text, 'test_[0-9a-f]{12}', '', 'g')"
    return {
        view: column(db, f"SELECT {row} FROM {view} AS t ORDER BY 1", REWRITTEN.get(view, []))
        for view in column(db, views)
        if view not in PASSING
    }


def differences(before, after):
    return {view: set(before[view]) ^ set(after[view]) for view in before if before[view] != after[view]}


def outcomes_of_calls(db):
    """The row count or SQLSTATE of each function of the user's that calls one of ours."""
    outcomes = {}
    for name in column(
        db, "SELECT oid::regproc::text FROM pg_proc WHERE pronamespace = 'dependant'::regnamespace"
    ):
        try:
            with db.transaction(force_rollback=True):
                outcomes[name] = value(db, f"SELECT {name}()")
        except psycopg.Error as error:
            outcomes[name] = error.sqlstate
    return outcomes


def ours(lines):
    return [line for line in lines if not re.search(r"\b(app(?! text)|dependant)\b|\._former_", line)]


@pytest.fixture(scope="module")
def in_use(server, release):
    """The name of a database of the release, with all that a user may have put in it."""
    with temporary_database(server.dsn()) as dsn:
        release.install(dsn)
        with open_connection(dsn) as db:
            if not value(db, "SELECT to_regrole(%s)", USER):
                db.execute(f"CREATE ROLE {USER} LOGIN IN ROLE pgrelay_user; GRANT {USER} TO pgrelay")
            run_file(db, "stored.sql")
            if not release.is_first:
                run_file(db, "stored_0_2_0.sql")
            release.pg_relay("run", "--once", "--dsn", f"{dsn} user=pgrelay")
            if not release.is_first:
                db.execute("SELECT pgrelay._check_alerts()")
                assert value(db, "SELECT open FROM pgrelay.alerts") == 1
                release.pg_relay("run", "--once", "--dsn", f"{dsn} user=pgrelay")
            run_file(db, "dependants.sql")
            grant(db)
            assert set(column(db, "SELECT status FROM pgrelay.log")) >= {"ok", "error", "expired", "skipped"}
        yield name_of(dsn)


@pytest.fixture
def dsn(server, in_use):
    with temporary_database(server.dsn(), f"TEMPLATE {in_use}") as copy, open_connection(copy) as db:
        db.execute("UPDATE pgrelay.queue SET database = current_database() WHERE database IS NOT NULL")
        yield copy


@pytest.fixture(scope="module")
def fresh(server, release, in_use):
    with temporary_database(server.dsn()) as dsn, open_connection(dsn) as db:
        install(psycopg_client(dsn), release.parts)
        grant(db)
        yield dsn


def effects(db):
    return Counter(column(db, "SELECT what FROM app.effect"))


def assert_effects_come_to_be(db, expected):
    wait_for(lambda: not expected - effects(db), message=expected)
    wait_for(lambda: not value(db, "SELECT count(*) FROM pgrelay.lease"))
    assert effects(db) == expected


def assert_unfinished_work_is_done_once(db):
    """The work that stored_0_2_0.sql left."""
    assert effects(db) == Counter(["done", "first step", "item 1", "item 2"])
    db.execute("""
        INSERT INTO app.go DEFAULT VALUES;
        SELECT pgrelay.resume_channel('held'), pgrelay.retry_events('hopeless');
        SELECT pgrelay.retry_workflow(run_id) FROM pgrelay.workflow_runs WHERE status = 'error';
        SELECT pgrelay.resume_job('backfilled'), pgrelay.run_job_now('periodic')""")
    keyed = ["keyed 1", "keyed 2", "keyed 3"]
    steps = ["first step", "last step 17", "last step 27", "item 0", "after the items"]
    before = Counter(["done", "first step", "item 1", "item 2"])
    assert_effects_come_to_be(db, before + Counter(["held", "merged", "failed at first", *keyed, *steps]))
    wait_for(lambda: column(db, "SELECT status FROM pgrelay.workflow_runs") == ["ok"] * 3)
    assert [what for what in effects(db) if what in keyed] == keyed

    wait_for(lambda: value(db, "SELECT count(*) FROM app.covered") == 5)
    periods = "SELECT period FROM app.covered WHERE name = %s ORDER BY period"
    assert [(each.lower.day, each.upper.day) for each in column(db, periods, "backfilled")] == [
        (1, 2), (2, 3), (3, 4)
    ]  # fmt: skip
    earlier, later = column(db, periods, "periodic")
    assert earlier.upper == later.lower

    runs = "SELECT count(*) FROM pgrelay.log WHERE channel = %s"
    assert (value(db, runs, "rationed"), value(db, runs, "alerts")) == (2, 1)
    batched = "SELECT batched FROM pgrelay.channels WHERE name = %s"
    assert (value(db, batched, "rationed"), value(db, batched, "analyzes")) == (True, False)
    assert value(db, "SELECT open FROM pgrelay.alerts") == 1


def assert_every_job_runs_once(db):
    names = column(
        db, "SELECT name FROM pgrelay.list_scheduled_jobs() WHERE payload ~ name OR channel = 'mark'"
    )
    names = [name for name in names if name not in ("periodic", "backfilled")]
    assert len(names) > 20
    db.execute("TRUNCATE app.effect")
    for name in names:
        call(db, "run_job_now", name)
    db.execute("SELECT app.run_soon('by a wrapper'), app.send('an event')")
    assert_effects_come_to_be(db, Counter([*names, "by a wrapper", "an event"]))


def test_nothing_is_lost_and_the_catalog_is_that_of_a_fresh_install(release, dsn, db, fresh, processor):
    seen, outcomes = seen_by_the_user(db), outcomes_of_calls(db)

    upgrade(dsn)

    assert differences(seen, seen_by_the_user(db)) == {}
    assert outcomes_of_calls(db) == outcomes
    assert ours(catalog(dsn, views=True)) == catalog(fresh, views=True)
    running = processor()
    if not release.is_first:
        assert_unfinished_work_is_done_once(db)
    assert_every_job_runs_once(db)
    assert running.stop() == 0

    db.execute("DROP SCHEMA app, dependant CASCADE")
    upgrade(dsn)
    assert catalog(dsn) == catalog(fresh)


def test_a_dump_of_the_release_upgrades_and_is_dumped_again(release, server, dsn, db, fresh, processor):
    def copy(source, target):
        server.run("pg_dump", "--format=custom", "--file=upgrade.dump", name_of(source))
        server.run("pg_restore", "--exit-on-error", "--dbname", name_of(target), "upgrade.dump")

    seen, outcomes = seen_by_the_user(db), outcomes_of_calls(db)
    with temporary_database(server.dsn()) as first, temporary_database(server.dsn()) as second:
        copy(dsn, first)
        upgrade(first)
        copy(first, second)
        for restored in (first, second):
            with open_connection(restored) as there:
                paused = (
                    "SELECT count(*) FROM pgrelay.problems WHERE kind = 'paused' AND severity = 'problem'"
                )
                assert value(there, paused) == (restored == second)
                call(there, "resume_all")
                assert differences(seen, seen_by_the_user(there)) == {}
                assert outcomes_of_calls(there) == outcomes
            assert ours(catalog(restored, bodies=False)) == catalog(fresh, bodies=False)
        if not release.is_first:
            processor(dsn=second)
            with open_connection(second) as there:
                assert_unfinished_work_is_done_once(there)


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_copy_that_was_paused_stays_paused(server, release, empty_dsn):
    release.install(empty_dsn, "core")
    with open_connection(empty_dsn) as original:
        call(original, "pause_copies", True)
    with temporary_database(server.dsn(), f"TEMPLATE {name_of(empty_dsn)}") as copy:
        for each in (empty_dsn, copy):
            upgrade(each)
            with open_connection(each) as db:
                assert ("paused" in column(db, "SELECT kind FROM pgrelay.problems")) == (each == copy)
