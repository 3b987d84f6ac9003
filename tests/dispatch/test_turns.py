"""The sharing rules, on the function that decides whose turn it is and the table that feeds it."""

import random
from collections import Counter

import pytest

from pg_relay_server.dispatch.policy.capacity import Capacity
from pg_relay_server.dispatch.policy.lines import Clock, Lines
from pg_relay_server.dispatch.policy.turns import CHANNEL, JOBS, WORKFLOW, Ask, Lane, Rota, Source, deal
from pg_relay_server.dispatch.protocol import INLINE, Front, Head, Line

ADMIN = Source(JOBS, "dba", by_admin=True)
A, B, C, D = (Source(CHANNEL, name) for name in "abcd")
URGENT = Source(CHANNEL, "urgent", priority=10)


def dealt(lane, running, *sources):
    return deal(lane, running, [Ask(source) for source in sources], Rota())[0]


def test_a_flood_leaves_the_reserve_and_an_admins_jobs_may_have_it_all():
    assert dealt(Lane.of_sessions(8), {}, A) == [6]
    assert dealt(Lane.of_sessions(8), {A: 6}, A, ADMIN) == [0, 2]
    assert dealt(Lane.of_sessions(8), {}, ADMIN) == [8]


def test_one_slot_of_the_reserve_is_lent_and_admins_still_have_their_two():
    assert dealt(Lane.of_sessions(8), {A: 6}, A, B, C) == [0, 1, 0]
    assert dealt(Lane.of_sessions(8), {A: 6, B: 1}, C, ADMIN) == [0, 2]


def test_an_admins_fan_out_leaves_room_for_another_admins_workflow():
    big, small = (Source(WORKFLOW, name, by_admin=True) for name in ("big", "small"))
    assert dealt(Lane.of_sessions(32), {}, big) == [28]
    assert dealt(Lane.of_sessions(32), {big: 28}, big, small) == [0, 1]


def test_one_admins_source_may_start_beside_another_that_has_filled_the_lane():
    first, second = (Source(WORKFLOW, name, by_admin=True) for name in ("first", "second"))
    assert dealt(Lane.of_sessions(32), {ADMIN: 32}, ADMIN, first, second, A) == [0, 1, 0, 0]
    assert dealt(Lane.of_sessions(1), {ADMIN: 1}, first) == [0]


def test_sources_that_arrive_together_get_equal_shares():
    assert dealt(Lane.of_sessions(8), {}, A, B, C) == [2, 2, 2]


def test_a_batch_takes_one_slot_and_only_if_there_is_a_session_for_it():
    asks = [Ask(A, is_batch=True), Ask(B, is_batch=True), Ask(C)]
    assert deal(Lane.of_sessions(8), {}, asks, Rota(), most_batches=1)[0] == [1, 0, 5]


def test_a_handler_process_keeps_a_slot_for_each_of_its_idle_channels():
    lane, running = Lane.of_channels(8, channels=4), {}
    for source in A, B, C, D:
        (running[source],) = dealt(lane, running, source)
    assert list(running.values()) == [5, 1, 1, 1]
    assert dealt(Lane.of_channels(8, channels=1), {}, A) == [8]


def test_an_endpoint_that_hangs_leaves_the_next_room_to_run_at_speed():
    assert dealt(Lane.of_channels(200), {}, A) == [150]
    assert dealt(Lane.of_channels(200), {A: 150}, A, B) == [0, 30]


@pytest.mark.parametrize("others", [1, 5])
def test_lower_priorities_get_one_slot_in_ten_between_them(others):
    low, rota, turns = [Source(CHANNEL, str(n), priority=-n) for n in range(others)], Rota(), []
    for _ in range(100):
        waiting = [*sorted(low, key=turns.count), URGENT]
        slots, rota = deal(Lane(1), {}, [Ask(source) for source in waiting], rota)
        turns.append(waiting[slots.index(1)])
    assert turns[:10] == [URGENT] * 9 + [low[0]]
    assert Counter(turns) == {URGENT: 90} | dict.fromkeys(low, 10 // others)


def test_priority_does_not_put_a_channel_ahead_of_jobs():
    assert dealt(Lane(2), {}, URGENT, Source(JOBS, "tenant")) == [1, 1]


def random_heads(rng):
    """Every line floods. Keys and lanes give a source several lines."""
    heads = []
    for n in range(rng.randint(0, 30)):
        priority = rng.choice([0, 0, 0, 5, -1])
        for track in rng.choice([["event"], ["keyed"], ["event", "keyed"]]):
            is_batch = track == "event" and n % 2 == 0
            heads.append(Head(Line(f"channel {n}", track), 0, "sql", is_batch, priority))
    for kind, channel in (JOBS, "pg_relay.adhoc"), (WORKFLOW, "pg_relay.step"):
        for n in range(rng.randint(0, 12)):
            source = f"{rng.choice(['user', 'user', 'user', 'admin'])}:{kind}:{n}"
            tracks = rng.choice([["inline"], ["inline", "keyed"]])
            heads += [Head(Line(channel, track, False, source), 0, "adhoc") for track in tracks]
    return heads


@pytest.mark.parametrize("seed", range(10, 40))
def test_the_sharing_rules_hold_for_any_mix_of_floods(seed):
    rng = random.Random(seed)
    lane, heads = Lane.of_sessions(rng.choice([1, 2, 4, 8, 32])), random_heads(rng)
    capacity = Capacity({INLINE: lane})
    lines, running, in_progress, served = Lines(capacity), capacity.running[INLINE], [], Counter()
    lines.swept(heads, Clock(0, 0))

    def users():
        return sum(runs for source, runs in running.items() if not source.by_admin)

    # The lowest priorities share a tenth of the channels' half of the turns.
    for turn in range(100 * len(heads)):
        if turn > 200 and len(served) == len(heads):
            break
        before = Counter(running)
        while deals := lines.deal(most_batches=lane.size):
            for entry, slots in deals:
                in_progress += [entry] * slots
                served[entry.line] += slots
                lines.answered(entry, Front(was_served=True, more=True))

        assert users() <= lane.size - lane.reserve + (lane.reserve > 0)
        assert running.total() <= lane.size + (lane.reserve > 0)
        assert running.total() >= lane.size - lane.reserve, "a slot was left unused"
        # An admin's job that falls due now has all of the reserve that admins are not using.
        admins = running.total() - users()
        assert dealt(lane, running, Source(JOBS, "newcomer", by_admin=True))[0] >= lane.reserve - admins
        # Nobody got another slot while a user's jobs or workflow, with no run, could have had it.
        idle = {head.line.source for head in heads if head.line.source} - {
            entry.line.source for entry in in_progress
        }
        for source in running:
            if not source.by_admin and running[source] > max(before[source], 1):
                assert not idle

        capacity.release(in_progress.pop(rng.randrange(len(in_progress))).share)

    assert served.keys() == {head.line for head in heads}, "a line starved"
