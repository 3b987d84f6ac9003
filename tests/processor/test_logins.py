"""Jobs with p_login or p_database share a session in a burst, and at no other time."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_relay_server.dispatch.policy.sessions import Burst, logins_for
from pg_relay_server.dispatch.protocol import DETACHED, POOLED, SessionKind
from tests.jobs import call, column, due_job, schedule, value
from tests.support import wait_for

OK = "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'"
SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s"
WHO = "INSERT INTO seen SELECT concat_ws(' ', current_setting('pgrelay.job_name'), session_user, user)"


def test_a_burst_shares_sessions_but_never_between_roles(db, processor, role):
    db.execute(f"CREATE ROLE {role}_2 LOGIN")
    roles = {str(n): [role, f"{role}_2"][n % 2] for n in range(120)}
    with db.transaction():
        for name, run_as in roles.items():
            due_job(db, name, payload=WHO, run_as=run_as, login=True, detached=True)
    processor("--detached-workers", 6)
    wait_for(lambda: value(db, OK) == 120)
    assert sorted(column(db, "SELECT what FROM seen")) == sorted(f"{n} {r} {r}" for n, r in roles.items())
    assert value(db, "SELECT count(DISTINCT backend_pid) FROM pgrelay.log") < 120
    wait_for(lambda: value(db, SESSIONS, role) == 0)


def test_a_lone_job_has_a_new_session_each_time(db, processor, role):
    schedule(db, spec="* * * * * *", run_as=role, login=True)
    processor()
    wait_for(lambda: value(db, OK) >= 3)
    # One that is due again by the time it is reported, as on a busy machine, is not alone.
    shared = """SELECT count(*) FROM pgrelay.log AS a JOIN pgrelay.log AS b USING (backend_pid)
                WHERE b.scheduled_for > a.finished_at + interval '200 ms'"""
    assert value(db, shared) == 0


def test_nothing_of_a_superusers_job_reaches_the_next_on_its_session(db, processor, role):
    leave = f"SET work_mem = '77MB'; CREATE TEMP TABLE t (); SET SESSION AUTHORIZATION {role}"
    look = "INSERT INTO seen SELECT concat_ws(' ', user, current_setting('work_mem'), to_regclass('t'))"
    superuser = value(db, "SELECT session_user")
    with db.transaction():
        due_job(db, "first", payload=leave, run_as=superuser, login=True)
        due_job(db, "second", payload=look, run_as=superuser, login=True)
    assert processor("--once", "--workers", 1).wait() == 0
    assert value(db, "SELECT count(DISTINCT backend_pid) FROM pgrelay.log") == 1
    assert column(db, "SELECT what FROM seen") == [f"{superuser} 4MB"]


def test_jobs_that_turn_out_slow_get_sessions_of_their_own(db, processor, role, gate):
    with db.transaction():
        for n in range(20):
            job = schedule(db, str(n), payload=gate.WAIT, run_as=role, login=True, detached=True)
            db.execute("UPDATE pgrelay.queue SET run_at = now() + interval '3 s' WHERE id = %s", [job])
    processor()
    wait_for(lambda: len(gate.waiting()) == 20)
    gate.open()
    wait_for(lambda: value(db, OK) == 20)
    assert value(db, "SELECT count(*) FROM pgrelay.log") == 20


def test_sessions_opened_for_a_burst_that_never_comes_are_closed(db, processor, role):
    for n in range(32):
        schedule(db, str(n), run_as=role, login=True, detached=True)
    processor()

    def is_foreseen():
        db.execute("UPDATE pgrelay.queue SET run_at = now() + interval '1.9 s'")
        return value(db, SESSIONS, role)

    wait_for(is_foreseen)
    for n in range(32):
        call(db, "unschedule_job", str(n))
    wait_for(lambda: value(db, SESSIONS, role) == 0)


def test_no_session_stays_in_another_database_after_a_burst(db, empty_dsn, processor):
    name = conninfo_to_dict(empty_dsn)["dbname"]
    with db.transaction():
        for n in range(10):
            due_job(db, str(n), database=name)
    processor("--workers", 1)
    wait_for(lambda: value(db, OK) == 10)
    assert value(db, "SELECT count(DISTINCT backend_pid) FROM pgrelay.log") < 10
    wait_for(lambda: not value(db, "SELECT count(*) FROM pg_stat_activity WHERE datname = %s", name))


@pytest.mark.parametrize(
    ("jobs", "sessions"),
    [([15], [0]), ([40], [2]), ([1000], [8]), ([500, 500, 3], [4, 4, 0]), ([100] * 10, [1] * 10)],
)
def test_only_a_large_burst_is_worth_logging_in_for(jobs, sessions):
    kinds = [SessionKind(f"role {n}") for n in range(len(jobs))]
    bursts = [Burst(1, DETACHED, kind, count) for kind, count in zip(kinds, jobs, strict=True)]
    wanted = logins_for([*bursts, Burst(1, DETACHED, POOLED, 1000)], {DETACHED: 32})
    assert logins_for(bursts, {DETACHED: 1}).count(kinds[0]) <= 1
    assert ([wanted.count(kind) for kind in kinds], POOLED in wanted) == (sessions, False)


def test_a_seed_does_not_reach_the_next_job_in_another_database(db, empty_dsn, processor):
    name = conninfo_to_dict(empty_dsn)["dbname"]
    db.execute("SELECT setseed(0.5)")
    seeded = value(db, "SELECT random()")
    with db.transaction():
        due_job(db, "first", payload="SELECT setseed(0.5)", database=name)
        due_job(db, "second", payload=f"SELECT 1 / (random() <> {seeded!r})::integer", database=name)
    assert processor("--once", "--workers", 1).wait() == 0
    assert value(db, "SELECT count(DISTINCT backend_pid) FROM pgrelay.log") == 1
    assert value(db, OK) == 2
