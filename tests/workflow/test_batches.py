"""Steps with p_batch share transactions, and otherwise behave as steps under a lease do."""

import uuid
from collections import Counter

import psycopg
import pytest

from tests.jobs import Gate, call, column, value
from tests.support import wait_for
from tests.workflow.helpers import ended, items_of, register, start, step

TABLE = """
    CREATE TABLE done (what text, facts text, xact xid8 DEFAULT pg_current_xact_id());
    GRANT ALL ON done TO PUBLIC"""
MOST_IN_ONE = "SELECT max(count) FROM (SELECT count(*) FROM done WHERE what ~ %s GROUP BY xact) AS each"
RUN_BATCH = "SELECT pgrelay._run_batch('pg_relay.step', 10, NULL, 'event', %s)"
START_40 = "SELECT pgrelay.start_workflow('flow', to_jsonb(n)) FROM generate_series(1, 40) AS n"


def wait_in_line(db, processor, which, count, start_runs):
    """Leaves `count` such tasks due, with no Processor running. Returns the source of those that batch."""
    db.execute(f"""
        CREATE FUNCTION shut() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.paused := true; RETURN NEW; END';
        CREATE TRIGGER shut BEFORE INSERT ON pgrelay.queue
        FOR EACH ROW WHEN ({which}) EXECUTE FUNCTION shut()""")
    first = processor()
    start_runs()
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.queue WHERE paused") == count)
    first.stop()
    db.execute("UPDATE pgrelay.queue SET paused = false WHERE paused")
    waiting = "SELECT pgrelay._source(queue) FROM pgrelay.queue WHERE track = 'event' AND resolved_at IS NULL"
    return value(db, waiting)


def test_runs_in_batches_each_see_their_own_input_outputs_period_and_role(db, connect, processor):
    role = f"etl_{uuid.uuid4().hex[:8]}"
    db.execute(f"{TABLE}; CREATE ROLE {role}; GRANT {role} TO pgrelay; CREATE SCHEMA AUTHORIZATION {role}")
    facts = (
        "concat_ws(' ', current_user, current_schema, current_setting('pgrelay.job_name'), pgrelay.period())"
    )
    doubled = "format('b%s=%s', pgrelay.input(), pgrelay.output('a'))"
    register(
        db,
        step("a", "SELECT pgrelay.set_output(to_jsonb(pgrelay.input()::int * 2))"),
        step("b", f"INSERT INTO done VALUES ({doubled}, {facts})"),
        step("c", f"INSERT INTO done VALUES (concat('c', pgrelay.input()), {facts})", batch=False),
        step("d", "SELECT 1; SELECT 2"),
        spec="@yearly",
        catch_up=True,
        max_runs=200,
        batch=True,
        run_as=role,
    )
    # A Processor batches only what is quick on this machine, so the test runs the batches of "b" itself.
    source = wait_in_line(db, processor, "NEW.options ->> 'step' = '1'", 40, lambda: db.execute(START_40))
    worker = connect("pgrelay")
    while value(db, "SELECT count(*) FROM done") < 40:
        assert value(worker, RUN_BATCH, source)["ok"]
    assert value(db, MOST_IN_ONE, "b") > 1
    processor()
    wait_for(lambda: not column(db, "SELECT id FROM pgrelay.queue WHERE workflow_id IS NOT NULL"))
    periods = dict(db.execute("SELECT input, period::text FROM pgrelay.workflow_runs").fetchall())
    assert Counter(map(tuple, db.execute("SELECT what, facts FROM done"))) == Counter(
        (what, f"{role} {role} flow {periods[n]}") for n in periods for what in (f"b{n}={2 * n}", f"c{n}")
    )
    assert value(db, MOST_IN_ONE, "c") == 1
    audited = "SELECT count(period) FROM pgrelay.log WHERE cause = 'step' AND status = 'ok'"
    assert value(db, audited) == 4 * len(periods)


def test_an_item_that_fails_or_is_slow_holds_up_no_other_and_each_takes_effect_once(db, gate, processor):
    db.execute(f"""{TABLE};
        CREATE TABLE bad AS SELECT unnest('{{200,201,390}}'::text[]) AS item; GRANT ALL ON bad TO PUBLIC;
        CREATE FUNCTION work(item text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO done VALUES (item);
            IF item IN (TABLE bad) THEN RAISE 'not %', item; END IF;
            IF item = '300' THEN EXECUTE $gate${Gate.WAIT}$gate$; END IF;
        END $$""")
    items = {"for_each": "SELECT generate_series(1, 600)", "max_parallel": 400, "batch": True}
    then = step("then", "INSERT INTO done SELECT 'then', count(*) FROM done")
    register(db, step("each", "SELECT work(pgrelay.item())", **items), then, log="errors")
    processor(), processor()
    run = start(db)
    wait_for(lambda: value(db, "SELECT count(*) FROM done") == 596)
    gate.open()
    assert ended(db, run).status == "error"
    assert {row.message for row in items_of(db, run)} == {None, "not 200", "not 201", "not 390"}
    db.execute("DELETE FROM bad")
    call(db, "retry_workflow", run)
    assert ended(db, run).status == "ok"
    assert sorted(column(db, "SELECT what FROM done")) == sorted([*map(str, range(1, 601)), "then"])
    assert value(db, "SELECT facts FROM done WHERE what = 'then'") == "600"
    assert not column(db, "SELECT id FROM pgrelay.log WHERE cause = 'step' AND status = 'ok'")
    assert not column(db, "SELECT id FROM pgrelay.queue WHERE workflow_run_id IS NOT NULL")


def test_a_batch_takes_no_task_that_a_claim_would_hold_and_notes_a_call_of_period(
    db, connect, login, processor
):
    db.execute(f"""{TABLE};
        CREATE FUNCTION work() RETURNS void LANGUAGE sql
        AS 'INSERT INTO done VALUES (pgrelay.item(), extract(day FROM lower(pgrelay.period())))'""")
    items = step("each", "SELECT work()", for_each="SELECT generate_series(1, 3)", max_parallel=3)
    register(db, items, batch=True)
    register(db, items, name="tuned", batch=True, settings='{"work_mem": "8MB"}')
    register(login("pgrelay_user"), items, name="users", batch=True)
    source = wait_in_line(
        db,
        processor,
        "NEW.options ->> 'phase' = 'work'",
        9,
        lambda: [start(db, name) for name in ("flow", "tuned", "users")],
    )
    in_line = "SELECT DISTINCT options ->> 'name' FROM pgrelay.queue WHERE track = 'event'"
    assert column(db, in_line) == ["flow"]

    take = "SELECT cardinality(ids) FROM pgrelay._take_events('pg_relay.step', 10, NULL, 'event', %s)"
    for change, taken in [
        ("SELECT", 3),
        ("SELECT pgrelay.pause_all()", None),
        ("SELECT pgrelay.add_freeze('all', tstzrange(now() - interval '1 hour', now() + '1 hour'))", None),
        ("""UPDATE pgrelay.queue SET options = options || '{"window": "x"}' WHERE job_name = 'flow'""", None),
        ("""UPDATE pgrelay.queue SET options = options || '{"stop": []}' WHERE workflow_id > 0""", None),
        ("UPDATE pgrelay.queue SET run_as = 'a role that is gone' WHERE track = 'event'", None),
    ]:
        with db.transaction(force_rollback=True):
            db.execute(change)
            assert value(db, take, source) == taken, change

    worker = connect("pgrelay")
    task = value(db, "SELECT min(id) FROM pgrelay.queue WHERE track = 'event'")
    worker.execute("SELECT set_config('pgrelay.task_id', %s, false)", [str(task)])
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):  # It has not locked that task.
        worker.execute("SELECT pgrelay.item()")

    db.execute("""
        UPDATE pgrelay.queue SET period = (make_date(2020, 1, (options -> 'item')::int), now(), true)
        WHERE track = 'event'""")
    while value(db, "SELECT count(*) FROM done") < 2:  # A batch that passes 100 ms stops early.
        assert value(worker, RUN_BATCH, source)["ok"]
    assert all(row.what == row.facts for row in db.execute("TABLE done"))
    assert column(db, "SELECT name FROM pgrelay._period_caller") == ["flow"]


def test_p_batch_is_refused_on_a_step_that_cannot_share_a_transaction(db):
    for sql in ("VACUUM", "SELECT 1; SELECT 2", "SELECT pg_notify('a', 'b')", "SELECT $1", None):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="cannot share a transaction"):
            register(db, step("a", sql, batch=True, for_each="SELECT 1"))
