"""Claims pass by the dead rows that an old snapshot keeps, and still keep every rule of order and overlap."""

import psycopg
import pytest

from pg_relay_server.dispatch.protocol import START, Line, Report, Want
from tests.jobs import call, claim, column, disconnect, due_job, notify, results, statuses, value
from tests.sql.polls import pages_read
from tests.support import wait_for
from verification import backlogs
from verification.stepping import Stepper

GENERATION = "SELECT number FROM pgrelay._lease_generation"
NEXT_GENERATION = "SELECT pgrelay._next_lease_generation()"


@pytest.fixture
def old_snapshot(db, connect):
    connect().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")


@pytest.fixture
def channel(db):
    call(db, "register_channel", "c1", "sql", "SELECT 1")


def run_all(db):
    """The payloads that one poll starts. Their runs succeed."""
    runs = Stepper(db).claim().runs
    Stepper(db).tell(reports=[Report(run.run_id) for run in runs])
    return [run.payload for run in runs]


def bury_events(db, count, keys=1):
    """In no order, so that each is on another page than the one before."""
    first = notify(db, "c1", run_at="2020-01-01", concurrency_key="0")
    backlogs.copy_row(
        db,
        "pgrelay.queue",
        f"id = {first}",
        range(1, count),
        run_at="run_at + random() * interval '1 day'",
        key_hash=f"pgrelay._key_hash(mod(i, {keys})::text, owner, by_admin)",
    )
    db.execute("DELETE FROM pgrelay.queue WHERE id >= %s", [first])


def bury_leases(db, count):
    """Those that the runs of the row now due would leave."""
    (run,) = Stepper(db).claim().runs
    db.execute(f"""
        DO $$ DECLARE v_lease pgrelay.lease := (SELECT l FROM pgrelay.lease AS l);
        BEGIN
            FOR i IN 1 .. {count} LOOP
                DELETE FROM pgrelay.lease WHERE run_id = v_lease.run_id;
                v_lease.run_id := CASE WHEN i < {count} THEN -i ELSE {run.run_id} END;
                INSERT INTO pgrelay.lease SELECT v_lease.*;
            END LOOP;
        END $$""")
    Stepper(db).tell(reports=[Report(run.run_id)])


def pages_of_a_claim(db):
    with db.transaction(), pages_read(db) as pages:
        assert len(run_all(db)) == 1
    return pages


@pytest.mark.parametrize("is_analysed", [False, True])
def test_polls_step_over_dead_rows_that_an_old_snapshot_keeps(db, old_snapshot, is_analysed):
    backlogs.busy_channels(db, 1, 80_000, keyed=True)
    db.execute("DELETE FROM pgrelay.queue")
    notify(db, "c1", concurrency_key="k")
    if is_analysed:
        db.execute("VACUUM ANALYZE pgrelay.queue")
    processor = Stepper(db)
    with db.transaction(), pages_read(db) as swept:
        processor.sweep()
    processor.poll()
    processor.lines.has_dead_rows = True
    notify(db, "c1", concurrency_key="another")
    processor.lines.woken(Line("c1", "keyed"))
    with db.transaction(), pages_read(db) as claimed:
        assert len(processor.poll().runs) == 1
    assert claimed.total() < swept.total() / 10


def test_a_cursor_passes_the_dead_rows_of_events_that_were_sent_together(db, old_snapshot):
    call(db, "register_channel", "c1", "sql", "SELECT 1", batch=False)
    ids = call(db, "notify_many", "c1", ["x"] * 20_000, run_at="2020-01-01")[0][0]
    db.execute("DELETE FROM pgrelay.queue WHERE id < %s", [ids[-10]])
    cursor, pages = START, []
    for _ in range(2):
        with db.transaction(), pages_read(db) as read:
            answer = Stepper(db).tell(wants=[Want(Line("c1", "event"), "sql", 1, cursor)])
        assert len(answer.runs) == 1
        cursor = answer.fronts[0].cursor
        pages.append(read.total())
    assert pages[1] < pages[0] / 5


@pytest.mark.parametrize("kind", ["key", "merge key", "limit", "job"])
def test_tidying_leaves_dead_leases_behind(db, connect, old_snapshot, kind):
    call(db, "register_channel", "c1", "sql", "SELECT 1", max_concurrency=8 if kind == "limit" else None)
    queue_one = {
        "key": lambda: notify(db, "c1", concurrency_key="k"),
        "merge key": lambda: notify(db, "c1", merge_key="k"),
        "limit": lambda: notify(db, "c1"),
        "job": lambda: due_job(db),
    }[kind]
    queue_one()
    bury_leases(db, 2500)
    queue_one()
    before = pages_of_a_claim(db)["lease"]
    db.execute("SELECT pgrelay._tidy()")
    queue_one()
    assert pages_of_a_claim(db)["lease"] < before / 4


def test_tidying_keeps_the_generation_while_few_leases_are_dead(db, channel):
    notify(db, "c1", concurrency_key="k")
    bury_leases(db, 100)
    db.execute("SELECT pgrelay._tidy()")
    assert value(db, GENERATION) == 0


def test_runs_in_progress_still_exclude_others_and_are_recovered_in_a_new_generation(db, connect, channel):
    call(db, "register_channel", "limited", "sql", "SELECT 1", max_concurrency=1)
    job, claimer = due_job(db), connect()
    for _ in range(2):
        notify(db, "c1", concurrency_key="k")
        notify(db, "limited")
    assert len(claim(claimer)) == 3
    call(db, "run_job_now", "job")
    db.execute(NEXT_GENERATION)
    assert column(db, "SELECT generation FROM pgrelay.lease") == [1, 1, 1]
    assert claim(db) == []
    disconnect(db, claimer)
    assert len(claim(db)) == 3
    assert statuses(db, job) == ["interrupted"]
    assert column(db, "SELECT generation FROM pgrelay.lease") == [1, 1, 1]


def test_the_generation_waits_for_a_claim_that_is_not_committed(db, connect, channel):
    notify(db, "c1", concurrency_key="k")
    claimer = connect(autocommit=False)
    assert len(claim(claimer)) == 1
    db.execute(NEXT_GENERATION)
    assert value(db, GENERATION) == 0
    notify(db, "c1", run_at="2020-01-01", concurrency_key="k")
    assert claim(db) == []
    claimer.commit()
    db.execute(NEXT_GENERATION)
    assert value(db, GENERATION) == 1


def test_the_generation_is_not_moved_on_by_a_transaction_that_could_miss_a_lease(db):
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    with pytest.raises(psycopg.errors.InvalidTransactionState):
        db.execute(NEXT_GENERATION)


@pytest.mark.parametrize("how", ["late commit", "past run_at", "by hand"])
def test_a_row_that_turns_up_behind_its_lines_cursor_still_goes_first_in_its_key(db, connect, channel, how):
    sender = connect(autocommit=False)
    later = notify(db, "c1", "oldest", run_at="2999-01-01", concurrency_key="k")
    if how == "late commit":
        notify(sender, "c1", "oldest", concurrency_key="k")
    if how == "by hand":
        sender.execute("UPDATE pgrelay.queue SET run_at = '2020-01-01' WHERE id = %s", [later])
    elif how == "past run_at":
        notify(sender, "c1", "oldest", run_at="2020-01-01", concurrency_key="k")
    sender.commit()
    cursor = value(db, "SELECT pgrelay._to_micros(clock_timestamp())"), 0
    notify(db, "c1", "newest", concurrency_key="k")
    answer = Stepper(db).tell(wants=[Want(Line("c1", "keyed"), "sql", 8, cursor)])
    assert [run.payload for run in answer.runs] == ["oldest"]


def test_a_processor_sweeps_on_a_worker_and_finds_what_commits_late(
    db, connect, processor, old_snapshot, channel
):
    db.execute("SET pgrelay.wake = off")
    bury_events(db, 200_000, keys=100)
    processor()
    sweeping = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                  AND application_name = 'pg_relay session' AND query LIKE '%pgrelay._poll(%'"""
    wait_for(lambda: value(db, sweeping))
    late = notify(db, "c1", run_at="2021-01-01", concurrency_key="late")
    assert [row.status for row in results(db, late)] == ["ok"]
