"""What it costs to look does not grow with other people's jobs or with history. Nothing here is timed."""

import tracemalloc
from contextlib import nullcontext

import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pg_relay.cli import main
from pg_relay.cli.status import _report
from pg_relay.client import apply, sql_files
from pg_relay.client.database import connect
from pg_relay.client.events import STATES
from tests.jobs import call, claim, column, finish, make_due, notify, schedule, value
from tests.monitoring.support import run_by_hand
from tests.sql.polls import pages_read
from verification.backlogs import copy_row


def add_jobs(db, numbers, status="ok"):
    """Each has one run and one change."""
    first = schedule(db, name := f"job {numbers.start}")
    run_id, others = run_by_hand(db, name, status), numbers[1:]
    copy_row(db, "pgrelay.queue", f"id = {first}", others, job_name="'job ' || i")
    copy_row(db, "pgrelay.log", f"id = {run_id}", others, job_name="'job ' || i")
    copy_row(db, "pgrelay._job_change", f"job_id = {first}", others, name="'job ' || i")
    db.execute("VACUUM ANALYZE pgrelay.queue, pgrelay.log, pgrelay._job_change")
    return run_id


def pages(connection, query):
    connection.execute(query)  # Planning reads pages too.
    with connection.transaction(), pages_read(connection) as read:
        connection.execute(query)
    return read.total()


def test_a_users_listings_cost_what_its_own_jobs_cost(db, login):
    alice = login("pgrelay_user")
    alice.prepare_threshold = None
    for number in range(5):
        schedule(alice, f"hers {number}")
        run_by_hand(db, f"hers {number}")
    listings = ["jobs", "list_scheduled_jobs()", "scheduled_job_runs()", "runs", "job_changes", "running"]
    costs = []
    for numbers in (range(1000), range(1000, 10_000)):
        add_jobs(db, numbers)
        costs.append({each: pages(alice, f"SELECT * FROM pgrelay.{each}") for each in listings})
    few, many = costs
    assert few["jobs"] > 0
    assert {each: (few[each], many[each]) for each in listings if many[each] > 1.5 * few[each] + 5} == {}


def test_problems_reads_no_history_and_no_job_that_is_well(db, present):
    query = "SELECT * FROM pgrelay.problems"
    add_jobs(db, range(5), "error")
    run_id = add_jobs(db, range(5, 1000))
    small = pages(db, query)
    copy_row(db, "pgrelay.log", f"id = {run_id}", range(20_000))
    assert 0 < pages(db, query) <= small + 10
    add_jobs(db, range(1000, 11_000))
    assert pages(db, query) <= small + 10


SUMMARIES = ["health()", "_first_problems(10)", "_job_counts()"]
"""What `pg_relay status` shows."""


def test_health_and_status_do_not_read_each_failed_period(db, present):
    make_due(db, schedule(db, "close", "1 hour", catch_up=True))
    finish(db, run := claim(db)[0], "error")
    times = {"from_at": "from_at - 2 * i * interval '1 h'", "to_at": "to_at - 2 * i * interval '1 h'"}
    first = value(db, "SELECT key FROM pgrelay._coverage WHERE run_id = %s", run.run_id)
    costs = []
    for numbers in (range(1, 1500), range(1500, 15_000)):
        copy_row(db, "pgrelay._coverage", f"key = '{first}'", numbers, key="i::text", **times)
        db.execute("VACUUM ANALYZE pgrelay._coverage")
        costs.append(sum(pages(db, f"SELECT * FROM pgrelay.{each}") for each in SUMMARIES))
    assert 0 < costs[1] <= costs[0] + 20
    assert "At least 1000 periods" in value(db, "SELECT message FROM pgrelay.problems WHERE kind = 'missed'")


def test_health_and_status_count_overdue_jobs_without_visiting_them(db, dsn, present):
    make_due(db, first := schedule(db, "job 0"), "1 hour")
    copy_row(db, "pgrelay.queue", f"id = {first}", range(1, 10_000), job_name="'job ' || i")
    db.execute("VACUUM ANALYZE pgrelay.queue")
    visited = """SELECT pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid) + (
                     SELECT sum(pg_stat_get_xact_tuples_fetched(indexrelid))
                     FROM pg_index WHERE indrelid = c.oid)
                 FROM pg_class AS c WHERE oid = 'pgrelay.queue'::regclass"""
    with db.transaction():
        before = value(db, visited)
        health, listed, counts = (
            db.execute(f"SELECT * FROM pgrelay.{each}").fetchall() for each in SUMMARIES
        )
        assert 0 < value(db, visited) - before < 500
    assert (health[0].overdue_jobs, counts) == (10_000, [("scheduled", 10_000)])
    assert [row.of_its_kind for row in listed if row.kind == "overdue"] == [10_000] * 10
    assert "9,990 more of the kind overdue" in CliRunner().invoke(main, ["status", "--dsn", dsn]).stdout


@pytest.mark.parametrize("command", [["status"], ["status", "--json"], ["doctor"]], ids=" ".join)
def test_a_commands_memory_does_not_grow_with_the_jobs(db, dsn, present, command):
    def peak():
        tracemalloc.start()
        try:
            assert "job 0" in CliRunner().invoke(main, [*command, "--dsn", dsn]).stdout
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    add_jobs(db, range(1000), "error")
    CliRunner().invoke(main, [*command, "--dsn", dsn])  # Imports what it needs.
    few = peak()
    add_jobs(db, range(1000, 3000), "error")
    assert peak() < 1.5 * few


def test_a_channels_pages_agree_with_the_views_and_do_not_read_a_backlog(db, login):
    alice = login("pgrelay_user")
    for channel in ("flood", "calm"):
        call(db, "register_channel", channel, "worker", None, max_retries=0)
    for sender in (alice, db) * 4:
        notify(sender, "calm")
    failed, _ = call(db, "claim", 2, 2, "{calm}")
    finish(db, failed, "error")
    call(db, "cancel", notify(db, "calm"))
    for reader, expected in ((db, (6, 1, 1)), (alice, (3, 0, 1))):
        for source in ("_channel_counts('{calm}', 100)", "channels"):
            counts = f"SELECT due, running, failed FROM pgrelay.{source} WHERE name = 'calm'"
            assert reader.execute(counts).fetchall() == [expected]
        every = column(reader, "SELECT id FROM pgrelay.events ORDER BY id DESC")
        assert value(reader, "SELECT pgrelay._find_events('calm', NULL, NULL, 50)") == every
        for state in STATES:
            listed = column(reader, f"SELECT id FROM pgrelay.events WHERE state = '{state}' ORDER BY id DESC")
            assert value(reader, "SELECT pgrelay._find_events('calm', %s, NULL, 50)", state) == listed
            assert listed or reader is alice

    queries = ["SELECT * FROM pgrelay._channel_counts('{flood,calm}', 100)"]
    queries += [
        f"SELECT pgrelay._find_events('{c}', '{s}', NULL, 50)" for c in ("flood", "calm") for s in STATES
    ]
    first, costs = notify(db, "flood"), []
    for more in (6000, 30_000):
        copy_row(db, "pgrelay.queue", f"id = {first}", range(more))
        db.execute("VACUUM ANALYZE pgrelay.queue")
        costs.append([pages(db, query) for query in queries])
    assert [query for query, few, many in zip(queries, *costs, strict=True) if many > 1.5 * few + 20] == []


@pytest.mark.parametrize("statistics", ["none", "stale", "good"])
def test_listings_do_not_read_another_channels_backlog_or_another_roles_workflow_runs(db, login, statistics):
    alice = login("pgrelay_user")
    alice.prepare_threshold = db.prepare_threshold = None
    call(db, "register_channel", "calm", "worker", None)
    call(db, "register_channel", "flood", "worker", None, senders=[])
    hers, first = notify(alice, "calm"), notify(db, "flood")
    runs = """
        INSERT INTO pgrelay._workflow_run (run_id, log_id, job_id, graph_id, scheduled_for, finished_at,
                                           round, by_admin, name, owner, status, state)
        SELECT i, i, 0, 0, now(), now(), 1, false, 'load', %s, 'ok', '{}'
        FROM generate_series(%s::integer, %s) AS i"""
    db.execute(runs, [alice.info.user, 1, 1])
    if statistics == "stale":
        db.execute("ANALYZE pgrelay.queue, pgrelay._workflow_run")
    events = "_find_events('calm', NULL, NULL, 20)"
    looks = [(db, events), (alice, events), (alice, "channels"), (alice, "workflow_runs")]
    before = [pages(reader, f"SELECT * FROM pgrelay.{look}") for reader, look in looks]

    copy_row(db, "pgrelay.queue", f"id = {first}", range(8000))
    db.execute(runs, ["another", 2, 8000])
    if statistics == "good":
        db.execute("ANALYZE pgrelay.queue, pgrelay._workflow_run")
    for (reader, look), few in zip(looks, before, strict=True):
        assert 0 < pages(reader, f"SELECT * FROM pgrelay.{look}") <= few + 25, look
    assert value(db, f"SELECT pgrelay.{events}") == [hers]
    assert column(alice, "SELECT run_id FROM pgrelay.workflow_runs") == [1]


@pytest.mark.parametrize("statistics", ["none", "stale", "good"])
def test_a_users_pages_do_not_read_another_roles_backlog_on_its_own_channel(db, login, statistics):
    alice, bob = login("pgrelay_user"), login("pgrelay_user")
    call(db, "register_channel", "shared", "worker", None, max_retries=0)
    failed, waiting = notify(alice, "shared"), notify(alice, "shared")
    finish(db, *call(db, "claim", 1, 1, "{shared}"), "error")
    first = notify(bob, "shared")
    if statistics == "stale":
        db.execute("ANALYZE pgrelay.queue")
    looks = {
        "_find_events(NULL, NULL, NULL, 20)": ([waiting, failed],),
        f"_find_events(NULL, NULL, {waiting}, 20)": ([failed],),
        "_find_events('shared', 'waiting', NULL, 20)": ([waiting],),
        "_find_events('shared', 'failed', NULL, 20)": ([failed],),
        "_channel_counts('{shared}', NULL)": ("shared", 1, 0, 1),
    }
    before = {look: pages(alice, f"SELECT * FROM pgrelay.{look}") for look in looks}

    copy_row(db, "pgrelay.queue", f"id = {first}", range(8000))
    copy_row(db, "pgrelay.queue", f"id = {failed}", range(8000), owner=f"'{bob.info.user}'")
    if statistics == "good":
        db.execute("ANALYZE pgrelay.queue")
    for look, expected in looks.items():
        assert alice.execute(f"SELECT * FROM pgrelay.{look}").fetchall() == [expected]
        assert pages(alice, f"SELECT * FROM pgrelay.{look}") <= before[look] + 25, look

    # Bob has too many events to read by their ids, and his waiting ones are not among his newest.
    assert bob.execute("SELECT due, failed FROM pgrelay.channels WHERE name = 'shared'").fetchall() == [
        (8001, 8000)
    ]
    newest = column(bob, "SELECT id FROM pgrelay.events WHERE state = 'waiting' ORDER BY id DESC LIMIT 20")
    assert value(bob, "SELECT pgrelay._find_events(NULL, 'waiting', NULL, 20)") == newest


def test_health_and_problems_do_not_read_the_rows_that_are_not_yet_due(db, present):
    call(db, "register_channel", "later", "sql", "SELECT 1")
    make_due(db, notify(db, "later"), "10 minutes")
    first, costs = notify(db, "later", run_at="2200-01-01"), []
    for more in (3000, 30_000):
        copy_row(db, "pgrelay.queue", f"id = {first}", range(more))
        db.execute("VACUUM ANALYZE pgrelay.queue")
        looks = ["health()", "problems", "_channel_counts('{later}', 100)"]
        costs.append(sum(pages(db, f"SELECT * FROM pgrelay.{each}") for each in looks))
    assert 0 < costs[1] <= costs[0] + 80  # The indexes gain a level.
    assert call(db, "health")[0].due_depth == 1


def test_problems_does_not_read_a_channels_successes_in_search_of_an_error(db, login, present):
    alice = login("pgrelay_user")  # An admin's look also samples the log, to tell how fast it grows.
    call(db, "register_channel", "well", "worker", None)
    notify(db, "well")
    finish(db, run := call(db, "claim", 1, 1, "{well}")[0])
    few = pages(alice, "SELECT * FROM pgrelay.problems")
    copy_row(db, "pgrelay.log", f"id = {run.run_id}", range(5000))
    assert 0 < pages(alice, "SELECT * FROM pgrelay.problems") <= few + 20


@pytest.mark.parametrize("statistics", ["none", "stale"])
def test_the_latest_runs_cost_the_same_after_a_flood_that_has_not_been_analyzed(db, login, statistics):
    alice = login("pgrelay_user")
    alice.prepare_threshold = db.prepare_threshold = None
    schedule(alice, "hers")
    schedule(db, "busy")
    for _ in range(5):
        run_by_hand(db, "hers")
    run_id = run_by_hand(db, "busy")
    call(db, "register_channel", "later", "sql", "SELECT 1")
    event = notify(db, "later", run_at="2200-01-01")
    if statistics == "stale":
        db.execute("ANALYZE pgrelay.queue, pgrelay.log")
    later = "started_at + i * interval '1 second'"
    copy_row(db, "pgrelay.log", f"id = {run_id}", range(1, 10_000), job_name="'new'", started_at=later)
    copy_row(db, "pgrelay.queue", f"id = {event}", range(10_000))

    looks = [(db, "running"), (db, "workflow_runs")]
    for reader, name in ((alice, "NULL"), (db, "'new'")):
        looks += [(reader, f"scheduled_job_runs({name}, 10)")]
        looks += [(reader, f"_find_runs({name}, false, NULL, NULL, 10)")]
    costs = {look: pages(reader, f"SELECT * FROM pgrelay.{look}") for reader, look in looks}
    assert {look: cost for look, cost in costs.items() if cost > 50} == {}
    assert (len(call(alice, "scheduled_job_runs")), len(call(db, "scheduled_job_runs", "new", 10))) == (5, 10)

    # The planner's estimate covers everyone's runs, and a high one starts the JIT compiler for her few.
    assert value(alice, "EXPLAIN (FORMAT JSON) SELECT * FROM pgrelay.runs")[0]["Plan"]["Total Cost"] < 10_000


def calls_of(function, dsn, action):
    """What the action returns, and how often it called the function."""
    counted = "SELECT pg_stat_get_xact_function_calls(%(function)s::regproc) AS calls"
    tracked = make_conninfo(dsn, options="-c track_functions=all")  # Outlasts apply's RESET ALL.
    with connect(tracked) as client, client.writing() as connection:
        client.writing = lambda: nullcontext(connection)  # The counts end with this transaction.
        return action(client), client.row(counted, function=f"pgrelay.{function}")["calls"]


def test_apply_works_out_only_the_definitions_that_it_touches(db, dsn, tmp_path):
    add_jobs(db, range(200))
    (path := tmp_path / "jobs.sql").write_text("""
        SELECT pgrelay.schedule_job('new', '@daily', 'SELECT 1');
        UPDATE pgrelay.queue SET payload = 'SELECT 2' WHERE job_name = 'job 7';
        UPDATE pgrelay.queue SET run_count = 9 WHERE job_name = 'job 8';
        SELECT pgrelay.unschedule_job('job 9');""")
    files = sql_files.read([str(path)])
    report, calls = calls_of("_options_in", dsn, lambda client: apply.apply(client, files, None, False))
    changes = [(each.verb, each.name) for each in report.changes]
    assert changes == [("changed", "job 7"), ("added", "new"), ("withdrawn", "job 9")]
    assert 0 < calls < 50


def test_an_admins_apply_does_not_read_the_jobs_that_it_leaves_alone(db, dsn, login, tmp_path):
    admin, costs = login("pgrelay_admin").info.user, []
    for numbers in (range(500), range(500, 5000)):
        add_jobs(db, numbers)
        paused, withdrawn = (f"job {number}" for number in numbers[:2])
        (path := tmp_path / "jobs.sql").write_text(
            f"SELECT pgrelay.pause_job('{paused}'), pgrelay.unschedule_job('{withdrawn}');"
        )
        with connect(make_conninfo(dsn, user=admin)) as client, client.writing() as connection:
            client.writing = lambda: nullcontext(connection)
            with pages_read(connection) as read:
                report = apply.apply(client, sql_files.read([str(path)]), None, False)
        assert [(each.verb, each.name) for each in report.changes] == [
            ("changed", paused),
            ("withdrawn", withdrawn),
        ]
        costs.append(read.total())
    assert 0 < costs[1] <= costs[0] + 50  # The indexes gain a level.


def test_status_looks_for_problems_once(db, dsn, present):
    add_jobs(db, range(5), "error")
    report, calls = calls_of("_all_problems", dsn, lambda client: _report(client, 3))
    assert (report["failing_jobs"], calls) == (5, 1)
    assert [each["of_its_kind"] for each in report["problems"] if each["kind"] == "failing"] == [5] * 3


def test_the_runs_that_have_just_ended_are_found_without_reading_the_history(db):
    db.prepare_threshold = None
    schedule(db, "busy")
    run_id = run_by_hand(db, "busy")
    earlier = {each: f"{each} - i * interval '1 hour'" for each in ("started_at", "finished_at")}
    copy_row(db, "pgrelay.log", f"id = {run_id}", range(1, 10_000), **earlier)
    since = "now() - interval '30 minutes'"
    looks = [f"scheduled_job_runs(NULL, 10, {since})", f"_find_runs(NULL, false, {since}, NULL, 100000)"]
    costs = {look: pages(db, f"SELECT * FROM pgrelay.{look}") for look in looks}
    assert {look: cost for look, cost in costs.items() if cost > 60} == {}

    copy_row(db, "pgrelay.log", f"id = {run_id}", range(1), started_at="now() - interval '5 years'")
    assert value(db, f"SELECT count(*) FROM pgrelay.{looks[0]}") == 2
    # More have ended than are looked at for the earliest start.
    assert (
        len(column(db, "SELECT run_id FROM pgrelay.scheduled_job_runs('busy', NULL, '2000-01-01')")) == 10_001
    )
