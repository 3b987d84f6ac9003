"""A whole fault run: start the workload, inject, let it drain, and gather the evidence."""

import itertools
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from pg_relay.install import SOURCE_ROOT
from verification.faults.evidence import Evidence, gather
from verification.faults.injector import Injector
from verification.faults.rig import PATIENCE_SECONDS, Rig, wait_until
from verification.faults.stalls import watching
from verification.faults.workload import Workload

# How many of each a round has, while one Processor is frozen or cut off.
QUICK_FAULTS = {
    "kill": 5,
    "stall": 3,
    "terminate_control": 22,
    "terminate_worker": 28,
    "terminate_batch": 7,
    "cut_control": 17,
    "cut_worker": 20,
    "cut_after_send": 5,
    "cut_after_claim": 7,
    "cut_after_commit": 7,
    "pause": 7,
    "reschedule": 8,
    "unschedule": 7,
    "reinstall": 1,
    "lock_table": 3,
}
# Those that need no recurring job and no event.
BURST_FAULTS = (
    *("kill", "stall", "terminate_control", "terminate_worker", "cut_control", "cut_worker"),
    *("cut_after_send", "cut_after_claim", "cut_after_commit"),
)
SILENT_FAULTS = ("drop_worker", "drop_after_commit") * 2
SERVER_FAULTS = ("restart", "crash", "exhaust", "promote")
# Each waits for a run of its own to start and end, so no other fault goes on meanwhile.
NEIGHBOUR_FAULTS = ("lock_past_timeout", "copy")
CLOCK_FAULTS = ("clock_ahead", "clock_behind", "clock_ahead")
_ISOLATIONS = ("partition", "drop_after_claim", "freeze")
GAP_SECONDS = 0.07

Plan = Callable[[Rig, Injector], None]


def _inject(injector: Injector, kinds: Iterable[str], tries: int) -> None:
    for kind in kinds:
        for _ in range(tries):
            injector.undo()
            hit = getattr(injector, kind)()
            time.sleep(GAP_SECONDS)
            if hit:
                break


def listed(kinds: Iterable[str]) -> Plan:
    """These faults in order, each tried until it hits."""
    return lambda rig, injector: _inject(injector, kinds, tries=50)


def rounds(count: int, seed: int, progress: Callable[[int], None]) -> Plan:
    """At least `count` faults. A slow one takes 20 s to recover from, so the quick ones go on meanwhile."""

    def plan(rig: Rig, injector: Injector) -> None:
        shuffler, faults = random.Random(seed), injector.history.faults
        isolations, neighbours = itertools.cycle(_ISOLATIONS), itertools.cycle(NEIGHBOUR_FAULTS)
        for processor in itertools.cycle(rig.processors):
            if len(faults) >= count:
                return
            injector.isolate(processor, next(isolations) if processor.proxy else "freeze")
            _inject(injector, SILENT_FAULTS, tries=2)
            quick = [kind for kind, share in QUICK_FAULTS.items() for _ in range(share)]
            shuffler.shuffle(quick)
            _inject(injector, quick, tries=1)
            injector.end_slow_faults()
            _inject(injector, [next(neighbours)], tries=1)
            _inject(injector, shuffler.sample(SERVER_FAULTS, len(SERVER_FAULTS)), tries=1)
            progress(len(faults))

    return plan


def ending_in_a_freeze(count: int, seed: int) -> Plan:
    """At least `count` faults, the last of them while one Processor is frozen."""

    def plan(rig: Rig, injector: Injector) -> None:
        shuffler = random.Random(seed)
        while len(injector.history.faults) < count:
            kinds = [*BURST_FAULTS * 4, "lock_table", shuffler.choice(SERVER_FAULTS)]
            shuffler.shuffle(kinds)
            _inject(injector, kinds, tries=2)
        injector.isolate(shuffler.choice(rig.processors), "freeze")
        _inject(injector, BURST_FAULTS, tries=2)
        injector.end_slow_faults()

    return plan


def lasting(seconds: float, seed: int) -> Plan:
    """Faults of every kind that needs no recurring job, for that long."""

    def plan(rig: Rig, injector: Injector) -> None:
        shuffler, until = random.Random(seed), time.monotonic() + seconds
        server_faults = itertools.cycle(shuffler.sample(SERVER_FAULTS, len(SERVER_FAULTS)))
        while time.monotonic() < until:
            kinds = [*BURST_FAULTS * 3, "lock_table", next(server_faults)]
            shuffler.shuffle(kinds)
            _inject(injector, itertools.takewhile(lambda _: time.monotonic() < until, kinds), tries=2)

    return plan


def conduct(
    plan: Plan, seed: int, root: Path = SOURCE_ROOT, logs: Path | None = None, load: type[Workload] = Workload
) -> Evidence:
    with Rig(root, load.workers, load.steps_clock) as rig:
        injector = Injector(rig, seed, load.statements)
        try:
            injector.await_processors()
            with load(rig, seed) as workload, watching(rig, injector.history):
                injector.await_processors()
                injector.history.began_at = time.time()
                plan(rig, injector)
                injector.undo(everything=True)
            _drain(rig, injector, workload)
            return gather(rig, injector.history, load.jobs)
        finally:
            if logs:
                rig.save_logs(logs)


def _drain(rig: Rig, injector: Injector, workload: Workload) -> None:
    history = injector.history
    injector.await_processors()
    history.calm_at = time.time()
    rig.in_each_database("UPDATE witness.phase SET draining = true")
    if not wait_until(lambda: workload.has_drained(history.calm_at), PATIENCE_SECONDS, interval=0.2):
        history.problems.append(f"work was still waiting {PATIENCE_SECONDS} s after the last fault")
    history.problems += rig.shut_down()
