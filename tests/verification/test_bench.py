"""The benchmark's verdicts follow from its samples, and an absent or failed subject never counts as a win."""

import pytest

from verification.bench import results
from verification.bench.results import Record, check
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
