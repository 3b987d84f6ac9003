"""SQL that takes down its own session, or the whole server."""

import os
import signal
from contextlib import ExitStack, suppress
from itertools import count

import psycopg
import pytest

from pg_relay_server.dispatch.policy.recover import delayed_after_crash
from pg_relay_server.dispatch.policy.rows import Crashed
from tests.jobs import call, column, due_job, history, notify, results, statuses
from tests.support import open_connection, temporary_database, wait_for

SLEEPERS = """
    SELECT l.job_name, a.pid FROM pgrelay.lease AS l JOIN pg_stat_activity AS a
    ON (a.pid, a.backend_start) = (l.worker_pid, l.worker_started_at) WHERE a.wait_event = 'PgSleep'"""


@pytest.mark.sandbox
def test_a_job_that_crashes_the_server_does_not_take_an_innocent_one_with_it(own_server, processor):
    def ask(question):
        with suppress(psycopg.OperationalError), open_connection(dsn) as db:
            # Time passes quickly for whatever is held back.
            db.execute("UPDATE pgrelay.lease SET orphaned_at = orphaned_at - interval '0.3 s'")
            return question(db)

    def sleepers(db):
        return dict(db.execute(SLEEPERS).fetchall())

    with temporary_database(own_server.dsn()) as dsn:
        with open_connection(dsn) as db:
            db.execute("CREATE TABLE nap AS SELECT 600 AS seconds; GRANT SELECT ON nap TO pgrelay")
            innocent = due_job(db, "innocent", payload="SELECT pg_sleep(seconds) FROM nap")
            culprit = due_job(db, "culprit", payload="SELECT pg_sleep(600)")
        processor(dsn=dsn)
        wait_for(lambda: ask(lambda db: len(sleepers(db)) == 2))
        ask(lambda db: db.execute("UPDATE nap SET seconds = 0.5"))
        killed, company = [], []
        while len(killed) < 3:
            found = wait_for(
                lambda: (now := ask(sleepers) or {}).get("culprit") not in (None, *killed) and now,
                interval=0.05,
            )
            company.append(len(found) - 1)
            killed.append(found["culprit"])
            os.kill(killed[-1], signal.SIGKILL)

        wait_for(lambda: ask(lambda db: len(history(db, innocent) + history(db, culprit)) == 5))
        assert company == [1, 0, 0]
        assert ask(lambda db: statuses(db, innocent)) == ["interrupted", "ok"]
        assert ask(lambda db: statuses(db, culprit)) == ["interrupted", "interrupted", "error"]


@pytest.mark.parametrize(
    ("runs", "held"),
    [
        ([(1, 0, 0.5, False)], [1]),
        ([(1, 0, 1, False)], []),
        ([(1, 1, 3, False)], [1]),
        ([(1, 2, 15, False)], [1]),
        ([(1, 0, 5, False), (2, 0, 5, False)], [1]),
        ([(1, 0, 5, False), (2, 1, 1, False)], [1, 2]),
        ([(1, 0, 5, False), (2, 2, 1, False)], [2]),
        ([(1, 0, 59, True)], [1]),
        ([(1, 0, 60, True), (2, 0, 60, True)], []),
    ],
)
def test_after_a_crash_repeats_back_off_and_take_turns_for_at_most_a_minute(runs, held):
    assert delayed_after_crash([Crashed(*run) for run in runs]) == held


def test_an_error_that_ends_its_own_session_is_one_error(db, processor):
    fatal = "SET exit_on_error = on; SELECT 1 / 0"
    call(db, "register_channel", "chan", "sql", fatal)
    expected = {
        due_job(db, "script", payload=fatal): "22012",
        due_job(db, "lone", payload="SELECT 1 / 0", settings='{"exit_on_error": true}'): "22012",
        due_job(db, "on a channel", channel="chan"): "22012",
        notify(db, "chan"): "22012",
    }
    if db.info.server_version >= 170000:
        limit = '{"transaction_timeout": "100ms"}'
        expected[due_job(db, "slow", payload="SELECT pg_sleep(60)", settings=limit)] = "25P04"
    assert processor("--once").wait() == 0
    for row_id, sqlstate in expected.items():
        assert [(row.status, row.sqlstate) for row in results(db, row_id)] == [("error", sqlstate)]


@pytest.mark.parametrize("seeding", ["SELECT setseed(0.5)", "SELECT 1; SELECT setseed(0.5)"])
def test_a_seed_does_not_reach_the_next_job(db, processor, seeding):
    def draws_on_the_seeded_worker():
        """A new Processor may open a second worker between the two jobs."""
        seeder = results(db, due_job(db, f"seed {next(numbers)}", payload=seeding))[0]
        drawer = results(db, due_job(db, f"draw {next(numbers)}", payload=draw))[0]
        return seeder.backend_pid == drawer.backend_pid

    numbers, draw = count(), "INSERT INTO drawn VALUES (random())"
    db.execute("CREATE TABLE drawn (x float8); GRANT INSERT ON drawn TO pgrelay")
    processor("--workers", 1)
    wait_for(draws_on_the_seeded_worker)
    db.execute(f"SELECT setseed(0.5); {draw}")
    drawn = column(db, "SELECT x FROM drawn")
    assert len(set(drawn)) == len(drawn) > 1


@pytest.mark.sandbox
@pytest.mark.parametrize("fails_over", [False, True])
def test_a_command_that_outlives_its_server_has_time_to_be_stopped(
    own_server, processor, tmp_path, fails_over
):
    started = tmp_path / "started"
    command = "--command", f"nap=sh -c 'test -e {started} && exit; touch {started}; sleep 300'"
    with temporary_database(own_server.dsn()) as dsn, ExitStack() as stack:
        with open_connection(dsn) as db:
            call(db, "register_channel", "nap", "command", "nap")
            job, database = due_job(db, payload=None, channel="nap", detached=True), db.info.dbname
        standby = fails_over and stack.enter_context(own_server.standby())
        frozen = processor(*command, dsn=dsn)
        wait_for(started.exists)
        frozen.send_signal(signal.SIGSTOP)
        if standby:
            dsn = standby.dsn(database)
            with open_connection(dsn) as db:
                wait_for(lambda: column(db, "SELECT true FROM pgrelay.lease WHERE worker_pid IS NOT NULL"))
            standby.promote()
        else:
            own_server.restart()
        processor(*command, dsn=dsn)
        with open_connection(dsn) as db:
            wait_for(lambda: column(db, "SELECT orphaned_at FROM pgrelay.lease") != [None])
            assert statuses(db, job) == []
            db.execute("UPDATE pgrelay.lease SET orphaned_at = orphaned_at - interval '17 s'")
            assert [row.status for row in results(db, job, 2)] == ["interrupted", "ok"]
