"""Which session a row is given to, and what is made ready for a burst, with no database."""

from pg_relay_server.dispatch.policy.capacity import Share
from pg_relay_server.dispatch.policy.rows import Launch, Start
from pg_relay_server.dispatch.policy.sessions import (
    IdleSessions,
    early_claim,
    logins_for,
    start_of,
    urgent_runs,
)
from pg_relay_server.dispatch.policy.turns import JOBS, Source
from pg_relay_server.dispatch.protocol import DETACHED, INLINE, POOLED, Backend, Burst, SessionKind
from tests.dispatch.rows import MINUTE, candidate, job, make

ALICE, BOB = SessionKind("alice"), SessionKind("bob")


def pids(idle, kinds, slots):
    starts = idle.assign([Start(n, n, kind, may_prefetch=True) for n, kind in enumerate(kinds)], slots)
    return [start.session and start.session.pid for start in starts]


def burst(jobs, kind=POOLED, due_us=MINUTE):
    return make(Burst, due_us=due_us, lane=INLINE, kind=kind, jobs=jobs)


def test_prefetched_runs_are_spread_evenly_and_the_rest_wait():
    assert pids(IdleSessions([Backend(1, 0), Backend(2, 0)], prefetch=2), [POOLED] * 6, 2) == [2, 1, 2, 1]


def test_a_session_is_never_given_the_job_of_another_role():
    assert pids(IdleSessions([Backend(1, 0, ALICE)], prefetch=9), [BOB, ALICE, BOB, ALICE], 2) == [None, 1, 1]


def test_a_quick_roles_jobs_queue_on_its_session_instead_of_logging_in():
    assert pids(IdleSessions([Backend(1, 0, ALICE)]), [ALICE] * 2, 2) == [1, None]
    assert pids(IdleSessions([Backend(1, 0, ALICE)], quick_roles=["alice"]), [ALICE] * 2, 2) == [1, 1]


def test_detached_runs_leave_the_last_pooled_session_to_an_inline_one():
    idle = IdleSessions([Backend(1, 0), Backend(2, 0)])
    detached = idle.assign([Start(n, n, POOLED, may_prefetch=False) for n in range(2)], 2, urgent=0)
    assert [start.session and start.session.pid for start in detached] == [2, None]
    assert pids(idle, [POOLED], 1) == [1]


def test_the_first_detached_run_of_an_admins_source_may_have_the_last_session():
    def sessions(by_admin, others):
        urgent = urgent_runs(Share(DETACHED, Source(JOBS, "alice", by_admin)), 2, others)
        starts = [Start(n, n, POOLED, may_prefetch=False) for n in range(2)]
        return [bool(start.session) for start in IdleSessions([Backend(1, 0)]).assign(starts, 2, urgent)]

    assert sessions(by_admin=True, others=0) == [True, False]
    assert sessions(by_admin=True, others=1) == sessions(by_admin=False, others=0) == [False, False]


def test_only_an_admins_job_is_prefetched():
    launches = [Launch(candidate(job(), by_admin=by_admin), MINUTE) for by_admin in (True, False)]
    assert [start_of(each).may_prefetch for each in launches] == [True, False]


def test_logins_are_shared_among_the_roles_of_the_first_large_burst():
    bursts = [burst(15, BOB, 1), burst(1000, ALICE), burst(32, BOB), burst(1000, BOB, 2 * MINUTE)]
    assert logins_for(bursts, {INLINE: 8}) == [ALICE] * 4 + [BOB] * 2


def test_only_a_large_burst_is_claimed_early_and_never_by_much():
    assert early_claim([burst(49)]) is None
    assert early_claim([burst(25), burst(25, ALICE)]) == (MINUTE, 10_000)
    assert early_claim([burst(100_000)]) == (MINUTE, 200_000)
