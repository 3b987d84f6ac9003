"""Ending runs whose outcome is known: lock their rows, apply the policy, write the changes."""

from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.policy import finish as policy
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.finish import Outcome
from pg_relay_server.dispatch.protocol import LostBatch, Result
from pg_relay_server.dispatch.store import calendar, ended, leases, lines
from pg_relay_server.dispatch.store.changes import write
from pg_relay_server.dispatch.store.statement import Record
from pg_relay_server.dispatch.wire import read


def end_leases(outcomes: dict[int, Outcome], hooks: Hooks, processor_id: str | None = None) -> list[int]:
    """Ends each run whose lease still exists, and is the given Processor's.

    Returns the runs that could not be ended because another transaction has their rows locked.
    """
    if not outcomes:
        return []
    changes = Changes()
    for run in ended.lock_leased(list(outcomes), processor_id):
        outcome = outcomes[run.run_id]
        output = outcome.result.output
        if output and run.row.kind == "task" and (refusal := hooks().keep_output(run.row.id, output)):
            failure = Result("error", f"its result cannot be kept: {refusal}", final=True)
            outcome = outcome._replace(result=failure)
        policy.end_run(run, outcome, calendar, changes)
        changes.ended_leases.append(run.run_id)
    _write(changes, hooks)
    return [] if len(changes.ended_leases) == len(outcomes) else leases.existing(list(outcomes), processor_id)


def end_or_keep(run_id: int, outcome: Outcome, hooks: Hooks) -> bool:
    """False if the outcome could be neither audited nor left on the lease for later."""
    return not end_leases({run_id: outcome}, hooks) or leases.keep(run_id, outcome)


def end_events(failures: list[Record], hooks: Hooks) -> None:
    """Ends the events of a batch that did not simply succeed, in the batch's own transaction."""
    by_id = {failure["id"]: failure for failure in failures}
    changes = Changes()
    for run in ended.lock_events(list(by_id)):
        failure = by_id[run.row.id]
        timing = {field: failure[field] for field in ("run_id", "started_us", "finished_us", "pid")}
        outcome = policy.of_batched_event(read(Result, failure), failure.get("timeout_seconds", 0))
        policy.end_batched_event(run._replace(**timing), outcome, calendar, changes)
    _write(changes, hooks)


def end_lost_batch(batch: LostBatch, hooks: Hooks) -> None:
    """For a batch that was rolled back, once its backend has let go of the rows."""
    changes = Changes()
    runs = ended.lock_events(batch.ids, untouched_since_us=batch.started_us)
    if runs:  # Any of them may have started.
        lines.note_batch_starts(runs[0].channel, len(runs))
    for run in runs:
        run = run._replace(run_id=ended.new_run_id(), started_us=batch.started_us, pid=batch.pid)
        policy.end_batched_event(run, policy.of_lost_batch(batch), calendar, changes)
    _write(changes, hooks)


def _write(changes: Changes, hooks: Hooks) -> None:
    write(changes)
    if changes.ended_steps:
        hooks().after_tasks(changes.ended_steps)
