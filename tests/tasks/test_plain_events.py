"""A poll leases and ends plain events without the policy, and that must come to the same."""

import pytest

from pg_relay_server.dispatch.protocol import Report, Result
from tests.jobs import call, column, history, make_due, notify, statuses
from verification.stepping import Stepper


@pytest.fixture
def db(db):
    call(db, "register_channel", "chan", "worker", None, max_retries=1, timeout="7 s")
    return db


def poll(db, free=0, reports=()):
    stepper = Stepper(db, deliveries=free, channels="{chan}")
    return stepper.claim() if free else stepper.tell(reports=reports)


def successes(runs):
    return [Report(run.run_id) for run in runs]


@pytest.mark.parametrize("attempt", [1, 2])
def test_the_run_the_lease_and_the_audit_row_are_those_of_the_policy(db, attempt):
    event = notify(db, "chan", "é", run_at="2020-01-01 00:00:00.5+00")
    if attempt == 2:
        poll(db, reports=[Report(poll(db, 1).runs[0].run_id, Result("error"))])
        make_due(db, event)

    def outcome(options):
        """A row that has options is left to the policy."""
        with db.transaction(force_rollback=True):
            db.execute("UPDATE pgrelay.queue SET options = %s", [options])
            (run,) = poll(db, 1).runs
            lease = db.execute("""
                SELECT to_jsonb(l) - '{run_id, launched_at, deadline_at, launched_uptime}'::text[] AS fields,
                       deadline_at - launched_at AS timeout, launched_uptime > 0 AS has_uptime
                FROM pgrelay.lease AS l""").fetchall()
            poll(db, reports=[Report(run.run_id, Result("ok", detail="done"))])
            audit = history(db, event)[-1]
            assert audit.id == run.run_id and audit.started_at < audit.finished_at
            assert column(db, "SELECT id FROM pgrelay.queue UNION SELECT run_id FROM pgrelay.lease") == []
            return (
                run._replace(run_id=0, launched_us=0),
                lease,
                audit._replace(id=0, started_at=None, finished_at=None),
            )

    assert outcome(None) == outcome("{}")


def test_a_row_that_needs_the_policy_keeps_its_place_in_line(db):
    first = notify(db, "chan", run_at="2020-01-01")
    expired = notify(db, "chan", run_at="2020-01-02", expire_at="2020-01-03")
    second, third, _ = (notify(db, "chan") for _ in range(3))
    assert [run.queue_id for run in poll(db, 4).runs] == [first, second, third]
    assert statuses(db, expired) == ["expired"]


def test_a_poll_keeps_to_its_bytes_and_to_a_rate_limit(db):
    call(db, "register_channel", "chan", "worker", None, rate_limit=12, rate_period="1 hour")
    db.execute("SELECT pgrelay.notify('chan', repeat('x', 64 * 1024)) FROM generate_series(1, 15)")
    answers = [poll(db, 100) for _ in range(3)]
    assert [len(answer.runs) for answer in answers] == [8, 4, 0]
    assert answers[0].fronts[0].more


def test_a_success_whose_row_is_locked_is_audited_once_it_is_free(db, connect):
    locked, free = notify(db, "chan", merge_key="k"), notify(db, "chan", merge_key="j")
    notify(db, "chan", merge_key="j")
    runs, locker = poll(db, 2).runs, connect()
    with locker.transaction():
        locker.execute("SELECT FROM pgrelay.queue WHERE id = %s FOR UPDATE", [locked])
        poll(db, reports=successes(runs))
        assert ([audit.merged for audit in history(db, free)], statuses(db, locked)) == ([1], [])
    poll(db, reports=successes(runs))
    assert (statuses(db, free), statuses(db, locked)) == (["ok"], ["ok"])


def test_run_ids_that_are_in_use_lose_nothing(db):
    events = [notify(db, "chan") for _ in range(4)]
    ended, running = poll(db, 2).runs
    poll(db, reports=successes([ended]))
    runs = [running]
    for used in running, ended:
        db.execute("SELECT setval('pgrelay.log_id_seq', %s, false)", [used.run_id])
        runs += poll(db, 1).runs or poll(db, 1).runs  # An id that a lease has leaves the row for the next.
    poll(db, reports=successes(runs))
    assert [statuses(db, event) for event in events] == [["ok"]] * 4
