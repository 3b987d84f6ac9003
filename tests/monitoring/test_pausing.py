"""pause_all() and pause_copies()."""

import json

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.jobs import call, claim, due_job, make_due, notify, schedule, value
from tests.monitoring.support import problems, run_by_hand, summary
from tests.processor.test_email import smtp  # noqa: F401
from tests.support import open_connection, temporary_database, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def test_nothing_launches_but_alerts_and_nothing_is_lost(db, processor):
    db.execute("CREATE TABLE done (what text); GRANT ALL ON done TO pgrelay")
    call(db, "register_channel", "ops", "sql", "INSERT INTO done VALUES ($1)")
    call(db, "set_alert", "ops", "ops", ["paused", "overdue", "backlog"])
    call(db, "pause_all", "month-end migration")
    make_due(db, schedule(db, payload="INSERT INTO done VALUES ('job')"), "1 hour")
    notify(db, "ops", "plain")
    notify(db, "ops", "keyed", concurrency_key="k")

    assert processor("--once").wait() == 0
    (alert,) = value(db, "SELECT json_agg(what::json) FROM done")
    assert (alert["kind"], "month-end migration" in alert["message"]) == ("paused", True)
    call(db, "resume_all")
    call(db, "drop_alert", "ops")
    assert processor("--once").wait() == 0
    assert value(db, "SELECT count(*) FROM done WHERE what IN ('job', 'plain', 'keyed')") == 3


def test_a_pause_ends_by_itself_and_every_role_is_told_of_it(db, login, present):
    due_job(db)
    db.execute("SELECT pgrelay.pause_all('secret', now() + interval '1 hour')")
    assert (claim(db), summary(db)) == ([], [("paused", db.info.dbname, "warning")])
    assert ["secret" in row.message for row in problems(login("pgrelay_user"))] == [False]
    db.execute("UPDATE pgrelay._pause SET until = now()")
    assert (len(claim(db)), summary(db)) == (1, [])
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="has passed"):
        call(db, "pause_all", "late", "2020-01-01")


@pytest.mark.sandbox
def test_a_copy_runs_nothing_under_a_processor_that_was_waiting(db, dsn, server, template, processor, smtp):  # noqa: F811
    inbox, env = smtp()
    db.execute("CREATE TABLE done (); GRANT ALL ON done TO pgrelay")
    assert processor("--once").wait() == 0
    call(db, "register_channel", "mail", "notify", json.dumps({"to": "ops@example.com"}))
    call(db, "set_alert", "ops", "mail", ["failing", "paused"])
    schedule(db, "broken")
    run_by_hand(db, "broken", "error")
    value(db, "SELECT pgrelay._check_alerts()")
    notify(db, "mail", "x")
    due_job(db, "here", payload="INSERT INTO done DEFAULT VALUES")
    due_job(db, "in the original", payload="INSERT INTO done DEFAULT VALUES", database=db.info.dbname)
    server.run("pg_dump", "--format=custom", "--file", dump := server.socket_dir / "original.dump", dsn)

    with temporary_database(server.dsn(), f"TEMPLATE {template}") as staging:
        # Staging has a Processor of its own, which keeps trying while its database is replaced.
        waiting = processor(dsn=staging, env=env)
        wait_for(lambda: "connected" in waiting.log_text())
        name = conninfo_to_dict(staging)["dbname"]
        db.execute(f"DROP DATABASE {name} WITH (FORCE)")
        db.execute(f"CREATE DATABASE {name}")
        server.run("pg_restore", "--exit-on-error", "--dbname", staging, dump)
        with open_connection(staging) as copy:
            call(copy, "pause_copies", False)  # As a deployment script might.
            wait_for(lambda: call(copy, "health")[0].processors)
            assert processor("--once", dsn=staging, env=env).wait() == 0
            assert (inbox.received, value(db, "SELECT count(*) FROM done")) == ([], 0)
            assert value(copy, "SELECT count(*) FROM pgrelay.log") == 1
            (paused,) = [row for row in problems(copy) if row.kind == "paused"]
            assert (paused.severity, call(copy, "health")[0].healthy) == ("problem", False)
            assert "resume_all()" in paused.hint

            call(copy, "resume_all")
            wait_for(
                lambda: (
                    inbox.received and all(value(each, "SELECT count(*) FROM done") for each in (db, copy))
                )
            )
    assert "paused" not in [row.kind for row in problems(db)]


@pytest.mark.parametrize("table", ["_pause", "_original"])
def test_nothing_launches_part_way_through_a_restore(db, table):
    """Until the restore reaches those tables, nobody can know whether this is a paused database or a copy."""
    due_job(db)
    db.execute(f"DELETE FROM pgrelay.{table}")
    assert claim(db) == []
    call(db, "resume_all")
    assert len(claim(db)) == 1
