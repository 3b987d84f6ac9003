"""What a claim reads does not grow with what is waiting. Pages are counted, so no test here is timed."""

from collections import Counter

import pytest

from pg_relay_server.dispatch.protocol import Line, Sweep, Want
from tests.jobs import call, claim, column, due_job, finish, notify, schedule, value
from tests.sql.polls import pages_read
from verification import backlogs
from verification.stepping import Stepper


def pages_of_worst_poll(connection):
    """Of several, each with a step of a sweep. The first also pays for planning."""
    processor, counts = Stepper(connection), []
    processor.sweep()
    for _ in range(6):
        with connection.transaction(force_rollback=True), pages_read(connection) as pages:
            processor.poll(sweep=Sweep())
        counts.append(pages)
    return max(counts[1:], key=Counter.total)


@pytest.mark.parametrize(
    ("fill", "size"),
    [
        (lambda db, n: backlogs.busy_channels(db, n, 20, keyed=True), 100),
        (lambda db, n: backlogs.busy_channels(db, n, 20), 100),
        (lambda db, n: backlogs.busy_channels(db, n, 5, due_in="7 days"), 500),
        (lambda db, n: (backlogs.add_channels(db, 10 * n), backlogs.busy_channels(db, 2, 20)), 100),
        (lambda db, n: backlogs.one_busy_key(db, n, later_keys=4 * n), 500),
    ],
    ids=["keyed channels", "plain channels", "channels due later", "idle channels", "one busy key"],
)
@pytest.mark.parametrize("meanwhile", ["SELECT", "VACUUM pgrelay.queue", "VACUUM ANALYZE pgrelay.queue"])
def test_ten_times_the_backlog_costs_at_most_twice_the_pages(db, connect, fill, size, meanwhile):
    """Autovacuum can come by while a backlog is being sent, and note many pages that hold one row."""
    db.execute("CREATE TABLE sink (n bigint)")
    pages = []
    for count in (size, 10 * size):
        db.execute("TRUNCATE pgrelay.queue")
        backlogs.busy_channels(db, 1, 1, keyed=True)
        with db.transaction():
            fill(db, count // 5)
            connect().execute(meanwhile)
            fill(db, count)
        pages.append(pages_of_worst_poll(connect()))
    assert 0 < pages[1].total() <= 2 * pages[0].total(), pages


@pytest.mark.parametrize("hidden_by", ["channels", "keys"])
def test_a_lone_due_row_is_found_among_any_number_that_cannot_start(db, connect, hidden_by):
    if hidden_by == "channels":
        backlogs.busy_channels(db, 500, 1, due_in="7 days")
        event = notify(db, "c77", concurrency_key="lone")
    else:
        backlogs.one_busy_key(db, 1000, later_keys=3000)
        assert len(claim(db)) == 1
        event = notify(db, "c1", concurrency_key="lone")
    with db.transaction(force_rollback=True):
        assert [run.queue_id for run in claim(db)] == [event]
    processor = Stepper(connect())
    processor.sweep()
    while not (answer := processor.poll()).runs:
        assert processor.lines.has_due
    assert [run.queue_id for run in answer.runs] == [event]


def test_a_claim_is_bounded_in_bytes_and_says_that_there_is_more(db):
    for n in range(12):
        due_job(db, str(n), payload="SELECT 1 --" + "x" * 60_000)
    answer = Stepper(db, workers=100).claim()
    assert (len(answer.runs), answer.fronts[0].more) == (9, True)


@pytest.mark.parametrize("detached", [False, True])
def test_a_job_does_not_wait_behind_jobs_with_very_long_sql(db, detached):
    for n in range(12):
        call(
            db, "schedule_once", f"long {n}", "2020-01-01", "SELECT 1 --" + "x" * 1_000_000, detached=detached
        )
    due_job(db, "short", detached=detached)
    processor = Stepper(db)
    names = [run.job_name for _ in range(2) for run in processor.claim().runs]
    assert sorted(names) in (["long 0", "short"], ["long 0", "long 1", "short"])


def test_a_jobs_waiting_manual_runs_are_not_walked_by_each_claim(db):
    schedule(db, "eager")
    call(db, "run_job_now", "eager")
    assert len(claim(db)) == 1
    pages = []
    for count in 300, 3000:
        db.execute("SELECT pgrelay.run_job_now('eager') FROM generate_series(1, %s)", [count])
        other = schedule(db, f"other {count}")
        call(db, "run_job_now", f"other {count}")
        with db.transaction(force_rollback=True), pages_read(db) as read:
            answer = Stepper(db).claim()
        assert [run.queue_id for run in answer.runs] == [other]
        pages.append(read.total())
        call(db, "unschedule_job", f"other {count}")
    assert pages[1] <= 2 * pages[0]


def test_a_keyed_event_of_a_limited_channel_is_leased_in_five_statements(db):
    """auto_explain reports each statement, and the context shows those that Python itself ran."""
    call(db, "register_channel", "chan", "sql", "SELECT 1", max_concurrency=8)
    notify(db, "chan", concurrency_key="warm-up")
    assert len(Stepper(db).claim().runs) == 1
    notify(db, "chan", concurrency_key="k")
    contexts = []
    db.add_notice_handler(lambda notice: contexts.append(notice.context or ""))
    db.execute("""LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
                  SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice""")
    assert len(Stepper(db).tell(wants=[Want(Line("chan", "keyed"), "sql", 8)]).runs) == 1
    callers = [
        context.rpartition('PL/Python function "_dispatch"')[0]
        for context in contexts
        if "_dispatch" in context
    ]
    assert 0 < sum(" function " not in caller for caller in callers) <= 5


def test_a_batch_is_bounded_in_bytes(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    db.execute("SELECT pgrelay.notify('chan', repeat('x', 1000000)) FROM generate_series(1, 12)")
    assert len(value(db, "SELECT ids FROM pgrelay._take_events('chan', 60, NULL)")) == 8


def test_a_claim_does_not_wait_for_a_key_that_an_open_transaction_has_leased(db, connect):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    notify(db, "chan", "held", concurrency_key="k")
    assert len(claim(connect(autocommit=False))) == 1
    notify(db, "chan", "older", run_at="2020-01-01", concurrency_key="k")
    notify(db, "chan", "other", concurrency_key="other")
    db.execute("SET statement_timeout = '20s'")
    assert column(db, "SELECT payload FROM pgrelay.claim(1, 0)") == ["other"]


def test_a_keys_events_start_in_the_order_of_their_calls(db, connect):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    began_first = connect(autocommit=False)
    began_first.execute("SELECT 1")
    notify(db, "chan", "called first", concurrency_key="k")
    notify(began_first, "chan", "called second", concurrency_key="k")
    began_first.commit()
    (first,) = claim(db)
    finish(db, first)
    assert [run.payload for run in (first, *claim(db))] == ["called first", "called second"]
