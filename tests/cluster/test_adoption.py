"""Runs go on where their node left off. `make verify-cluster` does this with a killed node."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.cluster.nodes import agree, form_cluster
from tests.jobs import Gate, call, due_job
from tests.support import open_connection, wait_for
from tests.workflow.helpers import ended, note, register, run_row, seen, start, step

pytestmark = pytest.mark.sandbox

CLAIMERS = "SELECT count(*) FROM pgrelay._claimer JOIN pg_stat_activity AS a ON a.pid = backend_pid"


def test_an_heir_finishes_a_run_and_resumes_one_that_failed(new_node, processor):
    home, heir = nodes = [new_node(name) for name in ("home", "heir")]
    for node in nodes:
        install(psycopg_client(node.dsn), ["core", "workflow"])
        node.rows("CREATE TABLE seen (what text, at timestamptz DEFAULT clock_timestamp())")
        node.rows("GRANT ALL ON seen TO PUBLIC")
    form_cluster(home, heir)
    gate = Gate(home.connection)
    held = f"INSERT INTO seen SELECT pgrelay.item() WHERE pgrelay.item() = 'a' OR ({Gate.WAIT})::text = ''"
    register(
        home.connection,
        step("load", "SELECT pgrelay.set_output(to_jsonb(6 / pgrelay.input()::int))"),
        step("each", held, for_each="VALUES ('a'), ('b')"),
        step("last", note("coalesce(pgrelay.output('load'), '0')")),
    )
    failed, cut_short, waiting = (start(home.connection, given=number) for number in (0, 1, 2))
    at_home = processor(dsn=home.dsn)
    gate.reached()
    at_home.kill()
    agree(home, heir)

    home.rows("DELETE FROM pgrelay._heartbeat")
    agree(home, heir)
    assert heir.value("SELECT pgrelay.adopt_node('home')") == 4
    heir.rows("SELECT pgrelay.configure_cluster(p_silence := '10 seconds')")
    processor(dsn=heir.dsn)
    assert [ended(heir.connection, run).status for run in (cut_short, waiting)] == ["ok", "ok"]
    call(heir.connection, "retry_workflow", failed, skip="{load}")
    assert ended(heir.connection, failed).status == "ok"
    wait_for(lambda: run_row(home.connection, failed).status == "ok")
    assert (seen(home.connection), seen(heir.connection)) == (["a"], [*"b6", *"ab3", *"ab0"])


def test_an_heir_sends_the_rows_of_a_run_that_had_committed(new_node, processor):
    home, heir = nodes = [new_node(name) for name in ("home", "heir")]
    for node in nodes:
        install(psycopg_client(node.dsn), ["core"])
    form_cluster(home, heir)
    call(home.connection, "register_channel", "out", "worker", None)
    gate = Gate(home.connection)
    due_job(home.connection, "check", payload=f"SELECT 7 AS n FROM ({Gate.WAIT}) AS gate", on_rows="out")
    at_home = processor(dsn=home.dsn)
    gate.reached()
    with open_connection(home.dsn) as other, other.transaction():  # Its lock keeps the result on the lease.
        call(other, "pause_job", "check")
        gate.open()
        wait_for(lambda: home.value("SELECT count(outcome) FROM pgrelay.lease"))
        at_home.kill()
        wait_for(lambda: not home.value(CLAIMERS))
    home.rows("DELETE FROM pgrelay._heartbeat")
    agree(home, heir)
    assert heir.value("SELECT pgrelay.adopt_node('home')") == 1
    heir.rows("SELECT pgrelay.configure_cluster(p_silence := '10 seconds')")
    processor(dsn=heir.dsn)
    wait_for(lambda: heir.value("SELECT count(*) FROM pgrelay.log WHERE status = 'ok'"))
    sent = "SELECT json_agg(payload::json -> 'rows') FROM pgrelay.queue WHERE channel = 'out'"
    assert heir.value(sent) == [[{"n": 7}]]
