"""A run that uses periods waits for the transactions that began before its period's end."""

from psycopg.conninfo import conninfo_to_dict

from pg_relay_server.holds.policy import Hold, Transaction, wait_for_commits
from tests.holds.support import held, look_again, problems
from tests.jobs import YEARLY, call, claim, due_job, finish, make_due, schedule, value
from tests.support import open_connection, wait_for
from tests.workflow.helpers import ended, register, start, step

SECOND = 1_000_000
USES = "SELECT pgrelay.period()"
COUNT = "INSERT INTO counted SELECT '{}', at FROM clicks WHERE at <@ pgrelay.period()".format


def started(db):
    look_again(db)
    return sorted(run.job_name for run in claim(db) if finish(db, run))


def test_a_row_that_commits_after_its_period_has_ended_is_counted_once(db, connect, processor):
    db.execute("""CREATE TABLE clicks (at timestamptz); CREATE TABLE counted (job text, at timestamptz);
                  GRANT ALL ON clicks, counted TO PUBLIC""")
    schedule(db, "cron", "* * * * * *", COUNT("cron"))
    schedule(db, "interval", "1 second", COUNT("interval"))
    schedule(db, "catch-up", "1 second", COUNT("catch-up"), catch_up=True)
    register(db, step("count", COUNT("flow")), spec="1 second")
    register(db, step("count", COUNT("by hand")), name="by hand", spec="1 year")
    names = ["by hand", "catch-up", "cron", "flow", "interval"]
    first, second = connect(autocommit=False), connect(autocommit=False)
    first.execute("INSERT INTO clicks VALUES (now())")
    by_hand = start(db, "by hand")
    processor()
    blamed = f"pid {first.info.backend_pid} "
    wait_for(lambda: sorted({row.name for row in held(db) if blamed in row.reason}) == names)

    # From here on some writer is always open, which must not keep the earlier periods waiting.
    second.execute("INSERT INTO clicks VALUES (now())")
    first.commit()
    assert ended(db, by_hand).status == "ok"
    counted = "SELECT array_agg(job ORDER BY job) FROM counted"
    wait_for(lambda: value(db, counted) == names)
    second.commit()
    wait_for(lambda: value(db, counted) == sorted(names + names[1:]))


def test_a_sql_channel_step_waits_here_wherever_its_workflow_runs(db, connect, processor, empty_dsn):
    call(db, "register_channel", "count", "sql", "SELECT $1, pgrelay.period()")
    call(db, "register_server", "far", empty_dsn)
    places = {"database": conninfo_to_dict(empty_dsn)["dbname"], "server": "far"}
    writer = connect(autocommit=False)
    writer.execute("SELECT pg_current_xact_id()")
    for option, place in places.items():
        job_id = register(
            db, step("count", "all", channel="count"), name=option, spec="1 hour", **{option: place}
        )
        make_due(db, job_id, "5 minutes")
    processor()
    blamed = f"pid {writer.info.backend_pid} "
    wait_for(lambda: [row.name for row in held(db) if blamed in row.reason] == ["database", "server"])


def test_only_writers_in_the_jobs_own_database_keep_it_waiting_for_long(db, connect, empty_dsn):
    writer, reader = connect(autocommit=False), connect(autocommit=False)
    other_database = conninfo_to_dict(empty_dsn)["dbname"]
    writer.execute("SELECT pg_current_xact_id()")
    reader.execute("SELECT 1")
    for name, options in {
        "here": {},
        "opted out": {"settle": False},
        "there": {"database": other_database},
    }.items():
        make_due(db, schedule(db, name, "1 hour", USES, **options), "5 minutes")
    due_job(db, "no periods", "1 hour")
    assert started(db) == ["no periods", "opted out", "there"]
    late = problems(db)["here"]
    assert f"pid {writer.info.backend_pid} " in late.message and "pg_terminate_backend" in late.hint
    assert value(db, "SELECT count(*) FROM pgrelay.lease") == 0

    writer.commit()
    assert (started(db), f"pid {reader.info.backend_pid} " in held(db)[0].reason) == ([], True)
    reader.commit()
    with open_connection(empty_dsn) as elsewhere, elsewhere.transaction():
        elsewhere.execute("SELECT pg_current_xact_id()")
        call(db, "run_job_now", "there")
        assert started(db) == ["here"]
    assert (started(db), held(db), problems(db)) == (["there"], [], {})


def test_a_prepared_transaction_is_waited_for(db, connect):
    writer, name = connect(), f"late_{db.info.dbname}"
    writer.execute(f"BEGIN; CREATE TABLE t (); PREPARE TRANSACTION '{name}'")
    try:
        due_job(db, "job", YEARLY, USES, catch_up=True)
        assert (started(db), held(db)[0].reason.startswith("a prepared transaction")) == ([], True)
    finally:
        writer.execute(f"COMMIT PREPARED '{name}'")
    assert started(db) == ["job"]


def test_how_long_each_kind_of_transaction_is_waited_for():
    end = 1000 * SECOND

    def wait(after_seconds, *open_now, before=None):
        found = [
            Transaction(at, kind == "prepared", kind != "reader", None, kind, "") for kind, at in open_now
        ]
        return wait_for_commits(found, end, end, end + after_seconds * SECOND, before or Hold())

    assert wait(59, ("reader", end - 1)) and not wait(60, ("reader", end - 1))
    assert wait(86400, ("writer", end - 1)) and not wait(1, ("writer", end))
    # The first may have begun in the period. The second began after all such were over or prepared.
    first = wait(2, ("prepared", end + SECOND))
    assert wait(4, ("prepared", end + SECOND), ("prepared", end + 3 * SECOND), before=first.hold)
    assert not wait(4, ("prepared", end + 3 * SECOND), before=first.hold)

    looks, now, hold = 0, 0, None
    while now < 3600:
        until, hold = wait(now, ("writer", 0), before=hold)
        looks, now = looks + 1, (until - end) / SECOND
    assert looks < 100 and until - end < 3661 * SECOND


def test_a_program_that_claims_and_writes_on_one_connection_is_waited_for(db, connect):
    call(db, "register_channel", "mine", "worker", None)
    program = connect()
    call(program, "claim", channels="{mine}")
    program.execute("BEGIN; SELECT pg_current_xact_id()")
    due_job(db, "job", "1 hour", USES)
    assert started(db) == []
    program.execute("COMMIT")
    assert started(db) == ["job"]
