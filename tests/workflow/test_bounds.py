"""A poll writes a bounded number of rows and bytes whatever is waiting, and later polls do the rest."""

import signal

import pytest

from tests.jobs import Gate, call, column, value
from tests.support import wait_for
from tests.workflow.helpers import ended, note, register, seen, start, step, steps_of

# A pass over 100 due rows may queue 220 tasks, and one over a single run 22.
MOST_ROWS = 350
TASKS = "SELECT count(*) FROM pgrelay.queue WHERE options ? 'phase'"
POLLER = "SELECT state FROM pg_stat_activity WHERE pid = (SELECT backend_pid FROM pgrelay.processor)"


@pytest.fixture
def most_written(db):
    """The most rows that one transaction of another session has written to a table, and the most bytes."""
    db.execute("""
        CREATE UNLOGGED TABLE written (xact xid8, name name, bytes integer);
        CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
            INSERT INTO public.written VALUES (pg_current_xact_id(), TG_TABLE_NAME, octet_length(NEW::text));
            RETURN NULL;
        END $$""")
    for table in ("queue", "_workflow_run", "_workflow_result"):
        db.execute(f"""
            CREATE TRIGGER note_write AFTER INSERT OR UPDATE OR DELETE ON pgrelay.{table} FOR EACH ROW
            WHEN (pg_backend_pid() <> {db.info.backend_pid}) EXECUTE FUNCTION note_write()""")
    return lambda: db.execute("""
        SELECT max(rows) AS rows, max(bytes) AS bytes
        FROM (SELECT count(*) AS rows, sum(bytes) AS bytes FROM written GROUP BY xact, name) AS each
    """).fetchone()


def start_many(db, count):
    db.execute("SELECT pgrelay.start_workflow('flow') FROM generate_series(1, %s)", [count])


def statuses(db):
    return dict(db.execute("SELECT status, count(*) FROM pgrelay.workflow_runs GROUP BY 1").fetchall())


WIDE = [step(str(n), Gate.WAIT, after=[]) for n in range(1000)]
LIST = [step("each", Gate.WAIT, for_each="SELECT generate_series(1, 2000)", max_parallel=1000)]


@pytest.mark.parametrize("steps", [WIDE, LIST], ids=["steps", "items"])
def test_a_wide_run_is_queued_and_timed_out_a_part_at_a_time(db, gate, most_written, processor, steps):
    register(db, *steps, timeout="1 hour")
    processor("--detached-workers", 4)
    run = start(db)
    wait_for(lambda: value(db, TASKS) == 1000)
    db.execute("""
        UPDATE pgrelay.queue SET timeout = '1 ms', run_at = now() WHERE workflow_id IS NOT NULL;
        NOTIFY pg_relay""")
    assert (ended(db, run).status, value(db, TASKS), gate.waiting()) == ("error", 0, [])
    assert {row.status for row in steps_of(db, run).values()} == {"cancelled"}
    assert most_written().rows < 100


def test_many_runs_start_a_part_at_a_time_and_a_stop_leaves_no_task_waiting(
    db, gate, most_written, processor
):
    job = register(db, *WIDE[:10], max_runs=1)
    process = processor("--detached-workers", 4)
    start_many(db, 400)
    wait_for(lambda: not column(db, "SELECT id FROM pgrelay.queue WHERE workflow_id > 0 AND run_at < now()"))
    call(db, "alter_job", "flow", '{"max_runs": 400}')
    wait_for(lambda: value(db, TASKS) == 4000)
    assert statuses(db) == {"running": 400}
    process.send_signal(signal.SIGSTOP)  # A stop leaves to a later pass the tasks that a claim has locked.
    try:
        wait_for(lambda: value(db, POLLER) == "idle")
        with db.transaction():
            assert call(db, "stop_job", "flow")
            assert value(db, f"{TASKS} AND run_id IS NULL") == 0
    finally:
        process.send_signal(signal.SIGCONT)
    wait_for(lambda: statuses(db) == {"cancelled": 400})
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE queue_id = %s", job) == 400
    assert most_written().rows < MOST_ROWS


def test_the_waiting_runs_of_an_unscheduled_workflow_close_a_part_at_a_time(
    db, gate, most_written, processor
):
    register(db, *WIDE[:1])
    processor()
    start_many(db, 600)
    gate.reached()
    wait_for(lambda: not column(db, "SELECT id FROM pgrelay.queue WHERE workflow_id > 0 AND run_at < now()"))
    call(db, "unschedule_job", "flow")
    gate.open()
    wait_for(lambda: statuses(db) == {"ok": 1, "cancelled": 599})
    assert most_written().rows < MOST_ROWS


def test_no_poll_copies_an_input_or_an_output(db, most_written, processor):
    echo = "SELECT pgrelay.set_output('0'), pgrelay.set_output(pgrelay.input())"
    register(db, step("a", echo), step("b", "SELECT pgrelay.set_output(pgrelay.output('a'))"))
    processor()
    given = "x" * (2**20 - 2)
    run = ended(db, start(db, given=given))
    assert [run.input, *(row.output for row in steps_of(db, run.run_id).values())] == [given] * 3
    assert most_written().bytes < 10_000
    assert value(db, "SELECT count(*) FROM pgrelay._workflow_value") == 3


def test_tasks_refer_to_a_large_step_and_a_claim_still_counts_its_size(db, gate, most_written, processor):
    sql = f"{note('length(current_query()) > 1000000')} -- {'x' * 1_000_000}"
    register(db, step("each", sql, for_each="SELECT generate_series(1, 1000)", max_parallel=1000))
    db.execute("ALTER TABLE seen ADD CHECK (pg_advisory_xact_lock_shared(42)::text = '')")
    processor("--detached-workers", 4)
    run = start(db)
    wait_for(lambda: value(db, TASKS) == 1000)
    gate.reached(2)
    assert most_written().bytes < 100_000
    assert (
        value(db, "SELECT max(count) FROM (SELECT count(*) FROM pgrelay.lease GROUP BY launched_at) AS c")
        == 1
    )
    gate.open()
    assert wait_for(lambda: seen(db))[0] == "true"
    call(db, "cancel_workflow", run)


def test_a_task_with_a_copy_of_its_sql_runs_that(db, processor):
    register(db, step("a", note("'referred to'")))
    db.execute("UPDATE pgrelay.channel SET paused = true WHERE name = 'pg_relay.step'")
    processor()
    run = start(db)
    wait_for(lambda: value(db, TASKS))
    as_stored = (
        "UPDATE pgrelay.queue SET payload = %s, options = options - 'claim_bytes' WHERE options ? 'phase'"
    )
    db.execute(as_stored, [note("'copied'")])
    db.execute("UPDATE pgrelay.channel SET paused = false; NOTIFY pg_relay")
    assert (ended(db, run).status, seen(db)) == ("ok", ["copied"])


def test_no_task_starts_while_a_stopped_run_has_yet_to_withdraw_it(db, processor):
    call(db, "register_channel", "python", "worker", None)
    register(db, step("a", channel="python"))
    first = processor()
    start(db)
    wait_for(lambda: value(db, TASKS))
    first.kill()
    first.wait()
    with db.transaction(force_rollback=True):
        assert len(call(db, "claim", 1, 1, "{python}")) == 1
    stop = '{"stop": ["error", "timed out", "57014"]}'
    db.execute("UPDATE pgrelay.queue SET options = options || %s WHERE workflow_id IS NOT NULL", [stop])
    assert call(db, "claim", 1, 1, "{python}") == []


def test_a_list_is_refused_at_the_row_that_passes_its_limit(db, processor):
    db.execute("CREATE SEQUENCE made; GRANT USAGE ON made TO PUBLIC")
    rows = "SELECT rpad(nextval('made')::text, 65536) FROM generate_series(1, 10240)"
    register(db, step("each", for_each=rows))
    processor()
    assert "64 MiB" in ended(db, start(db)).message
    assert value(db, "SELECT last_value FROM made") in (1025, 1026)


def test_rows_that_wait_for_room_are_released_a_few_at_a_time(db, most_written, processor):
    job = register(db, step("only"))
    start(db)
    held = "SELECT count(*) FROM pgrelay.queue WHERE job_id IS NOT NULL AND run_id = 0"
    db.execute(
        "SELECT pgrelay._add_run(%s, now(), 2, to_timestamp(n)) FROM generate_series(1, 400) AS n",
        [job],
    )
    db.execute("UPDATE pgrelay.queue SET run_id = 0 WHERE job_id = %s", [job])
    processor()
    wait_for(lambda: statuses(db).get("ok", 0) > 22)
    assert value(db, held) < 400 - 20
    assert most_written().rows < MOST_ROWS
