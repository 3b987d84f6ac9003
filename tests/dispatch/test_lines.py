"""A Processor's table of lines and its sweeps: nothing that is heard of a line is lost."""

import pytest

from pg_relay_server.dispatch.policy.capacity import Capacity
from pg_relay_server.dispatch.policy.lines import COMMIT_LAG_US, Clock, Lines
from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.dispatch.policy.sweeps import BUILT_IN, Sweeps
from pg_relay_server.dispatch.policy.turns import CHANNEL, JOBS, Lane, Source
from pg_relay_server.dispatch.protocol import (
    DELIVERY,
    DETACHED,
    INLINE,
    START,
    Front,
    Head,
    KeySearch,
    Line,
    Sweep,
    Swept,
)

NOW = Clock(100.0, 1000 * SECOND_US)
EVENTS, JOB = Line("chan", "keyed"), Line("chan", "inline", False, "user:jobs:alice")


@pytest.fixture
def capacity():
    return Capacity({lane: Lane(4) for lane in (INLINE, DETACHED, DELIVERY)})


@pytest.fixture
def lines(capacity):
    return Lines(capacity)


def head(line=EVENTS, in_seconds=0, action_type="sql", **facts):
    return Head(line, NOW.server_us + in_seconds * SECOND_US, action_type, **facts)


def claim(lines, capacity, **front):
    """The lines that are dealt slots, each of which is then answered with this."""
    dealt = lines.deal()
    for entry, slots in dealt:
        lines.want(entry, slots)
        capacity.release(entry.share, slots)
        lines.answered(entry, Front(**front), NOW)
    return [entry.line for entry, _ in dealt]


def test_a_line_whose_spell_begins_runs_a_batch_before_the_lines_that_wait():
    capacity = Capacity({INLINE: Lane(1)})
    lines = Lines(capacity)
    lines.swept([head(Line(name, "keyed"), is_batch=True, needs_guards=True) for name in "abcd"], NOW)
    [(first, _)] = lines.deal()
    lines.answered(first, Front(was_served=True, more=True), NOW)
    capacity.release(first.share)

    lines.run_was_quick(first, NOW.local_at)
    assert [(entry, entry.is_batch) for entry, _ in lines.deal(most_batches=1)] == [(first, True)]


@pytest.mark.parametrize(
    ("of", "lane", "source"),
    [
        (head(priority=3), INLINE, Source(CHANNEL, "chan", priority=3)),
        (head(JOB, priority=3), INLINE, Source(JOBS, "alice")),
        (head(Line("chan", "keyed", True, "admin:jobs:a:b")), DETACHED, Source(JOBS, "a:b", by_admin=True)),
        (head(JOB, action_type="webhook"), DELIVERY, Source(CHANNEL, "chan")),
    ],
)
def test_a_line_counts_against_one_lane_and_source(lines, of, lane, source):
    lines.swept([of], NOW)
    ((entry, _),) = lines.deal()
    assert entry.share == (lane, source)


def test_a_line_is_due_at_its_time_by_our_own_clock_and_once(lines, capacity):
    lines.swept([head(in_seconds=5)], NOW)
    lines.fire_timers(104.9)
    assert (claim(lines, capacity), lines.next_timer_at) == ([], 105)
    lines.fire_timers(105)
    assert (claim(lines, capacity), claim(lines, capacity)) == ([EVENTS], [])


def test_a_wake_up_during_a_claim_outlasts_its_answer(lines, capacity):
    lines.swept([head()], NOW)
    ((entry, slots),) = lines.deal()
    lines.want(entry, slots)
    assert lines.woken(EVENTS)
    capacity.release(entry.share, slots)
    lines.answered(entry, Front(cursor=(NOW.server_us, 0)), NOW)
    assert [lines.want(entry, 1).cursor for entry, _ in lines.deal()] == [START]


def test_among_dead_rows_a_wake_up_looks_back_only_a_little_and_a_sweep_all_the_way(lines, capacity):
    lines.swept([head()], NOW)
    claim(lines, capacity, cursor=(NOW.server_us, 0))
    lines.has_dead_rows = True
    lines.woken(EVENTS)
    ((entry, _),) = lines.deal()
    assert entry.cursor == (NOW.server_us - COMMIT_LAG_US, 0)
    lines.swept([head(in_seconds=-60)], NOW)
    assert entry.cursor == (NOW.server_us - 60 * SECOND_US, 0)


def test_a_wake_up_of_an_unknown_line_makes_nothing_due(lines):
    assert (lines.woken(EVENTS), lines.has_due) == (False, False)


def test_a_place_under_a_limit_is_offered_to_the_line_that_has_waited_for_it(lines, capacity):
    lines.swept([head(), head(JOB)], NOW)
    assert len(claim(lines, capacity, blocked_by="limit")) == 2
    lines.run_ended(Line("another channel", "event"))
    assert not lines.has_due
    lines.run_ended(Line("chan", "event"))
    assert set(claim(lines, capacity)) == {EVENTS, JOB}


def test_the_end_of_a_run_frees_the_other_lines_of_its_own_source(lines, capacity):
    lines.swept([head(), head(JOB), head(JOB._replace(source="user:jobs:bob"))], NOW)
    assert len(claim(lines, capacity, blocked_by="rows")) == 3
    lines.run_ended(JOB._replace(track="keyed"))
    assert claim(lines, capacity) == [JOB]


@pytest.mark.parametrize("may_rest", [True, False])
def test_a_long_search_that_finds_no_free_key_is_followed_by_a_rest(capacity, may_rest):
    lines = Lines(capacity, may_rest=may_rest)
    lines.swept([head()], NOW)
    for _ in range(100):
        claim(lines, capacity, more=True, search=KeySearch(1, 1, 1))
    claim(lines, capacity, blocked_by="rows")
    lines.swept([head()], NOW._replace(local_at=103.9))
    ((entry, slots),) = lines.deal()
    assert lines.want(entry, slots).front_only == may_rest
    lines.swept([head()], NOW._replace(local_at=104.1))
    assert not lines.want(entry, slots).front_only


@pytest.mark.parametrize(("seconds", "is_throttled"), [(30, True), (3600, False)])
def test_a_rate_limit_is_waited_for_only_within_the_horizon(lines, capacity, seconds, is_throttled):
    lines.swept([head()], NOW)
    claim(lines, capacity, blocked_by="rate", next_us=NOW.server_us + seconds * SECOND_US)
    assert lines.is_throttled is is_throttled


def test_a_channel_that_is_registered_anew_is_dealt_in_its_new_lane_only(lines):
    lines.swept([head()], NOW)
    lines.swept([head(action_type="webhook")], NOW)
    assert [entry.share.lane for entry, _ in lines.deal()] == [DELIVERY]


def test_a_line_that_has_long_been_empty_is_forgotten(lines, capacity):
    lines.swept([head()], NOW)
    claim(lines, capacity)
    lines.forget_idle(NOW.local_at + 3600)
    assert not lines.woken(EVENTS)


def sweep(sweeps, at, cost_us=100, last=None, met_dead_rows=False):
    round_, step = sweeps.take(at)
    round_.answered(Swept([], last, cost_us, met_dead_rows), at)
    return step


def test_a_cheap_sweep_comes_once_a_second_or_when_hurried():
    sweeps = Sweeps()
    assert (sweep(sweeps, 10), sweeps.next_at, sweeps.is_complete) == (Sweep(), 11, True)
    sweeps.hurry(["chan"])
    assert (sweeps.is_complete, sweeps.next_at) == (False, pytest.approx(10.004))
    assert sweep(sweeps, 10.01) == Sweep()


def test_a_sweep_goes_on_from_where_its_last_step_ended():
    sweeps = Sweeps()
    sweep(sweeps, 10, last=EVENTS)
    assert [sweep(sweeps, 10), sweep(sweeps, 10)] == [Sweep(BUILT_IN), Sweep(after=EVENTS)]


def test_a_long_sweep_rests_ten_times_as_long_and_named_channels_do_not_wait_for_it():
    sweeps = Sweeps()
    sweep(sweeps, 10, cost_us=499_700)
    sweeps.hurry(["cold"])
    assert (sweep(sweeps, 10.1), sweeps.whole.next_at) == (Sweep(["cold"]), 15)


def test_only_a_second_slow_sweep_is_taken_for_dead_rows():
    sweeps, slow = Sweeps(), []
    for at in 10, 11:
        sweep(sweeps, at, met_dead_rows=True)
        slow.append(sweeps.whole.is_slow)
    assert slow == [False, True]


def test_a_line_whose_batch_must_wait_keeps_its_turn_and_holds_up_no_other(lines):
    quick, slow = Line("quick", "event"), Line("slow", "event")
    lines.swept([head(quick, is_batch=True), head(slow, is_batch=True)], NOW)
    assert [entry.line for entry, _ in lines.deal(2, must_wait=lambda entry: entry.line == quick)] == [slow]
    lines.look_again(slow)
    assert [entry.line for entry, _ in lines.deal(1)] == [quick]
