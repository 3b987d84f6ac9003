"""The recipes for a DBA, as they are printed, each in the failure that it exists for."""

import os
import re
import shlex
import uuid
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone

import pytest
from aiosmtpd.controller import Controller

from pg_relay.sandbox.server import free_port
from tests.docs.pages import ROOT, delegated
from tests.jobs import call, column, make_due, results, statuses, value
from tests.processor.test_email import Inbox, environment
from tests.support import open_connection, wait_for
from tests.workflow.helpers import ended, hurry, items_of, run_row, start, states

TENANTS, PURGE, VIEWS, BACKUP, CHECK, REPORT, PARTITIONS = delegated("docs/recipes.md", __file__)


@pytest.fixture
def etl(db):
    """Roles belong to the whole server, so `etl` has another name in each test."""
    role = f"etl_{uuid.uuid4().hex[:8]}"
    db.execute(f"""
        SET pgrelay.wake = on;
        CREATE ROLE {role} ROLE pgrelay;
        CREATE SCHEMA etl AUTHORIZATION {role}
            CREATE TABLE orders (customer text, amount integer, at timestamptz)
            CREATE TABLE clicks (id integer PRIMARY KEY, at timestamptz)
            CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);
        SELECT pgrelay.register_channel('ops-mail', 'email', '{{"to": "ops@example.com"}}')""")
    yield role
    db.execute(f"REVOKE {role} FROM pgrelay")  # Other tests' pgrelay must not inherit the backup's rights.


@pytest.fixture
def as_typed(db, etl):
    def run(recipe):
        """Returns the id of its job, whose schedule is put off so that only the test runs it."""
        with db.transaction():
            db.execute(recipe.replace(":= 'etl'", f":= '{etl}'"))
            put_off = "UPDATE pgrelay.queue SET run_at = now() + '1 day' WHERE spec IS NOT NULL RETURNING id"
            return value(db, put_off)

    return run


@pytest.fixture
def inbox(processor):
    server = Controller(Inbox([]), "127.0.0.1", free_port(), ready_timeout=60)
    server.start()
    server.handler.start_processor = lambda: processor(env=environment(f"smtp://127.0.0.1:{server.port}"))
    yield server.handler
    server.stop()


def test_a_new_tenant_that_cannot_be_vacuumed_is_resumed_alone(db, server, etl, as_typed, processor):
    as_typed(TENANTS.replace("tenant_", etl))
    vacuumed = "SELECT reltuples FROM pg_class WHERE relname = 'orders'"
    with ExitStack() as stack:
        tenants = []
        for name, owner in ((f"{etl}a", etl), (f"{etl}b", db.info.user)):
            db.execute(f"CREATE DATABASE {name} OWNER {owner}")
            stack.callback(db.execute, f"DROP DATABASE {name} WITH (FORCE)")
            tenants.append(stack.enter_context(open_connection(server.dsn(name))))
            tenants[-1].execute("CREATE TABLE orders WITH (autovacuum_enabled = off) AS SELECT 1")
        processor()
        run = start(db, "vacuum-tenants")
        assert ended(db, run).status == "error"
        assert [value(tenant, vacuumed) for tenant in tenants] == [1, -1]
        tenants[0].execute("INSERT INTO orders VALUES (2)")
        db.execute(f"ALTER DATABASE {etl}b OWNER TO {etl}")
        call(db, "retry", run)
        assert ended(db, run).status == "ok"
        assert [value(tenant, vacuumed) for tenant in tenants] == [1, 1]


def test_a_purge_stops_when_its_window_closes_and_goes_on_later(db, as_typed, processor):
    now = value(db, "SELECT date_trunc('minute', now())").astimezone(timezone.utc)
    opens, closes = now - timedelta(hours=1), now + timedelta(hours=1)
    job = as_typed(PURGE.replace("01:00-05:00", f"{opens:%H:%M}-{closes:%H:%M}"))
    db.execute("""
        INSERT INTO etl.clicks SELECT n, now() - interval '1 year' * sign(n)
        FROM generate_series(0, 21000) AS n;
        CREATE FUNCTION etl.close_window() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE NOTICE '%', extract(epoch FROM current_setting('pgrelay.window_ends_at')::timestamptz);
            PERFORM set_config('pgrelay.window_ends_at', now()::text, false);
            RETURN NULL;
        END $$;
        CREATE TRIGGER close_window AFTER DELETE ON etl.clicks EXECUTE FUNCTION etl.close_window()""")
    make_due(db, job)
    processor()
    (run,) = results(db, job)
    assert (run.status, value(db, "SELECT count(*) FROM etl.clicks")) == ("ok", 11001)
    assert [datetime.fromtimestamp(float(each.split()[1]), timezone.utc) for each in run.notices] == [closes]
    db.execute("DROP TRIGGER close_window ON etl.clicks")
    call(db, "run_job_now", "purge")
    wait_for(lambda: column(db, "SELECT id FROM etl.clicks LIMIT 2") == [0])


def test_views_are_not_refreshed_from_one_that_failed(db, etl, as_typed, processor):
    db.execute(f"""
        SET ROLE {etl};
        CREATE MATERIALIZED VIEW etl.daily AS SELECT 100 / amount AS n FROM etl.orders;
        CREATE MATERIALIZED VIEW etl.monthly AS SELECT sum(n) FROM etl.daily;
        CREATE MATERIALIZED VIEW etl.top AS SELECT max(n) FROM etl.daily;
        INSERT INTO etl.orders (amount) VALUES (0), (50);
        RESET ROLE""")
    as_typed(VIEWS)
    processor()
    run = start(db, "refresh")
    assert (ended(db, run).status, states(db, run)) == ("error", "error blocked blocked")
    db.execute("UPDATE etl.orders SET amount = 10 WHERE amount = 0")
    call(db, "retry", run)
    assert ended(db, run).status == "ok"
    assert db.execute("SELECT * FROM etl.monthly, etl.top").fetchall() == [(12, 10)]


@pytest.mark.sandbox
def test_a_failed_backup_leaves_the_last_one(db, server, etl, as_typed, processor, tmp_path):
    typed = re.search(r"^pg_relay run (.*)", (ROOT / "docs/recipes.md").read_text(encoding="utf-8"), re.M)[1]
    typed = typed.replace("/backups", str(tmp_path)).replace(" app ", f" {db.info.dbname} ")
    typed = typed.replace("-h localhost", f"-h {db.info.host}")
    (dump := tmp_path / "app.dump").write_bytes(b"yesterday's")
    db.execute(f"ALTER ROLE {etl} LOGIN")
    job = as_typed(BACKUP)
    where = {"PGHOST": db.info.host, "PGPORT": str(db.info.port)}
    path = {"PATH": f"{server.binaries.bindir}:{os.environ['PATH']}"}
    processor(*shlex.split(typed.replace("-U backup", f"-U {etl}")), env=where | path)
    call(db, "run_job_now", "backup")
    (run,) = results(db, job)
    assert (run.status, dump.read_bytes()) == ("error", b"yesterday's")
    assert "permission denied" in run.detail
    db.execute(f"GRANT pg_read_all_data TO {etl}; ALTER ROLE {etl} BYPASSRLS")
    call(db, "retry", run.id)
    assert results(db, job, 2)[1].status == "ok"
    assert dump.read_bytes().startswith(b"PGDMP")


def test_bad_rows_raise_an_alert_that_shows_them(db, as_typed, inbox):
    def alerts(count):
        db.execute("SELECT pgrelay._check_alerts()")  # A Processor looks only every few seconds.
        return len(inbox.received) >= count and [message for _, message in inbox.received]

    db.execute("INSERT INTO etl.orders VALUES ('ann', 5), ('bob', -7)")
    job = as_typed(CHECK)
    call(db, "run_job_now", "check-amounts")
    inbox.start_processor()
    (opened,) = wait_for(lambda: alerts(1), interval=0.2)
    assert "customer | amount | at\nbob | -7 | NULL" in opened.get_content().replace("\r", "")
    db.execute("DELETE FROM etl.orders WHERE amount < 0")
    call(db, "run_job_now", "check-amounts")
    assert wait_for(lambda: alerts(2), interval=0.2)[1]["Subject"].startswith("Cleared")
    assert statuses(db, job) == ["error", "ok"]


def test_each_day_of_an_outage_is_reported_although_the_mail_server_is_busy(db, as_typed, inbox):
    as_typed(REPORT)
    db.execute("""
        INSERT INTO etl.orders SELECT 'ann', n, date_trunc('day', now()) - n * interval '1 day' + '12 h'
        FROM generate_series(1, 2) AS n;
        UPDATE pgrelay.queue SET run_at = date_trunc('day', now()) - interval '2 days'""")
    call(db, "register_channel", "ops-mail", "email", '{"to": "ops@example.com"}', retry_delay="0")
    inbox.replies.append("451 try again later")
    inbox.start_processor()
    sent = "SELECT status FROM pgrelay.log WHERE channel = 'ops-mail' ORDER BY status"
    wait_for(lambda: column(db, sent) == ["error", "ok", "ok"])
    files = [next(message.iter_attachments()).get_content() for _, message in inbox.received[1:]]
    assert sorted(files) == [f"\ufeffcustomer,sum\r\nann,{n}\r\n" for n in (1, 2)]


def test_partitions_wait_for_a_busy_table_without_blocking_it(db, connect, as_typed, processor):
    as_typed(PARTITIONS.replace('"2s"', '"50ms"').replace("retries := 5", "retries := 1000"))
    processor()
    with (reader := connect()).transaction():
        reader.execute("TABLE etl.events")
        run = start(db, "add-partitions")
        wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log WHERE sqlstate = '55P03'"))
        assert db.execute("TABLE etl.events").fetchall() == []
    wait_for(lambda: hurry(db) or run_row(db, run).finished_at)
    assert [item.status for item in items_of(db, run)] == ["ok"] * 4
    db.execute("INSERT INTO etl.events VALUES (now()), (now() + '2 months')")
    assert ended(db, start(db, "add-partitions")).status == "ok"
