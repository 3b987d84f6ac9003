"""Three nodes agree whatever order changes arrive in. There are no Processors: the tests take each step."""

import random
import secrets
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations

import psycopg
import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.cluster.nodes import agree, form_cluster
from tests.support import wait_for

pytestmark = pytest.mark.sandbox

ERRORS = """
    SELECT sum(apply_error_count) FROM pg_stat_subscription_stats JOIN pg_subscription AS s ON s.oid = subid
    JOIN pg_database AS d ON d.oid = subdbid WHERE datname = current_database()"""

STEPS = [
    "SELECT pgrelay.notify('work', p_node := %(node)s)",
    "SELECT pgrelay.schedule_job(%(job)s, '1 day', 'SELECT 1', p_start_at := now(), p_node := %(node)s)",
    "SELECT pgrelay.pause_job(%(job)s)",
    "SELECT pgrelay.resume_job(%(job)s)",
    "SELECT pgrelay.run_job_now(%(job)s)",
    "SELECT pgrelay.unschedule_job(%(job)s)",
    "SELECT pgrelay.adopt_node(%(node)s)",
    "SELECT pgrelay.claim(2)",
    "SELECT pgrelay.finish(run_id) FROM pgrelay.lease WHERE node_id = pgrelay._this_node()",
    "SELECT pgrelay.purge_queue('0')",
    "SELECT pgrelay.register_channel('work', 'sql', %(job)s)",
    "SELECT pgrelay._end_adopted_runs(), pgrelay._check_jobs()",
]


@pytest.fixture(scope="module")
def trio(new_node):
    nodes = [new_node(name) for name in "abc"]
    nodes[0].rows("SELECT pgrelay.register_channel('work', 'sql', 'SELECT 1')")
    form_cluster(*nodes)
    assert [node.value(ERRORS) for node in nodes] == [0, 0, 0]
    return nodes


@pytest.fixture
def nodes(trio):
    """Every test must leave them agreeing, with no error in any subscription."""
    for node in trio:
        node.rows("UPDATE pgrelay._identity SET launch_until = 'infinity'")
        node.rows("DELETE FROM pgrelay._heartbeat WHERE observer_id = pgrelay._this_node()")
    wait_for(lambda: not any(node.rows("SELECT FROM pgrelay._heartbeat") for node in trio))
    errors = [node.value(ERRORS) for node in trio]
    yield trio
    agree(*trio)
    assert [node.value(ERRORS) for node in trio] == errors
    for node in trio:
        node.rows("SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE node_id = pgrelay._this_node()")
    agree(*trio)


@contextmanager
def cut_off(node, *others):
    with ExitStack() as stack:
        stack.enter_context(node.deaf_to(*others))
        for other in others:
            stack.enter_context(other.deaf_to(node))
        yield


def run_one(node):
    (run,) = wait_for(lambda: node.rows("SELECT * FROM pgrelay.claim()"))
    assert node.value("SELECT pgrelay.finish(%s)", run.run_id)
    return run


def schedule(node, name, payload="SELECT 1", home=None):
    return node.value("SELECT pgrelay.schedule_job(%s, '1 day', %s, p_node := %s)", name, payload, home)


def test_event_consumed_before_a_third_node_hears_of_it_leaves_no_copy(nodes):
    a, b, c = nodes
    with c.deaf_to(a):
        event = a.value("SELECT pgrelay.notify('work', 'x', p_node := 'b')")
        assert a.rows("SELECT * FROM pgrelay.claim()") == []
        assert run_one(b).queue_id == event
        wait_for(lambda: c.rows("SELECT FROM pgrelay.log WHERE queue_id = %s", event))
        marker = schedule(a, "after the event")
    wait_for(lambda: c.rows("SELECT FROM pgrelay.queue WHERE id = %s", marker))
    assert c.rows("SELECT FROM pgrelay.queue WHERE id = %s", event) == []


def test_job_changed_by_its_home_reaches_a_third_node_whole_and_first(nodes):
    a, b, c = nodes
    payload = f"SELECT '{secrets.token_hex(20_000)}'"  # Stored out of line.
    with c.deaf_to(a):
        schedule(a, "assigned", payload, home="b")
        wait_for(lambda: b.jobs("assigned"))
        b.rows("SELECT pgrelay.pause_job('assigned')")
        wait_for(lambda: c.jobs("assigned"))
        schedule(a, "after the job")
    wait_for(lambda: c.jobs("after the job"))
    assert [(job.node, job.state, job.payload) for job in c.jobs("assigned")] == [("b", "paused", payload)]


def test_returning_nodes_unsent_changes_do_not_undo_an_adoption(nodes):
    a, b, c = nodes
    for name in ("changed", "withdrawn", "run by hand"):
        schedule(a, name)
    event = a.value("SELECT pgrelay.notify('work', 'x')")
    agree(*nodes)
    with cut_off(a, b, c):
        run_one(a)
        schedule(a, "changed", "SELECT 2")
        a.rows("SELECT pgrelay.unschedule_job('withdrawn'), pgrelay.run_job_now('run by hand')")
        schedule(a, "never sent")
        b.rows("SELECT pgrelay.adopt_node('a')")
    agree(*nodes)

    for name in ("changed", "withdrawn", "run by hand"):
        assert [(job.node, job.payload) for job in c.jobs(name)] == [("b", "SELECT 1")]
    assert [job.node for job in c.jobs("never sent")] == ["a"]
    a.rows("SELECT pgrelay._check_jobs()")
    assert a.rows("SELECT * FROM pgrelay.claim()") == []
    runs = [run_one(b), run_one(b)]
    assert {run.job_name or run.queue_id for run in runs} == {event, "run by hand"}


@pytest.mark.parametrize("maker", [1, 2])
def test_adoption_outranks_the_old_homes_later_first_write(nodes, maker):
    a, b, c = nodes
    schedule(nodes[maker], "untouched", home="a")
    event = nodes[maker].value("SELECT pgrelay.notify('work', p_node := 'a')")
    agree(*nodes)
    with cut_off(a, b, c):
        b.rows("SELECT pgrelay.adopt_node('a')")
        assert run_one(b).queue_id == event
        a.rows("SELECT pgrelay.pause_job('untouched')")
        (stale,) = a.rows("SELECT * FROM pgrelay.claim()")
    agree(*nodes)
    assert [(job.node, job.state) for job in c.jobs("untouched")] == [("b", "scheduled")]
    assert c.rows("SELECT FROM pgrelay.queue WHERE id = %s", stale.queue_id) == []
    a.rows("SELECT pgrelay._end_adopted_runs()")


def test_majority_adopts_only_from_a_fenced_node_which_stays_fenced_until_it_knows(nodes):
    a, b, c = nodes

    def beat_until(condition):
        def step():
            for node in nodes:
                node.rows("SELECT pgrelay._beat()")
            fenced = a.value("SELECT pgrelay._fenced()")
            homes = {node.name: node.jobs("voted")[0].node for node in nodes}
            assert fenced or homes["a"] != "a" or set(homes.values()) == {"a"}
            return condition(fenced, homes)

        wait_for(step, interval=0.1)

    schedule(a, "voted")
    a.rows("SELECT pgrelay.configure_cluster(p_silence := '5 seconds')")
    agree(*nodes)
    beat_until(lambda fenced, homes: not fenced)
    with ExitStack() as to_b, ExitStack() as to_c:
        to_b.enter_context(cut_off(a, b))
        to_c.enter_context(cut_off(a, c))
        beat_until(lambda fenced, homes: homes["b"] == homes["c"] != "a")
        heir, voter, to_voter = (b, c, to_c) if b.jobs("voted")[0].node == "b" else (c, b, to_b)
        to_voter.close()
        # It and the voter are a majority, but only the heir can tell it what was adopted.
        seen = "SELECT state = 'fenced' FROM pgrelay.list_nodes() WHERE name = 'a'"
        beat_until(lambda fenced, homes: voter.value(seen))
        since = time.monotonic()
        beat_until(lambda fenced, homes: time.monotonic() > since + 2)
    beat_until(lambda fenced, homes: not fenced)
    assert a.jobs("voted")[0].node == voter.jobs("voted")[0].node == heir.name


def test_run_in_flight_fires_again_on_the_heir_and_cannot_finish_at_home(nodes):
    a, b, c = nodes
    a.rows("SELECT pgrelay.schedule_job('close', '1 day', 'SELECT 1', p_start_at := now())")
    (lost,) = a.rows("SELECT * FROM pgrelay.claim()")
    agree(*nodes)
    b.rows("SELECT pgrelay.adopt_node('a')")
    assert run_one(b).scheduled_for == lost.scheduled_for
    agree(*nodes)

    history = c.rows("SELECT status, message FROM pgrelay.scheduled_job_runs('close')")
    assert history == [("ok", None), ("interrupted", 'its node "a" went silent')]
    assert c.jobs("close")[0].run_count == 1
    assert not a.value("SELECT pgrelay.finish(%s)", lost.run_id)
    a.rows("SELECT pgrelay._end_adopted_runs()")
    wait_for(lambda: not c.rows("SELECT FROM pgrelay.lease"))


@pytest.mark.parametrize("seed", [0])
def test_any_mix_of_changes_adoptions_and_delays_converges(nodes, seed):
    draw = random.Random(seed)
    for _ in range(4):
        with ExitStack() as delays:
            for receiver, sender in draw.sample(list(permutations(nodes, 2)), 3):
                delays.enter_context(receiver.deaf_to(sender))
            for _ in range(80):
                names = {"node": draw.choice("abc"), "job": draw.choice("xyz")}
                # Refusals: a job that is elsewhere, running or unknown, and a node adopting itself.
                with suppress(*map(psycopg.errors.lookup, ("55000", "55006", "42704", "22023"))):
                    draw.choice(nodes).connection.execute(draw.choice(STEPS), names)

    def settled():
        for node in nodes:
            node.rows("SELECT pgrelay._end_adopted_runs(), pgrelay._check_jobs()")
            node.rows("SELECT pgrelay.claim(0, 0)")
            node.rows("SELECT pgrelay.finish(run_id) FROM pgrelay.lease WHERE node_id = pgrelay._this_node()")
        agree(*nodes)
        return not nodes[0].rows("""
            SELECT 'a lease' FROM pgrelay.lease
            UNION ALL SELECT 'two jobs' FROM pgrelay.list_scheduled_jobs() GROUP BY name HAVING count(*) > 1
            UNION ALL SELECT 'a stray run'
            FROM pgrelay.queue AS r LEFT JOIN pgrelay.queue AS j ON j.id = r.job_id
            WHERE r.job_id IS NOT NULL AND r.resolution IS NULL AND r.node_id IS DISTINCT FROM j.node_id
            UNION ALL SELECT 'a stuck row' FROM pgrelay.queue WHERE run_id IS NOT NULL""")

    wait_for(settled)


def test_of_two_adoptions_the_later_stands(nodes):
    a, b, c = nodes
    schedule(a, "contested")
    agree(*nodes)
    with b.deaf_to(c), c.deaf_to(b):
        c.rows("SELECT pgrelay.adopt_node('a')")
        wait_for(lambda: a.jobs("contested")[0].node == "c")
        b.rows("SELECT pgrelay.adopt_node('a')")
    agree(*nodes)
    assert [job.node for job in a.jobs("contested")] == ["b"]


def test_name_registered_on_two_nodes_ends_with_one_job_and_an_audit_row(nodes):
    a, b, c = nodes
    with a.connection.transaction(), b.connection.transaction():
        first, second = schedule(a, "twin"), schedule(b, "twin")
    agree(*nodes)
    for node in nodes:
        node.rows("SELECT pgrelay._check_jobs()")
    agree(*nodes)
    assert [job.job_id for job in c.jobs("twin")] == [second]
    (audit,) = c.rows("SELECT queue_id, status, message FROM pgrelay.log WHERE job_name = 'twin'")
    assert audit[:2] == (first, "cancelled")
    assert f'registered on two nodes at once; job {second} from node "b" stays' in audit.message


def test_name_reused_before_its_withdrawal_arrives_keeps_the_new_job(nodes):
    a, b, c = nodes
    schedule(a, "reused", home="b")
    agree(*nodes)
    with c.deaf_to(b):
        b.rows("SELECT pgrelay.unschedule_job('reused')")
        wait_for(lambda: not a.jobs("reused"))
        new = schedule(a, "reused", home="c")
        wait_for(lambda: len(c.jobs("reused")) == 2)
        c.rows("SELECT pgrelay._check_jobs()")
    agree(*nodes)
    assert [job.job_id for job in a.jobs("reused")] == [new]


def test_last_change_to_a_channel_or_the_retention_wins(nodes):
    a, b, c = nodes
    with cut_off(a, b, c):
        for node, days in ((a, 1), (b, 2)):
            node.rows(
                "SELECT pgrelay.register_channel('both', 'sql', %s, p_timeout := '90 s')", f"SELECT {days}"
            )
            node.rows("SELECT pgrelay.add_freeze('both', '[2090-01-01 00:00Z,)', %s)", f"{days}*")
            node.rows("SELECT pgrelay.set_retention(p_log := %s * interval '1 day')", days)
        wait_for(lambda: c.value("SELECT log = '2 days' FROM pgrelay.retention"))
        c.rows("SELECT pgrelay.pause_channel('both')")
    agree(*nodes)
    assert a.rows("SELECT action, paused FROM pgrelay.channel WHERE name = 'both'") == [("SELECT 2", True)]
    assert a.value("SELECT log = '2 days' FROM pgrelay.retention")
    assert a.rows("SELECT jobs, upper_inf(during) FROM pgrelay.freezes") == [("2*", True)]


def test_pg_cron_names_come_and_go_on_every_node(nodes):
    a, b, c = nodes
    a.rows("INSERT INTO pgrelay._pg_cron_job VALUES (7, 'nightly', 'postgres', '@daily', '0 0 * * *')")
    wait_for(lambda: all(node.rows("SELECT FROM pgrelay._pg_cron_job") for node in (b, c)))
    b.rows("DELETE FROM pgrelay._pg_cron_job")
    wait_for(lambda: not any(node.rows("SELECT FROM pgrelay._pg_cron_job") for node in (a, c)))


def test_purging_everywhere_and_reinstalling_keep_each_nodes_identity(nodes):
    b = nodes[1]
    install(psycopg_client(b.dsn), ["core"])
    for node in nodes:
        node.rows("SELECT pgrelay.cancel(pgrelay.notify('work'))")
    agree(*nodes)
    assert (
        len(b.rows("SELECT DISTINCT node_id, id / 1000000000000000 FROM pgrelay.log WHERE job_name IS NULL"))
        == 3
    )
    with ExitStack() as transactions:
        for node in nodes:
            transactions.enter_context(node.connection.transaction())
            node.rows("SELECT pgrelay.purge_queue('0'), pgrelay.purge_log('0')")
    agree(*nodes)
    assert b.rows("SELECT FROM pgrelay.queue UNION ALL SELECT FROM pgrelay.log") == []


@pytest.mark.parametrize("call", ["pause_job", "resume_job", "run_job_now", "stop_job", "unschedule_job"])
def test_job_is_managed_on_its_home_node(nodes, call):
    a, b, _ = nodes
    schedule(a, "at home")
    agree(*nodes)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match='managed on its home node, "a"'):
        b.rows(f"SELECT pgrelay.{call}('at home')")


def test_job_moves_when_registered_again_at_home_unless_it_is_running(nodes):
    a, b, _ = nodes
    job = schedule(a, "mover")
    a.rows("SELECT pgrelay.run_job_now('mover') FROM generate_series(1, 2)")
    (run,) = a.rows("SELECT * FROM pgrelay.claim()")
    agree(*nodes)
    for query in (
        "SELECT pgrelay.schedule_job('mover', '1 day', 'SELECT 1')",
        f"SELECT pgrelay.cancel({job})",
    ):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match='home node, "a"'):
            b.rows(query)
    with pytest.raises(psycopg.errors.ObjectInUse, match='cannot move to node "b"'):
        schedule(a, "mover", home="b")

    a.rows("SELECT pgrelay.finish(%s)", run.run_id)
    assert schedule(a, "mover", home=" B ") == job
    assert run_one(b).job_name == "mover"


def test_fence_holds_back_all_but_pinned_rows(nodes):
    a = nodes[0]
    a.rows("SELECT pgrelay.register_channel('local', 'sql', 'SELECT 1', p_node_restricted := true)")
    with a.connection.transaction(force_rollback=True):
        a.rows("SELECT pgrelay.notify('work') FROM generate_series(1, 100)")
        pinned = a.value("SELECT pgrelay.notify('local')")
        a.rows("UPDATE pgrelay._identity SET launch_until = now()")
        assert a.value("SELECT ids FROM pgrelay._take_events('work', 10, NULL)") is None
        assert a.value("SELECT ids FROM pgrelay._take_events('local', 10, NULL)") == [pinned]
        assert a.rows("SELECT queue_id FROM pgrelay.claim(10)") == [(pinned,)]
