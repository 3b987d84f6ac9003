"""The manual's recipe for a managed server, and reports and checks there."""

import re

from tests.docs.pages import delegated
from tests.jobs import call, column, due_job, results, value
from tests.support import open_connection, wait_for
from verification.managed import ROLE


def test_a_statement_that_timed_out_there_does_not_go_on_to_commit(db, far, start):
    (recipe,) = delegated("docs/recipes.md", __file__)
    far.db.execute(
        f"CREATE TABLE sessions AS SELECT now() AS expires_at; ALTER TABLE sessions OWNER TO {ROLE}"
    )
    recipe = re.sub("host=[^']*", far.registered_dsn, recipe).replace("@hourly", "manual")
    db.execute("SET pgrelay.wake = on;" + recipe.replace("1 minute", "1 second"))
    job = value(db, "SELECT job_id FROM pgrelay.jobs")
    start()
    with open_connection(far.dsn) as application, application.transaction():
        application.execute("SELECT FROM sessions FOR UPDATE")
        call(db, "run_job_now", "expire-sessions")
        assert results(db, job)[0].status == "error"
        wait_for(lambda: not value(far.db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert value(far.db, "SELECT count(*) FROM (SELECT FROM sessions FOR UPDATE) AS s") == 1
    call(db, "alter_job", "expire-sessions", '{"timeout": null}')
    call(db, "run_job_now", "expire-sessions")
    assert (results(db, job, 2)[1].status, value(far.db, "SELECT count(*) FROM sessions")) == ("ok", 0)


def test_rows_from_there_are_reported_and_checked(db, far, start):
    call(db, "register_channel", "out", "worker", None)
    insert = "INSERT INTO effect VALUES ('{}') RETURNING what"
    due_job(db, "report", payload=insert.format("kept"), server="far", on_rows="out")
    check = due_job(db, "check", payload=insert.format("undone"), server="far", fail_on_rows=True)
    start()
    assert results(db, check)[0].detail == "1 row:\nwhat\nundone"
    sent = wait_for(
        lambda: column(db, "SELECT payload::json -> 'rows' FROM pgrelay.queue WHERE channel = 'out'")
    )
    assert (sent, far.effects()) == ([[{"what": "kept"}]], ["kept"])
