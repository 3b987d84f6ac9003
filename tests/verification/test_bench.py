"""The benchmark's verdicts follow from its samples, and an absent or failed subject never counts as a win."""

import pytest

from verification.bench import canaries, results
from verification.bench.results import Record, TrialFailed, check
from verification.bench.targets import Limit, Line, Ratio, p99

RATE = Line("rate", "", "/s", (Ratio("ours", "peer", "≥", 4),), peers=("peer",), more_is_better=True)
DELAY = Line("delay", "", "ms", (Ratio("peer", "ours", "≥", 10), Limit("ours", "p99", 20)), peers=("peer",))


def verdicts(line, samples, **fields):
    return [
        (each.measured, each.outcome) for each in line.judge(Record(samples={line.key: samples}, **fields))
    ]


@pytest.mark.parametrize(
    ("ours", "expected"), [([1, 400, 9000], ("4.00", "met")), ([1, 399, 9000], ("3.99", "missed"))]
)
def test_a_ratio_is_of_medians(ours, expected):
    assert verdicts(RATE, {"ours": ours, "peer": [99, 100, 500]}) == [expected]


def test_a_peer_is_judged_by_its_best_set_up():
    samples = {"ours": [10], "peer (a)": [2], "peer (b)": [500], "peerless": [1]}
    assert verdicts(RATE, samples) == [("0.0200", "missed")]
    assert verdicts(DELAY, samples)[0] == ("0.200", "missed")


def test_p99_is_a_value_that_was_seen():
    assert [p99(range(1, count + 1)) for count in (1, 99, 100, 1000)] == [1, 99, 99, 990]
    assert verdicts(DELAY, {"ours": [1] * 98 + [20, 30]})[1] == ("20.0 ms", "missed")


def test_a_missing_peer_is_not_judged_and_our_own_failure_is_a_miss():
    assert verdicts(RATE, {"ours": [400]}) == [("no peer", "not judged")]
    assert verdicts(RATE, {"peer": [1]}) == [("failed", "missed")]
    assert verdicts(RATE, {"ours": [400], "peer": [1]}, failure="lost a row") == [("failed", "missed")]


def test_a_set_up_that_loses_work_drops_out_with_its_samples():
    record = Record(samples={"rate": {"peer (a)": [900], "peer (b)": [100]}})
    with record.trial_of("peer (a)"):
        check("rows inserted", 9, 10)
    assert record.absent == {"peer (a)": "failed: rows inserted: expected 10, found 9"}
    assert (record.wants("peer (a)"), record.wants("peer (b)")) == (False, True)
    assert RATE.best(record, "peer") == "peer (b)"


def test_a_new_run_replaces_its_row_whole_and_keeps_the_others(tmp_path):
    path = tmp_path / "bench.json"
    other, newer = Record(sizes={"jobs": 5}), Record(samples={"rate": {"ours": [2]}})
    results.merge(path, "events", Record(samples={"rate": {"ours": [1], "peer": [1]}}))
    results.merge(path, "burst", other)
    results.merge(path, "events", newer)
    assert results.load(path) == {"events": newer, "burst": other}


def canary_notes(seconds):
    """Every canary starts 2 ms late, and a second step 5 ms after the first."""
    kinds = [(25, 0.002), (5, 0.002), (5, 0.007)]
    return [
        canaries.Note(kind, number, due, due + late)
        for kind, (count, late) in enumerate(kinds)
        for number in range(1, count + 1)
        for due in range(seconds)
    ]


def worst(notes, ended):
    return [round(max(each)) for each in canaries.lateness(notes, 0, ended)]


def test_a_canary_that_is_still_waiting_counts_with_its_wait_so_far():
    assert worst(canary_notes(4), ended=3.5) == [2, 2, 5]
    assert worst(canary_notes(4), ended=4.5) == [500, 500, 5]
    assert worst(canary_notes(4)[:-1], ended=3.502) == [2, 2, 500]


@pytest.mark.parametrize(("kind", "words"), [(0, "jobs"), (1, "workflows")])
def test_a_trial_fails_if_its_canaries_stop(kind, words):
    notes = [note for note in canary_notes(4) if note.kind != kind or note.due < 2]
    with pytest.raises(TrialFailed, match=words):
        canaries.lateness(notes, 0, 4)
