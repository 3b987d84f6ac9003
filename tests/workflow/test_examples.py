"""The workflows of the manual, as they are printed there."""

import uuid

import pytest
from aiosmtpd.controller import Controller

from pg_relay.sandbox.server import free_port
from tests.docs.pages import delegated
from tests.jobs import call, column, make_due, statuses, value
from tests.processor.test_email import Inbox
from tests.support import wait_for
from tests.workflow.helpers import ended, items_of, run_row, start, states, steps_of

ETL = """
    CREATE ROLE {role};
    GRANT {role} TO pgrelay;
    CREATE SCHEMA etl AUTHORIZATION {role};
    GRANT USAGE ON SCHEMA etl TO pgrelay;
    SET ROLE {role};
    CREATE TABLE etl.orders (customer text, amount integer);
    CREATE TABLE etl.sales (total bigint PRIMARY KEY);
    CREATE TABLE etl.customers (name text PRIMARY KEY);
    CREATE TABLE etl.closed (month tstzrange PRIMARY KEY);
    GRANT INSERT ON etl.closed TO pgrelay;
    CREATE MATERIALIZED VIEW etl.overview AS SELECT * FROM etl.sales, etl.customers;
    CREATE TABLE etl.events (at date) PARTITION BY RANGE (at);
    CREATE TABLE etl.events_2020 PARTITION OF etl.events FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
    CREATE FUNCTION etl.load(tstzrange) RETURNS integer LANGUAGE sql
        AS $$INSERT INTO etl.orders VALUES ('ann', 5) RETURNING 1$$;
    CREATE FUNCTION etl.close_month(tstzrange) RETURNS void LANGUAGE sql
        AS $$INSERT INTO etl.closed VALUES ($1)$$;
    RESET ROLE;
    SELECT pgrelay.register_channel('ops-mail', 'email', '{{"to": "ops@example.com"}}');
"""


@pytest.fixture
def as_typed(db):
    """Runs an example. Roles belong to the whole server, so `etl` has another name in each test."""
    role = f"etl_{uuid.uuid4().hex[:8]}"
    db.execute(ETL.format(role=role))
    return lambda example: db.execute(example.replace(":= 'etl'", f":= '{role}'"))


@pytest.fixture
def mail(processor):
    server = Controller(Inbox([]), hostname="127.0.0.1", port=free_port())
    server.start()
    url = f"smtp://127.0.0.1:{server.port}"
    processor(env={"PG_RELAY_SMTP_URL": url, "PG_RELAY_SMTP_FROM": "db@example.com"})
    yield server.handler.received
    server.stop()


def test_a_failed_load_is_fixed_and_resumed(db, as_typed, mail):
    nightly, show, resume, _ = delegated("docs/workflows.md", __file__)
    as_typed(nightly)
    load = value(db, "SELECT run_id FROM pgrelay.workflow_runs WHERE name = 'nightly'")

    assert ended(db, load).message == 'step "customers" failed: column "client" does not exist'
    assert [tuple(row) for row in as_typed(show)] == [
        ("load", "ok", None),
        ("sales", "ok", None),
        ("customers", "error", 'column "client" does not exist'),
        ("refresh", "blocked", None),
        ("analyze", "blocked", None),
        ("tell", "ok", None),
    ]
    assert column(db, "SELECT kind FROM pgrelay.problems WHERE subject = 'nightly'") == ["failing", "missed"]

    as_typed(nightly.replace("client", "customer").rpartition("SELECT pgrelay.start_workflow")[0])
    as_typed(resume)
    assert ended(db, load).status == "ok"
    assert statuses(db, run_row(db, load).job_id) == ["error", "ok"]
    assert db.execute("SELECT * FROM etl.overview").fetchall() == [(5, "ann")]
    assert value(db, "SELECT count(*) FROM etl.orders") == 1
    summaries = [(each["Subject"].split(":")[0], "Output: 1" in each.get_content()) for _, each in mail]
    assert summaries == [("Failed", True), ("Summary", True)]
    assert column(db, "SELECT kind FROM pgrelay.problems") == []


def test_the_month_does_not_close_without_a_night_that_failed(db, as_typed, mail):
    nightly = delegated("docs/workflows.md", __file__)[0]
    with db.transaction():
        as_typed(nightly)
        db.execute("""UPDATE pgrelay.queue SET period = ROW(now() - interval '90 days',
                          now() - interval '80 days', false) WHERE job_name = 'nightly'""")
    failed = value(db, "SELECT min(run_id) FROM pgrelay.workflow_runs")
    assert ended(db, failed).status == "error"
    db.execute("ALTER TABLE etl.customers DROP CONSTRAINT customers_pkey")  # Two runs will fill it.

    # Running it again succeeds, but for later time: what failed is still missing.
    again = nightly.replace("client", "customer")
    as_typed(again)
    assert ended(db, value(db, "SELECT max(run_id) FROM pgrelay.workflow_runs")).status == "ok"
    close = as_typed(delegated("docs/recipes.md", __file__)[2]).fetchone()[0]
    make_due(db, close, "40 days")
    waiting = "SELECT message FROM pgrelay.problems WHERE subject = 'month-end' AND message ~ 'requires'"
    assert 'job "nightly", which has a gap in its period' in wait_for(lambda: column(db, waiting))[0]
    assert (value(db, "SELECT healthy FROM pgrelay.health()"), statuses(db, close)) == (False, [])

    call(db, "retry_workflow", failed)
    caught_up = "SELECT max(upper(month)) = date_trunc('month', now(), 'Europe/Berlin') FROM etl.closed"
    wait_for(lambda: value(db, caught_up))
    closed = column(db, "SELECT pgrelay.covered('nightly', month) FROM etl.closed")
    assert len(closed) > 1  # A month has begun within those 40 days, and has a run of its own.
    assert all(closed)
    wait_for(lambda: statuses(db, close) == ["ok"] * len(closed))
    assert column(db, "SELECT kind FROM pgrelay.problems") == []


def test_a_detach_that_timed_out_halfway_is_resumed(db, connect, as_typed, processor):
    as_typed(delegated("docs/recipes.md", __file__)[0].replace('"2s"', '"200ms"'))
    processor()
    with (reader := connect()).transaction():
        reader.execute("TABLE etl.events")
        run = start(db, "retire-2020")
        assert (ended(db, run).status, states(db, run)) == ("error", "error blocked blocked")
    assert value(db, "SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = 'etl.events_2020'::regclass")
    call(db, "alter_job", "retire-2020", '{"settings": null}')
    call(db, "retry", run)
    assert (ended(db, run).status, states(db, run)) == ("ok", "skipped ok ok")
    assert value(db, "SELECT to_regclass('etl.events_2020')") is None


def test_a_table_with_two_indexes_is_rebuilt_and_a_failure_leaves_no_invalid_one(
    db, connect, as_typed, processor
):
    as_typed(delegated("docs/recipes.md", __file__)[1])
    db.execute("CREATE INDEX ON etl.sales (total DESC)")
    processor()
    files = "SELECT pg_relation_filenode(indexrelid) FROM pg_stat_user_indexes WHERE schemaname = 'etl'"
    blocked = """SELECT pid FROM pg_stat_activity
                 WHERE wait_event = 'virtualxid' AND query ~ '^REINDEX.*sales'
                   AND datname = current_database()"""
    before = set(column(db, files))
    with (writer := connect()).transaction():
        writer.execute("INSERT INTO etl.sales VALUES (1)")
        run = start(db, "reindex")
        (pid,) = wait_for(lambda: column(db, blocked))
        db.execute("SELECT pg_cancel_backend(%s)", [pid])
        wait_for(lambda: "error" in [item.status for item in items_of(db, run)])
    assert (ended(db, run).status, states(db, run)) == ("error", "error ok")
    assert not column(db, "SELECT indexrelid FROM pg_index WHERE NOT indisvalid")
    call(db, "retry", run)
    assert ended(db, run).status == "ok"
    assert len(before) == len(set(column(db, files)) - before) == 4


def test_a_refund_that_was_approved_waits_its_hour(db, as_typed, processor):
    as_typed(delegated("docs/workflows.md", __file__)[3])
    run = value(db, "SELECT run_id FROM pgrelay.workflow_runs")
    processor()
    wait_for(lambda: steps_of(db, run)["pay"].waits_for == "delay")
    assert steps_of(db, run)["review"].output == "fine"
    db.execute("""UPDATE pgrelay.queue SET run_at = now(),
                      options = jsonb_set(options, '{waits,1,until_us}', '1')
                  WHERE workflow_id IS NOT NULL""")
    assert (ended(db, run).status, db.execute("TABLE etl.orders").fetchall()) == ("ok", [("ann", -5)])
