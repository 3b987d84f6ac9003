"""The workflows of the manual, as they are printed there."""

import uuid

import pytest
from aiosmtpd.controller import Controller

from pg_relay.sandbox.server import free_port
from tests.docs.pages import delegated
from tests.jobs import call, column, make_due, statuses, value
from tests.processor.test_email import Inbox
from tests.support import wait_for
from tests.workflow.helpers import ended, hurry, items_of, run_row, start, states, steps_of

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


def test_a_failed_load_is_fixed_and_resumed_while_the_month_end_waits(db, as_typed, mail):
    nightly, show, resume, _ = delegated("docs/workflows.md", __file__)
    month_end = delegated("docs/workflow-recipes.md", __file__)[2]
    make_due(db, as_typed(month_end).fetchone()[0], "40 days")
    close = wait_for(lambda: value(db, "SELECT max(run_id) FROM pgrelay.workflow_runs"))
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
    wait_for(lambda: steps_of(db, close)["close"].message == "p_wait_for is not true yet")
    assert (run_row(db, close).status, states(db, close)) == ("running", "waiting")
    busy = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'pgrelay' AND datname = current_database()"
    wait_for(
        lambda: not value(db, f"SELECT ({busy} AND xact_start IS NOT NULL) + count(*) FROM pgrelay.lease")
    )

    as_typed(nightly.replace("client", "customer").rpartition("SELECT pgrelay.start_workflow")[0])
    as_typed(resume)
    assert ended(db, load).status == "ok"
    assert statuses(db, run_row(db, load).job_id) == ["error", "ok"]
    assert db.execute("SELECT * FROM etl.overview").fetchall() == [(5, "ann")]
    assert value(db, "SELECT count(*) FROM etl.orders") == 1
    summaries = [(each["Subject"].split(":")[0], "Output: 1" in each.get_content()) for _, each in mail]
    assert summaries == [("Failed", True), ("Summary", True)]

    wait_for(lambda: hurry(db) or run_row(db, close).finished_at)
    assert value(db, "SELECT month FROM etl.closed") == run_row(db, close).period
    assert column(db, "SELECT kind FROM pgrelay.problems") == []


def test_maintenance_that_cannot_share_a_transaction(db, connect, as_typed, processor):
    retire, reindex, _ = delegated("docs/workflow-recipes.md", __file__)
    as_typed(retire.replace('"2s"', '"50ms"'))
    as_typed(reindex)
    processor()
    with (other := connect()).transaction():
        other.execute("LOCK etl.events")
        run = start(db, "retire-2020")
        assert (ended(db, run).status, states(db, run)) == ("error", "error blocked")
    assert value(db, "SELECT to_regclass('etl.events_2020')")
    call(db, "alter_job", "retire-2020", '{"settings": null}')
    call(db, "retry", run)
    assert (ended(db, run).status, value(db, "SELECT to_regclass('etl.events_2020')")) == ("ok", None)

    files = "SELECT pg_relation_filenode(indexrelid) FROM pg_stat_user_indexes WHERE schemaname = 'etl'"
    before = set(column(db, files))
    with other.transaction():
        other.execute("LOCK etl.sales, etl.customers, etl.closed")
        run = start(db, "reindex")
        wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation > 0") >= 2)
        assert [item.status for item in items_of(db, run)] == ["running", "running", "waiting"]
    assert ended(db, run).status == "ok"
    assert len(before) == 3
    assert not before & set(column(db, files))
