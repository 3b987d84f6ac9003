"""Workflows in `running`, `problems` and the commands."""

from tests.cli.conftest import ask, cli  # noqa: F401
from tests.jobs import YEARLY, Gate, call, make_due, results, value
from tests.monitoring.support import forget_outages, problems, summary
from tests.support import wait_for
from tests.workflow.helpers import ended, items_of, note, register, seen, start, step


def test_a_run_and_its_steps_are_running_and_then_slow_but_never_overdue(db, gate, processor):
    job = register(db, step("load"), step("sum", Gate.WAIT), step("tell"), spec=YEARLY)
    processor()
    run = start(db)
    (pid,) = gate.reached()
    shown = db.execute("SELECT name, workflow_run_id, step, backend_pid, progress FROM pgrelay.running")
    assert shown.fetchall() == [
        ("flow", run, None, None, '1 of 3 steps done, at "sum"'),
        ("flow", run, "sum", pid, None),
    ]
    assert [(row.run_id, row.status) for row in call(db, "scheduled_job_runs", "flow")] == [(run, "running")]
    assert (problems(db), call(db, "_find_jobs", None, "running", None, 5)[0][0]) == ([], ["flow"])

    db.execute("UPDATE pgrelay.lease SET launched_at = now() - interval '2 hours'")
    db.execute("UPDATE pgrelay.queue SET first_run_at = now() - interval '2 hours' WHERE workflow_id > 0")
    assert summary(db) == [("slow", "flow", "warning")]
    assert problems(db)[0].message.startswith(
        f'Run {run} of workflow "flow" has lasted 2h00m: 1 of 3 steps done, at "sum". '
        f"It waits for a lock held by pid {db.info.backend_pid}"
    )
    make_due(db, job, "5 minutes")
    wait_for(lambda: summary(db) == [("slow", "flow", "problem")])
    gate.open()
    wait_for(lambda: not problems(db))
    Gate(db)
    start(db)
    assert wait_for(lambda: value(db, "SELECT max(usual) FROM pgrelay.running")).total_seconds() >= 7200


def test_a_step_that_gets_no_worker_is_overdue(db, gate, processor):
    register(db, step("hog", Gate.WAIT), step("own turn", after=[]), name="busy")
    register(db, step("load"))
    processor("--detached-workers", 1)
    start(db, "busy")
    gate.reached()
    run = start(db)
    wait_for(lambda: value(db, "SELECT count(*) = 3 FROM pgrelay.queue WHERE options ? 'phase'"))
    db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '2 minutes' WHERE options ? 'phase'")
    forget_outages(db)
    (problem,) = problems(db)
    assert (problem.kind, problem.subject, call(db, "health")[0].healthy) == ("overdue", "flow", False)
    assert problem.message.startswith(f'Step "load" in run {run} of workflow "flow" is late by 2m')
    assert "--detached-workers" in problem.hint
    gate.open()
    assert ended(db, run).status == "ok"


def test_the_commands_show_a_workflows_steps(db, cli, ask, processor):  # noqa: F811
    register(db, step("load"), step("sum", "SELECT 1 / 0"), step("tell\x1b[2J"))
    processor()
    waited = cli("trigger", "flow", "--wait")
    assert (waited.exit_code, 'step "sum" failed: division by zero' in waited.stdout) == (1, True)
    (run,) = ask("runs")
    assert [(each["step"], each["status"]) for each in run["steps"][:2]] == [("load", "ok"), ("sum", "error")]
    assert "steps: load ok, sum error, tell" in cli("runs").stdout
    on_screen = cli("runs", "flow", columns=100).stdout
    assert ("blocked" in on_screen, "\x1b[2J" in on_screen) == (True, False)
    assert "sum: SELECT 1 / 0" in cli("show", "flow").stdout

    call(db, "retry_workflow", run["run_id"], skip="{sum}")
    ended(db, run["run_id"])
    earlier, resumed = ask("runs", "flow")
    assert ("steps" in earlier, resumed["workflow_run_id"]) == (False, run["run_id"])
    assert [each["status"] for each in resumed["steps"]] == ["ok", "skipped", "ok"]


def test_a_page_of_items_agrees_with_the_view_in_every_round(db, login, gate, processor):
    db.execute("CREATE TABLE bad AS SELECT unnest('{7,11}'::text[]) AS item; GRANT ALL ON bad TO PUBLIC")
    work = "SELECT 1 / (pgrelay.item() NOT IN (TABLE bad))::int"
    register(db, step("each", work, for_each="SELECT generate_series(1, 12)"), step("hold", Gate.WAIT))
    processor()
    run = ended(db, start(db)).run_id

    def page(reader=db):
        return call(reader, "_find_items", run, 1, 3)

    def expect(numbers, done):
        whole = {row.item_number: row for row in items_of(db, run)}
        assert page() == [(n, whole[n].item, whole[n].status, whole[n].message, 12, done) for n in numbers]

    expect([7, 11, 1], 10)
    assert {(row.item, row.message) for row in page(login("pgrelay_monitor"))} == {(None, None)}
    assert page(login("pgrelay_user")) == []
    db.execute("DELETE FROM bad WHERE item = '7'")
    call(db, "retry_workflow", run)
    ended(db, run)
    expect([11, 1, 2], 11)

    db.execute("DELETE FROM bad")
    call(db, "retry_workflow", run)
    gate.reached()
    assert value(db, "SELECT running FROM pgrelay.channels WHERE name = 'pg_relay.workflow'") == 1
    assert call(db, "_channel_counts", "{pg_relay.workflow}", 9)[0].running == 1


def test_the_commands_give_an_input_and_a_signal_and_say_what_a_run_waits_for(db, cli, login, processor):  # noqa: F811
    asks = step("review", None, signal="approve", senders=["pg_monitor"], timeout="1 day")
    register(db, asks, step("pay", note("pgrelay.input()::text || pgrelay.output('review')")))
    register(db, step("a", "SELECT pgrelay.input()"), name="keyed", inputs="{who}")
    processor()
    for arguments, words in [
        (["flow"], "or --no-input"),
        (["keyed"], "--input who=..."),
        (["keyed", "--input", "hwo=ann"], 'needs "who"'),
        (["keyed", "--input", "who=a", "--input", "who=b"], "twice"),
        (["flow", "--input", '{"a": "b=c"'], "neither key=value nor valid JSON"),
    ]:
        refused = cli("trigger", *arguments)
        assert (refused.exit_code, words in refused.stderr) == (2, True), refused.stderr
    assert value(db, "SELECT count(*) FROM pgrelay.workflow_runs") == 0
    assert cli("trigger", "keyed", "--wait", "--input", '{"who": 1}').exit_code == 0

    run = cli("trigger", "flow", "--input", "zip = 007", "--input", "sum=a=b").stdout.split()[2]
    wait_for(lambda: 'waits: review, for signal "approve", at most' in cli("runs", "flow").stdout)
    assert 'waits for signal "approve"' in cli("show", "flow").stdout
    assert cli("signal", run, "approve", "--value", "true", user=login("pg_monitor").info.user).exit_code == 0
    assert (ended(db, run).status, seen(db)) == ("ok", ['{"sum": "a=b", "zip": "007"}true'])


def test_the_runs_that_await_a_signal_are_found_for_those_who_may_see_them(db, login):
    register(db, step("wait for signal", None, delay="1 hour"), name="sleeps")
    register(db, step("review", None, signal="approve"), max_runs=3)
    runs = [start(db) for _ in range(3)]
    start(db, "sleeps")
    call(db, "claim", 10, 10, ["pg_relay.workflow"])

    def found(connection, name):
        return call(connection, "_runs_awaiting_signals", name, 2)[0][0]

    assert value(db, "SELECT count(*) FROM pgrelay.running") == 4
    assert (found(db, "flow"), found(db, "sleeps")) == (runs[:2], [])
    assert (found(login("pgrelay_monitor"), "flow"), found(login("pgrelay_user"), "flow")) == (runs[:2], [])


def test_trigger_says_that_it_leaves_out_a_half_done_gap(db, cli, processor):  # noqa: F811
    fails_once = step("b", "SELECT 1 / (count(*) - 1) FROM seen")
    job = register(db, step("a", note("'a'")), fails_once, spec=YEARLY, catch_up=True)
    db.execute("UPDATE pgrelay.queue SET run_at = run_at - interval '1 year' WHERE id = %s", [job])
    processor()
    assert results(db, job)[0].status == "error"
    run = value(db, "SELECT run_id FROM pgrelay.workflow_runs")
    for flags in (["--wait"], ["--input", "a=1"]):
        said = cli("trigger", "flow", *flags).output
        assert said.count(f"Note: this run leaves out the period of run {run},") == 1, flags
