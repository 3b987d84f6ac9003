"""Two servers, their Processors and the real commands, through a crash and back."""

import json
from contextlib import ExitStack

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pg_relay.cli import main
from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from tests.cluster.nodes import SETTINGS, Node, agree
from tests.docs.pages import delegated
from tests.support import Processor, wait_for

pytestmark = pytest.mark.sandbox

WITNESS = "CREATE TABLE effect (what text); GRANT INSERT ON effect TO pgrelay"
MARK = "INSERT INTO public.effect VALUES ($1)"


def pg_relay(*arguments, exit_code=0):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == exit_code, result.output
    return result.output


def runs(node, what):
    return node.value("SELECT count(*) FROM effect WHERE what = %s", what)


def all_live(*nodes):
    query = "SELECT node_state = 'live' AND absent_nodes = 0 FROM pgrelay.health()"
    wait_for(lambda: all(node.value(query) for node in nodes), message="every node to be live")


@pytest.fixture
def pair(binaries, new_node, tmp_path):
    with ExitStack() as stack:
        server = stack.enter_context(Server(binaries, SETTINGS))
        install(psycopg_client(server.dsn()), ["core"])
        east, west = new_node("east"), Node("west", server.dsn())
        pg_relay("cluster", "init", "east", "--dsn", east.dsn)
        pg_relay("cluster", "join", "west", "--dsn", west.dsn, "--peer", east.dsn)
        # Long at first, so that a loaded machine cannot make a live node look silent.
        east.rows("SELECT pgrelay.configure_cluster(p_silence := '5 minutes')")
        for node in (east, west):
            node.rows(WITNESS)
            dsn = make_conninfo(node.dsn, user="pgrelay")
            process = stack.enter_context(Processor(dsn, [], None, tmp_path / f"{node.name}.log"))
            stack.callback(process.kill)
        stack.callback(lambda: west.connection.close())
        stack.callback(east.rows, "DROP SUBSCRIPTION pg_relay_from_1")
        stack.callback(server.start)
        all_live(east, west)
        yield east, west, server


def test_two_nodes_share_work_and_one_is_adopted_by_hand(pair):
    east, west, west_server = pair
    west.rows("SELECT pgrelay.register_channel('work', 'sql', %s)", MARK)
    west.rows("SELECT pgrelay.register_channel('local', 'sql', %s, p_node_restricted := true)", MARK)
    agree(east, west)
    east.rows("SELECT pgrelay.notify('work', 'for west', p_node := 'west') FROM generate_series(1, 100)")
    east.rows("SELECT pgrelay.notify('work', 'for east') FROM generate_series(1, 100)")
    west.rows("SELECT pgrelay.schedule_job('tick', '0.2 seconds', 'tick', 'work')")
    west.rows("SELECT pgrelay.schedule_job('pinned', '0.2 seconds', 'pinned', 'local')")
    wait_for(lambda: (runs(east, "for east"), runs(west, "for west")) == (100, 100))
    wait_for(lambda: [job.run_count for job in east.jobs("pinned") if job.run_count])
    assert runs(east, "for west") == runs(west, "for east") == 0
    with pytest.raises(psycopg.errors.ObjectInUse, match='node "west" is not silent'):
        east.rows("SELECT pgrelay.adopt_node('west')")

    east.rows("SELECT pgrelay.configure_cluster(p_silence := '10 seconds')")
    agree(east, west)
    west_server.stop("immediate")
    wait_for(lambda: east.value("SELECT max(replication_lag) > '13 seconds' FROM pgrelay.list_nodes()"))
    assert runs(east, "tick") == 0
    status = ["cluster", "status", "--json", "--dsn", east.dsn]
    wait_for(
        lambda: (
            [n["state"] for n in json.loads(pg_relay(*status, exit_code=1))["nodes"]] == ["live", "silent"]
        )
    )
    assert "adopt_node('west')" in pg_relay("doctor", "--dsn", east.dsn, exit_code=1)
    assert east.value("SELECT pgrelay.adopt_node('west')") == 1
    wait_for(lambda: runs(east, "tick"))

    with east.deaf_to(west):
        # The Processor gets there before replication does.
        west_server.settings["max_logical_replication_workers"] = "0"
        west_server.start()
        west.connect()
        started = (
            "SELECT count(*) FROM pgrelay.log WHERE job_name = %s AND started_at > pg_postmaster_start_time()"
        )
        wait_for(lambda: west.value(started, "pinned") >= 3)
        assert (west.jobs("tick")[0].node, west.value(started, "tick")) == ("west", 0)
        ticks = runs(west, "tick")
        west_server.settings |= SETTINGS
        west_server.restart()
        west.connect()
    all_live(east, west)
    east.rows("SELECT pgrelay.unschedule_job('tick')")
    west.rows("SELECT pgrelay.unschedule_job('pinned')")
    agree(east, west)
    assert (runs(west, "tick"), runs(east, "pinned")) == (ticks, 0)

    for example in delegated("docs/cluster.md", __file__):
        east.rows(example)
    agree(east, west)
    assert west.value("SELECT leader FROM pgrelay.configure_cluster()") == "west"
    wait_for(lambda: [job.node for job in west.jobs("nightly-report")] == ["west"])
