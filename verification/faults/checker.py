"""The guarantees, as rules over the evidence. Each rule yields its violations in words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

from verification.faults import batches, deliveries, pipelines, slots, stalls, steps
from verification.faults.evidence import Evidence, Occurrence
from verification.faults.workload import family, is_exactly_once, is_leased

T = TypeVar("T")

_ON_PURPOSE = "WT001"
_PREFETCHED_SHARE = 0.1
# Jobs whose every occurrence comes from one unchanging schedule.
_REGULAR = ("steady", "flaky", "paused")


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> defaultdict[object, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _done(evidence: Evidence) -> Counter[Occurrence]:
    return Counter((effect.name, effect.due) for effect in evidence.effects)


def overlap(evidence: Evidence) -> Iterator[str]:
    for run in evidence.runs:
        for seat in run.crowded:
            yield f"run {run.run_id} of {run.name} started while another held {seat}"
    for name, runs in _grouped(evidence.runs, lambda run: run.name).items():
        for earlier, later in pairwise(runs):
            if earlier.ended and later.started < earlier.ended and not later.crowded:
                yield f"run {later.run_id} of {name} started before run {earlier.run_id} had ended"


def lost(evidence: Evidence) -> Iterator[str]:
    done = _done(evidence)
    begun = {run.occurrence for run in evidence.runs if family(run.name) != "withdrawn"}
    begun -= pipelines.done_under_another_name(evidence)
    for name, due in sorted((evidence.owed | begun) - done.keys()):
        yield f"{name}, due at {due:.6f}, never took effect"
    alive = {run.name for run in evidence.runs if run.started > evidence.history.calm_at}
    for job in evidence.jobs:
        if job.name not in alive:
            yield f"{job.name} did not run again after the last fault"


def repeated(evidence: Evidence) -> Iterator[str]:
    for (name, due), count in _done(evidence).items():
        if count > 1 and is_exactly_once(name):
            yield f"{name}, due at {due:.6f}, took effect {count} times"
    for run_id, count in Counter(run.run_id for run in evidence.runs if is_leased(run.name)).items():
        if count > 1:
            yield f"run {run_id} started {count} times"


def burst(evidence: Evidence) -> Iterator[str]:
    """An occurrence that was already due when the one before it started should have been skipped."""
    first_starts: dict[Occurrence, float] = {}
    for run in evidence.runs:
        if family(run.name) in (*_REGULAR, "monthly") and run.occurrence not in evidence.retried:
            first_starts.setdefault(run.occurrence, run.started)
    for name, occurrences in _grouped(sorted(first_starts), lambda each: each[0]).items():
        for earlier, (_, due) in pairwise(occurrences):
            if due <= first_starts[earlier] and not _given_up(evidence, earlier):
                yield f"{name} caught up on {due:.6f}, which was past when its previous run started"


def _given_up(evidence: Evidence, occurrence: Occurrence) -> bool:
    """After three interruptions, a job's own retry may be the first of an occurrence's runs to start."""
    return family(occurrence[0]) == "flaky" and any(
        (row.job_name, row.due) == occurrence and row.status == "error" and row.sqlstate != _ON_PURPOSE
        for row in evidence.audits
    )


def key_order(evidence: Evidence) -> Iterator[str]:
    keyed = [
        effect
        for effect in evidence.effects
        if family(effect.name) in ("keyed", "batched_key")
        and (effect.name, effect.due) not in evidence.retried
    ]
    for effects in _grouped(keyed, lambda effect: effect.name.split("-")[1]).values():
        for earlier, later in pairwise(effects):
            if later.due < earlier.due:
                yield f"{earlier.name} overtook {later.name}"


def rate(evidence: Evidence) -> Iterator[str]:
    rated = {effect.run_id for effect in evidence.effects if family(effect.name) == "batched_rate"}
    starts = sorted(row.launched for row in evidence.audits if row.run_id in rated)
    for first, one_too_many in zip(starts, starts[batches.RATE_LIMIT :], strict=False):
        if one_too_many - first < batches.RATE_SECONDS:
            yield f"over {batches.RATE_LIMIT} events started within {batches.RATE_SECONDS} s of {first:.6f}"


def merged(evidence: Evidence) -> Iterator[str]:
    for key, sent in evidence.merges_sent.items():
        ran = evidence.merges_ran.get(key, [])
        if not set(ran) <= set(sent) or any(later <= earlier for earlier, later in pairwise(ran)):
            yield f"merge key {key} ran a payload that a newer one had replaced, or ran one twice"
        if sent[-1] not in ran:
            yield f"the last payload of merge key {key} never took effect"


def management(evidence: Evidence) -> Iterator[str]:
    runs = _grouped(evidence.runs, lambda run: run.name)
    for hold in evidence.history.holds:
        for run in runs[hold.name]:
            if hold.first_run_id < run.run_id <= hold.last_run_id and run.occurrence not in evidence.retried:
                yield f"run {run.run_id} of {hold.name} was launched while it was paused or unscheduled"
    for name, moves in _grouped(evidence.history.moves, lambda move: move.name).items():
        for move, until in zip(moves, [*(each.began for each in moves[1:]), float("inf")], strict=True):
            for run in runs[name]:
                if move.ended < run.due < until and run.due % 2 != move.parity:
                    yield f"run {run.run_id} of {name} followed a schedule that had been replaced"


def left_running(evidence: Evidence) -> Iterator[str]:
    for what in evidence.left_running:
        yield f"{what} is still running after every Processor has stopped"


def audit(evidence: Evidence) -> Iterator[str]:
    rows = {row.run_id: row for row in evidence.audits}
    effects = {effect.run_id: effect for effect in evidence.effects}
    for run in evidence.runs:
        if is_leased(run.name) and run.run_id not in rows:
            yield f"run {run.run_id} of {run.name} started, and has no audit row"

    successes: Counter[Occurrence] = Counter()
    for row in evidence.audits:
        effect = effects.get(row.run_id)
        if effect and (row.due != effect.due or row.job_name not in (None, effect.name)):
            yield f"run {row.run_id} is audited as another occurrence than the one it ran"
        elif row.status == "ok" and effect:
            successes[effect.name, effect.due] += 1
        elif row.status == "ok":
            yield f"run {row.run_id} is audited ok, and had no effect"
        elif effect and (is_exactly_once(effect.name) or not row.cut_short):
            yield f"run {row.run_id} of {effect.name} took effect, and is audited {row.status}"
        elif "clock went back" in (row.message or "") and _steps_clock(evidence):
            continue
        elif not (row.cut_short or row.sqlstate == _ON_PURPOSE or _is_withdrawal(row.status, row.job_name)):
            yield f"run {row.run_id} of {row.job_name or 'an event'} is audited {row.status}: {row.message}"

    for effect in evidence.effects:
        if effect.run_id not in rows:
            yield f"run {effect.run_id} of {effect.name} took effect, and has no audit row"
    for name, due in _done(evidence):
        if successes[name, due] != 1 and family(name) != "withdrawn":
            yield f"{name}, due at {due:.6f}, is audited ok {successes[name, due]} times"


def only_queued(evidence: Evidence) -> Iterator[str]:
    """A worker stops at the first of its prefetched jobs that does not succeed."""
    leased = sorted(row for row in evidence.audits if row.job_name and row.backend_pid)
    for rows in _grouped(leased, lambda row: (row.backend_pid, row.launched)).values():
        unfinished = [row for row in rows if row.status != "ok"]
        for row in unfinished[1:]:
            if row.cut_short:
                yield f"run {row.run_id} counts as cut short, but only waited behind {unfinished[0].run_id}"


def _is_withdrawal(status: str, job_name: str | None) -> bool:
    return status == "cancelled" and family(job_name or "") == "withdrawn"


def counts(evidence: Evidence) -> Iterator[str]:
    """run_count is the number of occurrences that ran, and skipped_slots the number that did not."""
    ran = _grouped(sorted(_done(evidence)), lambda each: each[0])
    for name, count in evidence.run_counts.items():
        if family(name) in (*_REGULAR, "moved", "monthly") and count != len(ran[name]):
            yield f"{name} ran {len(ran[name])} occurrences, and its run_count is {count}"
    audited: Counter[Occurrence] = Counter()
    for row in evidence.audits:
        audited[row.job_name, row.due] += row.skipped_slots
    for job in evidence.jobs:
        if family(job.name) in _REGULAR and "second" not in job.spec:
            for earlier, (_, due) in pairwise(ran[job.name]):
                missing = round((due - earlier[1]) / job.period) - 1
                if missing != audited[earlier]:
                    yield f"{job.name} missed {missing} slots before {due:.0f}, audited {audited[earlier]}"


def skipped(evidence: Evidence) -> Iterator[str]:
    yield from slots.unexcused(evidence)


def fast_path(evidence: Evidence) -> Iterator[str]:
    """A stage proves nothing about batches or prefetching unless they took place."""
    for kind, runs in _grouped(evidence.runs, lambda run: family(run.name)).items():
        if kind in ("batched_key", "batched_limit", "batched_rate") and not any(run.shared for run in runs):
            yield f"no event of channel {kind} shared a transaction"
    items = [run for run in evidence.runs if run.name.startswith("step-lone-batched")]
    if items and not any(run.shared for run in items):
        yield f"none of {len(items)} items with p_batch shared a transaction"
    lone = [run for run in evidence.runs if run.name.rpartition("-")[0] == "burst-lone"]
    prefetched = sum(run.prefetched for run in lone)
    if (
        any(family(name) == "burst" for name, _ in evidence.owed)
        and prefetched <= len(lone) * _PREFETCHED_SHARE
    ):
        yield f"only {prefetched} of {len(lone)} lone statements were handed to a worker along with another"


def delivered(evidence: Evidence) -> Iterator[str]:
    yield from deliveries.violations(evidence)


def unreported(evidence: Evidence) -> Iterator[str]:
    yield from stalls.unreported(evidence)


def resumed(evidence: Evidence) -> Iterator[str]:
    yield from steps.not_resumed(evidence)


def step_order(evidence: Evidence) -> Iterator[str]:
    yield from pipelines.out_of_order(evidence)


def hanging(evidence: Evidence) -> Iterator[str]:
    yield from pipelines.unfinished(evidence)


def processors(evidence: Evidence) -> Iterator[str]:
    yield from evidence.history.problems


def covered(evidence: Evidence) -> Iterator[str]:
    yield from evidence.wrong_in_ledger


RULES = (
    *(overlap, lost, repeated, burst, key_order, rate, merged, management, left_running),
    *(audit, only_queued, counts, skipped, fast_path),
    *(delivered, unreported, resumed, step_order, hanging, covered, processors),
)
# These count slots, which a step of the clock adds and takes away.
_NEED_A_STEADY_CLOCK = (burst, counts, skipped)


def _steps_clock(evidence: Evidence) -> bool:
    return any(fault.kind.startswith("clock") for fault in evidence.history.faults)


def check(evidence: Evidence) -> dict[str, list[str]]:
    """The violations of each rule that has any."""
    rules = [rule for rule in RULES if rule not in _NEED_A_STEADY_CLOCK or not _steps_clock(evidence)]
    return {rule.__name__: found for rule in rules if (found := list(rule(evidence)))}
