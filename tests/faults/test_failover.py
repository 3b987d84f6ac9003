"""Processors and streaming standbys."""

import copy
import signal
import time

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from pg_relay_server.dispatch.policy.recover import CRASH_BACKOFF_SECONDS
from tests.support import open_connection, wait_for
from verification.faults import failover
from verification.faults.proxy import Proxy

pytestmark = pytest.mark.sandbox

RECORD_PORT = "INSERT INTO done VALUES (current_setting('port')::int)"


@pytest.fixture
def primary():
    with Server() as server:
        install(psycopg_client(server.dsn()), "core")
        execute(server, "CREATE TABLE done (port int); GRANT INSERT ON done TO pgrelay")
        yield server


def execute(server, sql, *arguments):
    with open_connection(server.dsn()) as connection:
        cursor = connection.execute(sql, arguments or None)
        return cursor.fetchall() if cursor.description else None


def test_a_processor_waits_on_a_standby_until_it_is_promoted(primary, processor):
    execute(primary, "SELECT pgrelay.schedule_once('close', now(), %s)", RECORD_PORT)
    standby = primary.standby()
    waiting = processor(dsn=standby.dsn())
    wait_for(lambda: "standby; waiting for its promotion" in waiting.log_text())
    assert execute(standby, "SELECT state, run_count FROM pgrelay.list_scheduled_jobs()") == [
        ("scheduled", 0)
    ]

    primary.stop()
    standby.promote()
    assert wait_for(lambda: execute(standby, "SELECT port FROM done")) == [(standby.port,)]
    assert waiting.stop() == 0


def test_no_work_goes_to_an_old_primary_that_is_still_up(primary, processor):
    execute(primary, "SELECT pgrelay.register_channel('c', 'sql', 'SELECT pg_advisory_xact_lock(1)')")
    standby = primary.standby()
    standby.promote()
    with Proxy(primary.port) as address, open_connection(primary.dsn()) as gate:
        gate.execute("SELECT pg_advisory_lock(1), pgrelay.notify('c')")
        processor("--workers", 1, dsn=make_conninfo(primary.dsn(), host="127.0.0.1", port=address.port))
        wait_for(lambda: execute(primary, "SELECT 1 FROM pg_locks WHERE NOT granted"))

        # The address moves while a worker is busy on the old primary. It would be the next to be used.
        address.target_port = standby.port
        execute(primary, "SELECT pg_terminate_backend(backend_pid) FROM pgrelay.processor")
        wait_for(lambda: execute(standby, "SELECT 1 FROM pgrelay.processor"))
        execute(standby, "SELECT pgrelay.schedule_once('close', now(), %s)", RECORD_PORT)
        gate.execute("SELECT pg_advisory_unlock(1)")
        wait_for(lambda: execute(standby, "SELECT 1 FROM pgrelay.log WHERE job_name = 'close'"))
    assert execute(primary, "SELECT port FROM done") == []
    assert execute(standby, "SELECT port FROM done") == [(standby.port,)]


def promoted_with_the_leases(primary, standby, count):
    wait_for(lambda: execute(standby, "SELECT count(*) FROM pgrelay.lease") == [(count,)])
    written = execute(primary, "SELECT pg_current_wal_lsn()")[0][0]
    wait_for(lambda: execute(standby, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", written)[0][0])
    standby.promote()


@pytest.mark.parametrize("up_for_longer_by", [1e6, -1e6])
def test_a_timeout_means_the_same_on_a_standby_whose_host_has_another_uptime(primary, up_for_longer_by):
    standby = primary.standby()
    execute(
        primary,
        "SELECT pgrelay.register_channel('c', 'worker', NULL, p_timeout := '1 hour'), pgrelay.notify('c')",
    )
    execute(primary, "SELECT * FROM pgrelay.claim(1, 1, '{c}')")
    execute(primary, "UPDATE pgrelay.lease SET launched_uptime = launched_uptime - %s", up_for_longer_by)
    promoted_with_the_leases(primary, standby, 1)

    overdue_by = "SELECT date_part('epoch', pgrelay._overdue_by(lease, %s)) FROM pgrelay.lease"
    assert -3600 < execute(standby, overdue_by, time.monotonic())[0][0] < -3000


def test_after_a_failover_only_a_run_that_was_cut_short_before_is_held_back(primary, processor):
    standby = primary.standby()
    for name in "first time", "suspect":
        execute(primary, "SELECT pgrelay.schedule_once(%s, now(), 'SELECT pg_sleep(600)')", name)
    execute(primary, "UPDATE pgrelay.queue SET interruptions = 1, refire = true WHERE job_name = 'suspect'")
    old = processor(dsn=primary.dsn())
    wait_for(
        lambda: len(execute(primary, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")) == 2
    )
    old.send_signal(signal.SIGSTOP)
    promoted_with_the_leases(primary, standby, 2)
    execute(standby, "UPDATE pgrelay.queue SET payload = 'SELECT 1'")

    processor(dsn=standby.dsn())
    repeats = "SELECT job_name, started_at FROM pgrelay.log WHERE status = 'ok'"
    started = wait_for(lambda: len(found := dict(execute(standby, repeats))) == 2 and found)
    assert (started["suspect"] - started["first time"]).total_seconds() > CRASH_BACKOFF_SECONDS


def test_a_result_counts_only_for_its_own_launch_when_a_failover_hands_out_its_id_again(tmp_path):
    evidence = failover.conduct(1, seed=1, logs=tmp_path)
    assert failover.check(evidence) == {}

    refused = next(message for message in evidence.owed if message.is_refused)
    row = next(row for row in evidence.audits if (row.queue_id, row.status) == (refused.queue_id, "error"))
    receipt = evidence.receipts[0]
    for rule, words, forge in [
        ("misattributed", "not what its", lambda forged: forged.audits.append(row._replace(status="ok"))),
        ("misattributed", "before its", lambda forged: forged.audits.append(row._replace(finished=0))),
        ("misattributed", "never sent", lambda forged: forged.owed.remove(refused)),
        ("lost", "has 0 results", lambda forged: forged.audits.remove(row)),
        ("lost", "not kept as failed", lambda forged: forged.failed.clear()),
        ("lost", "share the id", lambda forged: forged.receipts.append(receipt._replace(name="another"))),
        ("reused", "no id of a run", lambda forged: forged.forgotten[0].clear()),
        ("reused", "no event's id", lambda forged: forged.dropped.clear()),
        ("reused", "not delayed", lambda forged: forged.opened.pop("claim-sync-0")),
        ("processors", "exited", lambda forged: forged.problems.append("worker-0 exited by itself")),
    ]:
        forged = copy.deepcopy(evidence)
        forge(forged)
        assert words in "\n".join(failover.check(forged)[rule])
