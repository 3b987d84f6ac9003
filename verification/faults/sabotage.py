"""Copies of the source with one safeguard removed, which the checker must catch."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from verification.faults import campaign, failover
from verification.faults.batches import Batches
from verification.faults.bursts import Bursts
from verification.faults.checker import check
from verification.faults.rig import copy_source
from verification.faults.workload import Workload

_DISPATCH = "plpy/pg_relay_server/dispatch"


# Given a seed and the source, it injects faults. Returns how many hit, and the violations of each rule.
Trial = Callable[[int, Path], tuple[int, dict[str, list[str]]]]


def _faults(kinds: tuple[str, ...], load: type[Workload] = Workload) -> Trial:
    def trial(seed: int, root: Path) -> tuple[int, dict[str, list[str]]]:
        evidence = campaign.conduct(campaign.listed(kinds), seed, root, load=load)
        return len(evidence.history.faults), check(evidence)

    return trial


def _failover(seed: int, root: Path) -> tuple[int, dict[str, list[str]]]:
    evidence = failover.conduct(1, seed, root)
    return len(evidence.forgotten), failover.check(evidence)


class Sabotage(NamedTuple):
    description: str
    path: str
    old: str
    new: str
    rule: str
    """The rule that must be violated."""
    trial: Trial
    """Brings it to light."""


SABOTAGES = {
    "lease": Sabotage(
        "The lease check ignores the backend that executes the SQL",
        f"{_DISPATCH}/policy/rows.py",
        "return not self.claimer_alive and not self.worker_alive",
        "return not self.claimer_alive",
        "overlap",
        _faults(("terminate_control", "cut_worker") * 5),
    ),
    "restore": Sabotage(
        "An interrupted job keeps its advanced `run_at`",
        f"{_DISPATCH}/policy/finish.py",
        '"run_at_us": run.due_us, "interruptions": interruptions',
        '"interruptions": interruptions',
        "lost",
        _faults(("terminate_worker",) * 12),
    ),
    "mark": Sabotage(
        "Recovery ignores the mark of a run that committed",
        f"{_DISPATCH}/policy/recover.py",
        'if lease.how_it_ended == "committed":',
        "if False:",
        "repeated",
        _faults(("kill", "cut_after_commit") * 4, Bursts),
    ),
    "prefetch": Sabotage(
        "Recovery takes every prefetched run to have started",
        "sql/core/api/dispatch/lease_status.sql",
        "WHEN pgrelay._is_queued_behind(p_lease) THEN",
        "WHEN false THEN",
        "only_queued",
        _faults(("kill",) * 8, Bursts),
    ),
    "key_guard": Sabotage(
        "A batch runs a key without its guard",
        "sql/core/api/dispatch/batch_rows.sql",
        "THEN pgrelay._take_key_for_batch(k.key_hash, oldest.by_admin) END",
        "THEN true END",
        "overlap",
        _faults(("stall",) * 20, Batches),
    ),
    "limit_guard": Sabotage(
        "A batch of a limited channel runs without its guard",
        "sql/core/api/dispatch/guards.sql",
        "CONTINUE WHEN NOT pgrelay._take_guard_of_limits(p_channel, v_place);",
        "CONTINUE WHEN false;",
        "overlap",
        _faults(("stall",) * 20, Batches),
    ),
    "launch": Sabotage(
        "After a failover, the server confirms launches that it never made",
        f"{_DISPATCH}/store/leases.py",
        "if launched_us.get(run_id) != at_us]",
        "if False]",
        "misattributed",
        _failover,
    ),
}


def sabotaged_source(root: Path, sabotage: Sabotage, destination: Path) -> Path:
    file = copy_source(root, destination) / sabotage.path
    source = file.read_text()
    if source.count(sabotage.old) != 1:
        raise RuntimeError(f"{sabotage.path} must contain exactly once: {sabotage.old}")
    file.write_text(source.replace(sabotage.old, sabotage.new))
    return destination
