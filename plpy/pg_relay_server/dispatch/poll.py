"""All that a Processor has to say and to ask, in one transaction. The server keeps nothing between polls."""

from pg_relay_server.deliveries import receipts
from pg_relay_server.dispatch import clock, finish
from pg_relay_server.dispatch.claim import Claim
from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.policy.finish import reported
from pg_relay_server.dispatch.policy.rows import STEPS, WORKFLOWS, Claimer
from pg_relay_server.dispatch.policy.sessions import FORESIGHT_US, MAX_LEAD_US, IdleSessions
from pg_relay_server.dispatch.protocol import Answer, Poll, Sweep
from pg_relay_server.dispatch.recover import Recovery, recover
from pg_relay_server.dispatch.store import ended, leases, lines, remote
from pg_relay_server.dispatch.store.statement import now_us


def answer(poll: Poll, hooks: Hooks) -> Answer:
    """Finishing comes before claiming, so a session that has just finished can be given its next run."""
    began_us = now_us()
    told = _take_results(poll, hooks, began_us)

    is_early = poll.as_of_us is not None and 0 < poll.as_of_us - now_us() <= 2 * MAX_LEAD_US
    claim_us = poll.as_of_us if poll.as_of_us and is_early else now_us()
    claimer = Claimer(poll.processor_id, poll.abilities, poll.last_resorts, poll.channels)
    still_leased = {report.pid for report in poll.reports if report.run_id in told.deferred}
    idle = [session for session in poll.idle_sessions if session.pid not in still_leased]
    claim = Claim(
        claimer, hooks, claim_us, IdleSessions(idle, poll.prefetch, poll.quick_roles), poll.has_last_chance
    )
    fronts = [claim.take(want, number) for number, want in enumerate(poll.wants)]
    swept = poll.sweep and lines.sweep(claimer, poll.sweep, claim_us)
    if swept and any(head.line.channel == WORKFLOWS for head in swept.heads):
        hooks()  # Loading them takes 50 ms, so it is done before a workflow is due.
    shows_steps = poll.shows_steps and claim.handled > 0
    return told._replace(
        runs=receipts.added_to(claim.runs),
        fronts=fronts,
        as_of_us=claim_us if is_early else None,
        swept=swept,
        steps=lines.sweep(claimer, Sweep([STEPS]), claim_us).heads if shows_steps else (),
        may_have_queued=told.may_have_queued or claim.handled > 0,
        bursts=lines.bursts(poll.foresee, claim_us + FORESIGHT_US),
    )


def _take_results(poll: Poll, hooks: Hooks, began_us: int) -> Answer:
    """Ends the runs that the poll reports, and those that recovery finds dead."""
    processor_id = poll.processor_id
    receipts.keep(poll.reports)
    reports = leases.end_routine_successes(poll.reports, processor_id)
    abandoned = [report for report in reports if report.result.status in ("lost", "shutdown", "timeout")]
    looks_at_leases = poll.recover or bool(abandoned)
    disowned = leases.disowned(poll.launches, processor_id)
    leases.take_back([run_id for run_id, _ in poll.launches if run_id not in disowned], processor_id)
    if looks_at_leases:
        leases.take_back(poll.running, processor_id)

    # If another transaction has locked a run's rows, the outcome is kept on the lease for recovery to audit.
    # If the lease is locked too, the Processor must report it again.
    outcomes = {report.run_id: reported(report.result) for report in reports if report not in abandoned}
    locked = finish.end_leases(outcomes, hooks, processor_id)
    deferred = [run_id for run_id in locked if not leases.keep(run_id, outcomes[run_id], processor_id)]
    leases.take_back(deferred, processor_id)
    endings = {report.run_id: leases.abandon(report, processor_id) for report in abandoned}
    for batch in poll.lost_batches:
        finish.end_lost_batch(batch, hooks)
    for note in poll.notes:
        ended.annotate(*note)
    attached = [each.run_id for each in poll.attachments if not each.remote and leases.attach(each)]
    attached += remote.attach({each.run_id: each.remote for each in poll.attachments if each.remote})
    remote.note(poll.sightings)

    seen = clock.watch(poll.clock, began_us, may_look=poll.recover)
    recovery = recover(poll.channels, hooks) if looks_at_leases or locked else Recovery()
    return Answer(
        began_us,
        may_have_queued=bool(outcomes or poll.lost_batches or recovery.ended or (seen and seen.looks_left)),
        clock=seen,
        disowned=disowned,
        recover_seconds=recovery.again_in_seconds,
        dying=recovery.dying,
        deferred=deferred + [run_id for run_id, ending in endings.items() if ending is None],
        endings=[(run_id, ending) for run_id, ending in endings.items() if ending],
        attached=attached,
        to_abort=leases.not_worth_waiting_for(poll.running, processor_id) if looks_at_leases else [],
        lookups=remote.lookups(processor_id) if looks_at_leases and poll.channels is None else [],
    )
