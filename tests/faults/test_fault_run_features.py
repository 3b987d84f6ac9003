"""Slices of the stages that run deliveries and workflows, and forgeries of the evidence from each."""

import copy

import pytest

from verification.faults import campaign, neighbours
from verification.faults.checker import check
from verification.faults.features import Deliveries
from verification.faults.workflows import Workflows

pytestmark = pytest.mark.sandbox

FAULTS = ("stall", "terminate_worker", "kill", "cut_worker", "terminate_control", "crash", "cut_control")


class WithAStepGivenUp(Workflows):
    """Every attempt at the first run's p_always step loses its backend, until that run is resumed."""

    def _set_up(self):
        super()._set_up()
        self._rig.sql("""
            CREATE FUNCTION witness.die() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); RETURN NEW; END';
            CREATE TRIGGER die BEFORE INSERT ON witness.effect
            FOR EACH ROW WHEN (NEW.name = 'step-lone-always0-run0') EXECUTE FUNCTION witness.die()
        """)


def found_in(evidence, rule, forge):
    forged = copy.deepcopy(evidence)
    forge(forged)
    return "\n".join(check(forged).get(rule, []))


def test_deliveries_survive_faults_and_are_judged_by_their_receivers(tmp_path):
    evidence = campaign.conduct(campaign.listed(FAULTS), seed=1, logs=tmp_path, load=Deliveries)
    assert check(evidence) == {}
    assert {name.partition("-")[0] for name in evidence.sent} == {"webhook", "email", "sync", "async"}

    receipt = next(each for each in evidence.receipts if each.accepted)
    other = next(each for each in evidence.receipts if each.name != receipt.name)
    row = next(row for row in evidence.other_audits if row.queue_id == evidence.sent[receipt.name])

    def received(times=1, **changes):
        return lambda forged: forged.receipts.extend([receipt._replace(**changes)] * times)

    def audited(times=1, **changes):
        return lambda forged: forged.other_audits.extend([row._replace(**changes)] * times)

    for words, forge in {
        "never accepted": lambda forged: forged.receipts.clear(),
        "never committed": received(name="webhook-rolled-back"),
        "wrong signature": received(genuine=False),
        "several ids": received(message_id="another"),
        "share the id": received(message_id=other.message_id),
        "audit rows": received(times=30),
        "audited ok 2 times": audited(status="ok"),
        "without being refused": audited(times=2, status="error", message="no reason"),
    }.items():
        assert words in found_in(evidence, "delivered", forge)
    handled = next(each for each in evidence.effects if each.name.startswith("handled-atomic"))
    assert handled.name in found_in(evidence, "repeated", lambda forged: forged.effects.append(handled))


def test_a_lock_that_cannot_be_had_does_not_hang_the_fault_run(tmp_path):
    def plan(rig, injector):
        with neighbours.locked(rig, "queue", "ROW SHARE"):
            neighbours.lock_briefly(rig, "queue", "ACCESS EXCLUSIVE", 0.2)
        assert "canceling statement due to lock timeout" in rig.server_log()

    assert check(campaign.conduct(plan, seed=1, logs=tmp_path, load=Deliveries)) == {}


def test_workflows_survive_faults_and_each_rule_sees_its_own_violation(tmp_path):
    evidence = campaign.conduct(campaign.listed(FAULTS), seed=1, logs=tmp_path, load=WithAStepGivenUp)
    assert check(evidence).keys() <= {"fast_path"}, check(evidence)  # A slice may be too short for a batch.
    assert "run0" in evidence.flows.resumed and any(row.sqlstate == "WT001" for row in evidence.audits)
    assert len(evidence.flows.statuses) > len(evidence.flows.started)
    last_always = f"lone-always{evidence.flows.resumed.count('run0')}"

    def attempt(of, step):
        return next(run for run in reversed(of.runs) if run.name == f"step-{step}-run0")

    def effect(step):
        return next(each for each in evidence.effects if each.name == f"step-{step}-run0")

    def start_too_soon(forged):
        attempt(forged, "lone-item2").ended = attempt(forged, "lone-sent").started + 0.001

    def ignore_a_condition(forged):
        attempt(forged, "script").name = "step-lone-unwanted-run0"

    def never_give_up(forged):
        forged.audits[:] = [row for row in forged.audits if row.status != "error"]

    def never_batch(forged):
        for run in forged.runs:
            run.shared = False

    for rule, words, forge in [
        ("fast_path", "items with p_batch", never_batch),
        ("lost", "step-lone-always0-run0", never_give_up),
        ("hanging", f"{last_always} never took", lambda forged: forged.effects.remove(effect(last_always))),
        ("step_order", "lone-sent started before lone-item2", start_too_soon),
        ("step_order", "before lone-load had", lambda forged: forged.effects.remove(effect("lone-load"))),
        ("step_order", "p_when was false", ignore_a_condition),
        ("repeated", "took effect 2 times", lambda forged: forged.effects.append(effect("lone-item1"))),
        ("hanging", "lone-join never took effect", lambda forged: forged.effects.remove(effect("lone-join"))),
        ("hanging", "in lost, lone-load never", lambda forged: forged.flows.started.append("lost")),
        ("hanging", "was left running", lambda forged: forged.flows.statuses.update({0: "running"})),
        ("hanging", "audited ok 0 times", lambda forged: forged.other_audits.clear()),
    ]:
        assert words in found_in(evidence, rule, forge)
