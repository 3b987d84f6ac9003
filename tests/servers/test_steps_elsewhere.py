"""Steps in other databases, here and on another server."""

import re
from contextlib import ExitStack

import pytest

from tests.docs.pages import delegated
from tests.jobs import call, column
from tests.support import open_connection, wait_for
from tests.workflow.helpers import ended, items_of, register, states, step, steps_of
from tests.workflow.helpers import start as start_run
from verification.managed import PASSWORD, ROLE

pytestmark = pytest.mark.sandbox

NOTE = """INSERT INTO effect VALUES (concat_ws(' ', current_setting('pgrelay.item') = current_database(),
                                               current_setting('pgrelay.input')::jsonb ->> 'say'))"""
TABLE = "CREATE TABLE effect (what text); GRANT ALL ON effect TO PUBLIC"


@pytest.mark.parametrize("where", [None, "far"])
def test_a_step_runs_once_in_each_matching_database_and_resumes_those_that_failed(
    db, server, far, start, where
):
    host, prefix = far.server if where else server, f"{far.name}'s"
    names = [f"{prefix}_a", f"{prefix}_b =é", f"{prefix}_closed", f"{prefix}x"]

    def run_in(name, sql):
        with open_connection(host.dsn(name)) as connection:
            return column(connection, sql) if sql.startswith("TABLE") else connection.execute(sql)

    with open_connection(host.dsn()) as admin, ExitStack() as stack:
        for name in names:
            admin.execute(f'CREATE DATABASE "{name}" ALLOW_CONNECTIONS {"closed" not in name}')
            stack.callback(admin.execute, f'DROP DATABASE "{name}" WITH (FORCE)')
        run_in(names[0], TABLE)
        register(db, step("each", NOTE, databases=f"{prefix}_%", max_parallel=2, server=where))
        register(db, step("none", databases="no such *", server=where), name="none")
        start()
        run, no_match = start_run(db, given={"say": "it's"}), start_run(db, "none")
        assert ended(db, run).status == "error"
        assert {row.item: row.status for row in items_of(db, run)} == {names[0]: "ok", names[1]: "error"}
        assert "matches no database" in ended(db, no_match).message

        run_in(names[1], TABLE)
        call(db, "retry_workflow", run)
        assert ended(db, run).status == "ok"
        assert [run_in(name, "TABLE effect") for name in names[:2]] == [["t it's"]] * 2


def test_a_workflow_runs_there_with_its_conditions_and_lists(db, far, start):
    item = "INSERT INTO effect VALUES (current_setting('pgrelay.item'))"
    register(
        db,
        step(
            "first",
            "INSERT INTO effect VALUES (current_setting('pgrelay.input'))",
            when="to_regclass('effect') > 0",
        ),
        step("never", "SELECT 1 / 0", when="NOT EXISTS (TABLE effect)"),
        step(
            "each",
            item,
            wait_for="EXISTS (TABLE effect)",
            for_each="VALUES (current_user::text), ('é\"'), (NULL)",
        ),
        step("other", "SELECT 1 / (current_database() = 'postgres')::int", database="postgres"),
        step("many", for_each="SELECT generate_series(1, 10001)"),
        step("long", for_each="SELECT repeat('x', 60000) FROM generate_series(1, 20)", always=True),
        server="far",
    )
    register(
        db, step("a", "SELECT 1 / (current_database() = 'postgres')::int"), name="near", database="postgres"
    )
    start()
    run, near = start_run(db), start_run(db, "near")
    ended(db, run)
    assert (states(db, run), ended(db, near).status) == ("ok skipped ok ok error error", "ok")
    assert far.effects() == ["", ROLE, "null", 'é"']
    assert all("10,000 rows and 1 MiB" in steps_of(db, run)[name].message for name in ("many", "long"))


def test_the_manuals_examples_run(db, far, processor):
    ours = far.registered_dsn.replace("FAR", "BILLING")
    for block in delegated("docs/servers.md", __file__):
        db.execute(re.sub("host=billing[^']*", ours, block).replace("tenant_%", db.info.dbname))
    for name in ("analyze-billing", "vacuum-tenants"):
        call(db, "run_job_now", name)
    db.execute(f"ALTER DATABASE {db.info.dbname} OWNER TO pgrelay")
    processor(env={"PG_RELAY_SECRET_BILLING": PASSWORD})
    query = "SELECT status FROM pgrelay.runs WHERE cause = 'manual'"
    assert wait_for(lambda: len(found := column(db, query)) == 2 and found) == ["ok", "ok"]
