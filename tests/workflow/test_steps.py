"""What each argument of a step does, and what a step can read and hand on."""

import json

import psycopg
import pytest

from tests.jobs import Gate, call, claim, column, due_job, finish, value
from tests.support import wait_for
from tests.tasks.conftest import work  # noqa: F401
from tests.workflow.helpers import ended, hurry, items_of, note, register, seen, start, states, step, steps_of


@pytest.fixture
def worker_dsn(dsn, login):
    return login("pgrelay_worker").info.dsn


ODD = "it's $$ \\ %s :x; DROP TABLE seen; -- é"


def test_values_pass_between_steps_as_values_and_outputs_share_their_steps_fate(db, processor):
    db.execute("ALTER TABLE seen OWNER TO pgrelay")
    register(
        db,
        step("first", "SELECT pgrelay.set_output(pgrelay.input() -> 'text')"),
        step("vacuum", "VACUUM seen"),
        step(
            "each",
            "SELECT pgrelay.set_output(to_jsonb(pgrelay.item()))",
            for_each="VALUES (pgrelay.output('first') #>> '{}'), (NULL); ",
            when="pgrelay.output('vacuum') IS NULL -- it set none",
        ),
        step("last", note("pgrelay.output('each') ->> 0")),
        step("undone", "SELECT pgrelay.set_output('1'); SELECT 1 / 0"),
        step("kept", "BEGIN; SELECT pgrelay.set_output('2'); COMMIT; SELECT 1 / 0", always=True),
    )
    processor()
    run = ended(db, start(db, given={"text": ODD}))
    assert (run.input, seen(db)) == ({"text": ODD}, [ODD])
    assert [row.output for row in steps_of(db, run.run_id).values()] == [ODD, None, None, None, None, 2]
    assert [(row.item, row.output) for row in items_of(db, run.run_id)] == [(ODD, ODD), (None, None)]


def test_a_wait_holds_nothing_and_ends_with_its_condition_or_its_timeout(db, processor):
    register(
        db,
        step("patient", note("'went on'"), wait_for="EXISTS (TABLE seen)"),
        step("hasty", None, wait_for="NULL", timeout="1 s", after=[]),
        step("broken", when="no_such_column", after=[]),
        step("wide", for_each="SELECT 1, 2", after=[]),
    )
    processor()
    run = start(db)
    wait_for(lambda: states(db, run) == "waiting error error error")
    wait_for(lambda: not value(db, "SELECT count(*) FROM pgrelay.lease"))
    assert value(db, "SELECT run_at - created_at FROM pgrelay.queue WHERE options ? 'phase'").seconds in (
        4,
        5,
    )
    db.execute(note("'ready'"))
    wait_for(lambda: hurry(db) or "went on" in seen(db))
    assert ended(db, run).status == "error"
    _, hasty, broken, wide = (row.message for row in steps_of(db, run).values())
    assert "1 s" in hasty
    assert broken == 'p_when: column "no_such_column" does not exist'
    assert wide == "p_for_each: subquery must return only one column"


def test_conditions_and_queries_may_end_as_statements_do(db, processor):
    typed = {"when": "true; -- always", "wait_for": "; true;;", "for_each": "SELECT ';' /* ; */; /* one */\n"}
    register(db, step("a", note("pgrelay.item()"), **typed))
    processor()
    assert (ended(db, start(db)).status, seen(db)) == ("ok", [";"])


def test_a_changed_query_lists_afresh_and_leaves_out_what_is_done(db, processor):
    divides = note("pgrelay.item() || repeat('', 1 / pgrelay.item()::int)")
    register(db, step("each", divides, for_each="VALUES (1), (0), (2)"))
    processor()
    run = start(db)
    assert ended(db, run).message == 'step "each" failed: item "0" failed: division by zero'
    register(db, step("each", divides, for_each="VALUES (1), (2), (2), (3)"))
    call(db, "retry_workflow", run)
    assert (ended(db, run).status, seen(db)) == ("ok", ["1", "2", "2", "3"])


def test_a_failed_step_names_the_first_items_that_failed(db, processor):
    rows = "VALUES ('1'), (E'two\\nlines'), (NULL), (repeat('x', 5000)), ('y')"
    register(db, step("each", "SELECT coalesce(pgrelay.item(), 'none')::int", for_each=rows))
    processor()
    message = ended(db, start(db)).message
    assert message.startswith('step "each" failed: 4 items failed ("two\\nlines", NULL, "xxx')
    assert 'x...", ...); the first: invalid input syntax' in message
    assert len(message) < 400


def test_a_channels_step_waits_for_its_result_and_gets_a_summary(db, processor):
    call(db, "register_channel", "ops", "sql", note("$1"))
    call(db, "register_channel", "python", "worker", None)
    register(
        db,
        step("given", "hello", channel="ops"),
        step("handler", "x", channel="python"),
        step("tell", None, channel="ops", always=True),
    )
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="1 jobs"):
        call(db, "drop_channel", "ops")
    processor()
    run = start(db)
    (leased,) = wait_for(lambda: call(db, "claim", 1, 1, "{python}"))
    assert states(db, run) == "ok running waiting"
    finish(db, leased, "error", message="no paper")
    assert ended(db, run).status == "error"
    hello, summary = seen(db)
    assert hello == "hello"
    assert json.loads(summary)["text"] == f'Workflow "flow", run {run}: step "handler" failed: no paper'


def test_a_python_handler_runs_a_step(db, processor, work, tmp_path):  # noqa: F811
    (tmp_path / "open").touch()
    register(db, step("each", None, channel="async", for_each="VALUES ('a'), ('b')"), step("after"))
    processor()
    work()
    assert ended(db, start(db)).status == "ok"
    assert (tmp_path / "notes").read_text().splitlines() == ["start a", "end a", "start b", "end b"]


def test_steps_take_turns_with_a_job_that_shares_the_workflows_key(db, gate, processor):
    due_job(db, payload=Gate.WAIT, concurrency_key="ledger")
    register(db, step("a", note("'a'"), when="true"), concurrency_key="ledger")
    processor()
    gate.reached()
    run = start(db)
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.queue WHERE options ->> 'phase' = 'work'"))
    assert "key is held" in value(db, "SELECT (pgrelay._why_waiting(max(id))).cause FROM pgrelay.queue")
    assert seen(db) == []
    gate.open()
    assert (ended(db, run).status, seen(db)) == ("ok", ["a"])


def test_the_workflows_settings_and_its_roles_defaults_reach_each_step(db, login, processor):
    role = login("pgrelay_user").info.user
    db.execute(f"ALTER ROLE {role} SET statement_timeout = '7s'")
    work_mem, timeout = "current_setting('work_mem')", "current_setting('statement_timeout')"
    options = {"run_as": role, "login": True, "role_defaults": True, "settings": '{"work_mem": "5MB"}'}
    register(db, step("a", note(f"pgrelay.item() || {work_mem}"), for_each=f"SELECT {timeout}"), **options)
    processor()
    assert (ended(db, start(db)).status, seen(db)) == ("ok", ["7s5MB"])


def test_a_plain_step_takes_effect_once_although_its_processor_is_killed(db, gate, processor):
    register(db, step("a", note("'a'")), step("b", f"INSERT INTO seen SELECT 'b' FROM ({Gate.WAIT}) AS g"))
    first = processor()
    run = start(db)
    gate.reached()
    first.kill()
    gate.open()
    processor()
    assert (ended(db, run).status, seen(db)) == ("ok", ["a", "b"])


def test_a_claimer_that_knows_no_workflows_is_offered_none(db):
    register(db, step("a"))
    start(db)
    call(db, "run_job_now", "flow")
    assert (claim(db), column(db, "SELECT status FROM pgrelay.workflow_runs")) == ([], ["waiting"])
