"""When a line with keys or limits goes over from claims to batches, and back."""

from pg_relay_server.dispatch.policy.batching import LONGEST_REST_SECONDS, SPELL_SECONDS, Spells


def begun(at=0.0):
    spells = Spells(has_backlog=True)
    spells.run_was_quick(at)
    return spells


def test_a_spell_needs_a_backlog_and_ends_in_time_for_a_claim():
    idle = Spells()
    idle.run_was_quick(0)
    spells = begun()
    spells.batch_ended(SPELL_SECONDS / 2, 480, 0.02, 8)
    assert (idle.is_on, spells.is_on) == (False, True)
    spells.batch_ended(SPELL_SECONDS, 480, 0.02, 8)
    assert (spells.is_on, spells.was_quick) == (False, True)


def test_a_slow_action_is_batched_only_where_leases_could_not_run_side_by_side():
    narrow, wide = begun(), begun()
    narrow.batch_ended(0.02, 10, 0.02, 1)
    wide.batch_ended(0.02, 10, 0.02, 8)
    assert [(each.is_on, each.prefers_leases) for each in (narrow, wide)] == [(True, False), (False, True)]


def test_slow_batches_are_tried_ever_more_rarely_but_never_given_up():
    spells, tried = begun(), []
    for tick in range(6000):
        spells.run_was_quick(tick / 100)
        if spells.is_on:
            tried.append(tick / 100)
            spells.batch_ended(tick / 100, 2, 0.04, 8)
    assert len(tried) < 25
    assert tried[-1] > 59 - LONGEST_REST_SECONDS
