"""A slice of `make faults`, and the proof that its checker can fail."""

import copy
import subprocess
import sys

import psycopg
import pytest

from pg_relay.install import SOURCE_ROOT
from verification.faults import campaign, report
from verification.faults.__main__ import Campaign, run_campaign
from verification.faults.batches import RATE_LIMIT, RATE_SECONDS
from verification.faults.bursts import Bursts
from verification.faults.checker import RULES, check
from verification.faults.evidence import Audit, Effect, Evidence, Fault, History, Hold, Move, Run
from verification.faults.rig import first_traceback
from verification.faults.sabotage import SABOTAGES, sabotaged_source
from verification.faults.workload import Job, Workload

pytestmark = pytest.mark.sandbox

# The others each take 20 s to recover from.
KINDS = [*campaign.QUICK_FAULTS, *campaign.SERVER_FAULTS]
FORGED_ELSEWHERE = {
    "covered",
    "rate",
    "fast_path",
    "delivered",
    "unreported",
    "resumed",
    "step_order",
    "hanging",
}
JOB = Job("steady-short", "* * * * * *", 0.2)
QUICK_FAULTS = [Fault("cut_worker", tenth / 10) for tenth in range(1, 3000, 3)]


def test_faults_break_no_guarantee_and_each_rule_sees_its_own_violation(tmp_path):
    evidence = campaign.conduct(campaign.listed(KINDS), seed=1, logs=tmp_path)
    assert [fault.kind for fault in evidence.history.faults] == KINDS
    assert check(evidence) == {}

    assert {rule for rule, _ in FORGERIES} | FORGED_ELSEWHERE == {rule.__name__ for rule in RULES}
    for rule, forge in FORGERIES:
        forged = copy.deepcopy(evidence)
        forge(forged)
        assert rule in check(forged), forge.__name__
    verdicts = [report.outcome("Slice", each, check(each), 1, 0).passed for each in (evidence, forged)]
    assert verdicts == [True, False]


def test_bursts_break_no_guarantee_and_count_only_if_runs_were_prefetched():
    evidence = campaign.conduct(campaign.listed(campaign.BURST_FAULTS), seed=1, load=Bursts)
    assert check(evidence) == {}
    for run in evidence.runs:
        run.prefetched = False
    assert list(check(evidence)) == ["fast_path"]


@pytest.mark.parametrize(("gap", "violations"), [(1.01, 0), (0.99, 2)])
def test_a_rate_is_judged_over_every_period_and_only_if_events_shared_transactions(gap, violations):
    starts = [n * gap * RATE_SECONDS / RATE_LIMIT for n in range(RATE_LIMIT + 2)]
    runs = [Run(f"batched_rate-0-{n}", 0, n, at, at) for n, at in enumerate(starts)]
    effects = [Effect(run.name, 0, run.run_id) for run in runs]
    audits = [Audit(run.run_id, None, 0, "ok", None, None, 0, 1, run.started) for run in runs]
    found = check(Evidence(History(), [], runs, effects, set(), set(), audits, {}, []))
    assert (len(found.pop("rate", [])), list(found)) == (violations, ["fast_path"])


@pytest.mark.parametrize(
    ("every", "faults", "violated"),
    [
        (1, QUICK_FAULTS, []),
        (299, QUICK_FAULTS, ["skipped", "unreported"]),
        (3, QUICK_FAULTS, ["skipped"]),
        (30, [Fault("freeze", at, jobs=(JOB.name,)) for at in range(0, 300, 30)], []),
        (30, [Fault("freeze", at, jobs=("another",)) for at in range(0, 300, 30)], ["skipped"]),
        (30, [Fault("crash", at + 30, outage_from=at + 1) for at in range(0, 300, 30)], []),
    ],
)
def test_truthful_skipped_slots_excuse_nothing(every, faults, violated):
    """A one-second job runs now and then for 300 s, and its audit rows own up to each skipped slot."""
    dues = range(0, 301, every)
    evidence = Evidence(
        History(faults, began_at=0, calm_at=dues[-1] - 0.5),
        [JOB],
        [Run(JOB.name, due, due + 1, due + 0.01, due + 0.2) for due in dues],
        [Effect(JOB.name, due, due + 1) for due in dues],
        owed=set(),
        retried=set(),
        audits=[Audit(due + 1, JOB.name, due, "ok", None, None, every - 1, 1, due) for due in dues],
        run_counts={JOB.name: len(dues)},
        left_running=[],
    )
    assert list(check(evidence)) == violated


def test_the_traceback_of_a_processor_is_found_among_its_log_lines():
    crash = subprocess.run([sys.executable, "-c", "{}['worker']"], capture_output=True, text=True).stderr
    assert first_traceback("connected\n") is None
    assert first_traceback(f"connected\n{crash}connected\n") == crash.strip()


def test_a_failed_run_keeps_its_logs_and_prints_an_exception_in_the_server(tmp_path):
    def plan(rig, injector):
        with pytest.raises(psycopg.errors.ExternalRoutineException):
            rig.sql("DO $$ {}['worker'] $$ LANGUAGE plpython3u")

    class Idle(Workload):
        jobs = ()

    (section,) = run_campaign(Campaign("Idle", Idle, plan), 1, tmp_path, keep=False)
    assert not section.passed and "KeyError: 'worker'" in section.text
    assert {path.stem for path in tmp_path.iterdir()} == {"server", *(f"processor-{n}" for n in range(3))}


def test_the_checker_fails_when_the_lease_check_is_disabled(tmp_path):
    sabotage = SABOTAGES["lease"]
    root = sabotaged_source(SOURCE_ROOT, sabotage, tmp_path)
    _, violations = sabotage.trial(1, root)
    assert "overlap" in violations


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


def repeat_a_lone_statement(evidence):
    evidence.effects.append(named(evidence.effects, "steady-lone-database")[0])


def audit_a_commit_as_interrupted(evidence):
    """The occurrence keeps its one `ok`, so only the promise of exactly once is broken."""
    effect = named(evidence.effects, "steady-atomic")[0]
    row = next(row for row in evidence.audits if row.run_id == effect.run_id)
    evidence.effects.append(effect._replace(run_id=0))
    evidence.audits.append(row._replace(run_id=0, status="interrupted"))


def blame_a_run_that_only_waited(evidence):
    row = next(row for row in evidence.audits if row.cut_short and row.job_name and row.backend_pid)
    evidence.audits.append(row._replace(run_id=10**9))


def replay_missed_slots(evidence):
    runs = named(evidence.runs, "steady-inline-short")
    for run in runs:
        run.started = runs[-1].started


def reverse_the_keys(evidence):
    evidence.effects.reverse()


def run_a_replaced_payload(evidence):
    evidence.merges_ran["a"].insert(0, 0)


def drop_the_newest_payload(evidence):
    evidence.merges_ran["a"].pop()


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


def stand_still_for_a_minute(evidence):
    evidence.history.began_at -= 60


def lose_a_processor(evidence):
    evidence.history.problems.append("a Processor exited by itself")


FORGERIES = [
    ("overlap", outlast_the_next_run),
    ("lost", drop_an_event),
    ("repeated", repeat_an_event),
    ("repeated", repeat_a_lone_statement),
    ("audit", audit_a_commit_as_interrupted),
    ("only_queued", blame_a_run_that_only_waited),
    ("burst", replay_missed_slots),
    ("key_order", reverse_the_keys),
    ("merged", run_a_replaced_payload),
    ("merged", drop_the_newest_payload),
    ("management", launch_while_paused),
    ("management", ignore_a_new_schedule),
    ("left_running", leave_a_lease),
    ("audit", drop_an_audit_row),
    ("audit", audit_an_interruption_as_ok),
    ("counts", count_a_launch_twice),
    ("counts", hide_skipped_slots),
    ("skipped", stand_still_for_a_minute),
    ("processors", lose_a_processor),
]
