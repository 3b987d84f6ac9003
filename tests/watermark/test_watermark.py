import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from tests.support import wait_for

BY_HAND = """
    WITH due AS (
        SELECT job_id FROM myapp.job WHERE enabled AND next_run_at <= now()
        ORDER BY next_run_at LIMIT 5 FOR UPDATE SKIP LOCKED)
    UPDATE myapp.job AS j SET last_run_at = now(), next_run_at = pgrelay.next_run(j.s, now())
    FROM due WHERE j.job_id = due.job_id RETURNING j.job_id"""
BY_HELPER = "SELECT job_id FROM pgrelay.claim_due(NULL::myapp.job, p_limit := 5)"
# The next run is years away, so no row comes due again while a test runs.
RARE = "'every 5th mon of the month at 06:00 in feb'"

both_ways = pytest.mark.parametrize("claim", [BY_HAND, BY_HELPER], ids=["by hand", "claim_due"])


@pytest.fixture(autouse=True)
def table(db):
    db.execute("""
        CREATE SCHEMA myapp;
        CREATE TABLE myapp.job (
            job_id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            s           pgrelay.schedule NOT NULL,
            enabled     boolean NOT NULL DEFAULT true,
            last_run_at timestamptz,
            next_run_at timestamptz)""")


def add_due(db, count, schedule=RARE):
    """The higher the id, the longer the row has been due."""
    db.execute(f"""INSERT INTO myapp.job (s, next_run_at)
                   SELECT {schedule}, now() - n * interval '1 minute'
                   FROM generate_series(1, {count}) AS n""")


def column(db, query):
    return [row[0] for row in db.execute(query)]


@both_ways
def test_eight_workers_take_each_due_row_exactly_once(db, connect, claim):
    add_due(db, 600)
    together = threading.Barrier(8)

    def work(worker):
        together.wait()
        taken = []
        while batch := column(worker, claim):
            taken += batch
        return taken

    with ThreadPoolExecutor(8) as pool:
        taken = [job for jobs in pool.map(work, [connect() for _ in range(8)]) for job in jobs]
    assert sorted(taken) == list(range(1, 601))


@both_ways
def test_ninety_days_of_outage_cost_one_run(db, claim):
    db.execute(
        "INSERT INTO myapp.job (s, next_run_at) VALUES (pgrelay.daily('04:30'), now() - interval '90 days')"
    )
    with db.transaction():
        assert column(db, claim) == [1]
        assert column(db, claim) == []
        state = "last_run_at = now() AND next_run_at > now() AND next_run_at <= now() + interval '24 hours'"
        assert column(db, f"SELECT {state} FROM myapp.job") == [True]


@both_ways
def test_a_held_claim_is_skipped_and_a_rolled_back_one_is_due_again(db, connect, claim):
    add_due(db, 7)
    with db.transaction(force_rollback=True):
        assert sorted(column(db, claim)) == [3, 4, 5, 6, 7]
        assert sorted(column(connect(), claim)) == [1, 2]
    assert sorted(column(db, claim)) == [3, 4, 5, 6, 7]


def test_claim_due_returns_advanced_rows_oldest_first_and_leaves_the_rest(db):
    add_due(db, 6)
    db.execute("""UPDATE myapp.job SET enabled = false WHERE job_id = 5;
                  UPDATE myapp.job SET next_run_at = NULL WHERE job_id = 4;
                  UPDATE myapp.job SET next_run_at = now() + '1 hour' WHERE job_id = 3""")
    assert column(db, "SELECT job_id FROM pgrelay.claim_due(NULL::myapp.job, 0)") == []
    claimed = db.execute("SELECT * FROM pgrelay.claim_due(NULL::myapp.job)").fetchall()
    assert [row.job_id for row in claimed] == [6, 2, 1]
    assert (
        claimed
        == db.execute("SELECT * FROM myapp.job WHERE last_run_at IS NOT NULL ORDER BY 1 DESC").fetchall()
    )


def test_a_row_that_another_table_is_referring_to_is_still_claimed(db, connect):
    add_due(db, 1)
    db.execute("CREATE TABLE myapp.result (job_id bigint REFERENCES myapp.job)")
    with db.transaction():
        db.execute("INSERT INTO myapp.result VALUES (1)")
        assert column(connect(), BY_HELPER) == [1]


def test_reschedule_recomputes_every_row(db):
    add_due(db, 3, "pgrelay.month_end('23:30')")
    db.execute("UPDATE myapp.job SET enabled = false, next_run_at = NULL WHERE job_id = 1")
    with db.transaction():
        assert column(db, "SELECT pgrelay.reschedule('myapp.job')") == [3]
        state = "next_run_at = pgrelay.next_run(s, now()) AND last_run_at IS NULL"
        assert column(db, f"SELECT {state} FROM myapp.job") == [True] * 3


def test_odd_names_are_quoted(db):
    table = '"My App"."a""; %s $1 --"'
    db.execute(f"""
        CREATE SCHEMA "My App";
        CREATE TABLE {table} (gone int, t text, due text, result text, turn text, "When?" pgrelay.schedule,
                              "next ""run\""" timestamptz, "select" timestamptz, "On'" boolean);
        ALTER TABLE {table} DROP gone;
        INSERT INTO {table} VALUES ('t', 'd', 'r', 'u', {RARE}, '2020-01-01', NULL, true)""")
    names = """p_schedule_column := 'When?', p_next_run_column := 'next "run"'"""
    (row,) = (
        db.execute(f"""SELECT t, result, "select" = now() AS stamped FROM pgrelay.claim_due(NULL::{table},
                            {names}, p_last_run_column := 'select', p_enabled_column := 'On''')""")
    )
    assert row == ("t", "r", True)
    assert column(db, f"SELECT pgrelay.reschedule('{table}', {names})") == [1]


def test_partitions_are_told_apart_and_a_row_may_move_between_them(db):
    db.execute(f"""
        CREATE TABLE split (LIKE myapp.job) PARTITION BY RANGE (next_run_at);
        CREATE TABLE past PARTITION OF split FOR VALUES FROM (MINVALUE) TO ('2021-01-01');
        CREATE TABLE future PARTITION OF split DEFAULT;
        INSERT INTO split VALUES (1, {RARE}, true, NULL, '2020-01-01'),
                                 (2, {RARE}, true, NULL, '3000-01-01')""")
    assert column(db, "SELECT job_id FROM pgrelay.claim_due(NULL::split)") == [1]
    assert column(db, "SELECT last_run_at IS NULL FROM future ORDER BY job_id") == [False, True]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("claim_due(NULL::myapp.job, p_enabled_column := 'active')", errors.UndefinedColumn, '"active"'),
        ("reschedule('myapp.job', 'rule')", errors.UndefinedColumn, 'myapp.job has no column "rule"'),
        ("reschedule('myapp.job', NULL)", errors.UndefinedColumn, "p_schedule_column"),
        ("reschedule('myapp.job', 's', 'enabled')", errors.DatatypeMismatch, "has type boolean"),
        ("claim_due('myapp.job'::text)", errors.WrongObjectType, "NULL::myapp.job"),
        ("reschedule('pg_tables')", errors.WrongObjectType, "pg_tables is not a table"),
        ("reschedule(NULL)", errors.WrongObjectType, "not a table"),
        ("claim_due(NULL::myapp.job, -1)", errors.InvalidParameterValue, "p_limit -1"),
        ("claim_due(NULL::myapp.job, NULL)", errors.InvalidParameterValue, "p_limit NULL"),
    ],
)
def test_a_mistake_is_named(db, call, error, words):
    with pytest.raises(error, match=words) as caught:
        db.execute(f"SELECT pgrelay.{call}")
    assert "Python" not in str(caught.value)


def test_the_callers_grants_and_row_security_apply(db, connect):
    add_due(db, 4)
    worker = connect()
    worker.execute("SET ROLE pg_monitor")  # Any role that is no superuser and owns nothing.
    db.execute("GRANT USAGE ON SCHEMA myapp TO pg_monitor; GRANT SELECT ON myapp.job TO pg_monitor")
    for query in (BY_HELPER, "SELECT pgrelay.reschedule('myapp.job')"):
        with pytest.raises(errors.InsufficientPrivilege, match="table job"):
            worker.execute(query)
    db.execute("""GRANT UPDATE (last_run_at, next_run_at) ON myapp.job TO pg_monitor;
                  ALTER TABLE myapp.job ENABLE ROW LEVEL SECURITY;
                  CREATE POLICY even ON myapp.job USING (job_id % 2 = 0)""")
    assert column(worker, BY_HELPER) == [4, 2]
    assert column(worker, "SELECT pgrelay.reschedule('myapp.job')") == [2]
    assert column(db, BY_HELPER) == [3, 1]


def test_triggers_keep_the_callers_search_path_and_the_helpers_ignore_it(db):
    add_due(db, 2)
    db.execute("""
        SET search_path = myapp, pg_catalog;
        CREATE TABLE seen (job_id bigint);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen VALUES (NEW.job_id); RETURN NEW; END';
        CREATE TRIGGER see AFTER UPDATE ON job FOR EACH ROW EXECUTE FUNCTION see();
        CREATE FUNCTION now() RETURNS timestamptz RETURN timestamptz '2000-01-01';
        CREATE FUNCTION never(timestamptz, timestamptz) RETURNS boolean RETURN false;
        CREATE OPERATOR <= (FUNCTION = never, LEFTARG = timestamptz, RIGHTARG = timestamptz);
        CREATE TEMPORARY TABLE pg_attribute ()""")
    assert column(db, BY_HELPER) == [2, 1]
    assert column(db, "SELECT count(*) FROM seen") == [2]


class TestHandingWorkToTheQueue:
    QUEUED = "SELECT payload FROM pgrelay.queue WHERE channel = 'reports' ORDER BY id"

    @pytest.fixture(autouse=True)
    def channel(self, db, table):
        db.execute("""CREATE TABLE myapp.done (job_id bigint);
                      SELECT pgrelay.register_channel('reports', 'sql',
                                                      'INSERT INTO myapp.done VALUES ($1::bigint)');
                      GRANT USAGE ON SCHEMA myapp TO pgrelay;
                      GRANT SELECT, INSERT, UPDATE ON myapp.job, myapp.done TO pgrelay""")

    def test_returning_notify(self, db):
        add_due(db, 2)
        db.execute(BY_HAND + ", pgrelay.notify('reports', j.job_id::text)")
        assert sorted(column(db, self.QUEUED)) == ["1", "2"]

    def test_relay_due_notifies_each_key_oldest_first(self, db):
        add_due(db, 3)
        relay = "SELECT pgrelay.relay_due('myapp.job', 'reports', p_limit := 2)"
        assert [column(db, relay) for _ in range(3)] == [[2], [1], [0]]
        assert column(db, self.QUEUED) == ["3", "2", "1"]

    def test_an_unknown_channel_is_refused_at_once_and_leaves_the_rows_due(self, db):
        with pytest.raises(errors.UndefinedObject, match="no_such_channel"):
            db.execute("SELECT pgrelay.relay_due('myapp.job', 'no_such_channel')")
        add_due(db, 1)
        with pytest.raises(errors.Error, match="no_such_channel"):
            db.execute("SELECT pgrelay.relay_due('myapp.job', 'no_such_channel')")
        assert column(db, BY_HELPER) == [1]

    def test_other_keys(self, db):
        add_due(db, 1)
        db.execute("""SET DateStyle = German;
                      ALTER TABLE myapp.job DROP CONSTRAINT job_pkey, ADD "it's" date DEFAULT '2027-01-31'""")
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no primary key"):
            db.execute("SELECT pgrelay.relay_due('myapp.job', 'reports')")
        db.execute("""SELECT pgrelay.relay_due('myapp.job', 'reports', p_key_column := 'it''s');
                      ALTER TABLE myapp.job ADD PRIMARY KEY (job_id, "it's");
                      UPDATE myapp.job SET next_run_at = '2020-01-01';
                      SELECT pgrelay.relay_due('myapp.job', 'reports')""")
        single, composite = column(db, self.QUEUED)
        assert (single, json.loads(composite)) == ("2027-01-31", {"job_id": 1, "it's": "2027-01-31"})

    def test_relay_due_as_a_job_needs_no_worker_loop(self, db, processor):
        add_due(db, 3)
        db.execute("""SELECT pgrelay.schedule_job('relay', '1 second',
                                                  $$SELECT pgrelay.relay_due('myapp.job', 'reports')$$)""")
        processor()
        wait_for(lambda: len(column(db, "SELECT job_id FROM myapp.done")) >= 3)
        assert column(db, "SELECT job_id FROM myapp.done ORDER BY 1") == [1, 2, 3]
