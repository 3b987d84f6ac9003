"""`pg_relay cluster upgrade`, from each release and to the next."""

import shutil

import pytest
from click.testing import CliRunner

from pg_relay import cluster
from pg_relay.cli import main
from pg_relay.failure import Failure
from pg_relay.install import SOURCE_ROOT, install
from pg_relay.install_client import psycopg_client
from tests.cluster.nodes import agree, form_cluster
from tests.install.catalog import catalog
from tests.support import wait_for
from tests.upgrade import load

pytestmark = pytest.mark.sandbox


def assert_work_crosses_both_ways(a, b):
    for sender, home in ((a, b), (b, a)):
        job = sender.value("SELECT pgrelay.schedule_once('job', now(), 'SELECT 1', p_node := %s)", home.name)
        done = "SELECT 1 FROM pgrelay.log WHERE queue_id = %s AND status = 'ok'"
        wait_for(lambda: sender.rows(done, job), message="the result")  # noqa: B023


def unfinished(node):
    return node.rows("SELECT level, fix FROM pgrelay._cluster_findings() WHERE message ~ 'upgrade'")


def test_one_command_upgrades_a_busy_cluster(release, new_node, processor):
    a, b = nodes = new_node("a", empty=True), new_node("b", empty=True)
    parts = "core" if release.is_first else "core,workflow"
    for node in nodes:
        release.install(node.dsn, parts)
        node.rows(load.TABLES)
    release.pg_relay("cluster", "init", "a", "--dsn", a.dsn)
    release.pg_relay("cluster", "join", "b", "--dsn", b.dsn, "--peer", a.dsn)
    a.rows("SELECT pgrelay.configure_cluster(p_silence := '5 minutes')")
    load.register(a.connection, release)
    b.rows("SELECT pgrelay.schedule_job('stored', '1 day', 'SELECT 1', p_start_at := now() + '1 day')")
    agree(a, b)

    released = [processor(dsn=node.dsn, env=release.env) for node in nodes]
    with load.sending(a.dsn, workflows=not release.is_first), load.sending(b.dsn, workflows=False):
        for node in nodes:
            load.wait_for_more(node.connection)
        result = CliRunner().invoke(main, ["cluster", "upgrade", "--dsn", b.dsn, "--wait", "60"])
        assert (result.exit_code, result.output.count("Installed")) == (0, 2), result.output
        assert all(process.wait() for process in released)
        current = [processor(dsn=node.dsn) for node in nodes]
        for node in nodes:
            load.wait_for_more(node.connection)
    load.assert_each_took_effect_once(a.connection, b.connection)
    assert_work_crosses_both_ways(a, b)
    assert [process.stop() for process in current] == [0, 0]

    agree(a, b)
    assert [job.node for job in a.jobs("stored")] == ["b"]
    assert unfinished(a) == unfinished(b) == []
    fresh = new_node("a"), new_node("b")
    for node in fresh:
        install(psycopg_client(node.dsn), parts)
        node.rows(load.TABLES)
    form_cluster(*fresh)
    published = "SELECT * FROM pg_publication_tables ORDER BY tablename"
    for node, twin in zip(nodes, fresh, strict=True):
        assert catalog(node.dsn) == catalog(twin.dsn)
        assert node.rows(published) == twin.rows(published)


def test_nothing_is_installed_unless_every_node_can_be_reached(new_node, next_release):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    before = catalog(a.dsn)
    a.rows("UPDATE pgrelay.node SET address = address || ' dbname=gone' WHERE name = 'b'")
    with pytest.raises(Failure, match='node "b"'):
        cluster.upgrade(a.dsn, root=next_release)
    assert catalog(a.dsn) == before


@pytest.fixture
def next_release(tmp_path):
    """This release with a column, a seeded channel and a table of each kind more."""
    root = tmp_path / "next"
    for folder in ("sql", "plpy"):
        shutil.copytree(SOURCE_ROOT / folder, root / folder)
    (root / "sql/core/migrations/9999_more.sql").write_text("""
        ALTER TABLE pgrelay.queue ADD COLUMN extra text;
        UPDATE pgrelay.queue SET extra = 'migrated';
        ALTER TABLE pgrelay.channel ADD COLUMN extra text;
        INSERT INTO pgrelay.channel (name, action_type) VALUES ('seeded', 'later');
        CREATE TABLE pgrelay.step (id bigint PRIMARY KEY DEFAULT nextval('pgrelay.log_id_seq'));
        CREATE TABLE pgrelay.preference (name text PRIMARY KEY);
        ALTER TABLE pgrelay.step OWNER TO pgrelay_owner;
        ALTER TABLE pgrelay.preference OWNER TO pgrelay_owner;""")
    tables = root / "sql/core/api/cluster/tables.sql"
    lines = "('step', 'live', 'id / 1000000000000000', true), ('preference', 'setting', 'name', true),"
    tables.write_text(tables.read_text().replace("(VALUES", f"(VALUES {lines}"))
    return root


def test_an_upgrade_that_stopped_after_one_node_loses_nothing(new_node, next_release):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    b.rows("SELECT pgrelay.schedule_job('of b', '1 day', 'SELECT 1')")
    agree(a, b)
    install(psycopg_client(a.dsn), "core", root=next_release)
    assert unfinished(a) == [("problem", "Run pg_relay cluster upgrade.")]
    # Had the migration on a taken b's row over, this change would be lost.
    b.rows("SELECT pgrelay.pause_job('of b')")
    b.rows("SELECT pgrelay.schedule_job('later of b', '1 day', 'SELECT 1')")
    a.rows("SELECT pgrelay.schedule_job('job', '1 day', 'SELECT 1')")
    a.rows("UPDATE pgrelay.queue SET extra = 'set' WHERE job_name = 'job'")
    a.rows("UPDATE pgrelay.channel SET extra = 'kept' WHERE name = 'pg_relay.adhoc'")
    a.rows("INSERT INTO pgrelay.step DEFAULT VALUES; INSERT INTO pgrelay.preference VALUES ('early')")

    cluster.upgrade(a.dsn, patience_seconds=60, root=next_release)

    b.rows("INSERT INTO pgrelay.step DEFAULT VALUES; INSERT INTO pgrelay.preference VALUES ('late')")
    counts = "SELECT (SELECT count(*) FROM pgrelay.step) AS a, (SELECT count(*) FROM pgrelay.preference) AS b"
    wait_for(lambda: a.rows(counts) == b.rows(counts) == [(2, 2)])
    agree(a, b)
    assert b.rows("SELECT job_name, extra, paused FROM pgrelay.queue ORDER BY 1") == [
        ("job", "set", False),
        ("later of b", "migrated", False),
        ("of b", "migrated", True),
    ]
    assert unfinished(a) == unfinished(b) == []
    assert b.value("SELECT extra FROM pgrelay.channel WHERE name = 'pg_relay.adhoc'") == "kept"


def test_a_node_works_under_a_publication_of_all_tables(new_node, processor):
    a, b = new_node("a"), new_node("b")
    form_cluster(a, b)
    a.rows("CREATE PUBLICATION everything FOR ALL TABLES")
    job = a.value("SELECT pgrelay.schedule_once('job', now(), 'SELECT 1')")
    processor(dsn=a.dsn)
    wait_for(lambda: b.rows("SELECT 1 FROM pgrelay.log WHERE queue_id = %s AND status = 'ok'", job))
