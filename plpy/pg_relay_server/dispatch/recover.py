"""Leases that will not be reported: ending their sessions, and their runs once both backends are gone."""

from collections.abc import Sequence
from typing import NamedTuple

from pg_relay_server.dispatch.finish import end_leases
from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.policy import recover as policy
from pg_relay_server.dispatch.store import leases, suspects

# How soon to look again at a session that has been signalled, and at one whose Processor has gone.
_DYING_SECONDS = 0.05
_ORPHANED_SECONDS = 0.5


class Recovery(NamedTuple):
    dying: int = 0
    """Sessions that have been told to end and still exist."""
    orphaned: int = 0
    """Leases that are waiting for their session to end, for a lock on their rows, or for their turn."""
    ended: int = 0

    @property
    def again_in_seconds(self) -> float | None:
        if self.dying:
            return _DYING_SECONDS
        return _ORPHANED_SECONDS if self.orphaned else None


def recover(channels: Sequence[str] | None, hooks: Hooks) -> Recovery:
    """A claimer that names its channels leaves the leases of all others alone."""
    outcomes = {}
    dying = orphaned = 0
    for lease in suspects.lock(channels):
        if lease.is_dead:
            if lease.row_exists:
                outcomes[lease.run_id] = policy.outcome_of(lease)
            else:
                suspects.drop(lease.run_id)
            continue

        ending = policy.ending_of(lease)
        if ending is None:
            if not lease.claimer_alive:
                suspects.note_orphaned(lease.run_id)
                orphaned += 1
            continue
        if lease.ending is None:
            suspects.set_ending(lease.run_id, *ending)
        if lease.is_out_of_reach:
            orphaned += 1
        elif lease.worker_alive:  # One on another server is ended through a Lookup.
            suspects.end_worker(lease.run_id)
            dying += 1

    cut_short = [run_id for run_id, outcome in outcomes.items() if outcome.counts_as_interruption]
    delayed = policy.delayed_after_crash(suspects.crashes(cut_short))
    for run_id in {*delayed, *suspects.outliving(list(outcomes), policy.COMMAND_SECONDS)}:
        suspects.note_orphaned(run_id)
        del outcomes[run_id]
        orphaned += 1

    locked = end_leases(outcomes, hooks)
    for run_id in locked:
        # Only the lease ahead of it on its session shows that this run never began, and that one may soon go.
        if not outcomes[run_id].started:
            leases.keep(run_id, outcomes[run_id])
    return Recovery(dying, orphaned + len(locked), len(outcomes) - len(locked))
