"""Starting a cluster, joining and leaving it, and what is refused."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest
from click.testing import CliRunner

from pg_relay import cluster
from pg_relay.cli import main
from pg_relay.cli.install import psycopg_client
from pg_relay.cluster import links
from pg_relay.cluster.node import Node
from pg_relay.failure import Failure
from pg_relay.install import install, uninstall
from pg_relay.install.errors import InstallError
from pg_relay.sandbox import Server, find_postgres
from tests.cluster.nodes import agree, form_cluster
from tests.support import open_connection, wait_for

pytestmark = pytest.mark.sandbox

SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"


@pytest.mark.parametrize(("version", "fix"), [(15, "Upgrade the server"), (16, "SET wal_level = logical")])
def test_unfit_server_is_refused_with_the_fix(binaries, version, fix):
    default = find_postgres()
    too_old = default if default.version < 16 else None
    with Server(binaries if version >= 16 else too_old or find_postgres(version)) as server:
        install(psycopg_client(server.dsn()), ["core"])
        result = CliRunner().invoke(main, ["cluster", "init", "a", "--dsn", server.dsn()])
        assert result.exit_code == 2
        assert fix in result.output


def test_single_node_has_none_of_the_machinery(db, dsn):
    triggers = db.execute("SELECT tgname FROM pg_trigger WHERE tgrelid = 'pgrelay.queue'::regclass")
    assert triggers.fetchall() == []
    plan = db.execute("EXPLAIN VERBOSE SELECT pgrelay._may_launch(false), pgrelay._home_for(false, NULL)")
    assert "Output: true, '0'::smallint" in str(plan.fetchall())
    assert db.execute("SELECT mode FROM pgrelay.configure_cluster()").fetchall() == [("single",)]
    assert "Mode single" in CliRunner().invoke(main, ["cluster", "status", "--dsn", dsn]).output
    with pytest.raises(psycopg.errors.UndefinedObject, match="not part of a cluster"):
        db.execute("SELECT pgrelay.schedule_job('j', '1 day', 'SELECT 1', p_node := 'a')")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="not a node of a cluster"):
        db.execute("SELECT pgrelay.adopt_node('a')")


def test_join_refuses_what_would_lose_or_leak_something_and_resumes_after_a_failure(new_node, host):
    a, b, used = new_node("a"), new_node("b"), new_node("used")
    used.rows("SELECT pgrelay.schedule_job('j', '1 day', 'SELECT 1')")
    with pytest.raises(Failure, match="not a node of a cluster"):
        cluster.join("b", b.dsn, [a.dsn])
    cluster.init("a", a.dsn)
    for name, node, address, refusal in [
        ("used", used, None, "has jobs, events or history of its own"),
        (" A", b, None, 'already a node "a"'),
        ("b", a, None, "already a node, or once was"),
        ("b", b, f"{b.dsn} password=secret", "must not have a password"),
    ]:
        with pytest.raises(Failure, match=refusal):
            cluster.join(name, node.dsn, [a.dsn], address)
    assert a.rows("SELECT name FROM pgrelay.list_nodes()") == [("a",)]

    with pytest.raises(Failure, match="could not connect to the publisher"):
        cluster.join("b", b.dsn, [a.dsn], host.dsn("mistyped"))
    assert b.rows(SLOTS) == []
    cluster.join("b", b.dsn, [a.dsn])
    agree(a, b)
    with pytest.raises(InstallError, match="is a node of a cluster"):
        uninstall(psycopg_client(b.dsn), ["core"], force=True)

    a.rows("SELECT pgrelay.configure_cluster(' Leader ', 'b')")
    for call, refusal in [
        ("configure_cluster('single')", "not a mode for a cluster"),
        ("configure_cluster(p_leader := 'z')", "The nodes are: a, b"),
        ("configure_cluster(p_silence := '1 second')", "out of range"),
        ("schedule_job('j', '1 day', 'SELECT 1', p_node := 'a')", 'node "b" dispatches all'),
        ("adopt_node('a')", "cannot adopt itself"),
    ]:
        with pytest.raises(psycopg.Error, match=refusal):
            a.rows(f"SELECT pgrelay.{call}")


def test_removed_nodes_jobs_and_history_stay_and_reach_a_later_node(new_node):
    a, b = new_node("a"), new_node("b")
    a.rows("SELECT pgrelay.schedule_job('before', '1 day', 'SELECT 1')")
    form_cluster(a, b)
    a.rows("SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1')")
    a.rows("SELECT pgrelay.cancel(pgrelay.notify('work'))")
    a.rows("SELECT pgrelay.schedule_job('assigned', '1 day', 'SELECT 1', p_node := 'b')")
    a.rows("SELECT pgrelay.schedule_job('pinned', '1 day', p_channel := 'pg_relay.health')")
    wait_for(lambda: b.jobs("pinned"))

    with pytest.raises(Failure, match='1 jobs or events are pinned to node "a"'):
        cluster.remove(["a"], b.dsn)
    assert cluster.remove(["a"], b.dsn, force=True) == []
    assert b.rows("SELECT name, node FROM pgrelay.list_scheduled_jobs()") == [
        ("assigned", "b"),
        ("before", "b"),
    ]
    assert a.rows(SLOTS) == b.rows(SLOTS) == []
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="has been removed"):
        a.rows("SELECT pgrelay.notify('work')")

    uninstall(psycopg_client(a.dsn), ["core"], force=True)
    install(psycopg_client(a.dsn), ["core"])
    cluster.join("a", a.dsn, [b.dsn])
    agree(a, b)
    assert a.value("SELECT count(*) FROM pgrelay.log") == 2
    assert a.value("SELECT pgrelay.notify('work')") // 10**15 == 2


def test_slot_is_dropped_although_its_receiver_keeps_coming_back(new_node):
    a = new_node("a")
    cluster.init("a", a.dsn)
    slot = a.value("SELECT pgrelay._slot_name(0::smallint, 1::smallint)")

    def keep_taking_the_slot():
        while a.rows(SLOTS):
            with suppress(psycopg.Error), open_connection(a.dsn) as receiver:
                while True:
                    receiver.execute("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [slot])

    with closing(Node(a.dsn, 60)) as sender, ThreadPoolExecutor() as threads:
        for _ in range(20):
            a.rows("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", slot)
            receiver = threads.submit(keep_taking_the_slot)
            try:
                wait_for(lambda: a.rows(f"{SLOTS} AND active"), interval=0)
                links.drop_slot(sender, 1)
                assert a.rows(SLOTS) == []
            finally:
                wait_for(lambda: a.value("SELECT pgrelay._try_drop_slot(1::smallint)"))
                receiver.result()


def test_lost_node_is_removed_and_what_reached_only_one_survivor_is_kept(new_node):
    a, b, lost = new_node("a"), new_node("b"), new_node("lost")
    form_cluster(a, b, lost)
    a.rows("ALTER SUBSCRIPTION pg_relay_from_2 DISABLE")
    wait_for(lambda: not a.value("SELECT receiving FROM pgrelay.list_nodes() WHERE name = 'lost'"))
    lost.rows("SELECT pgrelay.schedule_job('only b heard', '1 day', 'SELECT 1')")
    wait_for(lambda: b.jobs("only b heard"))
    allow = f"ALTER DATABASE {lost.connection.info.dbname} ALLOW_CONNECTIONS"
    a.rows(f"{allow} false")
    try:
        assert cluster.remove(["lost"], a.dsn) == ["lost"]
    finally:
        a.rows(f"{allow} true")
    agree(a, b)
    assert [job.node for job in a.jobs("only b heard")] == ["b"]
    assert len(a.rows(SLOTS)) == len(b.rows(SLOTS)) == 1

    assert cluster.remove(["lost"], a.dsn, patience_seconds=60) == []
    assert lost.rows(SLOTS) == []
    assert lost.value("SELECT node_state FROM pgrelay.health()") == "removed"


def test_restored_copy_of_a_node_cannot_harm_the_cluster_and_can_stand_alone(new_node, host):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    b.rows("SELECT pgrelay.schedule_job('of b', '1 day', 'SELECT 1')")
    agree(a, b)
    host.run("pg_dump", "--file=a.sql", a.connection.info.dbname)
    a.rows("CREATE DATABASE restored TEMPLATE template0")
    host.run("psql", "--set=ON_ERROR_STOP=1", "--file=a.sql", "restored")
    copy = host.dsn("restored")

    with pytest.raises(Failure, match="is a restored copy"):
        cluster.remove(["b"], copy)
    cluster.remove(["b"], copy, contact=False)
    with open_connection(copy) as alone:
        assert alone.execute("SELECT node FROM pgrelay.list_scheduled_jobs()").fetchall() == [("a",)]
    a.rows("SELECT pgrelay.schedule_job('of a', '1 day', 'SELECT 1')")
    agree(a, b)
    assert b.rows("SELECT node FROM pgrelay.list_scheduled_jobs()") == [("a",), ("b",)]


def test_node_that_is_launching_is_not_adopted_although_nobody_has_backed_it(new_node):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    a.rows("SELECT pgrelay.configure_cluster(p_silence := '1 hour')")
    with b.deaf_to(a):
        a.rows("SELECT pgrelay._beat()")
        b.rows("SELECT pgrelay._beat()")
        assert not b.value("SELECT pgrelay._fenced()")
        arrived = wait_for(lambda: a.value("SELECT (pgrelay._view(1::smallint, 1::smallint)).beat_at"))
        with pytest.raises(psycopg.errors.ObjectInUse, match="is not silent"):
            a.rows("SELECT pgrelay.adopt_node('b')")

        heard = "SELECT (pgrelay._view(0::smallint, 1::smallint)).beat_at FROM pgrelay._beat()"
        wait_for(lambda: a.value(heard) == arrived)
        with pytest.raises(psycopg.errors.ObjectInUse, match="is not silent"):
            a.rows("SELECT pgrelay.adopt_node('b')")


def test_result_that_a_removed_node_left_on_a_lease_is_audited_by_its_heir(new_node):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    for node in (a, b):
        node.rows("UPDATE pgrelay._identity SET launch_until = 'infinity'")
    b.rows("SELECT pgrelay.schedule_job('job', '1 day', 'SELECT 1', p_start_at := now())")
    (run,) = b.rows("SELECT * FROM pgrelay.claim()")
    with open_connection(b.dsn, autocommit=False) as holder:
        holder.execute("SELECT pgrelay.resume_job('job')")
        assert b.value("SELECT pgrelay.finish(%s, 'ok', 'kept')", run.run_id)
    cluster.remove(["b"], a.dsn, patience_seconds=60)
    assert a.rows("SELECT FROM pgrelay.claim()") == []
    assert a.rows("SELECT status, message FROM pgrelay.log") == [("ok", "kept")]


def test_sharing_a_setting_does_not_read_the_others(new_node):
    a = new_node("a")
    a.rows("VACUUM ANALYZE pgrelay._shared_setting")
    a.rows("SELECT pgrelay.register_channel('c' || i, 'sql', 'SELECT') FROM generate_series(1, 100) AS i")
    with a.connection.transaction():
        a.rows("SELECT pgrelay.init_cluster('a', %s)", a.dsn)
        read = a.value("SELECT pg_stat_get_xact_tuples_returned('pgrelay._shared_setting'::regclass)")
    assert read < a.value("SELECT count(*) FROM pgrelay._shared_setting")
