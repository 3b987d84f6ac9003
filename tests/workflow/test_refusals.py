"""Bad graphs, the limits on sizes, and what one role may do to another's runs."""

import json

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege, ObjectNotInPrerequisiteState, UndefinedObject

from tests.jobs import Gate, call, column, value
from tests.workflow.helpers import ended, note, register, seen, start, states, step, steps_of

BAD_GRAPHS = [
    ([], {}, "has no steps"),
    ([step("a"), step("a")], {}, 'two steps are named "a"'),
    ([step("a"), step("b", after=["A"])], {}, 'p_after of step "b" names "A"'),
    ([step("a", after=["c"]), step("b"), step("c")], {}, 'step "a" would wait for itself: "a" follows "c"'),
    ([step("a", after=["a"])], {}, 'step "a" would wait for itself'),
    ([step(str(number)) for number in range(1001)], {}, "1001 steps; the limit is 1000"),
    ([step("a"), step(" ")], {}, "step 2 needs a name"),
    ([step("a", None)], {}, 'step "a" has nothing to run'),
    ([step("a", colour="red")], {}, 'step "a" has the unknown option "colour"'),
    ([step("a", when="true; SELECT 1")], {}, 'step "a" needs one condition'),
    ([step("a", for_each="VALUES (1)", max_parallel=0)], {}, 'step "a" has p_max_parallel 0'),
    ([step("a", channel="nowhere")], {}, 'step "a": .*"nowhere"'),
    ([step("a", timeout="-1 s")], {}, 'step "a": p_timeout'),
    ([step("a", "SELECT 1; COMMIT", atomic=True)], {}, 'step "a": its SQL has its own COMMIT'),
    ([step("a", "x" * (2**20 + 1))], {}, 'step "a": p_payload.*1 MiB'),
    ([step("a")], {"database": "nowhere"}, 'database "nowhere" does not exist'),
    ([step("a")], {"spec": "@daily", "max_runs": 2}, "needs p_catch_up"),
]


def test_a_bad_graph_is_refused_and_the_step_is_named(db):
    for steps, options, complaint in BAD_GRAPHS:
        with pytest.raises(psycopg.Error, match=complaint):
            register(db, *steps, **options)
    assert value(db, "SELECT count(*) FROM pgrelay._workflow_graph") == 0
    register(db, *(step(str(number)) for number in range(1000)))


def test_inputs_outputs_and_items_have_limits(db, processor):
    limits = {
        "SELECT generate_series(0, 1e9::int)": "100,000 rows",
        "SELECT repeat('x', 65537)": "64 KiB",
        "SELECT repeat('x', 65536) FROM generate_series(0, 1024)": "64 MiB",
    }
    register(
        db,
        step("fits", "SELECT pgrelay.set_output(pgrelay.input())"),
        step("output", "SELECT pgrelay.set_output(jsonb_build_array(pgrelay.input()))"),
        *(step(limit, for_each=query, after=[]) for query, limit in limits.items()),
    )
    with pytest.raises(psycopg.Error, match=r"the input.*1 MiB"):
        start(db, given="x" * 2**20)
    processor()
    run = ended(db, start(db, given="x" * (2**20 - 2)))
    fits, output, *lists = steps_of(db, run.run_id).values()
    assert (fits.output, "1 MiB" in output.message) == (run.input, True)
    assert [row.step for row in lists if row.step in row.message] == list(limits.values())


def test_deep_or_large_values_do_not_hold_up_the_summary(db, processor):
    call(db, "register_channel", "ops", "sql", "INSERT INTO seen VALUES ($1)")
    echo = step("echo", "SELECT pgrelay.set_output(jsonb_build_array(pgrelay.input()))")
    register(db, echo, step("tell", None, channel="ops", always=True))
    nested = """SELECT pgrelay.start_workflow(
        'flow', (repeat('[', %(depth)s) || %(core)s || repeat(']', %(depth)s))::jsonb)"""
    with pytest.raises(psycopg.Error, match=r"the input.*100 levels"):
        db.execute(nested, {"depth": 101, "core": "1"})
    processor()
    runs = [
        ended(db, db.execute(nested, {"depth": depth, "core": ",".join("1" * count)}).fetchone()[0])
        for depth, count in [(100, 1), (99, 20_000), (99, 300_000)]
    ]
    assert "100 levels" in runs[0].message
    assert [json.loads(summary)["input"] for summary in seen(db)] == [runs[0].input, runs[1].input, None]


def test_a_resumption_sends_nothing_to_a_dropped_channel(db, processor):
    call(db, "register_channel", "ops", "sql", "INSERT INTO seen VALUES ($1)")
    register(db, step("a", "SELECT 1 / 0"), step("tell", "hello", channel="ops"))
    processor()
    run_id = ended(db, start(db)).run_id
    register(db, step("a"))
    call(db, "drop_channel", "ops")
    with pytest.raises(psycopg.errors.UndefinedObject, match=r'step "tell".*"ops"'):
        call(db, "retry_workflow", run_id)
    call(db, "retry_workflow", run_id, skip="{tell}")
    assert (ended(db, run_id).status, seen(db)) == ("ok", [])


def test_a_users_conditions_queries_and_steps_run_as_that_user(db, login, processor):
    db.execute(f"""CREATE FUNCTION who(part text) RETURNS boolean LANGUAGE sql
                   AS $$ RESET ROLE; {note("part || ' ' || session_user")} RETURNING true $$""")
    user = login("pgrelay_user")
    parts = {"when": "who('when')", "wait_for": "who('wait')", "for_each": "SELECT who('list')"}
    register(user, step("a", "SELECT who('work')", **parts))
    with pytest.raises(InsufficientPrivilege):
        register(user, step("a"), name="other", run_as="pgrelay")
    call(db, "register_channel", "private", "sql", "SELECT 1", senders="{}")
    with pytest.raises(InsufficientPrivilege, match='step "a"'):
        register(user, step("a", channel="private"), name="other")
    processor()
    assert ended(user, start(user)).status == "ok"
    assert seen(db) == [f"{part} {user.info.user}" for part in ("when", "wait", "list", "work")]

    run = start(user, given="queued while it was a member")
    ended(db, run)
    with db.transaction():
        call(db, "retry_workflow", run, "a")
        db.execute(f"REVOKE pgrelay_user FROM {user.info.user}")
    assert (ended(db, run).status, len(seen(db))) == ("error", 8)


def test_nobody_else_reads_or_sets_a_runs_values(db, gate, login, processor):
    owner, other, monitor = login("pgrelay_user"), login("pgrelay_user"), login("pgrelay_monitor")
    keep = step("keep", "SELECT pgrelay.set_output(pgrelay.input())")
    register(owner, keep, step("held", Gate.WAIT, for_each="VALUES ('secret')"))
    processor()
    run = start(owner, given="secret")
    gate.reached()
    lease = value(db, "SELECT run_id FROM pgrelay.lease")

    call(other, "period")
    other.execute(f"SET pgrelay.run_id = {lease}")
    for function, *arguments in (["input"], ["item"], ["output", "keep"], ["set_output", "1"]):
        with pytest.raises(ObjectNotInPrerequisiteState, match="outside a workflow's step"):
            call(other, function, *arguments)
    for function in ("retry_workflow", "cancel_workflow"):
        with pytest.raises(UndefinedObject):
            call(other, function, run)
    with pytest.raises(InsufficientPrivilege):
        start(other)
    as_that_run = f"SET pgrelay.run_id = {lease}; SELECT pgrelay.set_output(pgrelay.input())"
    register(other, step("keep", as_that_run), name="theirs")
    theirs = ended(other, start(other, "theirs", "their own")).run_id
    assert steps_of(other, theirs)["keep"].output == "their own"

    for view in ("workflows", "workflow_runs", "workflow_steps", "running"):
        everything = f"SELECT v::text FROM pgrelay.{view} AS v WHERE name = 'flow'"
        assert column(other, everything) == []
        assert column(monitor, everything)
        assert "secret" not in str(column(monitor, everything))
    assert call(other, "_visible_steps", run) == []
    assert (states(monitor, run), steps_of(owner, run)["keep"].output) == ("ok running", "secret")
