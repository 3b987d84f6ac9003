"""Signals, delays, inputs, and the place of a run that only waits."""

import psycopg
import pytest

from tests.jobs import Gate, call, column, value
from tests.monitoring.support import summary
from tests.support import wait_for
from tests.workflow.helpers import ended, hurry, note, register, run_row, seen, start, states, step, steps_of

PROGRESS = "SELECT progress FROM pgrelay.running WHERE run_id = %s"


def signal(db, run, name="approve", given=None):
    return call(db, "signal_workflow", run, name, given)[0][0]


def waiting(db, run, name):
    return wait_for(lambda: (found := steps_of(db, run)[name]).waits_for and found)


def test_a_step_waits_for_its_signal_from_those_who_may_send_it(db, login, processor):
    owner, clerk, stranger = login("pgrelay_user"), login("pg_monitor"), login("pgrelay_user")
    asks = step("review", None, signal="approve", senders=["pg_monitor"])
    pays = step("pay", note("pgrelay.output('review')::text || pgrelay.output('pay')::text"), signal="paid")
    register(owner, asks, pays, max_runs=2)
    processor()
    run = start(owner)
    found = waiting(db, run, "review")
    assert (found.status, found.waits_for, found.signal) == ("waiting", "signal", "approve")
    assert value(db, PROGRESS, run) == '0 of 2 steps done, at "review"; waits for signal "approve"'
    rows = column(db, "SELECT run_at::text FROM pgrelay.queue WHERE workflow_run_id = %s", run)
    assert rows == ["infinity"]

    for who, name in ((stranger, "approve"), (clerk, "paid")):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            signal(who, run, name)
    with pytest.raises(psycopg.errors.UndefinedObject) as refusal:
        signal(clerk, run, "aprove")
    assert refusal.value.diag.message_hint == 'That run takes "approve".'

    assert signal(owner, run, "paid", "2")  # Early.
    assert (signal(clerk, run, given="1"), signal(owner, run, given="1")) == (True, False)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="another value"):
        signal(owner, run, given="0")
    assert (ended(db, run).status, seen(db)) == ("ok", ["12"])
    senders = [(row.output, row.signalled_by) for row in steps_of(db, run).values()]
    assert senders == [(1, clerk.info.user), (2, owner.info.user)]
    assert [row.output for row in steps_of(login("pgrelay_monitor"), run).values()] == [None, None]

    call(owner, "retry_workflow", run, "review")  # What is done anew is approved anew.
    assert waiting(db, run, "review").signalled_by is None
    call(owner, "cancel_workflow", run)
    assert (ended(db, run).status, states(db, run)) == ("cancelled", "cancelled cancelled")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="is over"):
        signal(owner, run)


def test_a_signal_that_comes_too_late_is_refused_and_is_no_output(db, processor):
    register(
        db,
        step("ask", None, signal="approve", timeout="1 ms"),
        step("needless", None, signal="waive", when="false", after=[]),
        step("slow", None, signal="confirm", timeout="1 day", after=[]),
        step("pay", None, signal="paid", after=["ask"]),
    )
    only = processor()
    run = start(db)
    wait_for(lambda: states(db, run) == "error skipped waiting blocked")
    only.stop()
    db.execute("""UPDATE pgrelay.queue SET options = jsonb_set(options, '{waits,2,until_us}', '1')
                  WHERE workflow_id IS NOT NULL""")
    for name in ("approve", "waive", "confirm"):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="no longer waits"):
            signal(db, run, name, "1")
    assert signal(db, run, "paid")  # It is kept for a resumption.
    assert {row.output for row in steps_of(db, run).values()} == {None}


def test_waits_end_by_the_clock_and_are_neither_slow_nor_failing(db, gate, processor):
    db.execute("CREATE TABLE divisor AS SELECT 0 AS n; GRANT ALL ON divisor TO PUBLIC")
    register(
        db,
        step("nap", "SELECT 1 / n FROM divisor", delay="200 ms"),
        step("ask", Gate.WAIT, signal="approve"),
        step("sleep", None, delay="1 year"),
    )
    register(db, step("ask", None, signal="approve", timeout="100 ms"), name="hasty")
    processor()
    run, hasty = start(db), start(db, "hasty")
    assert ended(db, hasty).message == 'step "ask" failed: signal "approve" was not sent within 0.1 s'
    call(db, "unschedule_job", "hasty")
    assert (ended(db, run).finished_at - run_row(db, run).started_at).total_seconds() >= 0.2
    assert summary(db) == [("failing", "flow", "problem")]

    db.execute("UPDATE divisor SET n = 1")
    call(db, "retry_workflow", run)
    waiting(db, run, "ask")
    db.execute("""
        UPDATE pgrelay.queue SET first_run_at = first_run_at - interval '1 day', options = options
            || jsonb_build_object('resting_since_us', (options -> 'resting_since_us')::bigint - 86400000000)
        WHERE workflow_id IS NOT NULL""")
    assert summary(db) == []
    signal(db, run)
    gate.reached()
    assert "slow" not in [kind for kind, _, _ in summary(db)]
    gate.open()
    until = waiting(db, run, "sleep").waits_until
    assert column(db, "SELECT run_at FROM pgrelay.queue WHERE workflow_run_id = %s", run) == [until]


@pytest.mark.parametrize("waits_for", ["the earlier run", "a signal"])
def test_a_run_that_only_waits_gives_its_place_to_a_resumed_one_and_never_overlaps_it(
    db, gate, processor, waits_for
):
    db.execute("CREATE TABLE divisor AS SELECT 0 AS n; GRANT ALL ON divisor TO PUBLIC")
    earlier_are_ok = """NOT EXISTS (SELECT FROM pgrelay.workflow_runs
                                    WHERE status <> 'ok' AND input < (SELECT pgrelay.input()))"""
    wait = {"signal": "approve"} if waits_for == "a signal" else {"wait_for": earlier_are_ok}
    work = step("work", note("pgrelay.input()::int / (TABLE divisor)"))
    register(db, step("turn", None, **wait), work, step("hold", Gate.WAIT))
    processor()
    first = start(db, given=1)
    if "signal" in wait:
        signal(db, first)
    assert ended(db, first).status == "error"
    second, third = start(db, given=2), start(db, given=3)
    waiting(db, second, "turn")
    db.execute("UPDATE divisor SET n = 1")
    call(db, "retry_workflow", first)
    gate.reached()
    if "signal" in wait:
        signal(db, second), signal(db, third)
        wait_for(lambda: value(db, PROGRESS, second).endswith("waits for an earlier run to make room"))
    assert (seen(db), run_row(db, third).status) == (["1"], "waiting")
    gate.open()
    wait_for(lambda: hurry(db) or run_row(db, third).finished_at)
    assert seen(db) == ["1", "2", "3"]


def test_a_run_must_have_the_keys_of_p_inputs(db):
    register(db, step("a"), inputs="{who,amount}")
    assert value(db, "SELECT inputs FROM pgrelay.workflows") == ["who", "amount"]
    assert start(db, given={"who": None, "amount": 1, "more": 2})
    for given in (None, ["who", "amount"], "amount", {"who": "ann"}):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match='"amount" in its input'):
            start(db, given=given)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='needs "who", "amount"'):
        call(db, "run_job_now", "flow")
    call(db, "alter_job", "flow", '{"inputs": null}')
    assert start(db)

    for steps, options, words in [
        ([step("a")], {"inputs": "{who}", "spec": "@daily"}, 'needs the spec "manual"'),
        ([step("a")], {"inputs": '{""}'}, "a key of p_inputs is empty"),
        ([step("a", signal="go"), step("b", signal="go")], {}, 'both wait for signal "go"'),
        ([step("a", signal=" ")], {}, "name is empty"),
        ([step("a", senders=["pgrelay"])], {}, "p_senders without p_signal"),
        ([step("a", signal="go", senders=["nobody at all"])], {}, "does not exist"),
        ([step("a", delay="-1 s")], {}, "p_delay .* is out of range"),
    ]:
        with pytest.raises(psycopg.Error, match=words):
            register(db, *steps, **options)
