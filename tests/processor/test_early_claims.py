"""A large burst is claimed ahead of its time, and nothing of it happens before then."""

import pytest

from pg_relay_server.dispatch.policy.rows import ADHOC
from pg_relay_server.dispatch.policy.sessions import early_claim
from pg_relay_server.dispatch.protocol import INLINE, POOLED, Burst, Line, Want
from tests.jobs import call, schedule, value
from tests.support import wait_for
from verification.stepping import Stepper

DUE_IN = "UPDATE pgrelay.queue SET run_at = now() + %s::interval RETURNING pgrelay._to_micros(run_at)"


def poll_as_of(db, as_of_us):
    line = Line(ADHOC, INLINE, source=value(db, "SELECT pgrelay._source(q) FROM pgrelay.queue AS q"))
    return Stepper(db).tell(wants=[Want(line, "adhoc", 1)], as_of_us=as_of_us).runs


def test_an_early_claim_ends_no_sooner_than_its_instant_and_counts_from_it(db):
    schedule(db)
    assert not poll_as_of(db, None)  # This loads the code, which takes a while.
    (run,) = poll_as_of(db, value(db, DUE_IN, "300 ms"))
    assert value(db, "SELECT clock_timestamp() >= %s::timestamptz", run.scheduled_for)
    assert value(db, "SELECT launched_at >= scheduled_for FROM pgrelay.lease")


def test_a_claim_cannot_be_made_far_ahead(db):
    schedule(db)
    assert not poll_as_of(db, value(db, DUE_IN, "1 hour"))


def test_no_job_of_a_burst_starts_before_it_is_due(db, processor):
    processor()
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.processor"))
    for n in range(300):
        schedule(db, str(n), payload=f"INSERT INTO seen VALUES ('{n}')")
    due = value(db, "UPDATE pgrelay.queue SET run_at = now() + interval '2.5 s' RETURNING run_at")
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'") == 300)
    assert value(db, "SELECT min(began) FROM seen") >= due
    assert value(db, "SELECT count(DISTINCT what) = 300 AND count(*) = 300 FROM seen")


@pytest.mark.parametrize(
    ("jobs_by_instant", "expected"),
    [({1: 49}, None), ({1: 49, 2: 100, 3: 900}, (2, 20_000)), ({1: 5000}, (1, 200_000))],
)
def test_the_lead_follows_the_size_of_the_first_large_burst(jobs_by_instant, expected):
    assert early_claim([Burst(at, INLINE, POOLED, jobs) for at, jobs in jobs_by_instant.items()]) == expected


def test_an_early_claims_starts_count_against_a_rate_limit_from_its_instant(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", rate_limit=5)
    assert not Stepper(db).claim().runs
    schedule(db, channel="chan")
    source = value(db, "SELECT pgrelay._source(q) FROM pgrelay.queue AS q")
    wants = [Want(Line("chan", INLINE, source=source), "sql", 1)]
    (run,) = Stepper(db).tell(wants=wants, as_of_us=value(db, DUE_IN, "300 ms")).runs
    assert value(db, "SELECT pgrelay._to_micros(started_at) FROM pgrelay._recent_start") >= run.launched_us
