"""Claims pass by the dead rows that an old snapshot keeps, and still keep every rule of order and overlap."""

import psycopg
import pytest

from tests.jobs import call, claim, column, disconnect, due_job, notify, results, statuses, value
from tests.sql.polls import pages_read, poll
from tests.support import wait_for
from verification import backlogs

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
    runs = poll(db)["runs"]
    poll(db, free={"inline": 0, "detached": 0}, reports=[{"run_id": run["run_id"]} for run in runs])
    return [run.get("payload") for run in runs]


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
    (run,) = poll(db)["runs"]
    db.execute(f"""
        DO $$ DECLARE v_lease pgrelay.lease := (SELECT l FROM pgrelay.lease AS l);
        BEGIN
            FOR i IN 1 .. {count} LOOP
                DELETE FROM pgrelay.lease WHERE run_id = v_lease.run_id;
                v_lease.run_id := CASE WHEN i < {count} THEN -i ELSE {run["run_id"]} END;
                INSERT INTO pgrelay.lease SELECT v_lease.*;
            END LOOP;
        END $$""")
    poll(db, free={"inline": 0, "detached": 0}, reports=[{"run_id": run["run_id"]}])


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
    pages = []
    for _ in range(4):
        with db.transaction(force_rollback=True), pages_read(db) as read:
            assert len(poll(db)["runs"]) == 1
        pages.append(read.total())
    assert min(pages) < pages[0] / 20


@pytest.mark.parametrize("is_analysed", [False, True])
def test_a_busy_key_is_claimed_without_reading_its_dead_events(db, old_snapshot, channel, is_analysed):
    bury_events(db, 40_000)
    if is_analysed:
        db.execute("VACUUM ANALYZE pgrelay.queue")
    pages = []
    for _ in range(6):
        notify(db, "c1", concurrency_key="0")
        pages.append(pages_of_a_claim(db).total())
    assert min(pages) < pages[0] / 100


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


@pytest.mark.parametrize("others", [0, 2500])
@pytest.mark.parametrize("how", ["late commit", "past run_at", "savepoint", "by hand", "as a replica"])
def test_a_row_that_turns_up_below_its_keys_floor_still_goes_first(db, connect, channel, how, others):
    """With many other rows written at once, the claim cannot read them all."""
    sender = connect(autocommit=False)
    later = notify(db, "c1", "oldest", run_at="2999-01-01", concurrency_key="k")
    if how == "late commit":
        notify(sender, "c1", "oldest", concurrency_key="k")
    for _ in range(2):
        notify(db, "c1", "sets the floor", concurrency_key="k")
        assert run_all(db) == ["sets the floor"]

    db.execute(
        """SELECT pgrelay.notify('c1', p_run_at := '2999-01-01', p_concurrency_key := i::text)
           FROM generate_series(1, %s) AS i""",
        [others],
    )
    if how == "savepoint":
        sender.execute("SAVEPOINT s")
    if how == "as a replica":
        sender.execute("SET session_replication_role = replica")
    if how in ("by hand", "as a replica"):
        sender.execute("UPDATE pgrelay.queue SET run_at = '2020-01-01' WHERE id = %s", [later])
    elif how != "late commit":
        notify(sender, "c1", "oldest", run_at="2020-01-01", concurrency_key="k")
    sender.commit()
    notify(db, "c1", "newest", concurrency_key="k")
    assert [run_all(db), run_all(db)] == [["oldest"], ["newest"]]


def test_polls_that_are_rolled_back_leave_no_floor_behind(db, channel):
    for payload in "abc":
        notify(db, "c1", payload, concurrency_key="k")
    with db.transaction():
        assert [run_all(db), run_all(db)] == [["a"], ["b"]]
        raise psycopg.Rollback
    assert [run_all(db) for _ in range(3)] == [["a"], ["b"], ["c"]]


def test_a_processor_sweeps_on_a_worker_and_finds_what_commits_late(
    db, connect, processor, old_snapshot, channel
):
    db.execute(f"ALTER DATABASE {db.info.dbname} SET track_functions = 'all'")
    db.execute("SET pgrelay.wake = off")
    bury_events(db, 200_000, keys=100)
    processor()
    sweeps = "SELECT pg_stat_get_function_calls('pgrelay._sweep_lines'::regproc)"
    wait_for(lambda: (value(db, sweeps) or 0) >= 2)
    late = notify(db, "c1", run_at="2021-01-01", concurrency_key="late")
    assert [row.status for row in results(db, late)] == ["ok"]
