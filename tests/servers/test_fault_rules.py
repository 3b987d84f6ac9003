"""Each rule of the remote stage of `make faults` can fail."""

from dataclasses import replace

import pytest

from verification.faults.remote import Audit, Evidence, check

GOOD = Evidence(one_offs=["a"], effects=[("a", 0, 1)], audits=[Audit("a", 1, "ok", recovered=True)])


@pytest.mark.parametrize(
    ("forged", "rules"),
    [
        ({}, set()),
        ({"one_offs": ["a", "b"], "audits": [*GOOD.audits, Audit("b", 2, "error", is_unknown=True)]}, set()),
        ({"one_offs": ["a", "b"]}, {"lost"}),
        ({"effects": [("a", 0, 1), ("a", 0, 2)]}, {"repeated", "audit"}),
        ({"effects": []}, {"lost", "audit"}),
        ({"overlaps": 1, "unfinished": 1, "tracebacks": ["x"]}, {"overlap", "left_running", "processors"}),
        ({"audits": [Audit("a", 1, "ok")]}, {"fast_path"}),
    ],
)
def test_a_forged_violation_is_found(forged, rules):
    assert set(check(replace(GOOD, **forged))) == rules
