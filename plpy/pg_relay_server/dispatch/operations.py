"""What pgrelay._dispatch() can be asked to do. Requests and answers are JSON."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pg_relay_server.dispatch import events, recover
from pg_relay_server.dispatch.changes import Result
from pg_relay_server.dispatch.claim import Backend, Claim, Claimer
from pg_relay_server.dispatch.finish import finish, keep
from pg_relay_server.dispatch.room import Room
from pg_relay_server.dispatch.settle import Outcome
from pg_relay_server.dispatch.statement import Row, Statement, as_json

# How soon to look again at a worker that has been signalled, and at one whose Processor has gone.
_DYING_SECONDS = 0.05
_ORPHANED_SECONDS = 0.5

_STARTED = Statement("SELECT pgrelay._to_micros(pgrelay._backend_started_at(pg_backend_pid())) AS us")
_ATTACH = Statement("SELECT pgrelay.attach($1, $2) AS attached", "bigint", "integer")


def dispatch(operation: str, request: str) -> str:
    answer = _OPERATIONS[operation](json.loads(request))
    # A poll's answer goes to the client unread, and ASCII is the same in every encoding.
    return json.dumps(answer) if operation == "poll" else as_json(answer)


@cache
def _backend_started_us() -> int:
    started_us: int = _STARTED()[0]["us"]
    return started_us


def _claim(free: dict[str, int]) -> list[Row]:
    recover.recover()
    claim = Claim(Claimer(_backend_started_us()), Room(free))
    claim.make()
    return claim.runs


def _finish(report: Row) -> bool:
    run_id, outcome = report["run_id"], _outcome(report)
    return not finish({run_id: outcome}) or keep(run_id, outcome)


def _outcome(report: Row) -> Outcome:
    if report["status"] == "unstarted":
        return Outcome(Result("interrupted"), blameless=True, started=False)
    return Outcome(Result._make(map(report.get, Result._fields)), final=report.get("final", False))


def _poll(request: Row) -> Row:
    """All that a Processor has to say and to ask, in one transaction.

    Finishing comes before claiming, so a worker that has just finished can be given its next run.
    """
    processor_id, started_us = request["processor"], _backend_started_us()
    reports = request["reports"]
    abandoned = [report for report in reports if report["status"] in ("lost", "shutdown")]
    looks_at_leases = request["recover"] or bool(abandoned)

    if looks_at_leases and request["running"]:
        recover.take_back(request["running"], processor_id, started_us)
    outcomes = {report["run_id"]: _outcome(report) for report in reports if report not in abandoned}
    locked = finish(outcomes, processor_id)
    deferred = [run_id for run_id in locked if not keep(run_id, outcomes[run_id], processor_id)]
    if deferred:
        recover.take_back(deferred, processor_id, started_us)
    endings = {
        report["run_id"]: recover.abandon(report["run_id"], processor_id, report["status"], report["message"])
        for report in abandoned
    }
    deferred += [run_id for run_id, ending in endings.items() if ending is None]
    for report in request["lost_batches"]:
        events.settle_lost_batch(report)
    for note in request["notes"]:
        events.annotate(note["run_id"], note["notices"], note["message"])
    attached = [run_id for run_id, pid in request["attach"] if _ATTACH(run_id, pid)[0]["attached"]]

    recovery = recover.recover() if looks_at_leases or locked else recover.Recovery()
    hopeless = recover.hopeless(request["running"], processor_id) if looks_at_leases else []

    still_leased = {report.get("pid") for report in reports if report["run_id"] in deferred}
    claim = Claim(
        Claimer(started_us, processor_id, request["floors"], request["chain"]),
        Room(request["free"], request["reserve"], request["busy"]),
        [Backend(*worker) for worker in request["workers"] if worker[0] not in still_leased],
    )
    claim.make()
    return {
        "runs": claim.runs,
        "batch_channels": claim.batch_channels,
        "again": claim.again,
        "waiting": claim.waiting,
        "next_due_seconds": claim.seconds_to_next(),
        # At least once a second while nothing is due, and never when it would delay a run.
        "crowd": claim.coming_crowd() if request["recover"] and not claim.waiting else 0,
        "recover_seconds": _DYING_SECONDS
        if recovery.dying
        else _ORPHANED_SECONDS
        if recovery.orphaned
        else None,
        "dying": recovery.dying,
        "deferred": deferred,
        "endings": [(run_id, ending) for run_id, ending in endings.items() if ending],
        "attached": attached,
        "hopeless": hopeless,
    }


_OPERATIONS: dict[str, Callable[[Any], object]] = {
    "claim": _claim,
    "finish": _finish,
    "poll": _poll,
    "settle_events": events.settle_events,
}
