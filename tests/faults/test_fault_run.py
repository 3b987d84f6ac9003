"""A slice of `make faults`, and the proof that its checker can fail."""

import copy

import pytest

from pg_relay.install import SOURCE_ROOT
from verification.faults import campaign, report
from verification.faults.checker import RULES, check
from verification.faults.evidence import Hold, Move
from verification.faults.sabotage import SABOTAGES, sabotaged_source

pytestmark = pytest.mark.sandbox

# The others each take 20 s to recover from.
KINDS = [*campaign.QUICK_FAULTS, *campaign.SERVER_FAULTS]


def test_faults_break_no_guarantee_and_each_rule_sees_its_own_violation():
    evidence = campaign.conduct(campaign.listed(KINDS), seed=1)
    assert [fault.kind for fault in evidence.history.faults] == KINDS
    assert check(evidence) == {}

    assert {rule for rule, _ in FORGERIES} == {rule.__name__ for rule in RULES}
    for rule, forge in FORGERIES:
        forged = copy.deepcopy(evidence)
        forge(forged)
        assert rule in check(forged), forge.__name__
    assert [report.outcome(each, check(each), 1, 0).passed for each in (evidence, forged)] == [True, False]


def test_the_checker_fails_when_the_lease_check_is_disabled(tmp_path):
    sabotage = SABOTAGES["lease"]
    root = sabotaged_source(SOURCE_ROOT, sabotage, tmp_path)
    assert "overlap" in check(campaign.conduct(campaign.listed(sabotage.faults), seed=1, root=root))


@pytest.mark.parametrize("name", SABOTAGES)
def test_each_sabotage_still_fits_the_source(tmp_path, name):
    sabotage = SABOTAGES[name]
    source = (sabotaged_source(SOURCE_ROOT, sabotage, tmp_path) / sabotage.path).read_text()
    assert sabotage.new in source and sabotage.old not in source


def named(items, prefix):
    return [item for item in items if item.name.startswith(prefix)]


def outlast_the_next_run(evidence):
    first, second = named(evidence.runs, "steady-inline-short")[:2]
    first.ended = second.started + 0.001


def drop_an_event(evidence):
    evidence.effects.remove(named(evidence.effects, "plain")[0])


def repeat_an_event(evidence):
    evidence.effects.append(named(evidence.effects, "plain")[0])


def replay_missed_slots(evidence):
    runs = named(evidence.runs, "steady-inline-short")
    for run in runs:
        run.started = runs[-1].started


def reverse_the_keys(evidence):
    evidence.effects.reverse()


def launch_while_paused(evidence):
    evidence.history.holds.append(Hold("paused-inline", 0, 10**9))


def ignore_a_new_schedule(evidence):
    evidence.history.moves[:] = [Move("moved-inline", 0, 0, 1)]


def leave_a_lease(evidence):
    evidence.left_running.append("run 1")


def drop_an_audit_row(evidence):
    evidence.audits.remove(next(row for row in evidence.audits if row.status == "ok"))


def audit_an_interruption_as_ok(evidence):
    evidence.audits[:] = [
        row._replace(status="ok") if row.status == "interrupted" else row for row in evidence.audits
    ]


def count_a_launch_twice(evidence):
    evidence.run_counts["steady-inline-short"] += 1


def hide_skipped_slots(evidence):
    evidence.audits[:] = [row._replace(skipped_slots=0) for row in evidence.audits]


def lose_a_processor(evidence):
    evidence.history.problems.append("a Processor exited by itself")


FORGERIES = [
    ("overlap", outlast_the_next_run),
    ("lost", drop_an_event),
    ("repeated", repeat_an_event),
    ("burst", replay_missed_slots),
    ("key_order", reverse_the_keys),
    ("management", launch_while_paused),
    ("management", ignore_a_new_schedule),
    ("left_running", leave_a_lease),
    ("audit", drop_an_audit_row),
    ("audit", audit_an_interruption_as_ok),
    ("counts", count_a_launch_twice),
    ("counts", hide_skipped_slots),
    ("processors", lose_a_processor),
]
