"""A run as a whole: room, periods, resuming, stopping, dumps and purging."""

from datetime import timedelta
from itertools import pairwise

import psycopg
import pytest
from click.testing import CliRunner

from pg_relay.cli import main
from tests.faults.conftest import dump  # noqa: F401
from tests.jobs import (
    YEARLY,
    Gate,
    call,
    column,
    history,
    listed,
    make_due,
    notices_of,
    results,
    statuses,
    value,
)
from tests.support import open_connection, wait_for
from tests.workflow.helpers import ended, note, register, run_row, seen, start, states, step

FAILS = "SELECT 1 / 0"


def runs(db):
    return db.execute("SELECT * FROM pgrelay.workflow_runs ORDER BY run_id").fetchall()


def test_a_start_is_part_of_its_transaction_and_waits_for_room(db, gate, processor):
    register(db, step("a", Gate.WAIT), step("b", note("pgrelay.input()")), max_runs=2)
    processor()
    with db.transaction(force_rollback=True):
        start(db, given=0)
    started = [start(db, given=number) for number in (1, 2, 3)]
    gate.reached(2)
    assert [run.status for run in runs(db)] == ["running", "running", "waiting"]
    gate.open()
    assert [ended(db, run).status for run in started] == ["ok"] * 3
    assert sorted(seen(db)) == ["1", "2", "3"]


@pytest.mark.parametrize("spec", ["manual", YEARLY])
def test_more_room_is_taken_at_once(db, processor, spec):
    job = register(db, step("a", None, wait_for="false"), spec=spec, catch_up=spec != "manual")
    processor()
    start(db)
    wait_for(lambda: runs(db)[0].started_at)
    if spec == "manual":
        start(db)
    else:
        make_due(db, job)
    wait_for(lambda: not column(db, "SELECT id FROM pgrelay.queue WHERE run_id IS NULL AND run_at < now()"))
    call(db, "alter_job", "flow", '{"max_runs": 2}')
    wait_for(lambda: [run.status for run in runs(db)] == ["running", "running"])


def test_a_start_that_commits_after_its_name_became_a_plain_job_does_not_overlap_it(
    db, connect, gate, processor
):
    job = register(db, step("a", note("'step'")))
    processor()
    with (starter := connect()).transaction():
        run_id = start(starter)
        call(db, "schedule_job", "flow", YEARLY, Gate.WAIT)
        make_due(db, job)
        gate.reached()
    assert (ended(db, run_id).status, seen(db)) == ("cancelled", [])
    assert value(db, "SELECT run_id FROM pgrelay.queue WHERE id = %s", job)
    gate.open()
    wait_for(lambda: sorted(statuses(db, job)) == ["cancelled", "ok"])


def test_runs_that_share_workers_each_see_their_own_values(db, processor):
    keep, tell = "SELECT pgrelay.set_output(pgrelay.input())", note("pgrelay.output('keep')")
    register(db, step("keep", keep), step("tell", f"RESET ALL; {tell}"), max_runs=150)
    db.execute("SELECT pgrelay.start_workflow('flow', to_jsonb(n)) FROM generate_series(1, 150) AS n")
    assert processor("--once", "--detached-workers", 2).wait() == 0
    assert ({run.status for run in runs(db)}, sorted(map(int, seen(db)))) == ({"ok"}, list(range(1, 151)))


def test_an_occurrence_that_finds_no_room_is_an_overrun(db, gate, processor):
    job = register(db, step("a", Gate.WAIT), spec="* * * * * *")
    processor()
    gate.reached()
    wait_for(
        lambda: value(db, "SELECT run_at < now() - interval '1 s' FROM pgrelay.queue WHERE id = %s", job)
    )
    assert (len(runs(db)), listed(db, "flow").state) == (1, "running")
    gate.open()
    assert results(db, job, 3)[0].skipped_slots >= 1
    call(db, "pause_job", "flow")
    assert all(earlier.period.upper == later.period.lower for earlier, later in pairwise(runs(db)))


def test_a_failed_period_is_missed_until_it_is_resumed_and_holds_back_no_other(db, processor):
    work = note("upper(pgrelay.period())::text")
    hourly = {"spec": "@hourly", "timezone": "UTC", "catch_up": True, "max_runs": 2}
    first = value(db, "SELECT date_trunc('hour', now(), 'UTC') - interval '3 hours'")
    job = register(db, step("a", work, when=f"1 / (upper(pgrelay.period()) > '{first}')::int = 1"), **hourly)
    db.execute("UPDATE pgrelay.queue SET run_at = %s WHERE id = %s", [first, job])
    processor()
    results(db, job, 4)
    assert [run.status for run in runs(db)][:4] == ["error", "ok", "ok", "ok"]
    assert [run.period.upper for run in runs(db)][:4] == [first + timedelta(hours=n) for n in range(4)]
    (hint,) = column(db, "SELECT hint FROM pgrelay.problems WHERE kind = 'missed'")

    register(db, step("a", work), **hourly)
    db.execute(hint.partition("then run ")[2])
    assert ended(db, runs(db)[0].run_id).period.upper == first
    assert column(db, "SELECT kind FROM pgrelay.problems") == []
    assert call(db, "backfill", "flow", first - timedelta(hours=6), first - timedelta(hours=1))[0][0] == 5
    results(db, job, 10)
    assert len(seen(db)) == len(set(seen(db))) >= 9


def test_a_rules_last_run_ends_the_job_and_can_still_be_resumed(db, processor):
    job = register(db, step("a", FAILS), step("b"), spec="FREQ=DAILY;BYHOUR=9")
    ended_rule = "DTSTART:20200101T090000Z RRULE:FREQ=DAILY;COUNT=3"
    db.execute("UPDATE pgrelay.queue SET spec = %s, run_at = '2020-01-03 09:00Z'", [ended_rule])
    processor()
    assert [row.status for row in results(db, job, 2)] == ["error", "expired"]
    assert (listed(db, "flow"), column(db, "SELECT kind FROM pgrelay.problems")) == (None, ["failed"])
    (run,) = runs(db)
    call(db, "retry_workflow", run.run_id, skip="{a}")
    assert (ended(db, run.run_id).status, column(db, "SELECT kind FROM pgrelay.problems")) == ("ok", [])


def test_a_run_keeps_its_graph_and_a_resumption_takes_each_steps_current_sql(db, gate, processor):
    call(db, "register_channel", "ops", "sql", note("$1::jsonb ->> 'message'"))
    old = step("a", Gate.WAIT), step("b", FAILS), step("removed", note("'removed'"))
    job = register(db, *old, on_failure="ops")
    processor()
    run = start(db, given="in")
    gate.reached()
    register(db, step("added", note("'added'")), step("b", note("pgrelay.input()")), on_failure="ops")
    with pytest.raises(psycopg.errors.ObjectInUse, match="in progress"):
        call(db, "retry_workflow", run)
    gate.open()
    assert (ended(db, run).status, states(db, run)) == ("error", "ok error blocked")
    assert wait_for(lambda: seen(db)) == ['step "b" failed: division by zero']

    with pytest.raises(psycopg.errors.InvalidParameterValue, match='p_from names "B"'):
        call(db, "retry_workflow", run, "B")
    with db.transaction(force_rollback=True), pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(db, "alter_job", "flow", '{"login": true}')
        call(db, "retry_workflow", run)
    call(db, "retry", run)
    assert (ended(db, run).attempt, seen(db)[1:], statuses(db, job)) == (
        2,
        ['"in"', "removed"],
        ["error", "ok"],
    )
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="did not fail"):
        call(db, "retry_workflow", run)


def test_resuming_says_that_a_renamed_step_runs_its_old_sql(db, dsn, processor):
    register(db, step("done"), step("lod", FAILS))
    processor()
    run = ended(db, start(db)).run_id
    notices = notices_of(db)

    def said(**arguments):
        notices.clear()
        with db.transaction(force_rollback=True):
            call(db, "retry_workflow", run, **arguments)
        return [message for _, message, _ in notices]

    register(db, step("lod"))
    assert said() == []
    register(db, step("load"))
    added = f'run {run} leaves out steps that were added after it started: "load"'
    assert said() == [f'run {run} uses the old SQL of steps that the workflow no longer has: "lod"', added]
    assert said(skip="{lod}") == [added]
    assert "uses the old SQL" in CliRunner().invoke(main, ["retry", str(run), "--dsn", dsn]).stdout


def test_cancelling_stopping_and_timing_out_end_the_steps_and_can_be_resumed(db, gate, processor):
    steps = step("a", Gate.WAIT), step("waits", None, wait_for="false", after=[]), step("z", always=True)
    for name in ("cancelled", "stopped"):
        register(db, *steps, name=name)
    register(db, *steps, name="late", timeout="0.5 s")
    processor()
    cancelled, stopped = start(db, "cancelled"), start(db, "stopped")
    gate.reached(2)
    late = start(db, "late")
    assert call(db, "cancel_workflow", cancelled)[0][0]
    call(db, "stop_job", "stopped")
    assert [ended(db, run).status for run in (cancelled, stopped, late)] == [
        "cancelled",
        "cancelled",
        "error",
    ]
    assert {states(db, run) for run in (cancelled, stopped, late)} == {"cancelled cancelled cancelled"}
    assert (gate.waiting(), call(db, "cancel_workflow", cancelled)[0][0]) == ([], False)
    gate.open()
    call(db, "retry_workflow", cancelled, skip="{waits}")
    assert (ended(db, cancelled).status, states(db, cancelled)) == ("ok", "ok skipped ok")


def test_a_locked_job_delays_only_the_close_of_its_run_and_unscheduling_lets_it_finish(
    db, connect, gate, processor
):
    job = register(db, step("a", Gate.WAIT), step("b", note("'b'")), spec=YEARLY)
    make_due(db, job)
    processor()
    gate.reached()
    waiting = start(db)
    with (other := connect()).transaction():
        call(other, "unschedule_job", "flow")
        gate.open()
        wait_for(lambda: seen(db))
    assert ended(db, waiting).status == "cancelled"
    assert [ended(db, run.run_id).status for run in runs(db)] == ["ok", "cancelled"]


@pytest.mark.sandbox
def test_a_dump_taken_mid_run_resumes_in_the_copy(db, dump, empty_dsn, gate, processor):  # noqa: F811
    held = f"INSERT INTO seen SELECT pgrelay.item() WHERE pgrelay.item() = '1' OR ({Gate.WAIT})::text = ''"
    register(
        db,
        step("load", "INSERT INTO seen SELECT 'load' FROM pgrelay.set_output('7')"),
        step("each", held, for_each="VALUES (1), (2), (3)"),
        step("last", note("pgrelay.output('load')::text || pgrelay.input()")),
    )
    processor()
    run, waiting = start(db, given=1), start(db, given=2)
    gate.reached()
    restore = dump(db.info.dbname)
    with open_connection(empty_dsn) as copy:
        restore(copy.info.dbname)
        call(copy, "resume_all")
        processor(dsn=empty_dsn)
        assert [ended(copy, each).status for each in (run, waiting)] == ["ok", "ok"]
        assert seen(copy) == ["load", "1", "2", "3", "71", "load", "1", "2", "3", "72"]
    assert (len(gate.waiting()), run_row(db, run).status) == (1, "running")


def test_runs_are_purged_with_the_log(db, processor):
    job = register(db, step("each", for_each="VALUES (1)"))
    processor()
    ended(db, start(db, given=1))
    register(db, step("other"))
    latest = ended(db, start(db)).run_id
    call(db, "purge_log", "0")
    assert [run.run_id for run in runs(db)] == [row.id for row in history(db, job)] == [latest]
    tables = ("graph", "result", "item", "value")
    assert [value(db, f"SELECT count(*) FROM pgrelay._workflow_{name}") for name in tables] == [1, 1, 0, 0]
