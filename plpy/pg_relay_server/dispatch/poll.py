"""All that a Processor has to say and to ask, in one transaction."""

from pg_relay_server.deliveries import receipts
from pg_relay_server.dispatch import clock, finish
from pg_relay_server.dispatch.claim import Claim
from pg_relay_server.dispatch.policy import workers
from pg_relay_server.dispatch.policy.fairness import Capacity
from pg_relay_server.dispatch.policy.finish import reported
from pg_relay_server.dispatch.policy.rows import Claimer
from pg_relay_server.dispatch.protocol import Answer, Poll
from pg_relay_server.dispatch.recover import Recovery, recover
from pg_relay_server.dispatch.store import claimers, deliveries, ended, leases


def answer(poll: Poll) -> Answer:
    """Finishing comes before claiming, so a worker that has just finished can be given its next run."""
    processor_id = poll.processor_id
    receipts.keep(poll.reports)
    reports = deliveries.end_successes(poll.reports, processor_id)
    abandoned = [report for report in reports if report.result.status in ("lost", "shutdown", "timeout")]
    looks_at_leases = poll.recover or bool(abandoned)
    if looks_at_leases:
        leases.take_back(poll.running, processor_id)

    outcomes = {report.run_id: reported(report.result) for report in reports if report not in abandoned}
    locked = finish.end_leases(outcomes, processor_id)
    deferred = [run_id for run_id in locked if not leases.keep(run_id, outcomes[run_id], processor_id)]
    leases.take_back(deferred, processor_id)
    endings = {report.run_id: leases.abandon(report, processor_id) for report in abandoned}
    deferred += [run_id for run_id, ending in endings.items() if ending is None]
    for batch in poll.lost_batches:
        finish.end_lost_batch(batch)
    for note in poll.notes:
        ended.annotate(note)
    attached = [attachment.run_id for attachment in poll.attachments if leases.attach(attachment)]

    clock.watch.tick(may_look=poll.recover)
    recovery = recover(poll.channels) if looks_at_leases or locked else Recovery()
    to_abort = leases.not_worth_waiting_for(poll.running, processor_id) if looks_at_leases else []

    still_leased = {report.pid for report in reports if report.run_id in deferred}
    idle = [worker for worker in poll.idle_workers if worker.pid not in still_leased]
    abilities = [*poll.abilities, *claimers.unserved(poll.last_resorts)]
    claim = Claim(
        Claimer(
            processor_id,
            abilities,
            poll.channels,
            poll.hints,
            poll.thorough,
            runs_batches=True,
            as_of_us=poll.as_of_us,
            swept=poll.swept,
        ),
        Capacity(poll.free, poll.reserve, poll.busy, poll.shared, len(poll.channels or ()) == 1),
        workers.IdleWorkers(idle, poll.prefetch, poll.quick_roles),
    )
    claim.make()
    claim.wait_until_due()
    # Looked for at least once a second while nothing is due, and never when that would delay a run.
    bursts = claim.bursts_ahead() if poll.recover and not claim.waiting else []
    burst_us, lead_us = workers.early_claim(bursts) or (None, 0)
    return Answer(
        runs=receipts.added_to(claim.runs),
        batch_channels=claim.batch_channels,
        again=claim.again,
        waiting=claim.waiting,
        throttled=claim.throttled,
        next_due_seconds=claim.seconds_to_next(),
        workers_wanted=workers.pooled_for(bursts),
        logins_wanted=workers.logins_for(bursts, poll.free),
        burst_us=burst_us,
        burst_seconds=claim.seconds_to(burst_us - lead_us) if burst_us else 0,
        sweep_seconds=claim.sweep_seconds,
        recover_seconds=recovery.again_in_seconds,
        dying=recovery.dying,
        deferred=deferred,
        endings=[(run_id, ending) for run_id, ending in endings.items() if ending],
        attached=attached,
        to_abort=to_abort,
    )
